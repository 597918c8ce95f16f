//! A source's watermark rule, as the expression of `WATERMARK FOR`.

use super::relation::Column;
use super::script::Script;
use super::{Medium, Written, refuse, time};
use crate::plan::{Source, Strategy, WatermarkRule};
use crate::time::{Duration, Timestamp};

impl Script<'_> {
    pub fn watermark(
        &self,
        stream: &str,
        source: &Source,
        event_time: &str,
        columns: &[Column],
    ) -> Written<String> {
        let (rule, unmoving) = (&source.watermark, time::literal(Timestamp::MIN));
        if !source.is_timed_by_key()
            && self.wiring.is_bounded
            && matches!(self.wiring.medium, Medium::Folder { .. })
        {
            self.notes.differs(
                "Flink reads files in any order, so the watermark stands still until their end. \
                 No event is late, and all windows are held until then.",
            );
            return Ok(unmoving);
        }
        let (mut highest, mut conditions) = (event_time.to_owned(), Vec::new());
        let delay = match &rule.strategy {
            Strategy::Bounded { delay } => *delay,
            Strategy::Adaptive { max_delay, .. } => {
                self.notes
                    .differs(format!("The adaptive delay of `{stream}` stays at `max_delay`."));
                *max_delay
            }
            Strategy::Punctuated { when, at } => {
                conditions.push(self.over(columns).condition(when)?.sql);
                if let Some(at) = at {
                    highest = time::read(&self.over(columns).term(at)?, &source.time_format)?.sql;
                }
                Duration::ZERO
            }
            Strategy::Never | Strategy::Carried => return Ok(unmoving),
            Strategy::ByKey { .. } | Strategy::CarriedByKey { .. } => {
                return refuse("a job has one watermark, so there is no watermark scope `key`");
            }
            Strategy::Heartbeats => {
                return refuse(
                    "no heartbeats reach Flink, so there is no watermark strategy `source`",
                );
            }
            Strategy::ProcessingTime { .. } => {
                return refuse(
                    "only events move a watermark, so there is no strategy `processing_time`",
                );
            }
        };
        self.note_watermark(stream, rule);
        if rule.cap_at_clock {
            highest = format!("LEAST({highest}, LOCALTIMESTAMP)");
        }
        // Flink's window closes when the watermark reaches its last millisecond, and not its end.
        let before = |time: &str, by: Duration| time::shift(time, Duration::ZERO - by);
        let watermark = match &self.zone {
            Some(zone) => {
                before(&time::to_local(&before(&highest, delay), zone), Duration::MILLISECOND)
            }
            None => before(&highest, Duration::from_millis(delay.millis().saturating_add(1))),
        };
        conditions.extend(self.not_from_the_future(rule, event_time));
        Ok(match conditions.as_slice() {
            [] => watermark,
            all => format!("CASE WHEN {} THEN {watermark} END", all.join(" AND ")),
        })
    }

    pub fn not_from_the_future(&self, rule: &WatermarkRule, event_time: &str) -> Option<String> {
        let latest = time::shift("LOCALTIMESTAMP", rule.max_future?);
        self.notes.differs("`max_future` counts from Flink's clock, not from the append time.");
        Some(format!("{event_time} <= {latest}"))
    }

    fn note_watermark(&self, stream: &str, rule: &WatermarkRule) {
        self.notes.differs(match self.wiring.medium {
            Medium::Kafka { .. } => {
                "Flink keeps a watermark for each Kafka partition, not for the stream's own, and \
                 sees no heartbeats. Whether an event behind it still counts can depend on timing."
            }
            Medium::Folder { .. } => {
                "Flink keeps a watermark for each reader, not for the stream's partitions, and \
                 sees no heartbeats. It takes waiting files in any order, so the events of a \
                 backlog that spans more than the delay can be dropped as late. A reader with no \
                 file holds the watermark until `idle_timeout`."
            }
        });
        if rule.max_lag.is_some() {
            self.notes.differs(
                "Flink has no `max_lag`: a partition whose clock is far behind holds the watermark.",
            );
        }
        if rule.idle_timeout.is_some() {
            self.notes.differs(
                "Flink takes an outage of tidegate's nodes for silence. After `idle_timeout` it goes \
                 on without their partitions, whose backlog can then be late.",
            );
        }
        if rule.advances_when_idle {
            self.notes.differs(format!(
                "Flink has no `on_idle: advance`, so the last windows of `{stream}` stay open \
                 until more events come."
            ));
        }
    }
}
