//! What the steps would lose, and whether that was asked for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Apply;
use super::folder::refuse;
use super::steps::{Plan, Step, Work};
use crate::base::Error;
use crate::service::replacing::plan_succession;
use crate::service::{Parts, PutQuery};

impl Plan {
    /// Learns what each replacement keeps. That asks the queries' engines, so the planner cannot.
    pub(in crate::service) async fn foresee_replacements(
        &mut self,
        parts: &Arc<Parts>,
        options: &Apply,
    ) -> Result<(), Error> {
        let (mut faults, mut renewed) = (Vec::new(), BTreeSet::new());
        for mut step in std::mem::take(&mut self.steps) {
            if let Work::Query(work) = &mut step.work {
                if work.only_follows && renewed.contains(&step.key.name) {
                    continue;
                }
                let pair = work.candidate.take().and_then(|new| Some((new.replaces.clone()?, new)));
                if let Some(pair) = pair {
                    let gone_readers = std::mem::take(&mut work.gone_readers);
                    let trial = PutQuery {
                        accept_loss: true,
                        reset: options.reset,
                        gone_readers,
                        ..PutQuery::default()
                    };
                    match plan_succession(parts, pair, &trial, parts.steering()).await {
                        Ok(succession) => step.change.replacement = Some(succession.account),
                        Err(error) => {
                            faults.extend(step.place.iter().flat_map(|it| it.faults(error.clone())))
                        }
                    }
                }
            }
            renewed.extend(step.renewed_readers());
            step.hide_variables();
            self.steps.push(step);
        }
        let changed = BTreeSet::from_iter(self.steps.iter().map(|step| &step.key));
        self.answer.unchanged =
            self.defined.iter().filter(|it| !changed.contains(it)).count() as u64;
        refuse(faults)
    }

    /// A dry run only notes what it would need.
    pub fn check_consent(&mut self, options: &Apply) -> Result<(), Error> {
        let needs = [
            (
                "accept_loss",
                self.steps.iter().find_map(lost_state).filter(|_| !options.accept_loss),
            ),
            (
                "delete_events",
                self.steps.iter().find_map(lost_events).filter(|_| !options.delete_events),
            ),
        ];
        for (parameter, refusal) in needs {
            match refusal {
                Some(_) if options.dry_run => self.answer.needs.push(parameter.to_owned()),
                Some(refusal) => return Err(refusal),
                None => {}
            }
        }
        Ok(())
    }
}

fn lost_state(step: &Step) -> Option<Error> {
    let lost =
        step.change.replacement.as_ref().filter(|it| it.needs_accept_loss)?.lost.join(", and ");
    let detail = format!(
        "{}{} would lose {lost}: pass accept_loss=true to replace it all the same. Nothing was changed",
        step.origin(),
        step.key
    );
    Some(Error::NotApplied { detail, cause: Error::WouldLoseRows(step.key.name.clone()).into() })
}

fn lost_events(step: &Step) -> Option<Error> {
    let count = step.change.deleted_events.filter(|count| *count > 0)?;
    let cause = Error::WouldDeleteEvents { name: step.key.name.clone(), count };
    Some(Error::NotApplied { detail: format!("{cause}. Nothing was changed"), cause: cause.into() })
}
