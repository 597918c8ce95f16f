//! A round's events as prepared by one set of a plan's operators, for another to take.

use std::sync::Arc;

use super::Graph;
use crate::engine::chunk::Chunk;
use crate::engine::operator::Prepared;
use crate::engine::round::{Fates, Outcome, Round};

pub struct Preparation {
    /// What it was made from.
    events: Chunk,
    outcomes: Vec<Outcome>,
    fates: Fates,
    /// For each inlet of each node.
    ready: Vec<Option<(Prepared, usize)>>,
}

impl Graph {
    /// `None` if it was interrupted, or the events make too much to be taken at once.
    pub fn prepare_whole(&mut self, round: &mut Round, budget: &mut isize) -> Option<Preparation> {
        let Round { events, times, fates, .. } = round;
        let events = events.as_ref()?;
        let (outcomes, count) = (fates.outcomes.clone(), events.chunk.len());
        let rows = super::rows_of_slice(events, 0..count, fates);
        let outcome = self.nodes.iter_mut().try_for_each(|node| {
            node.begin_slice(rows.as_ref(), count <= 1, (times, fates, &self.interrupt), budget)
        });
        let inlets = self.nodes.iter_mut().flat_map(|node| &mut node.inlets);
        let ready = inlets.map(|inlet| inlet.ready.take()).collect();
        let (events, fates) = (events.chunk.clone(), std::mem::take(fates));
        (outcome.is_ok() && !self.interrupt.is_raised()).then_some(Preparation {
            events,
            outcomes,
            fates,
            ready,
        })
    }

    /// Makes the first round one slice, if it is prepared, and tells whether it was.
    pub(super) fn take_preparation(&mut self, budget: &mut isize) -> bool {
        let Some(Round { events: Some(events), times, fates, .. }) = self.rounds.front_mut() else {
            return false;
        };
        // Working out the watermarks may have changed the events, or refused some.
        let Some(preparation) = events.preparation.take().filter(|it| {
            let columns = |chunk: &Chunk| Vec::from_iter(chunk.columns.iter().map(Arc::as_ptr));
            Arc::ptr_eq(&it.events.rows, &events.chunk.rows)
                && columns(&it.events) == columns(&events.chunk)
                && it.outcomes == fates.outcomes
        }) else {
            return false;
        };
        let mut ready = preparation.ready.into_iter();
        for node in &mut self.nodes {
            let _ = node.begin_slice(None, false, (times, fates, &self.interrupt), budget);
            node.inlets.iter_mut().zip(&mut ready).for_each(|(inlet, it)| inlet.ready = it);
        }
        *fates = preparation.fates;
        self.slice_end = Some(times.event_count());
        true
    }
}
