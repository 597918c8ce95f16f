//! Gives some entries of every test a head start, as a crew or another query would.

use std::sync::Arc;

use crate::engine::{Engine, Entry, Forerunner, HeadStart, Interrupt, SharedColumns};
use crate::plan::Plan;

type Ahead = [(Arc<Entry>, HeadStart); 1];

pub struct HeadStarts {
    forerunners: Vec<Option<Forerunner>>,
    latest: Option<(usize, Ahead)>,
}

impl HeadStarts {
    pub fn new(engine: &Engine, plan: &Plan) -> Self {
        let forerunners = (0..plan.sources.len()).map(|source| engine.forerunner(source)).collect();
        Self { forerunners, latest: None }
    }

    pub fn of(&mut self, source: usize, entry: &Arc<Entry>) -> &mut HeadStart {
        self.latest.take_if(|(own, [(latest, _)])| *own != source || !Arc::ptr_eq(latest, entry));
        let (_, [(_, head_start)]) = self.latest.get_or_insert_with(|| {
            // With little room, only some of the columns are shared.
            let shared = || Some(Arc::new(SharedColumns::new(entry.first_offset as usize * 50)));
            let (shared, prepares, is_used) = match entry.stamp.place.0 % 3 {
                0 => (None, false, false),
                1 => (None, true, true),
                _ => (shared(), true, false),
            };
            let mut ahead = [(Arc::clone(entry), HeadStart::new(shared.clone()))];
            if let Some(forerunner) = self.forerunners[source].as_ref().filter(|_| prepares) {
                forerunner.run(&mut ahead, &Interrupt::default());
            }
            if !is_used {
                ahead[0].1 = HeadStart::new(shared);
            }
            (source, ahead)
        });
        head_start
    }
}
