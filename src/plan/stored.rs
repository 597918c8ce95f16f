//! A plan as a query's record holds it. A restart runs that, and does not compile the spec.
//!
//! It is JSON with the names of the plan's own fields, so renaming one changes the format. A field
//! that is added takes `#[serde(default, skip_serializing_if = "is_default")]`, which keeps older
//! plans readable and their fingerprints as they were.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Checked, Fault, Faults, Plan};

/// The record is written again at each change of its query.
const MOST_BYTES: usize = 16 << 20;

/// It is parsed only when it is [loaded](Self::load), so a bad one spoils no other record.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPlan(Arc<Box<RawValue>>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content<C> {
    Compiled(C),
    /// The faults of an earlier release's spec, which therefore has no plan.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPlan {
    #[error("its spec is no longer accepted: {0}")]
    Refused(String),
    #[error("its stored plan cannot be run ({0}); replace the query")]
    Invalid(String),
}

impl StoredPlan {
    /// What this gives can be loaded.
    pub fn of(checked: &Checked) -> Result<Self, Faults> {
        let stored = Self::holding(&Content::Compiled(checked));
        let fault = |message: String| Faults::from(Fault::new("", message));
        if stored.0.get().len() > MOST_BYTES {
            return Err(fault(format!(
                "the plan takes more than {} MiB: split it into queries that read one another",
                MOST_BYTES >> 20
            )));
        }
        stored.load().map_err(|bad| fault(format!("{bad}, and report it as a bug")))?;
        Ok(stored)
    }

    /// Stands in for the plan of a spec that has these faults.
    pub fn refused(faults: &Faults) -> Self {
        Self::holding(&Content::Refused(faults.to_string()))
    }

    fn holding(content: &Content<&Checked>) -> Self {
        Self(Arc::new(serde_json::value::to_raw_value(content).unwrap_or_default()))
    }

    pub fn load(&self) -> Result<Checked, BadPlan> {
        let content = serde_json::from_str::<Content<Checked>>(self.0.get());
        match content.map_err(|error| BadPlan::Invalid(error.to_string()))? {
            Content::Compiled(checked) => {
                checked.validate().map_err(|fault| BadPlan::Invalid(fault.to_owned()))?;
                Ok(checked)
            }
            Content::Refused(faults) => Err(BadPlan::Refused(faults)),
        }
    }
}

impl fmt::Debug for StoredPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.get())
    }
}

impl Plan {
    /// Whether both compute the same from the same state, however their messages name the time.
    pub fn is_same(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }

    /// A hash of the stored form, with members in the order of their names. A checkpoint bears that
    /// of its plan, so it is the same in every release.
    pub fn fingerprint(&self) -> u128 {
        let mut plan = self.clone();
        plan.sources.iter_mut().for_each(|source| source.time_label.clear());
        let mut form = serde_json::to_value(plan).unwrap_or_default();
        form.sort_all_objects();
        doubles_as_bits(&mut form);
        xxhash_rust::xxh3::xxh3_128(form.to_string().as_bytes())
    }
}

/// How a double is spelled has changed between versions of serde_json.
fn doubles_as_bits(form: &mut Value) {
    match form {
        Value::Number(number) if number.is_f64() => {
            *form = number.as_f64().map(f64::to_bits).into()
        }
        Value::Array(elements) => elements.iter_mut().for_each(doubles_as_bits),
        Value::Object(members) => members.values_mut().for_each(doubles_as_bits),
        _ => {}
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Steps, each with the id that its state and later steps know it by.
pub(super) mod numbered {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::plan::{Step, StepId};

    #[derive(Serialize, Deserialize)]
    struct Numbered<S> {
        id: StepId,
        #[serde(flatten)]
        step: S,
    }

    pub fn serialize<S: Serializer>(steps: &[Step], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(steps.iter().enumerate().map(|(id, step)| Numbered { id, step }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
        let steps = Vec::<Numbered<Step>>::deserialize(deserializer)?.into_iter().enumerate();
        let steps = steps.map(|(place, Numbered { id, step })| (id == place).then_some(step));
        steps.collect::<Option<_>>().ok_or_else(|| Error::custom("the steps are out of order"))
    }
}
