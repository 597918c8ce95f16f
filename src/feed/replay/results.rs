//! The replay of results: in step with the feed up to the first difference, and batch by batch from there.

use super::Track;
use super::difference::{Amends, Difference, Side};
use super::regrouping::may_have_shifted;
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::{Engine, Forecast, Kind, Stamp};
use crate::feed::Feed;
use crate::feed::stored::{Row, StoredItem, StoredItems};
use crate::plan::Plan;
use crate::time::ClockTime;

pub struct ResultsReplay {
    track: Track,
    difference: Option<Difference>,
    /// The last end of a batch that was read from the feed, and the last that the replay gave.
    stored_end: Option<(Stamp, Forecast)>,
    replayed_end: Option<Stamp>,
    /// The latest time of any item that was read from the feed since the first difference.
    stored_time: Option<ClockTime>,
    /// Whether rows of the feed have been read since its last end of a batch.
    pub is_inside: bool,
    /// The stamp of the feed's last batch, unless that was cut short or cannot be read. No stored row
    /// comes from later input, so the rows of that must not be compared.
    pub until: Option<Stamp>,
    /// After an erasure, the feed has erased rows that the replay lacks, and other ends of batches.
    pub follows_erasure: bool,
}

impl ResultsReplay {
    pub fn new(feed: &Feed, at: FeedPosition) -> Result<Self, Error> {
        let track = Track::new(feed, at, |mut stored| {
            while let Some(item) = stored.next()? {
                if let StoredItem::Row(Row { common, .. }) = item {
                    return Ok(Some(common.processing_time));
                }
            }
            Ok(None)
        })?;
        let until = match StoredItems::closing_end(feed) {
            Err(error) if error.may_pass() => return Err(error),
            end => end.ok().flatten().map(|(stamp, _)| stamp),
        };
        Ok(Self {
            until,
            follows_erasure: false,
            track,
            difference: None,
            stored_end: None,
            replayed_end: None,
            stored_time: None,
            is_inside: false,
        })
    }

    pub fn row(&mut self, row: Row) -> Result<(), Error> {
        // A successor's reset has the time of its registration, which is after that of its rows.
        let time = (row.common.kind != Kind::Reset).then_some(row.common.processing_time);
        while self.difference.is_none() {
            let next = FeedPosition { seq: self.track.at.seq + 1, ..self.track.at };
            if self.track.agrees(next, time, |item| item == StoredItem::Row(row))? {
                self.is_inside = row.common.kind != Kind::Reset;
                return Ok(());
            } else if !self.pass_erased(None)? {
                break;
            }
        }
        let difference = self.difference.get_or_insert_default();
        if !self.track.was_unseen(row.common.processing_time) {
            difference.add(Side::Replayed, row);
        }
        Ok(())
    }

    pub fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) -> Result<(), Error> {
        self.replayed_end = Some(stamp);
        while self.difference.is_none() {
            let next = FeedPosition { batches: self.track.at.batches + 1, ..self.track.at };
            if self.track.agrees(next, None, |item| item == StoredItem::End(stamp, forecast))? {
                (self.stored_end, self.is_inside) = (Some((stamp, forecast)), false);
                return Ok(());
            } else if self.pass_erased(Some(stamp))? {
                continue;
            } else if self.follows_erasure && self.track.is_in_sight() {
                return Ok(());
            }
            break;
        }
        self.read_stored(Some(stamp))
    }

    /// Passes an erased row, or the end of a batch up to that stamp. So only rows that differ are
    /// held in memory.
    fn pass_erased(&mut self, until: Option<Stamp>) -> Result<bool, Error> {
        let Self { track, stored_end, is_inside, follows_erasure, .. } = self;
        track.pass_if(|item| match item {
            StoredItem::End(stamp, forecast)
                if *follows_erasure && until.is_none_or(|it| stamp <= it) =>
            {
                (*stored_end, *is_inside) = (Some((stamp, forecast)), false);
                true
            }
            item => {
                *is_inside |= item.is_erased();
                item.is_erased()
            }
        })
    }

    /// Takes the feed's batches up to that stamp into the difference, or all of them. So the two
    /// sides go at one pace, and only what differs stays in memory.
    fn read_stored(&mut self, until: Option<Stamp>) -> Result<(), Error> {
        let difference = self.difference.get_or_insert_default();
        while until.zip(self.stored_end).is_none_or(|(until, (last, _))| last < until)
            && let Some(stored) = &mut self.track.stored
            && let Some(item) = stored.next()?
        {
            let time = match item {
                StoredItem::Row(row) => {
                    if !row.is_erased() {
                        difference.add(Side::Stored, row);
                    }
                    self.is_inside = true;
                    row.common.processing_time
                }
                StoredItem::End(stamp, forecast) => {
                    (self.stored_end, self.is_inside) = (Some((stamp, forecast)), false);
                    stamp.time
                }
                StoredItem::Reject(_) => return Err(Error::unreadable("a stored result")),
            };
            self.stored_time = self.stored_time.max(Some(time));
        }
        if until.is_none() {
            difference.close();
        }
        Ok(())
    }

    /// `None` from the first difference on.
    pub fn position(&self) -> Option<FeedPosition> {
        self.difference.is_none().then_some(self.track.at)
    }

    /// Whether it has given just what is stored.
    pub fn is_over(&self) -> bool {
        self.difference.is_none() && self.track.is_at_end()
    }

    /// Whether it differs, and has gone past the input that the stored results came from.
    pub fn is_past_the_feed(&self) -> bool {
        self.difference.is_some()
            && self.track.stored.as_ref().is_none_or(|stored| stored.at >= self.track.end)
            && self.replayed_end.map(|stamp| stamp.time) > self.stored_time
    }

    /// Whether the stored rows cannot tell which events the engine's windows should now hold. Call it
    /// once the engine has read all that they came from.
    pub fn is_ambiguous(&mut self, plan: &Plan, engine: &Engine) -> Result<bool, Error> {
        self.read_stored(None)?;
        Ok(!self.follows_erasure
            && may_have_shifted(plan, engine.deviations())
            && self.difference.as_ref().is_some_and(Difference::contradicts_final_rows))
    }

    /// Call after [`Self::is_ambiguous`].
    pub fn contradicts_cut_batch(&self) -> bool {
        let cut_at = self.stored_time.filter(|_| self.is_inside);
        self.difference.as_ref().zip(cut_at).is_some_and(|(it, time)| it.lacks_row_of(time))
    }

    /// What the feed needs in order to agree with the engine, and the end of a batch for that.
    pub fn finish(
        &mut self,
        feed: &Feed,
        plan: &Plan,
        engine: &mut Engine,
    ) -> Result<(Amends, Option<Stamp>), Error> {
        self.read_stored(None)?;
        let amends = self.difference.take().unwrap_or_default().amends(feed, plan, engine)?;
        let (stored, forecast) = self.stored_end.unzip();
        let has_news =
            !amends.rows.is_empty() || self.is_inside || forecast != Some(engine.forecast());
        let stamp = stored.max(self.replayed_end).or(self.stored_time.map(Stamp::of_timer));
        Ok((amends, stamp.filter(|_| has_news)))
    }
}
