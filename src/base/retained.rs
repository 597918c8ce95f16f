//! A log with a retention policy. Disk is freed by whole segments, so the policy also decides when
//! a segment ends.

use parking_lot::Mutex;

use crate::plan::Retention;
use crate::store::{Log, SegmentInfo, StoreError};
use crate::time::{ClockTime, Duration};

/// A segment spans about this share of `max_age` and of `max_bytes`.
const SEGMENTS: u8 = 8;
/// With no `max_age`. A retention that is set later then finds segments to remove.
const USUAL_SPAN: Duration = Duration::from_seconds(86_400);
const LEAST_SEGMENT_BYTES: u64 = 4 << 10;

pub struct RetainedLog {
    pub log: Log,
    state: Mutex<State>,
}

struct State {
    own: Retention,
    /// The server's, as the cleaner last gave it.
    fallback: Retention,
    open_bytes: u64,
    open_since: Option<ClockTime>,
}

impl State {
    fn policy(&self) -> Retention {
        if self.own == Retention::default() { self.fallback } else { self.own }
    }
}

/// What the policy no longer asks to keep.
#[derive(Default)]
pub struct Expiry {
    /// Where each expired segment ends, in frames, oldest first.
    pub segment_ends: Vec<u64>,
    /// When to look again, if nothing is written before.
    pub next: Option<ClockTime>,
}

impl RetainedLog {
    pub fn new(log: Log, policy: Retention) -> Self {
        let open = log.segments().pop();
        let state = State {
            own: policy,
            fallback: Retention::default(),
            open_bytes: open.as_ref().map_or(0, |segment| segment.bytes),
            open_since: open.map(|segment| segment.last_time),
        };
        Self { log, state: Mutex::new(state) }
    }

    pub fn set_policy(&self, policy: Retention) {
        self.state.lock().own = policy;
    }

    /// Call before each append, and never between an append and the sync that its writer relies
    /// on. It ends the open segment if that is as large or as old as a segment should be.
    pub fn make_room(&self, bytes: usize, now: ClockTime) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        let Retention { max_age, max_bytes } = state.policy();
        let span = max_age.filter(|age| *age < Duration::MAX).map_or(USUAL_SPAN, |age| {
            Duration::from_millis((age.millis() / i64::from(SEGMENTS)).max(1000))
        });
        let size = max_bytes.map(|bytes| (bytes / u64::from(SEGMENTS)).max(LEAST_SEGMENT_BYTES));
        if state.open_since.is_some_and(|since| since + span <= now)
            || size.is_some_and(|size| state.open_bytes >= size)
        {
            self.log.roll()?;
            (state.open_bytes, state.open_since) = (0, None);
        }
        state.open_bytes += bytes as u64;
        state.open_since.get_or_insert(now);
        Ok(())
    }

    /// `fallback` applies if the log has no policy of its own.
    pub fn expiry(&self, now: ClockTime, fallback: Retention) -> Expiry {
        let policy = {
            let mut state = self.state.lock();
            state.fallback = fallback;
            state.policy()
        };
        if policy == Retention::default() {
            return Expiry::default();
        }
        let segments = self.log.segments();
        let expires = |segment: &SegmentInfo| policy.max_age.map(|age| segment.last_time + age);
        let mut bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        let mut segment_ends = Vec::new();
        for (index, segment) in segments.iter().enumerate() {
            let is_newest = index + 1 == segments.len();
            let is_surplus = !is_newest && policy.max_bytes.is_some_and(|most| bytes > most);
            if !is_surplus && expires(segment).is_none_or(|last| now <= last) {
                let next = expires(segment).map(|last| last + Duration::MILLISECOND);
                return Expiry { segment_ends, next };
            }
            bytes -= segment.bytes;
            segment_ends.push(segment.end.frame);
        }
        Expiry { segment_ends, next: None }
    }
}
