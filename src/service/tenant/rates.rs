//! How many events each tenant may still send.

use std::collections::HashMap;

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::Binding;
use crate::base::Error;
use crate::time::{ClockTime, Duration};

/// They take about 5 MB.
const MOST_BUCKETS: usize = 50_000;

/// A bucket that holds `events`, and fills evenly in `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// Tokens with one binding and one rate share it, so a new token brings no new events.
    bucket: [u8; 16],
    events: u32,
    per: Duration,
}

impl Rate {
    /// Neither `events` nor `per` may be zero.
    pub fn new(binding: &Binding, events: u32, per: Duration) -> Self {
        let name = digest(&SHA256, format!("{}{events}/{per}", binding.label()).as_bytes());
        Self { bucket: name.as_ref().first_chunk().copied().unwrap_or_default(), events, per }
    }

    /// Whether it allows no more than the other, at once or over time.
    pub fn lies_within(self, wider: Self) -> bool {
        let scaled = |one: Self, other: Self| one.cost(other.events.into());
        self.events <= wider.events && scaled(wider, self) <= scaled(self, wider)
    }

    /// A request with more can never pass.
    pub(super) fn check_size(self, events: u64) -> Result<(), Error> {
        let fits = events <= self.events.into();
        fits.then_some(()).ok_or(Error::LargerThanRate { events: self.events })
    }

    /// In *ticks*, of which a millisecond has `events`. Nothing is then rounded.
    fn cost(self, events: u64) -> i128 {
        i128::from(events) * i128::from(self.per.millis())
    }
}

#[derive(Clone, Copy)]
struct Bucket {
    /// In ticks.
    full_at: i128,
    events: u32,
}

impl Bucket {
    fn full_at_millis(self) -> i128 {
        self.full_at / i128::from(self.events)
    }
}

/// The buckets that are not full.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<[u8; 16], Bucket>>);

impl Rates {
    /// Fails if no event at all could be sent now.
    pub(super) fn check(&self, rates: &[Rate], now: ClockTime) -> Result<(), Error> {
        after_taking(&self.0.lock(), rates, 1, now).map(drop)
    }

    /// From every bucket, or from none.
    pub(super) fn take(&self, rates: &[Rate], events: u64, now: ClockTime) -> Result<(), Error> {
        let mut buckets = self.0.lock();
        let taken = after_taking(&buckets, rates, events, now)?;
        if buckets.len() >= MOST_BUCKETS {
            // To refuse new ones would let a tenant lock the others out.
            let mut times = Vec::from_iter(buckets.values().map(|it| it.full_at_millis()));
            let median = *times.select_nth_unstable(MOST_BUCKETS / 2).1;
            let forgotten = median.max(i128::from(now.0.millis()) - 1);
            buckets.retain(|_, bucket| bucket.full_at_millis() > forgotten);
        }
        buckets.extend(rates.iter().map(|rate| rate.bucket).zip(taken));
        Ok(())
    }
}

fn after_taking(
    buckets: &HashMap<[u8; 16], Bucket>,
    rates: &[Rate],
    events: u64,
    now: ClockTime,
) -> Result<Vec<Bucket>, Error> {
    let (mut taken, mut longest) = (Vec::new(), None);
    for rate in rates {
        let now = i128::from(now.0.millis()) * i128::from(rate.events);
        let held = buckets.get(&rate.bucket).map_or(now, |bucket| bucket.full_at.max(now));
        let full_at = held + rate.cost(events);
        if let Ok(excess @ 1..) = u128::try_from(full_at - now - rate.cost(rate.events.into())) {
            let seconds = excess.div_ceil(u128::from(rate.events) * 1000);
            longest = longest.max(Some((seconds, rate.events, rate.per)));
        }
        taken.push(Bucket { full_at, events: rate.events });
    }
    let Some((seconds, events, per)) = longest else { return Ok(taken) };
    Err(Error::OverRate { events, per, seconds: seconds.try_into().unwrap_or(u32::MAX) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::time::Timestamp;

    fn rate(tenant: usize, per_seconds: i64) -> Rate {
        let binding = Binding::new(json!({"tenant": tenant}).as_object().unwrap()).unwrap();
        Rate::new(&binding, 1, Duration::from_seconds(per_seconds))
    }

    #[test]
    fn a_crowd_takes_bounded_memory_and_the_emptiest_bucket_is_remembered() {
        let (rates, now) = (Rates::default(), ClockTime(Timestamp::EPOCH));
        rates.take(&[rate(0, 3600)], 1, now).unwrap();
        for tenant in 1..MOST_BUCKETS + 10 {
            rates.take(&[rate(tenant, 60)], 1, now).unwrap();
        }
        assert!(rates.0.lock().len() <= MOST_BUCKETS);
        let refused = rates.check(&[rate(0, 3600)], now);
        assert!(matches!(refused, Err(Error::OverRate { seconds: 3600, .. })));
    }
}
