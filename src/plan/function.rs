//! Checks the definition of a user's function.

use super::spec::{FunctionKind, FunctionSpec, TypedName};
use super::{Fault, Faults, Options, Source, Strategy, lower, sql};
use crate::expr::{DataType, Declared, Definition, Expr, Flaw, Script, ScriptCall};

const LANGUAGE: &str = "javascript";
const MOST_CODE_BYTES: usize = 64 << 10;
const MOST_NAMES: usize = 100;
const LONGEST_NAME: usize = 64;
const NAME_RULE: &str = "use a letter or `_`, then up to 63 letters, digits or `_`";

fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
}

/// The name as a catalog holds it, or the rule that it breaks.
pub fn function_name(typed: &str) -> Result<String, &'static str> {
    let name = typed.to_ascii_lowercase();
    if !is_name(&name) {
        Err(NAME_RULE)
    } else if lower::is_built_in(&name) {
        Err("SQL has a function or a keyword of that name, so choose another")
    } else {
        Ok(name)
    }
}

impl FunctionSpec {
    /// Also compiles its code, and runs what an aggregate's or the like has outside its functions.
    pub fn check(&self, name: &str) -> Result<Script, Faults> {
        let script = self.script(name)?;
        script.check().map_err(|Flaw { message, line }| Fault {
            line,
            column: line.and(Some(1)),
            ..Fault::new("code", message)
        })?;
        Ok(script)
    }

    /// Two that mean the same are then equal.
    pub fn with_defaults(self) -> Self {
        Self {
            kind: Some(self.kind.unwrap_or_default()),
            language: Some(LANGUAGE.to_owned()),
            parameters: Some(self.parameters.unwrap_or_default()),
            ..self
        }
    }

    /// For one that has been checked.
    pub fn script(&self, name: &str) -> Result<Script, Faults> {
        let (mut faults, kind) = (Faults::default(), self.kind.unwrap_or_default());
        let parameters = declared("parameters", &self.parameters, &mut faults);
        let columns = declared("columns", &self.columns, &mut faults);
        let returns = data_type("returns", &self.returns, &mut faults);
        let (mut options, user) =
            (Options::new("", &mut faults), format!("a {} function", kind.word()));
        let gives_value = matches!(kind, FunctionKind::Scalar | FunctionKind::Aggregate);
        let gives_rows = kind == FunctionKind::Process;
        options.refuse(&user, &[("returns", !gives_value && self.returns.is_some())]);
        options.refuse(&user, &[("columns", !gives_rows && self.columns.is_some())]);
        if gives_rows && columns.is_empty() {
            options.fault("columns", "is required: name the columns of the rows that it emits");
        }
        if kind == FunctionKind::Aggregate && parameters.is_empty() {
            options.fault("parameters", "is required: an aggregate takes at least one value");
        }
        if self.language.as_ref().is_some_and(|it| !it.eq_ignore_ascii_case(LANGUAGE)) {
            options.fault("language", "must be `javascript`");
        }
        let code = self.code.clone().unwrap_or_default();
        if code.trim().is_empty() {
            options.fault("code", "is required: give JavaScript, such as \"return x * 2\"");
        } else if code.len() > MOST_CODE_BYTES {
            let most = MOST_CODE_BYTES >> 10;
            options
                .fault("code", format!("is longer than {most} KiB: keep data in a keyed stream"));
        }
        faults
            .or(Definition { name: name.to_owned(), kind, parameters, returns, columns, code }
                .into())
    }
}

fn data_type(path: &str, spelled: &Option<String>, faults: &mut Faults) -> Option<DataType> {
    faults.take_sql(path, sql::parse_type(spelled.as_ref()?)).map(|it| it.data_type)
}

fn declared(field: &str, given: &Option<Vec<TypedName>>, faults: &mut Faults) -> Vec<Declared> {
    let (given, mut all) = (given.as_deref().unwrap_or_default(), Vec::<Declared>::new());
    if given.len() > MOST_NAMES {
        faults.add(field, format!("has more than {MOST_NAMES} entries: pass an object"));
    }
    for (index, TypedName { name, kind }) in given.iter().take(MOST_NAMES).enumerate() {
        let (path, name) = (format!("{field}[{index}]"), name.clone().unwrap_or_default());
        if !is_name(&name) {
            faults.add(format!("{path}.name"), format!("must be a name: {NAME_RULE}"));
        } else if all.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
            faults.add(format!("{path}.name"), format!("`{name}` is listed twice"));
        }
        all.push(Declared { name, data_type: data_type(&format!("{path}.type"), kind, faults) });
    }
    all
}

impl Source {
    /// The call that generates its watermark, if a user's function does.
    pub fn generator(&self) -> Option<&ScriptCall> {
        match &self.watermark.strategy {
            Strategy::Punctuated { at: Some(Expr::Script(call)), .. } => {
                Some(&**call).filter(|call| call.script.kind == FunctionKind::Watermark)
            }
            _ => None,
        }
    }
}
