//! Where a repair can take up an earlier one, so that it need not read the log from its start.
//!
//! A *base* is a repair's own state at some point of the log, with its watermark held at a *limit*.
//! It holds for as long as no later event is at or before that limit, and no row that it has read is
//! corrected. Each repair takes up the latest that holds, and leaves one more. Its limit is just
//! before the earliest event that came behind the watermark, since the next are likely to be no worse.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::work::Point;
use super::{Span, Spans};
use crate::engine::Cursor;
use crate::engine::codec::{Unreadable, require};
use crate::engine::state::{Loader, Owner, Saver, Stored, TableName, Tables};
use crate::paged::{Frozen, Space};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// All but their paged tables, which are each the [`VIEW`] of an [`Owner::Base`].
const BASES: TableName = TableName { name: "bases", version: 1 };
const VIEW: TableName = TableName { name: "base table", version: 1 };

/// Each may take as much disk as the query's state.
const MOST_BASES: usize = 8;
const MOST_MILESTONES: usize = 32;
const MOST_SPANS: usize = 16;

#[derive(Default)]
pub struct Bases {
    /// The oldest first.
    list: Vec<Arc<Base>>,
    notes: Notes,
}

pub struct Base {
    pub site: Site,
    /// How many results had been given when its repair ended.
    pub results: u64,
    pub image: Image,
}

/// Named tables, as in a checkpoint.
pub struct Image {
    parts: Vec<Vec<u8>>,
    views: Vec<Frozen>,
}

/// Where a base is, or is to be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    /// That of its milestone.
    pub number: u64,
    pub cursors: Vec<Cursor>,
    pub clock: ClockTime,
    /// The query's watermark, or the most that any key's has closed.
    pub limit: Watermark,
    /// The times of the rows of other queries that lie before it.
    read: Spans,
}

/// Where a repair ended. A reader's base must lie before the rows that are still being corrected, and
/// so at an earlier one.
#[derive(Clone, Serialize, Deserialize)]
struct Milestone {
    /// Its limit is the query's watermark of that moment.
    site: Site,
    /// The earliest time that has come behind a watermark since.
    earliest: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// How many there have been.
    count: u64,
    milestones: Vec<Milestone>,
    read: Spans,
    recent: Recent,
}

/// What has come since the last milestone.
#[derive(Default, Serialize, Deserialize)]
struct Recent {
    earliest: Option<Timestamp>,
    /// The most that a time was behind the watermark.
    lateness: Duration,
    corrected: Spans,
}

impl Image {
    pub fn of(saver: Saver) -> Self {
        let (parts, views) = saver.finish(0);
        Self { parts, views }
    }

    pub fn tables(&self) -> Result<Stored<'_>, Unreadable> {
        Stored::new(&self.parts, &self.views)
    }
}

impl Recent {
    fn has_corrected(&self, site: &Site) -> bool {
        self.corrected.iter().any(|span| site.read.overlaps(span))
    }

    fn spares(&self, site: &Site) -> bool {
        !self.has_corrected(site) && self.earliest.is_none_or(|it| !site.limit.has_reached(it))
    }
}

impl Bases {
    /// For a time that this watermark had reached, or that was late all the same.
    pub fn note_behind(&mut self, time: Timestamp, watermark: Watermark) {
        let recent = &mut self.notes.recent;
        recent.earliest = Some(recent.earliest.map_or(time, |known| known.min(time)));
        recent.lateness = recent.lateness.max(watermark.timestamp().unwrap_or(time) - time);
    }

    pub fn note_read(&mut self, rows: Span) {
        self.notes.read.add(rows, (), MOST_SPANS);
    }

    pub fn note_corrected(&mut self, rows: Span) {
        self.notes.recent.corrected.add(rows, (), MOST_SPANS);
    }

    pub fn forget(&mut self) {
        self.list.clear();
    }

    /// The latest that holds.
    pub fn latest(&self) -> Option<&Arc<Base>> {
        self.list.iter().rfind(|base| self.notes.recent.spares(&base.site))
    }

    /// Where the repair that is ending leaves its base, if that is further on than the latest.
    pub fn next_site(&self, now: &Point, is_by_key: bool) -> Option<Site> {
        let (Notes { milestones, recent, .. }, latest) = (&self.notes, self.latest());
        let present = self.milestone_at(now);
        let Milestone { site, earliest } =
            milestones.iter().chain([&present]).rfind(|it| !recent.has_corrected(&it.site))?;
        if now.watermark == Watermark::End || latest.is_some_and(|it| it.site.number >= site.number)
        {
            return None;
        }
        let mut limit = match earliest.iter().chain(&recent.earliest).min() {
            None => Watermark::At(Timestamp::MAX),
            Some(&time) if time > Timestamp::MIN => Watermark::At(time - Duration::MILLISECOND),
            Some(_) => Watermark::Unknown,
        };
        // After a long time with no repair, most of the log is later than that.
        let margin = recent.lateness + recent.lateness + Duration::MILLISECOND;
        if site.number == present.site.number && site.limit - margin > Watermark::At(Timestamp::MIN)
        {
            limit = limit.max(site.limit - margin);
        }
        Some(Site { limit: if is_by_key { limit } else { limit.min(site.limit) }, ..site.clone() })
    }

    fn milestone_at(&self, now: &Point) -> Milestone {
        let site = Site {
            number: self.notes.count.saturating_add(1),
            cursors: now.cursors.clone(),
            clock: now.clock,
            limit: now.watermark,
            read: self.notes.read.clone(),
        };
        Milestone { site, earliest: None }
    }

    /// Call when a repair has ended, with the base that it has left.
    pub fn pass_milestone(&mut self, now: &Point, base: Option<Base>) {
        let present = self.milestone_at(now);
        let Notes { count, milestones, recent, .. } = &mut self.notes;
        let recent = std::mem::take(recent);
        *count = present.site.number;
        self.list.retain(|base| recent.spares(&base.site));
        self.list.extend(base.map(Arc::new));
        thin(&mut self.list, MOST_BASES, *count, |base| base.site.number);
        for Milestone { earliest, .. } in milestones.iter_mut() {
            *earliest = earliest.iter().chain(&recent.earliest).min().copied();
        }
        // With no rows that can be corrected, the present always does.
        if !present.site.read.is_empty() {
            milestones.push(present);
        }
        thin(milestones, MOST_MILESTONES, *count, |it| it.site.number);
    }

    pub fn save(&self, saver: &mut Saver) {
        let mut own = saver.of(Owner::Query);
        let writer = own.table(BASES);
        writer.put(&(&self.notes, self.list.len()));
        for base in &self.list {
            let Image { parts, views } = &base.image;
            // A part that has not changed is not stored again.
            writer.cut();
            writer.put(&(&base.site, base.results, parts.len(), views.len()));
            parts.iter().for_each(|part| writer.put_bytes(part));
        }
        for (number, base) in self.list.iter().enumerate() {
            for (at, view) in base.image.views.iter().enumerate() {
                saver.of(Owner::Base(number, at)).view(VIEW, view);
            }
        }
    }

    pub fn load(
        &mut self,
        tables: &mut dyn Tables,
        sources: usize,
        space: &Space,
    ) -> Result<(), Unreadable> {
        let mut outlines: Vec<(Site, u64, Vec<Vec<u8>>, usize)> = Vec::new();
        Loader { tables, owner: Owner::Query }.table(BASES, |reader| {
            self.notes = reader.take()?;
            for _ in 0..reader.take_count()? {
                let (site, results, parts, views): (_, _, usize, _) = reader.take()?;
                let parts = (0..parts).map(|_| reader.take_bytes().map(<[u8]>::to_vec));
                outlines.push((site, results, parts.collect::<Result<_, _>>()?, views));
            }
            Ok(())
        })?;
        for (number, (site, results, parts, views)) in outlines.into_iter().enumerate() {
            let views = (0..views).map(|at| {
                let mut table = space.table();
                tables
                    .load_paged(Owner::Base(number, at), VIEW, &mut table)
                    .map(|()| table.freeze())
            });
            let image = Image { parts, views: views.collect::<Result<_, _>>()? };
            self.list.push(Arc::new(Base { site, results, image }));
        }
        let bases = self.list.iter().map(|base| &base.site);
        let mut sites = bases.chain(self.notes.milestones.iter().map(|it| &it.site));
        require(sites.all(|site| site.cursors.len() == sources))
    }
}

/// Keeps the last, and spaces the others ever further apart towards the past. So going back to the
/// one before some age costs a small multiple of that age.
fn thin<T>(list: &mut Vec<T>, most: usize, now: u64, number: impl Fn(&T) -> u64) {
    while list.len() > most {
        let age = |number: u64| now.saturating_sub(number) as f64 + 1.0;
        let gap_without = |at: &usize| {
            age(at.checked_sub(1).map_or(0, |it| number(&list[it]))) / age(number(&list[at + 1]))
        };
        let least = (0..list.len() - 1).min_by(|a, b| gap_without(a).total_cmp(&gap_without(b)));
        list.remove(least.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_ten_thousand_bases_one_of_about_any_age_is_left() {
        let (mut kept, now) = (Vec::new(), 10_000);
        for number in 1..=now {
            kept.push(number);
            thin(&mut kept, MOST_BASES, number, |it| *it);
        }
        assert_eq!((kept.len(), kept.last()), (MOST_BASES, Some(&now)));
        for age in 1..now {
            let taken_up = kept.iter().rfind(|number| **number <= now - age).unwrap_or(&0);
            assert!(now - taken_up <= 16 * age, "for an age of {age} in {kept:?}");
        }
    }
}
