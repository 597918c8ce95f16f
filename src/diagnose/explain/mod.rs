//! Why a query gives no result just now: one cause, in a sentence or two, with its remedy.
//!
//! The first that applies is told: the query does not run; its input is absent or unusable; or else
//! its watermark waits for something. A field that the events lack is told beside it.

mod census;
mod facts;
mod fields;
mod having;
mod input;
mod keys;
mod losing;
mod running;
mod sample;
mod settled;
mod waiting;
mod words;

pub use self::census::Census;
use self::facts::Facts;
pub use self::fields::{FieldCheck, RECENT};
use crate::catalog::Catalog;
use crate::engine::Inspection;
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::runtime::status::QueryStatus;
use crate::time::ClockTime;

#[derive(Clone, Debug)]
pub struct Explanation {
    /// A stable word. docs/troubleshooting.md lists them all.
    pub cause: &'static str,
    pub text: String,
    /// Whether it only says that the query waits as any healthy one does.
    is_routine: bool,
}

impl Explanation {
    fn new(cause: &'static str, text: impl Into<String>) -> Self {
        Self { cause, text: text.into(), is_routine: false }
    }

    fn routine(cause: &'static str, text: impl Into<String>) -> Self {
        Self { is_routine: true, ..Self::new(cause, text) }
    }

    fn and(mut self, sentence: Option<String>) -> Self {
        self.text.extend(sentence.iter().flat_map(|sentence| [" ", sentence]));
        self
    }
}

/// What is known of a query at one moment, without reading any log.
pub struct Situation {
    pub status: QueryStatus,
    /// Empty if the query has no engine.
    pub inspection: Inspection,
    pub now: ClockTime,
}

/// This samples the logs, and so blocks. It suggests only streams that pass `may_name`.
pub fn explain(
    catalog: &Catalog,
    runtime: &Runtime,
    query: &Query,
    situation: &Situation,
    may_name: &dyn Fn(&str) -> bool,
) -> Explanation {
    let compiled = query.compiled();
    let facts = match (&compiled, &situation.status.error) {
        (Err(error), _) | (_, Some(error)) => return running::broken(&situation.status, error),
        (Ok(checked), None) => {
            &Facts::gather(catalog, runtime, query, checked, situation, may_name)
        }
    };
    if let Some(explanation) = running::stopped(facts).or_else(|| running::backfilling(facts)) {
        return explanation;
    }
    let found = input::fault(facts).unwrap_or_else(|| {
        let waits = keys::explain(facts).or_else(|| waiting::explain(facts));
        let waits = waits.unwrap_or_else(|| settled::explain(facts));
        if !facts.having_drops_all {
            return waits;
        }
        settled::no_row(facts).and((!waits.is_routine).then_some(waits.text))
    });
    // Under a trigger some events nearly always wait, which must not hide a fault.
    let found = match running::waiting_for_trigger(facts) {
        Some(trigger) if found.is_routine => trigger,
        trigger => found.and(trigger.map(|trigger| trigger.text)),
    };
    let found = input::with_absent_field(found.and(input::late_versions(facts)), facts);
    losing::with_losses(found, facts)
}
