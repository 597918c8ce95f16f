//! From a feed's count of its items to the `seq` that clients see.
//!
//! The two are the same until a jump. One is made where numbers may have been given to items that
//! the feed no longer has: after a restore, and when a query that cannot replay gets a successor.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::FeedKind;
use crate::control::Jump;

/// More than a feed gives on average, and few enough that a double holds every seq until 2096.
const SEQS_PER_MILLISECOND: u64 = 4000;
const START_OF_2025: Duration = Duration::from_secs(1_735_689_600);
const JUMP_BY_A_WRONG_CLOCK: u64 = 1 << 32;

/// A number above any that can have been given, also by another copy of the data folder. Only the
/// time of day tells two restores of one backup apart.
pub fn unused_seq(highest_known: u64) -> u64 {
    let age = SystemTime::now().duration_since(UNIX_EPOCH + START_OF_2025).unwrap_or_default();
    let by_time = (age.as_millis() as u64).saturating_mul(SEQS_PER_MILLISECOND);
    if by_time > highest_known { by_time } else { highest_known + JUMP_BY_A_WRONG_CLOCK }
}

/// Each jump as the count of items before it, and the seq that the next item follows.
#[derive(Clone, Debug, Default)]
pub struct Numbering(Option<Arc<[(u64, u64)]>>);

impl Numbering {
    pub fn new(jumps: &[Jump], kind: FeedKind) -> Self {
        let of_feed = |jump: &Jump| match kind {
            FeedKind::Results => (jump.after.results, jump.to),
            FeedKind::Rejects => (jump.after.rejects, jump.to),
        };
        Self((!jumps.is_empty()).then(|| jumps.iter().map(of_feed).collect()))
    }

    #[inline]
    fn jumps(&self) -> &[(u64, u64)] {
        self.0.as_deref().unwrap_or_default()
    }

    /// That of the last of so many items.
    #[inline]
    pub fn seq(&self, count: u64) -> u64 {
        let jump = self.jumps().iter().rfind(|(after, _)| *after < count);
        jump.map_or(count, |(after, to)| to + (count - after))
    }

    /// The highest cursor that has so many items before it.
    pub fn cursor(&self, count: u64) -> u64 {
        self.seq(count + 1) - 1
    }

    /// How many items lie before a cursor. If a jump passed over it, the error has how many lie
    /// before that jump.
    pub fn count(&self, cursor: u64) -> Result<u64, u64> {
        let (made, later) =
            self.jumps().split_at(self.jumps().partition_point(|it| it.1 <= cursor));
        let count = made.last().map_or(cursor, |(after, to)| after + (cursor - to));
        later
            .first()
            .filter(|(after, _)| count > *after)
            .map_or(Ok(count), |(after, _)| Err(*after))
    }
}
