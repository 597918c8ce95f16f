//! Walks through sorted entries, of one source or of several together.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::batch::Batch;
use super::run::{PageCursor, Reuse};
use super::stack::Layers;
use super::tree::{Position, Tree};
use super::{Entry, Fault, compare, head, shared_length};

pub enum Held<'a, T> {
    Borrowed(&'a T),
    Shared(Arc<T>),
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(it) => it,
            Self::Shared(it) => it,
        }
    }
}

pub enum Cursor<'a> {
    Tree(Held<'a, Tree>, Position),
    Batch(Held<'a, Batch>, usize),
    Pages(PageCursor),
}

impl<'a> Cursor<'a> {
    pub fn in_tree(tree: Held<'a, Tree>, from: &[u8]) -> Self {
        let position = tree.seek(from);
        Self::Tree(tree, position)
    }

    pub fn in_batch(batch: Held<'a, Batch>, from: &[u8]) -> Self {
        let rank = batch.seek(from);
        Self::Batch(batch, rank)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        match self {
            Self::Tree(tree, position) => tree.entry(*position),
            Self::Batch(batch, rank) => batch.entry(*rank),
            Self::Pages(cursor) => cursor.entry(),
        }
    }

    #[inline]
    pub fn advance(&mut self) -> Result<(), Fault> {
        match self {
            Self::Tree(tree, position) => *position = tree.after(*position),
            Self::Batch(batch, rank) => {
                *rank += 1;
                batch.look_ahead(*rank);
            }
            Self::Pages(cursor) => cursor.advance()?,
        }
        Ok(())
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.entry().map_or(&[], |(key, _)| key)
    }
}

/// The newest entry of each key, tombstones too.
#[derive(Default)]
pub struct Merged<'a> {
    cursors: Vec<Cursor<'a>>,
    /// The cursors that have an entry. The least key is last, and of equal keys the newest.
    order: SmallVec<[Rank; 8]>,
    layers: Option<(Layers, Reuse)>,
    /// The layers that begin after the present key, the earliest last. None is read before then.
    waiting: SmallVec<[u32; 8]>,
    /// All keys begin with so many equal bytes, which heads leave out.
    shared: usize,
}

#[derive(Clone, Copy)]
struct Rank {
    head: u128,
    cursor: u32,
    /// Higher is newer.
    layer: u32,
}

impl<'a> Merged<'a> {
    /// `newest` is at `from`, and is newer than all layers.
    pub fn seek(
        newest: Option<Cursor<'a>>,
        layers: Layers,
        from: &[u8],
        reuse: Reuse,
    ) -> Result<Self, Fault> {
        let mut merged = Self::default();
        if newest.is_none() {
            merged.shared = shared_by_all(&layers).unwrap_or(0);
        }
        merged.cursors.reserve(layers.len() + 1);
        newest.into_iter().for_each(|cursor| merged.add(cursor, u32::MAX));
        for (number, layer) in (0..).zip(layers.iter()).filter(|it| !it.1.ends_before(from)) {
            if layer.start() > from {
                merged.waiting.push(number);
            } else {
                merged.add(layer.run.seek(from, reuse)?, number);
            }
        }
        let start = |number: &u32| layers[*number as usize].start();
        merged.waiting.sort_unstable_by(|left, right| start(right).cmp(start(left)));
        merged.layers = Some((layers, reuse));
        merged.open_reached().map(|()| merged)
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.cursors[self.order.last()?.cursor as usize].entry()
    }

    #[inline]
    pub fn advance(&mut self) -> Result<(), Fault> {
        let Some(front) = self.order.pop() else { return Ok(()) };
        while let Some(&older) = self.order.last()
            && older.head == front.head
            && compare(self.key(older), self.key(front)).is_eq()
        {
            self.order.pop();
            self.step(older)?;
        }
        self.step(front)?;
        if self.waiting.is_empty() { Ok(()) } else { self.open_reached() }
    }

    #[inline(always)]
    fn key(&self, rank: Rank) -> &[u8] {
        self.cursors[rank.cursor as usize].key()
    }

    #[inline]
    fn step(&mut self, rank: Rank) -> Result<(), Fault> {
        self.cursors[rank.cursor as usize].advance().map(|()| self.place(rank))
    }

    fn add(&mut self, cursor: Cursor<'a>, layer: u32) {
        self.cursors.push(cursor);
        self.place(Rank { head: 0, cursor: self.cursors.len() as u32 - 1, layer });
    }

    #[inline]
    fn place(&mut self, mut rank: Rank) {
        let Some((key, _)) = self.cursors[rank.cursor as usize].entry() else { return };
        rank.head = head(key.get(self.shared..).unwrap_or_default());
        let goes_first = |other: &&Rank| {
            let by_key = other.head.cmp(&rank.head).then_with(|| compare(self.key(**other), key));
            by_key.then(rank.layer.cmp(&other.layer)).is_lt()
        };
        let ahead = self.order.iter().rev().take_while(goes_first).count();
        self.order.push(rank);
        let last = self.order.len() - 1;
        (last - ahead..last).rev().for_each(|at| self.order.swap(at, at + 1));
    }

    fn open_reached(&mut self) -> Result<(), Fault> {
        while let (Some(&number), Some((layers, reuse))) = (self.waiting.last(), &self.layers) {
            let layer = &layers[number as usize];
            if self.entry().is_some_and(|(key, _)| key < layer.start()) {
                break;
            }
            self.add(layer.run.seek(layer.start(), *reuse)?, number);
            self.waiting.pop();
        }
        Ok(())
    }
}

fn shared_by_all(layers: &Layers) -> Option<usize> {
    let first = &layers.first()?.run.pages()?.summary.first;
    layers.iter().try_fold(first.len(), |shared, layer| {
        let summary = &layer.run.pages()?.summary;
        Some(
            shared
                .min(shared_length(first, &summary.first))
                .min(shared_length(first, &summary.last)),
        )
    })
}
