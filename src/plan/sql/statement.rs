//! The statements of a script.

use sqlparser::ast;

use super::{AlterTable, CreateFunction, CreateTable, Insert, Show};
use crate::expr::syntax::SqlError;
use crate::plan::spec::{OutputKind, QuerySpec};
use crate::plan::{Catalog, Checked, Faults, PlanLimits, compile};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    CreateTable(Box<CreateTable>),
    CreateView {
        name: String,
        query: ScriptQuery,
        or_replace: bool,
        if_not_exists: bool,
        is_temporary: bool,
    },
    AlterTable(Box<AlterTable>),
    DropTable {
        name: String,
        if_exists: bool,
    },
    DropView {
        name: String,
        if_exists: bool,
    },
    CreateFunction(Box<CreateFunction>),
    DropFunction {
        name: String,
        if_exists: bool,
    },
    /// One, or those of a statement set.
    Insert(Vec<Insert>),
    InsertValues {
        insert: Insert<Vec<Vec<ast::Expr>>>,
        timezone: Option<String>,
    },
    StopJob(String),
    /// To be run once: see [`compile_batch`](crate::plan::compile_batch).
    Select(ScriptQuery),
    Explain(ScriptQuery),
    ExplainInsert(Insert),
    Show(Show),
    /// `SET` or `RESET`. The queries that follow it already have its effect.
    Set {
        key: String,
        note: Option<String>,
    },
}

/// The text of one `SELECT`, and where in the script it begins.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptQuery {
    pub sql: String,
    pub line: u64,
    pub column: u64,
    /// What its statement, and the `SET`s before it, add to its spec.
    pub rest: Box<QuerySpec>,
}

impl ScriptQuery {
    /// The spec of a query that runs once, and so has no state to let expire and nothing to repair.
    pub fn spec(&self) -> QuerySpec {
        QuerySpec {
            sql: Some(self.sql.clone()),
            state_ttl: None,
            repair: None,
            ..(*self.rest).clone()
        }
    }

    /// The spec of a view, which has no place to name an output mode: rows that change are updates.
    /// It has the script's `state_ttl` if there is anything for that to bound.
    pub fn view_spec(&self, catalog: &dyn Catalog, limits: &PlanLimits) -> QuerySpec {
        let mut spec = QuerySpec { sql: Some(self.sql.clone()), ..(*self.rest).clone() };
        let is_at_fault = |spec: &QuerySpec, path: &str| {
            compile(spec, catalog, limits)
                .is_err_and(|faults| faults.0.iter().any(|fault| fault.path == path))
        };
        spec.output = is_at_fault(&spec, "output").then_some(OutputKind::Update);
        if spec.state_ttl.is_some() && is_at_fault(&spec, "state_ttl") {
            spec.state_ttl = None;
        }
        spec
    }

    /// As a view. Its faults are placed within the script.
    pub fn compile(&self, catalog: &dyn Catalog, limits: &PlanLimits) -> Result<Checked, Faults> {
        compile(&self.view_spec(catalog, limits), catalog, limits).map_err(|it| self.locate(it))
    }

    /// Turns places within this query into places within the script.
    pub fn locate(&self, mut faults: Faults) -> Faults {
        for fault in &mut faults.0 {
            if matches!(fault.path.as_str(), "columns" | "key" | "repair" | "repair.every") {
                (fault.path, fault.line) = ("sql".to_owned(), None);
            } else if fault.path != "sql" {
                continue;
            }
            let (line, column) = fault.line.zip(fault.column).unwrap_or((1, 1));
            fault.line = Some(self.line + line - 1);
            fault.column = Some(if line == 1 { self.column + column - 1 } else { column });
        }
        faults
    }
}

impl From<SqlError> for Faults {
    fn from(error: SqlError) -> Self {
        Self(vec![error.into()])
    }
}
