//! What a restored engine gives again, checked against what the feeds hold.
//!
//! Under the same rules the two are equal, and the check ends with the last stored item. If another
//! version stored them, they may differ. Then what is stored stays, with its seq, and what is missing
//! is appended.

mod difference;
mod given_early;
mod regrouping;
mod rejects;
mod results;
mod settled;
mod trial;

pub use self::given_early::GivenEarly;
pub use self::rejects::RejectsReplay;
pub use self::results::ResultsReplay;
pub use self::settled::read_settled;
pub use self::trial::Trial;
use super::Feed;
use super::stored::{StoredItem, StoredItems};
use crate::base::Error;
use crate::control::FeedPosition;
use crate::store::StoreError;
use crate::time::{ClockTime, Timestamp};

/// A replay's way through one feed.
struct Track {
    /// How far the replay has come, for as long as it agrees with the feed.
    at: FeedPosition,
    end: FeedPosition,
    /// `None` if the rest cannot be read.
    stored: Option<StoredItems>,
    /// What lies before this was removed by retention or is damaged, so it can only be counted.
    unseen_until: FeedPosition,
    /// No unseen item is later than this.
    unseen_time: ClockTime,
    /// Whether that is the time of an item that is held, so that all earlier ones were unseen.
    is_time_exact: bool,
}

impl Track {
    /// `first_time` gives the processing time of the next item that it finds.
    fn new(
        feed: &Feed,
        at: FeedPosition,
        first_time: impl FnOnce(StoredItems) -> Result<Option<ClockTime>, Error>,
    ) -> Result<Self, Error> {
        let mut track = Self {
            at,
            end: feed.end(),
            stored: None,
            unseen_until: at,
            unseen_time: ClockTime(Timestamp::MAX),
            is_time_exact: false,
        };
        let opened = StoredItems::new(feed, at).and_then(|stored| {
            track.unseen_until = stored.at;
            if stored.at > at {
                let written = feed.stored()?.log.last_stamp().map(|(time, _)| time);
                let held = first_time(StoredItems::new(feed, at)?)?;
                track.unseen_time = held.or(written).unwrap_or(track.unseen_time);
                track.is_time_exact = held.is_some();
            }
            track.stored = Some(stored);
            Ok(())
        });
        opened.or_else(|error| track.count_the_rest(error))?;
        Ok(track)
    }

    /// Damage to old results must not keep a query from giving new ones. After any other error the
    /// replay starts over.
    fn count_the_rest(&mut self, error: Error) -> Result<(), Error> {
        if error.may_pass() || matches!(error, Error::Store(StoreError::Trimmed { .. })) {
            return Err(error);
        }
        tracing::warn!(%error, "a replay cannot be compared with what is stored");
        (self.stored, self.unseen_until) = (None, self.end);
        (self.unseen_time, self.is_time_exact) = (ClockTime(Timestamp::MAX), false);
        Ok(())
    }

    /// Moves on to `next` if the feed has the replay's item there, and says whether it does.
    fn agrees(
        &mut self,
        next: FeedPosition,
        time: Option<ClockTime>,
        is_same: impl FnOnce(StoredItem) -> bool,
    ) -> Result<bool, Error> {
        let agrees = match &mut self.stored {
            Some(stored) if self.at >= self.unseen_until => match stored.pass_if(is_same) {
                Ok(agrees) => agrees,
                Err(error) => self.count_the_rest(error).map(|()| next <= self.end)?,
            },
            _ => next <= self.unseen_until && time <= Some(self.unseen_time),
        };
        if agrees {
            self.at = next;
        }
        Ok(agrees)
    }

    /// Moves past the feed's next item if `is_passed`, though the replay has not given it.
    fn pass_if(&mut self, is_passed: impl FnOnce(StoredItem) -> bool) -> Result<bool, Error> {
        let is_seen = self.is_in_sight();
        let Some(stored) = self.stored.as_mut().filter(|_| is_seen) else { return Ok(false) };
        let has_passed = stored.pass_if(is_passed)?;
        if has_passed {
            self.at = stored.at;
        }
        Ok(has_passed)
    }

    /// Whether an item of that time was stored once, and has been removed.
    fn was_unseen(&self, time: ClockTime) -> bool {
        self.is_time_exact && time < self.unseen_time
    }

    /// Whether the feed has a next item that can be read.
    fn is_in_sight(&self) -> bool {
        self.at >= self.unseen_until && !self.is_at_end()
    }

    fn is_at_end(&self) -> bool {
        self.at >= self.end
    }
}
