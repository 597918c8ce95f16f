//! What is known of a value without seeing it.

use serde::{Deserialize, Serialize};

use crate::expr::{Collation, DataType};
use crate::plan::stored::is_default;
use crate::time::{Spelling, TimeFormat, Zone};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// It is declared or cast as text, or made of what is.
    #[serde(skip_serializing_if = "is_default")]
    pub is_text: bool,
    /// It is a timestamp or NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub is_timestamp: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub may_be_timestamp: bool,
    /// It is a `DATE`: a timestamp that has no time of day as text.
    #[serde(skip_serializing_if = "is_default")]
    pub is_date: bool,
    /// That of the source whose text it is, unless that is UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<Zone>,
    /// The path within it to its source's time field, as the events spell that.
    #[serde(skip_serializing_if = "is_default")]
    pub time_field: Option<(Vec<String>, TimeFormat)>,
    /// The scan whose event it is a part of.
    #[serde(skip)]
    pub scan: Option<usize>,
    #[serde(skip)]
    pub is_event_time: bool,
}

impl Facts {
    pub fn timestamp() -> Self {
        Self { is_timestamp: true, may_be_timestamp: true, ..Self::default() }
    }

    /// Of what a user's function gives.
    pub fn of_type(declared: Option<&DataType>) -> Self {
        let unknown = Self { may_be_timestamp: true, ..Self::default() };
        declared.map_or(unknown, |to| Self::default().cast(to))
    }

    /// Of a window's start, end and time.
    pub fn of_window() -> [Self; 3] {
        [(); 3].map(|()| Self::timestamp())
    }

    /// Its format, if it is the time field itself.
    pub fn spelling(&self) -> Option<&TimeFormat> {
        self.time_field.as_ref().filter(|(path, _)| path.is_empty()).map(|(_, format)| format)
    }

    pub fn collation(&self) -> Collation {
        match self.spelling() {
            // Counts of one unit are in order as they are.
            Some(format) if matches!(format.spelling(), Spelling::Epoch(_)) => Collation::Natural,
            Some(format) => Collation::Time(Box::new(format.clone())),
            None if self.is_text => Collation::Text,
            None => Collation::Natural,
        }
    }

    /// Of something within it, or computed from it.
    pub fn derived(&self) -> Self {
        Self { zone: self.zone.clone(), scan: self.scan, ..Self::default() }
    }

    pub fn member(&self, name: &str) -> Self {
        let time_field = self.time_field.as_ref().and_then(|(path, format)| {
            let is_named = |used: &usize| path[..*used].join(".").eq_ignore_ascii_case(name);
            Some((path[(1..=path.len()).find(is_named)?..].to_vec(), format.clone()))
        });
        Self { time_field, ..self.derived() }
    }

    pub fn cast(self, to: &DataType) -> Self {
        match to {
            DataType::Timestamp => Self::timestamp(),
            DataType::Date => Self { is_date: true, ..Self::timestamp() },
            DataType::Text => Self { is_text: true, ..self.derived() },
            _ => self.derived(),
        }
    }

    /// Of a value that no longer belongs to one event.
    pub fn detached(self) -> Self {
        Self { scan: None, is_event_time: false, ..self }
    }

    pub fn of_either_row(one: Vec<Self>, other: Vec<Self>) -> Vec<Self> {
        one.into_iter().zip(other).map(|(one, other)| one.either(other)).collect()
    }

    /// Of a value that is one or the other.
    pub fn either(self, other: Self) -> Self {
        Self {
            is_text: self.is_text || other.is_text,
            is_timestamp: self.is_timestamp && other.is_timestamp,
            may_be_timestamp: self.may_be_timestamp || other.may_be_timestamp,
            is_date: self.is_date && other.is_date,
            zone: self.zone.or(other.zone),
            time_field: self.time_field.filter(|field| Some(field) == other.time_field.as_ref()),
            scan: self.scan.or(other.scan),
            is_event_time: self.is_event_time && other.is_event_time,
        }
    }
}
