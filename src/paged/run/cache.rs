//! Bounds what all runs keep of their pages. Each run holds its own, and is told which to drop.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Pages;
use crate::paged::meter::Meter;

#[derive(Clone, Copy)]
pub enum Page {
    /// By its number.
    Section(usize),
    /// By its offset.
    Block(u64),
}

pub struct Cache {
    limit: u64,
    /// Directories and sections.
    pub(super) indexes: Meter,
    pub(super) blocks: Meter,
    queues: Mutex<[Queue; 2]>,
}

/// Oldest first.
#[derive(Default)]
struct Queue {
    pages: VecDeque<(Weak<Pages>, Page)>,
    /// At this length it is rid of the runs that are gone.
    purge_at: usize,
}

impl Cache {
    pub fn new(limit: u64) -> Self {
        let (indexes, blocks, queues) = Default::default();
        Self { limit, indexes, blocks, queues }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.indexes.get() + self.blocks.get()
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes() < self.limit - self.limit / 16
    }

    pub(super) fn note(&self, run: &Arc<Pages>, page: Page) {
        let queue = &mut self.queues.lock()[usize::from(matches!(page, Page::Block(_)))];
        if queue.pages.len() >= queue.purge_at {
            queue.pages.retain(|(run, _)| run.strong_count() > 0);
            queue.purge_at = 2 * queue.pages.len() + 64;
        }
        queue.pages.push_back((Arc::downgrade(run), page));
    }

    /// Blocks go first, since every lookup needs a filter and few need any one block. The caller
    /// holds no run's lock.
    #[inline]
    pub(super) fn trim(&self) {
        while self.bytes() > self.limit {
            let first = usize::from(self.blocks.get() > self.limit / 16);
            let mut queues = self.queues.lock();
            let oldest = [first, 1 - first].iter().find_map(|it| queues[*it].pages.pop_front());
            drop(queues);
            let Some((run, page)) = oldest else { return };
            run.upgrade().inspect(|run| run.evict(page));
        }
    }
}
