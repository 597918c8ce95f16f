//! Checks the plain options of a spec: durations, the trigger, the start and retention.

use super::spec::{QuerySpec, RetentionSpec, StartKind, TriggerKind, TriggerSpec};
use super::{Faults, Retention, Schedule, Start, Trigger};
use crate::time::{ClockTime, Duration, Timestamp};

/// Reads the fields of one object of a spec. A field with a fault reads as absent.
pub struct Options<'a> {
    object: &'a str,
    pub faults: &'a mut Faults,
}

impl<'a> Options<'a> {
    pub fn new(object: &'a str, faults: &'a mut Faults) -> Self {
        Self { object, faults }
    }

    pub fn path(&self, field: &str) -> String {
        if self.object.is_empty() { field.to_owned() } else { format!("{}.{field}", self.object) }
    }

    pub fn fault(&mut self, field: &str, message: impl std::fmt::Display) {
        self.faults.add(self.path(field), message);
    }

    pub fn take<T>(&mut self, field: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|error| self.fault(field, error)).ok()
    }

    pub fn duration(&mut self, field: &str, text: &Option<String>) -> Option<Duration> {
        self.take(field, text.as_ref()?.parse::<Duration>())
    }

    pub fn positive_duration(&mut self, field: &str, text: &Option<String>) -> Option<Duration> {
        let millis = self.duration(field, text)?.millis().unsigned_abs();
        self.positive(field, Some(millis)).and(self.duration(field, text))
    }

    pub fn positive(&mut self, field: &str, count: Option<u64>) -> Option<u64> {
        if count == Some(0) {
            self.fault(field, "must be more than zero");
        }
        count.filter(|count| *count > 0)
    }

    pub fn require(&mut self, user: &str, field: &str, is_given: bool, example: &str) {
        if !is_given {
            self.fault(field, format!("is required by {user}, as in \"{field}\": {example}"));
        }
    }

    /// Refuses those of the fields that are given.
    pub fn refuse(&mut self, user: &str, fields: &[(&str, bool)]) {
        for (field, _) in fields.iter().filter(|(_, is_given)| *is_given) {
            self.fault(field, format!("is not used by {user}: leave it out"));
        }
    }
}

pub fn retention(spec: Option<&RetentionSpec>, faults: &mut Faults) -> Retention {
    let RetentionSpec { max_age, max_bytes } = spec.cloned().unwrap_or_default();
    let mut options = Options::new("retention", faults);
    Retention {
        max_age: match max_age.as_deref() {
            Some("off") => Some(Duration::MAX),
            _ => options.positive_duration("max_age", &max_age),
        },
        max_bytes: options.positive("max_bytes", max_bytes),
    }
}

pub fn trigger(spec: Option<&TriggerSpec>, faults: &mut Faults) -> Trigger {
    let TriggerSpec { kind, every, max_events, max_bytes } = spec.cloned().unwrap_or_default();
    let mut options = Options::new("trigger", faults);
    let schedule = match kind.unwrap_or(TriggerKind::Continuous) {
        TriggerKind::Continuous => Schedule::Continuous,
        TriggerKind::AvailableNow => Schedule::AvailableNow,
        TriggerKind::Interval => {
            options.require("an interval trigger", "every", every.is_some(), "\"10s\"");
            Schedule::Interval(options.positive_duration("every", &every).unwrap_or_default())
        }
    };
    if every.is_some() && kind != Some(TriggerKind::Interval) {
        options.fault("every", "belongs to \"type\": \"interval\": set that, or leave it out");
    }
    Trigger {
        schedule,
        max_events: options.positive("max_events", max_events),
        max_bytes: options.positive("max_bytes", max_bytes),
    }
}

pub fn start(spec: &QuerySpec, faults: &mut Faults) -> Start {
    let named = spec.start.map(|kind| match kind {
        StartKind::Earliest => Start::Earliest,
        StartKind::Latest => Start::Latest,
    });
    let time = spec.start_time.as_deref().map(Timestamp::parse_rfc3339);
    let time = time.and_then(|time| faults.take("start_time", time));
    let starts = [
        ("start", named),
        ("start_offset", spec.start_offset.map(Start::Offset)),
        ("start_time", time.map(|time| Start::Time(ClockTime(time)))),
    ];
    let mut given = starts.into_iter().filter_map(|(field, start)| Some((field, start?)));
    let (first, start) = given.next().unwrap_or(("start", Start::Earliest));
    for (field, _) in given {
        faults.add(field, format!("contradicts `{first}`: give only one of them"));
    }
    start
}
