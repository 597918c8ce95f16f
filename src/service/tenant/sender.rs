//! The checks on one append by a bound caller.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Binding, Rate, Rates};
use crate::base::Error;
use crate::event::{DEFAULT_PARTITION, Events};
use crate::expr::json::equal_ignoring_case;
use crate::plan::spec::StreamSettings;
use crate::time::ClockTime;

pub struct Sender {
    binding: Arc<Binding>,
    limits: Vec<Rate>,
    rates: Arc<Rates>,
    /// The stream's name, unless the caller may create it.
    must_exist: Option<String>,
    /// Those that have passed so far.
    events: AtomicU64,
}

impl Sender {
    pub fn new(
        binding: Arc<Binding>,
        limits: Vec<Rate>,
        rates: Arc<Rates>,
        must_exist: Option<String>,
    ) -> Self {
        Self { binding, limits, rates, must_exist, events: AtomicU64::new(0) }
    }

    /// For before the body is read.
    pub fn check_rate(&self, now: ClockTime) -> Result<(), Error> {
        if self.limits.is_empty() { Ok(()) } else { self.rates.check(&self.limits, now) }
    }

    /// No header has a line break, so no other sender can spell this key.
    pub fn own_idempotency_key(&self, key: &str) -> String {
        format!("{}\n{key}", self.binding.label())
    }

    /// Refuses a stream in which its events could take the place of another tenant's, or move their
    /// partition. `None` is one that does not exist.
    pub(in crate::service) fn check_stream(
        &self,
        settings: Option<&StreamSettings>,
    ) -> Result<(), Error> {
        let Some(settings) = settings else {
            return self.must_exist.as_ref().map_or(Ok(()), |name| {
                Err(Error::Forbidden(format!(
                    "there is no stream `{name}`, and a bound token creates only one that its \
                     scope names in full: create it first"
                )))
            });
        };
        let is_outside_key = |field: &&str| {
            let key = settings.primary_key.as_ref();
            key.is_some_and(|key| !key.iter().any(|it| equal_ignoring_case(it, field)))
        };
        if let Some(field) = self.binding.iter().map(|(field, _)| field).find(is_outside_key) {
            return Err(Error::Forbidden(format!(
                "the token is bound to `{field}`, which is not in the stream's `primary_key`, so it \
                 could change another's row: add it to the key"
            )));
        }
        self.partition(Some(settings)).map(drop)
    }

    /// The only one that it can send to.
    fn partition(&self, settings: Option<&StreamSettings>) -> Result<&str, Error> {
        let Some(by) = settings.and_then(|it| it.partition_field.as_deref()) else {
            return Ok(DEFAULT_PARTITION);
        };
        let own = self.binding.iter().find(|(field, _)| equal_ignoring_case(field, by));
        own.map(|(_, value)| value).ok_or_else(|| {
            Error::Forbidden(format!(
                "the stream's `partition_field` is `{by}`, to which the token is not bound, so it \
                 could move another's watermark: bind it to that field too"
            ))
        })
    }

    /// Takes events as they will be stored, after `before` others of the request.
    pub(in crate::service) fn check_events(
        &self,
        events: &Events,
        before: usize,
        settings: Option<&StreamSettings>,
    ) -> Result<(), Error> {
        let (partition, count) = (self.partition(settings)?, (before + events.len()) as u64);
        for index in 0..events.len() {
            let record = before + index + 1;
            if let Some(field) = self.binding.foreign_field(events.json(index)) {
                return Err(Error::Forbidden(format!(
                    "record {record}: `{field}` must have the value that the token is bound to"
                )));
            } else if events.partition_name(index) != partition {
                return Err(Error::Forbidden(format!(
                    "record {record}: a bound token cannot choose a partition; leave it out"
                )));
            }
        }
        self.events.store(count, Ordering::Relaxed);
        self.limits.iter().try_for_each(|limit| limit.check_size(count))
    }

    /// For all that have passed. A request with none counts as one.
    pub(in crate::service) fn pay(&self, now: ClockTime) -> Result<(), Error> {
        let events = self.events.load(Ordering::Relaxed).max(1);
        if self.limits.is_empty() { Ok(()) } else { self.rates.take(&self.limits, events, now) }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sender").field("binding", &self.binding).finish_non_exhaustive()
    }
}
