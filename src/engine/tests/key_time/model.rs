//! What a query with a watermark for each key gives, if all clocks are sound. It forgets nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Table;

#[derive(Clone, Copy)]
pub struct Event {
    pub key: &'static str,
    pub time: i64,
    pub value: i64,
    pub id: usize,
}

impl Event {
    pub fn to_json(self) -> String {
        json!({"k": self.key, "ts": self.time, "v": self.value, "id": self.id}).to_string()
    }
}

#[derive(Clone, Copy)]
pub enum Shape {
    Sliding { size: i64, slide: i64 },
    Cumulative { size: i64, step: i64 },
    Session { gap: i64 },
}

fn length(millis: i64) -> String {
    format!("{millis}ms")
}

impl Shape {
    pub fn to_json(self) -> Value {
        match self {
            Self::Sliding { size, slide } if size == slide => {
                json!({"type": "tumbling", "size": length(size)})
            }
            Self::Sliding { size, slide } => {
                json!({"type": "sliding", "size": length(size), "slide": length(slide)})
            }
            Self::Cumulative { size, step } => {
                json!({"type": "cumulative", "size": length(size), "step": length(step)})
            }
            Self::Session { gap } => json!({"type": "session", "gap": length(gap)}),
        }
    }

    pub fn windows(self, time: i64) -> Vec<(i64, i64)> {
        match self {
            Self::Sliding { size, slide } => (time - size + 1..=time)
                .filter(|start| start % slide == 0)
                .map(|start| (start, start + size))
                .collect(),
            Self::Cumulative { size, step } => {
                let start = time - time.rem_euclid(size);
                let ends = (time + 1..=start + size).filter(|end| (end - start) % step == 0);
                ends.map(|end| (start, end)).collect()
            }
            Self::Session { gap } => vec![(time, time + gap)],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Query {
    pub shape: Shape,
    pub delay: i64,
    pub lateness: i64,
    pub idle_timeout: Option<i64>,
    pub is_update: bool,
    pub is_per_batch: bool,
    pub filters: bool,
    pub has_having: bool,
    pub dedupes: bool,
}

impl Query {
    pub fn to_json(self) -> Value {
        json!({
            "from": "s", "time": {"field": "ts", "format": "epoch_ms"},
            "watermark": {
                "scope": "key", "delay": length(self.delay),
                "idle_timeout": self.idle_timeout.map(length),
                "emit": (!self.is_per_batch).then_some("per_event"),
            },
            "where": self.filters.then_some("v > 0"),
            "dedupe": self.dedupes.then_some(["id"]),
            "window": self.shape.to_json(),
            "group_by": ["k"],
            "select": {"n": "count(*)", "s": "sum(v)"},
            "having": self.has_having.then_some("n <> 2"),
            "allowed_lateness": (self.lateness > 0).then(|| length(self.lateness)),
            "output": self.is_update.then_some("update"),
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Group {
    count: i64,
    sum: i64,
    is_given: bool,
}

#[derive(Default)]
struct Key {
    highest: Option<i64>,
    watermark: Option<i64>,
    /// `None` while it is idle.
    heard: Option<i64>,
    windows: BTreeMap<(i64, i64), Group>,
}

pub struct Model {
    query: Query,
    keys: BTreeMap<&'static str, Key>,
    seen: BTreeSet<usize>,
    audible_since: i64,
    pub counted: u64,
}

impl Model {
    pub fn new(query: Query) -> Self {
        Self { query, keys: BTreeMap::new(), seen: BTreeSet::new(), audible_since: 0, counted: 0 }
    }

    /// It began with the last request.
    pub fn note_outage(&mut self, until: i64) {
        self.audible_since = until;
    }

    pub fn take(&mut self, at: i64, events: &[Event], is_backfill: bool) {
        let Query { delay, idle_timeout, is_per_batch, is_update, .. } = self.query;
        for key in self.keys.values_mut() {
            let ends =
                key.heard.zip(idle_timeout).map(|(it, wait)| it.max(self.audible_since) + wait);
            if ends.is_some_and(|end| end <= at) {
                key.heard = None;
                key.windows.values_mut().for_each(|group| group.is_given = true);
            }
        }
        for event in events {
            self.count(*event);
            let key = self.keys.entry(event.key).or_default();
            key.heard = key.heard.filter(|_| is_backfill).or(Some(at));
            key.highest = key.highest.max(Some(event.time).filter(|_| !is_backfill));
            if !is_per_batch {
                key.watermark = key.highest.map(|highest| highest - delay);
            }
        }
        for key in self.keys.values_mut() {
            key.watermark = key.highest.map(|highest| highest - delay);
            for ((_, end), group) in &mut key.windows {
                group.is_given |= is_update || Some(*end) <= key.watermark;
            }
        }
    }

    fn count(&mut self, event: Event) {
        let Query { shape, lateness, filters, dedupes, .. } = self.query;
        if (filters && event.value == 0) || (dedupes && self.seen.contains(&event.id)) {
            return;
        }
        let Key { watermark, windows, .. } = self.keys.entry(event.key).or_default();
        let is_open = |(_, end): &(i64, i64)| Some(end + lateness) > *watermark;
        let mut own = shape.windows(event.time);
        if let (Shape::Session { .. }, alone) = (shape, own[0]) {
            let meets = |it: &(i64, i64)| is_open(it) && it.0 <= alone.1 && alone.0 <= it.1;
            let met = Vec::from_iter(windows.keys().copied().filter(meets));
            let merged = met.iter().fold(alone, |all, it| (all.0.min(it.0), all.1.max(it.1)));
            if dedupes && !is_open(&alone) && met.first().is_some_and(|it| alone.0 < it.0) {
                return;
            }
            for window in met.into_iter().filter(|window| *window != merged) {
                let (old, new) =
                    (windows.remove(&window).unwrap(), windows.entry(merged).or_default());
                (new.count, new.sum) = (new.count + old.count, new.sum + old.sum);
            }
            own = vec![merged];
        }
        own.retain(is_open);
        for window in &own {
            let group = windows.entry(*window).or_default();
            (group.count, group.sum) = (group.count + 1, group.sum + event.value);
        }
        if !own.is_empty() {
            self.seen.insert(event.id);
            self.counted += 1;
        }
    }

    fn table(&self, shows: impl Fn(&Key, i64, &Group) -> bool) -> Table {
        let mut table = Table::new();
        for (name, key) in &self.keys {
            for (window, group) in &key.windows {
                if shows(key, window.1, group) && !(self.query.has_having && group.count == 2) {
                    table.insert((name.to_string(), *window), (group.count, group.sum));
                }
            }
        }
        table
    }

    pub fn given(&self) -> Table {
        self.table(|_, _, group| group.is_given)
    }

    pub fn held(&self) -> Table {
        self.table(|key, end, _| Some(end + self.query.lateness) > key.watermark)
    }

    pub fn all(&self) -> Table {
        self.table(|_, _, _| true)
    }

    /// A group for each event that a window still holds. `None` where there is other state.
    pub fn most_state_rows(&self) -> Option<u64> {
        let counts = self.held().into_values().map(|(count, _)| count.cast_unsigned());
        (!self.query.dedupes && !self.query.has_having).then(|| counts.sum())
    }
}
