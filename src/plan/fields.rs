//! The fields that a spec names. Events have no schema, so only they can show a mistake in one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Fault;

/// The names that lead from an event to a value.
pub type FieldPath = Vec<String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fields {
    /// For each of the plan's sources.
    pub read: Vec<BTreeSet<FieldPath>>,
    #[serde(skip)]
    pub quoted: Vec<QuotedName>,
}

/// An undeclared name in double quotes that something is compared with. It may be meant as text.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotedName {
    pub name: String,
    /// The plan's sources that it is read from.
    pub sources: Vec<usize>,
    pub(super) place: Fault,
}

impl QuotedName {
    /// `none` says what lacks the field, as in "no stored event".
    pub fn refusal(&self, none: &str) -> Fault {
        let name = shortened(&self.name);
        self.place.saying(format!(
            "\"{name}\" in double quotes is a field's name, and {none} has it: {}",
            quoting_advice(&self.name)
        ))
    }
}

pub(super) fn quoting_advice(name: &str) -> String {
    let name = shortened(name);
    let (text, field) = (name.replace('\'', "''"), name.replace('`', "``"));
    format!("write text in single quotes, as '{text}', or a field in backticks, as `{field}`")
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(130)]
}
