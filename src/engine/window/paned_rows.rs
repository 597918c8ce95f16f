//! A run of rows that lie in a few neighbouring panes, with the pane of each.

use std::ops::Range;

use smallvec::SmallVec;

use super::PaneFinder;
use crate::engine::Window;
use crate::time::{Instant, Timestamp, Watermark};

const MOST_PANES: usize = 8;

#[derive(Default)]
pub struct PanedRows {
    pub first: usize,
    pub panes: SmallVec<[Window; MOST_PANES]>,
    /// For each row, its position in `panes`.
    pub places: Vec<u8>,
}

impl PanedRows {
    /// `None` if they lie far apart, between windows, or in a pane whose end `calm_until` has reached.
    #[inline]
    pub fn place(
        &mut self,
        (times, rows): (&[Instant], Range<usize>),
        finder: &mut PaneFinder,
        calm_until: Watermark,
    ) -> Option<()> {
        let mut calm_pane = |time| {
            finder.find(time).map(|it| it.0).filter(|pane| !calm_until.has_reached(pane.end))
        };
        let times = times.get(rows.clone())?.iter().map(|time| time.timestamp());
        // A sparse stream fails here, at no cost.
        calm_pane(times.clone().next()?)?;
        let widen = |(low, high): (Timestamp, Timestamp), time| (low.min(time), high.max(time));
        let (mut next, latest) = times.clone().fold((Timestamp::MAX, Timestamp::MIN), widen);
        self.panes.clear();
        while next <= latest {
            let pane = calm_pane(next).filter(|_| self.panes.len() < MOST_PANES)?;
            self.panes.push(pane);
            next = pane.end;
        }
        self.first = rows.start;
        self.places.clear();
        self.places.resize(rows.len(), 0);
        // With no branch, since rows that are out of order fall on either side at random.
        for pane in self.panes.iter().skip(1) {
            for (place, time) in self.places.iter_mut().zip(times.clone()) {
                *place += u8::from(time >= pane.start);
            }
        }
        Some(())
    }

    pub fn rows(&self) -> Range<usize> {
        self.first..self.first + self.places.len()
    }

    /// Has `rows` hold those of one pane.
    #[inline]
    pub fn select(&self, place: usize, rows: &mut Vec<usize>) {
        rows.resize(self.places.len(), 0);
        let mut count = 0;
        for (row, own) in self.rows().zip(&self.places) {
            rows[count] = row;
            count += usize::from(usize::from(*own) == place);
        }
        rows.truncate(count);
    }
}
