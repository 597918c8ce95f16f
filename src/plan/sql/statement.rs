//! The statements of a script.

use crate::plan::spec::{OutputKind, QuerySpec, StreamSettings};
use crate::plan::{Catalog, Faults, PlanLimits, compile};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    CreateTable {
        name: String,
        settings: Box<StreamSettings>,
        if_not_exists: bool,
    },
    CreateView {
        name: String,
        query: ScriptQuery,
        or_replace: bool,
        if_not_exists: bool,
    },
    DropTable {
        name: String,
        if_exists: bool,
    },
    DropView {
        name: String,
        if_exists: bool,
    },
    /// To be run once: see [`compile_batch`](crate::plan::compile_batch).
    Select(ScriptQuery),
    Explain(ScriptQuery),
}

/// The text of one `SELECT`, and where in the script it begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptQuery {
    pub sql: String,
    pub line: u64,
    pub column: u64,
}

impl ScriptQuery {
    pub fn spec(&self) -> QuerySpec {
        QuerySpec { sql: Some(self.sql.clone()), ..QuerySpec::default() }
    }

    /// The spec of a view, which has no place to name an output mode: a running aggregate updates.
    pub fn view_spec(&self, catalog: &dyn Catalog, limits: &PlanLimits) -> QuerySpec {
        let spec = self.spec();
        let updates = compile(&spec, catalog, limits)
            .is_err_and(|faults| faults.0.iter().any(|fault| fault.path == "output"));
        QuerySpec { output: updates.then_some(OutputKind::Update), ..spec }
    }

    /// Turns places within this query into places within the script.
    pub fn locate(&self, mut faults: Faults) -> Faults {
        for fault in faults.0.iter_mut().filter(|fault| fault.path == "sql") {
            let (line, column) = fault.line.zip(fault.column).unwrap_or((1, 1));
            fault.line = Some(self.line + line - 1);
            fault.column = Some(if line == 1 { self.column + column - 1 } else { column });
        }
        faults
    }
}
