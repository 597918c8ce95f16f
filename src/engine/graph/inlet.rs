//! One way by which rows come to an operator: from a source or another operator, through the steps
//! that hold nothing.

use std::sync::Arc;

use crate::engine::Interrupt;
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::Chunk;
use crate::engine::operator::{Operator, Prepared, Preparing, TooLarge, Transform};
use crate::engine::round::{Fates, Moment, Times};
use crate::expr::BadValue;
use crate::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feeder {
    Scan(usize),
    Node(usize),
}

/// A step that holds nothing. After a union it lies in several inlets.
pub struct Pipe {
    transform: Box<dyn Transform>,
    lag: Duration,
}

pub struct Inlet {
    pub feeder: Feeder,
    pipes: Vec<Arc<Pipe>>,
    pub side: usize,
    /// Its rows are prepared only to find their faults. They come again by another inlet.
    is_trial: bool,
    /// What the feeder gave and is not yet prepared, the next last.
    pub unprepared: Vec<Chunk>,
    /// With the first row that the operator has not taken.
    pub ready: Option<(Prepared, usize)>,
    /// `ready` may hold events that were excluded after it was prepared.
    pub is_unchecked: bool,
}

/// The operator at an inlet's end.
#[derive(Clone, Copy)]
pub struct Taker<'a> {
    pub operator: &'a dyn Operator,
    pub lag: Duration,
}

impl Pipe {
    pub fn fit(transform: Box<dyn Transform>, lag: Duration, mut inlets: Vec<Inlet>) -> Vec<Inlet> {
        let pipe = Arc::new(Self { transform, lag });
        inlets.iter_mut().for_each(|inlet| inlet.pipes.push(Arc::clone(&pipe)));
        inlets
    }
}

impl Inlet {
    pub fn new(feeder: Feeder) -> Self {
        let (pipes, unprepared) = (Vec::new(), Vec::new());
        Self {
            feeder,
            pipes,
            side: 0,
            is_trial: false,
            unprepared,
            ready: None,
            is_unchecked: false,
        }
    }

    pub fn on_side(&self, side: usize) -> Self {
        Self { pipes: self.pipes.clone(), side, is_trial: self.is_trial, ..Self::new(self.feeder) }
    }

    /// `None` unless its rows are those of events.
    pub fn trial(&self) -> Option<Self> {
        matches!(self.feeder, Feeder::Scan(_)).then(|| Self { is_trial: true, ..self.on_side(0) })
    }

    /// The moment of its next row.
    #[inline]
    pub fn head(&self) -> Option<Moment> {
        let (prepared, row) = self.ready.as_ref()?;
        prepared.chunk.rows.moments.get(*row).copied()
    }

    /// Events that have a bad value are noted in their fates. At one in a row from state it stops, and
    /// gives that.
    pub fn prepare(
        &mut self,
        chunk: &Chunk,
        taker: Taker,
        is_alone: bool,
        (times, fates, interrupt): (&Times, &mut Fates, &Interrupt),
        budget: &mut isize,
    ) -> Result<Option<BadValue>, TooLarge> {
        let (mut chunk, mut prepared) = (chunk.clone(), None);
        self.ready = None;
        for position in 0..=self.pipes.len() {
            let (earlier, pipe) = (&self.pipes[..position], self.pipes.get(position));
            let trace =
                &|bad: BadValue| earlier.iter().rfold(bad, |bad, it| it.transform.trace(bad));
            let work = &mut Preparing {
                times,
                fates,
                lag: pipe.map_or(taker.lag, |pipe| pipe.lag),
                has_events: matches!(self.feeder, Feeder::Scan(_)),
                fault: None,
                is_alone,
                trace,
                spent_bytes: 0,
                interrupt,
            };
            let rows = chunk.len();
            if interrupt.is_raised() {
                return Err(TooLarge);
            }
            match pipe {
                Some(pipe) => chunk = pipe.transform.prepare(&chunk, work)?,
                None => prepared = Some((taker.operator.prepare(self.side, &chunk, work)?, 0)),
            }
            *budget -= rows.cast_signed() + rows_worth(work.spent_bytes);
            if work.fault.is_some() {
                return Ok(work.fault.take());
            }
        }
        self.ready = prepared.filter(|_| !self.is_trial);
        Ok(None)
    }

    /// Prepares rows from state without those that have a bad value, and gives their numbers and faults.
    /// A step may drop or repeat rows, so they are found by trying ever smaller parts.
    pub fn prepare_sound(
        &mut self,
        chunk: &Chunk,
        taker: Taker,
        is_alone: bool,
        (times, fates, interrupt): (&Times, &mut Fates, &Interrupt),
        budget: &mut isize,
    ) -> Result<Vec<(usize, BadValue)>, TooLarge> {
        let mut prepare = |rows: &Chunk| {
            self.prepare(rows, taker, is_alone, (times, &mut *fates, interrupt), budget)
        };
        let mut faults = Vec::new();
        let Some(bad) = prepare(chunk)? else { return Ok(faults) };
        let mut faulty = vec![(0..chunk.len(), bad)];
        while let Some((rows, bad)) = faulty.pop() {
            if rows.len() <= 1 {
                faults.extend(rows.last().map(|row| (row, bad)));
                continue;
            }
            let middle = rows.start.midpoint(rows.end);
            for half in [middle..rows.end, rows.start..middle] {
                let bad = prepare(&chunk.take(&Vec::from_iter(half.clone())))?;
                faulty.extend(bad.map(|bad| (half, bad)));
            }
        }
        prepare(&chunk.filtered(|row| faults.binary_search_by_key(&row, |it| it.0).is_err()))?;
        Ok(faults)
    }

    pub fn drop_excluded(&mut self, fates: &Fates) {
        if std::mem::take(&mut self.is_unchecked)
            && fates.has_exclusions()
            && let Some((Prepared { chunk, keys }, _)) = &mut self.ready
        {
            let rows =
                Vec::from_iter((0..chunk.len()).filter(|row| !fates.excludes(chunk.moment(*row))));
            (*chunk, *keys) = (chunk.take(&rows), keys.take(&rows));
        }
    }
}
