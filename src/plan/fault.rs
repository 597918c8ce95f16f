//! What is wrong with a spec, and where.

use std::fmt;

use crate::expr::syntax::SqlError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The field, such as `window.size` or `group_by[1]`. Empty for the spec as a whole.
    pub path: String,
    /// The cause and the remedy.
    pub message: String,
    /// The place within the field's SQL text, from 1.
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl Fault {
    pub fn new(path: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { path: path.into(), message: message.to_string(), line: None, column: None }
    }

    pub fn in_sql(path: impl Into<String>, error: SqlError) -> Self {
        let known = |place: u64| (place > 0).then_some(place);
        let (line, column) = (known(error.line), known(error.column));
        Self { path: path.into(), message: error.message, line, column }
    }

    /// Another fault in the same place.
    pub(super) fn saying(&self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self.clone() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path.as_str(), self.line.zip(self.column)) {
            ("", _) => {}
            (path, None) => write!(formatter, "{path}: ")?,
            (path, Some((line, column))) => {
                write!(formatter, "{path}, line {line}, column {column}: ")?;
            }
        }
        formatter.write_str(&self.message)
    }
}

/// All the faults that were found. As an error it holds at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    /// Keeps the answer to a spec of nothing but faults small.
    pub(super) const MOST: usize = 100;

    pub(super) fn push(&mut self, fault: Fault) {
        if !self.is_full() && !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }

    pub(super) fn add(&mut self, path: impl Into<String>, message: impl fmt::Display) {
        self.push(Fault::new(path, message));
    }

    /// The value, or else nothing, with the error noted.
    pub(super) fn take<T>(
        &mut self,
        path: &str,
        result: Result<T, impl fmt::Display>,
    ) -> Option<T> {
        result.map_err(|error| self.add(path, error)).ok()
    }

    pub(super) fn take_sql<T>(&mut self, path: &str, result: Result<T, SqlError>) -> Option<T> {
        result.map_err(|error| self.push(Fault::in_sql(path, error))).ok()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= Self::MOST
    }

    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: Vec<String> = self.0.iter().map(Fault::to_string).collect();
        formatter.write_str(&faults.join("; "))
    }
}

impl std::error::Error for Faults {}

/// The known name that `name` is most likely a slip for.
pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance costs the product of the lengths, and a user chooses both.
    let comparable = |name: &str| name.chars().take(64).collect::<String>().to_lowercase();
    let name = comparable(name);
    known
        .into_iter()
        .map(|known| (strsim::jaro_winkler(&name, &comparable(known)), known))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, known)| known)
}

/// The end of a message about an unknown name: the nearest known one, or else a list.
pub(super) fn suggest(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there is none".to_owned(),
        None => format!("use one of `{}`", known[..known.len().min(30)].join("`, `")),
    }
}
