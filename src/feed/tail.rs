//! A feed's newest frames, which are rendered once for all who follow it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::numbering::Numbering;
use super::render::{Extent, Items, Renderer};
use crate::base::allowance::{Allowance, Share};
use crate::control::FeedPosition;

/// Of one feed's frames, as they are stored.
const TAIL_BYTES: usize = 256 << 10;
/// About what rendering adds to an item.
const BYTES_PER_ITEM: usize = 256;

#[derive(Default)]
pub struct Tail {
    /// `None` until someone has followed the feed.
    pub memory: Option<Allowance>,
    frames: VecDeque<Arc<RecentFrame>>,
    bytes: usize,
    /// A failed sync takes frames out of the log again, but they may have been seen.
    pub highest: FeedPosition,
}

pub struct RecentFrame {
    /// The counts of items before it and after it.
    items: Range<u64>,
    payload: Vec<u8>,
    rendered: OnceLock<Option<Items>>,
    _share: Share,
}

impl Tail {
    pub fn clear(&mut self) {
        (self.frames, self.bytes) = (VecDeque::new(), 0);
    }

    /// A frame that finds no room is read from the log.
    pub fn remember(&mut self, items: Range<u64>, payload: &[u8]) {
        if self.frames.back().is_some_and(|frame| frame.items.end != items.start) {
            self.clear();
        }
        let count = (items.end - items.start) as usize;
        let cost = 2 * payload.len() + (count + 1) * BYTES_PER_ITEM;
        loop {
            let memory = self.memory.as_ref().filter(|_| self.bytes + payload.len() <= TAIL_BYTES);
            if let Some(_share) = memory.and_then(|memory| memory.try_take(cost)) {
                self.bytes += payload.len();
                let (payload, rendered) = (payload.to_vec(), OnceLock::new());
                self.frames.push_back(Arc::new(RecentFrame { items, payload, rendered, _share }));
                return;
            }
            let Some(oldest) = self.frames.pop_front() else { return };
            self.bytes -= oldest.payload.len();
        }
    }

    /// The one with the item that follows so many.
    pub fn frame_after(&self, after: u64) -> Option<Arc<RecentFrame>> {
        let index = self.frames.partition_point(|frame| frame.items.end <= after);
        self.frames.get(index).filter(|frame| frame.items.start <= after).cloned()
    }
}

impl RecentFrame {
    pub fn rendered(&self, numbering: impl FnOnce() -> Numbering) -> Option<&Items> {
        let render = || {
            let after = self.items.start;
            let mut renderer = Renderer::new(after, Extent::page(usize::MAX), numbering());
            renderer.add_frame(after, &self.payload).ok().map(|()| renderer.finish())
        };
        self.rendered.get_or_init(render).as_ref()
    }
}
