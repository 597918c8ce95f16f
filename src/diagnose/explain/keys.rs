//! What one key's next window waits for, where each key has a watermark of its own.

use super::Explanation;
use super::facts::Facts;
use super::waiting::NOTICEABLE;
use super::words::{count, quoted, span, time};
use crate::engine::{KeyView, Window};
use crate::plan::Origin;
use crate::time::Timestamp;

/// `None` unless the query, or the one that it reads, has such watermarks.
pub fn explain(facts: &Facts) -> Option<Explanation> {
    let source = facts.sources.iter().find(|source| source.rule.is_timed_by_key())?;
    let Some(keys) = &facts.inspection.keys else {
        if facts.plan.closes_by_key() {
            let text = "Each key has its own watermark. Its alert takes a row once that has passed it, \
                        or once the key has been silent for watermark.idle_timeout.";
            return Some(Explanation::routine("waiting_for_key", text));
        }
        let text = format!(
            "Its windows close only when `{}` is drained: that has a watermark for each key, and \
             none for all. Group by the same key, or use `update` output for their rows so far.",
            source.label
        );
        return facts.inspection.due.map(|_| Explanation::new("no_watermark", text));
    };
    let ask = format!("GET {}?key=… explains any one.", facts.route("watermark"));
    let all = format!("Each key has its own watermark, and it has {}.", count(keys.count, "key"));
    let Some(key) = &keys.key else {
        let form = if keys.parts == 1 { "its value" } else { "the `key` of a result, in JSON" };
        let text = format!(
            "{all} {ask} Name it by {form}. One that it does not have has sent no event with a \
             usable time, or was forgotten after state_ttl."
        );
        return Some(Explanation::routine("waiting_for_key", text));
    };
    let upstream = if let Origin::Query(name) = &source.rule.origin { Some(name) } else { None };
    let wait = Wait { facts, key, upstream: upstream.map(String::as_str) };
    let own = key.next_window.map(|window| wait.for_window(window));
    let other = key.other_window.map(|window| wait.for_other_time(window));
    let explanation = match (other, own) {
        (Some(other), own) => other.and(own.map(|own| own.text)),
        (None, Some(own)) => own,
        (None, None) => wait.for_nothing(),
    };
    Some(explanation.and(Some(format!("{all} {ask}"))))
}

struct Wait<'a> {
    facts: &'a Facts<'a>,
    key: &'a KeyView,
    upstream: Option<&'a str>,
}

impl Wait<'_> {
    fn for_window(&self, window: Window) -> Explanation {
        let (closes, now) = (self.name(window), self.facts.now.0);
        let at = |instant: Timestamp| time(instant, window.start);
        let Some(highest) = self.key.highest else {
            let who = self.upstream.map_or("the query within".to_owned(), |it| format!("`{it}`"));
            let text = match self.key.watermark {
                None if self.upstream.is_none() => {
                    format!("{closes} waits for an event of that key that is no backfill.")
                }
                _ => format!(
                    "{closes} closes when {who} gives that key a row from {} on.",
                    at(window.end)
                ),
            };
            return Explanation::routine("waiting_for_key", text).and(self.idleness());
        };
        let needed = window.end + self.facts.plan.watermark_delay();
        let silence = now - self.key.last_seen.0;
        let text = format!(
            "{closes} closes when that key sends an event at or after {}. Its latest is at {}, and \
             it was last heard {} ago.",
            at(needed),
            at(highest),
            span(silence)
        );
        // It would have come that far by now, had it gone on sending.
        if self.key.idle_from.is_none() && highest + silence > needed + NOTICEABLE {
            let remedy = self.idleness().unwrap_or_else(|| {
                "Set watermark.idle_timeout to have the clock bring out a silent key's windows."
                    .into()
            });
            return Explanation::new("silent_key", text).and(Some(remedy));
        }
        Explanation::routine("waiting_for_key", text).and(self.idleness())
    }

    fn for_other_time(&self, window: Window) -> Explanation {
        let text = format!(
            "{} lies apart from that key's latest times, so its clock was set, or a time was wrong. \
             It is given when the key's time comes there, after watermark.idle_timeout, at a drain, \
             or once the key has gone on for two windows, unless it is a lone time ahead.",
            self.name(window)
        );
        Explanation::new("key_clock_jumped", text)
    }

    fn for_nothing(&self) -> Explanation {
        let state = match self.key.is_idle {
            true => {
                "is idle, and has given all its windows. What it still sends for them corrects their rows"
            }
            false => "has given all its windows. Its next event that is not late opens another",
        };
        Explanation::routine("nothing_pending", format!("Key {} {state}.", self.label()))
    }

    fn idleness(&self) -> Option<String> {
        let mut rules = self.facts.sources.iter().map(|source| &source.rule.watermark);
        rules.find_map(|rule| rule.idle_timeout)?;
        Some(self.key.idle_from.map_or_else(
            || "The stream cannot be heard just now, and that is not taken for silence.".to_owned(),
            |idle| {
                format!(
                    "If the key stays silent, it is given at {}.",
                    time(idle.0, self.facts.now.0)
                )
            },
        ))
    }

    /// ``[01:30, 02:00) of key `a` ``
    fn name(&self, window: Window) -> String {
        let (start, end) = (time(window.start, self.facts.now.0), time(window.end, window.start));
        format!("[{start}, {end}) of key {}", self.label())
    }

    fn label(&self) -> String {
        let values = self.key.values.iter().map(|value| value.trim_matches('"'));
        quoted(&Vec::from_iter(values).join(", "))
    }
}
