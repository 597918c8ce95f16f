//! A query whose results lack events that came late, and how to bring those in.

use super::Explanation;
use super::facts::Facts;
use super::words::{count, time};
use crate::engine::RepairState;
use crate::time::{Duration, Timestamp};

/// A loss is the cause where nothing else is wrong, and is otherwise told beside it.
pub fn with_losses(found: Explanation, facts: &Facts) -> Explanation {
    match losses(facts) {
        Some(text) if found.is_routine => {
            Explanation::new("losing_events", text).and(Some(found.text))
        }
        text => found.and(text),
    }
}

fn losses(facts: &Facts) -> Option<String> {
    let (status, now) = (facts.status, facts.now.0);
    let lost = Some(status.lost_events()).filter(|lost| *lost > 0)?;
    let loss = format!("The results lack {} that came late", count(lost, "event"));
    let is_running = status.repairs.latest.is_some_and(|it| it.state == RepairState::Running);
    let remedy = match (facts.plan.repair_obstacle(), status.repairs.waiting) {
        (Some(cause), _) => format!(
            ", and the query cannot be repaired, since {cause}. Replace it with one that has a longer \
             watermark.delay"
        ),
        _ if is_running => {
            format!(". A repair is running, which GET {} shows", facts.route("repair"))
        }
        // Retention has removed what a repair would need, so there is nothing to be done.
        (None, None) => return None,
        (None, Some((span, since))) => {
            match status.spec.repair.as_ref().and_then(|it| it.interval()) {
                Some(every) => format!(
                    ". The next repair is due at {}, and POST {} brings them in now",
                    time(since.0.floor(every) + every, now),
                    facts.route("repair")
                ),
                None => {
                    let ends = [span.first, span.last + Duration::MILLISECOND];
                    let when = match ends.map(|end| Timestamp::checked(end.millis())) {
                        [Some(from), Some(to)] => {
                            format!(", with times from {} to {}", time(from, now), time(to, from))
                        }
                        _ => String::new(),
                    };
                    format!("{when}. POST {} brings them in", facts.route("repair"))
                }
            }
        }
    };
    Some(format!("{loss}{remedy}."))
}
