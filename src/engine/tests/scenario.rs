//! A query and its log as plain data, which both the model and the engine can be given.
//!
//! Times and lengths are milliseconds, and small, so that they often fall exactly on an edge.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub query: Query,
    pub log: Vec<Write>,
    /// How far the clock runs.
    pub end: i64,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub at: i64,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Events(Vec<Event>),
    Heartbeat(Option<&'static str>, i64),
    Run,
    Drain,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub partition: &'static str,
    /// `None` is unreadable.
    pub time: Option<i64>,
    pub id: Option<u8>,
    pub key: char,
    /// `None` is not a number.
    pub amount: Option<i64>,
    /// The watermark that a punctuation carries.
    pub mark: Option<i64>,
    /// For sessions with a gap from the event.
    pub gap: i64,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub declared: &'static [&'static str],
    pub strategy: Strategy,
    pub emit: Emit,
    pub idle_timeout: Option<i64>,
    pub advances_when_idle: bool,
    pub cap_at_clock: bool,
    pub max_future: Option<i64>,
    pub max_drift: Option<i64>,
    pub dropped_key: Option<char>,
    pub dedupe_within: Option<i64>,
    pub shape: Shape,
    pub allowed_lateness: i64,
    /// `having`, as the highest total that passes.
    pub max_total: Option<i64>,
    pub top: Option<usize>,
    pub output: Output,
    pub schedule: Schedule,
    pub max_events: Option<usize>,
    pub max_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Bounded { delay: i64 },
    Monotonous,
    Punctuated { has_at: bool },
    Source,
    Adaptive { max_delay: i64, completeness: f64 },
    ProcessingTime { delay: i64 },
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Emit {
    PerEvent,
    PerBatch,
    Periodic(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Tumbling { size: i64, offset: i64 },
    Sliding { size: i64, slide: i64, offset: i64 },
    Cumulative { size: i64, step: i64, offset: i64 },
    Session { gap: Option<i64> },
    Count { size: usize, slide: usize },
    Running,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Append,
    Update,
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    Continuous,
    Interval(i64),
    AvailableNow,
}

impl Strategy {
    pub fn has_partitions(self) -> bool {
        !matches!(self, Self::ProcessingTime { .. } | Self::Never)
    }
}

impl Shape {
    pub fn has_time_windows(self) -> bool {
        !matches!(self, Self::Count { .. } | Self::Running | Self::Plain)
    }

    fn to_json(self) -> Value {
        match self {
            Self::Tumbling { size, offset } => {
                json!({"type": "tumbling", "size": ms(size), "offset": ms(offset)})
            }
            Self::Sliding { size, slide, offset } => {
                json!({"type": "sliding", "size": ms(size), "slide": ms(slide), "offset": ms(offset)})
            }
            Self::Cumulative { size, step, offset } => {
                json!({"type": "cumulative", "size": ms(size), "step": ms(step), "offset": ms(offset)})
            }
            Self::Session { gap: Some(gap) } => json!({"type": "session", "gap": ms(gap)}),
            Self::Session { gap: None } => json!({"type": "session", "gap_expr": "gap * 0.001"}),
            Self::Count { size, slide } => json!({"type": "count", "size": size, "slide": slide}),
            Self::Running | Self::Plain => Value::Null,
        }
    }
}

impl Event {
    pub fn to_json(self) -> String {
        let Self { time, id, key, amount, mark, gap, .. } = self;
        let amount = amount.map_or(json!("many"), Value::from);
        json!({"ts": time, "id": id, "k": key, "v": amount, "mark": mark, "gap": gap}).to_string()
    }
}

impl Query {
    /// With no option set.
    pub const TUMBLING: Self = Self {
        declared: &[],
        strategy: Strategy::Monotonous,
        emit: Emit::PerEvent,
        idle_timeout: None,
        advances_when_idle: false,
        cap_at_clock: true,
        max_future: None,
        max_drift: None,
        dropped_key: None,
        dedupe_within: None,
        shape: Shape::Tumbling { size: 10, offset: 0 },
        allowed_lateness: 0,
        max_total: None,
        top: None,
        output: Output::Append,
        schedule: Schedule::Continuous,
        max_events: None,
        max_bytes: None,
    };

    pub fn to_json(&self) -> Value {
        let is_plain = self.shape == Shape::Plain;
        let select = match is_plain {
            true => json!({"k": "k", "total": "v + 0"}),
            false => json!({"n": "count(*)", "total": "sum(v)", "latest": "last_value(v)"}),
        };
        json!({
            "from": "s",
            "time": {"field": "ts", "format": "epoch_ms"},
            "watermark": self.watermark_json(),
            "where": self.dropped_key.map(|key| format!("k <> '{key}'")),
            "dedupe": self.dedupe_within.map(|_| ["id"]),
            "dedupe_within": self.dedupe_within.map(ms),
            "window": self.shape.to_json(),
            "group_by": (!is_plain).then_some(["k"]),
            "select": select,
            "having": self.max_total.map(|total| format!("total <= {total}")),
            "order_by": self.top.map(|_| ["total desc"]),
            "limit": self.top,
            "allowed_lateness": (self.allowed_lateness > 0).then(|| ms(self.allowed_lateness)),
            "output": format!("{:?}", self.output).to_lowercase(),
            "trigger": self.trigger_json(),
        })
    }

    fn watermark_json(&self) -> Value {
        let mut spec = match self.strategy {
            Strategy::Bounded { delay } => json!({"delay": ms(delay)}),
            Strategy::Monotonous => json!({"strategy": "monotonous"}),
            Strategy::Punctuated { has_at } => json!({
                "strategy": "punctuated", "when": "mark IS NOT NULL", "at": has_at.then_some("mark"),
            }),
            Strategy::Source => json!({"strategy": "source"}),
            Strategy::Adaptive { max_delay, completeness } => json!({
                "strategy": "adaptive", "max_delay": ms(max_delay), "completeness": completeness,
            }),
            Strategy::ProcessingTime { delay } => {
                json!({"strategy": "processing_time", "delay": ms(delay)})
            }
            Strategy::Never => json!({"strategy": "none"}),
        };
        (spec["emit"], spec["interval"]) = match self.emit {
            Emit::PerEvent => (Value::Null, Value::Null),
            Emit::PerBatch => (json!("per_batch"), Value::Null),
            Emit::Periodic(interval) => (json!("periodic"), json!(ms(interval))),
        };
        spec["idle_timeout"] = json!(self.idle_timeout.map(ms));
        spec["on_idle"] = json!(self.advances_when_idle.then_some("advance"));
        spec["cap_at_clock"] = json!((!self.cap_at_clock).then_some(false));
        spec["max_future"] = json!(self.max_future.map_or("off".into(), ms));
        spec["max_drift"] = json!(self.max_drift.map(ms));
        spec
    }

    fn trigger_json(&self) -> Value {
        let (kind, every) = match self.schedule {
            Schedule::Continuous => ("continuous", None),
            Schedule::Interval(every) => ("interval", Some(ms(every))),
            Schedule::AvailableNow => ("available_now", None),
        };
        json!({
            "type": kind, "every": every, "max_events": self.max_events, "max_bytes": self.max_bytes,
        })
    }
}

fn ms(length: i64) -> String {
    format!("{length}ms")
}

impl std::fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for Write { at, action } in &self.log {
            let Action::Events(events) = action else {
                writeln!(formatter, "{at}: {action:?}")?;
                continue;
            };
            let events =
                events.iter().map(|event| format!("{} {}", event.partition, event.to_json()));
            writeln!(formatter, "{at}: {}", events.collect::<Vec<_>>().join("\n      "))?;
        }
        write!(formatter, "{}: end\n{:?}", self.end, self.query)
    }
}
