//! A table as it was at one moment, for readers that go through ranges of it in either direction.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::{Cursor, Held, Merged};
use super::run::Reuse;
use super::stack::Layers;
use super::tree::Tree;
use super::{Fault, Space};

/// Any thread may read it. Unlike a [`Frozen`](super::Frozen), it is never written, so it costs
/// little to make one for each read.
#[derive(Clone)]
pub struct View {
    pub(super) tree: Arc<Tree>,
    pub(super) layers: Layers,
    pub(super) space: Space,
}

/// The entries of a range.
pub struct Walk {
    view: View,
    /// Going backward, the part that has not been read.
    range: Range<Vec<u8>>,
    way: Way,
}

enum Way {
    Forward(Box<Merged<'static>>),
    /// Runs can be read only forward, so a short stretch is read at a time. The next entry is last.
    Backward(Vec<(Vec<u8>, Vec<u8>)>),
}

impl View {
    /// A failure, here or in the walk, is also a fault of the view's space.
    pub fn walk(&self, range: Range<Vec<u8>>, is_backward: bool) -> Result<Walk, Fault> {
        let way = match is_backward {
            true => Way::Backward(Vec::new()),
            false => Way::Forward(Box::new(self.space.note(self.seek(&range.start))?)),
        };
        let mut walk = Walk { view: self.clone(), range, way };
        self.space.note(walk.settle()).map(|()| walk)
    }

    fn seek(&self, from: &[u8]) -> Result<Merged<'static>, Fault> {
        let newest = Cursor::in_tree(Held::Shared(Arc::clone(&self.tree)), from);
        Merged::seek(Some(newest), Arc::clone(&self.layers), from, Reuse::Unlikely)
    }

    /// A lower key, with no more than about a block of each run between the two. `None` if no entry
    /// is below the key.
    fn start_before(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let own = self.tree.start_before(key).map(<[u8]>::to_vec);
        self.layers.iter().try_fold(own, |start, it| Ok(start.max(it.run.start_before(key)?)))
    }
}

impl Walk {
    /// A key and its value. `None` at the end.
    #[inline]
    pub fn entry(&self) -> Option<(&[u8], &[u8])> {
        match &self.way {
            Way::Forward(entries) => {
                let (key, value) = entries.entry().filter(|(key, _)| **key < *self.range.end)?;
                Some((key, value?))
            }
            Way::Backward(stretch) => stretch.last().map(|(key, value)| (&**key, &**value)),
        }
    }

    pub fn advance(&mut self) -> Result<(), Fault> {
        match &mut self.way {
            Way::Forward(entries) => self.view.space.note(entries.advance())?,
            Way::Backward(stretch) => drop(stretch.pop()),
        }
        let settled = self.settle();
        self.view.space.note(settled)
    }

    /// Goes on to an entry that has a value.
    fn settle(&mut self) -> Result<(), Fault> {
        let Self { view, range, way } = self;
        match way {
            Way::Forward(entries) => {
                while matches!(entries.entry(), Some((key, None)) if *key < *range.end) {
                    entries.advance()?;
                }
            }
            Way::Backward(stretch) => {
                while stretch.is_empty() && range.start < range.end {
                    let start = view.start_before(&range.end)?.unwrap_or_default();
                    let start = start.max(range.start.clone());
                    let mut entries = view.seek(&start)?;
                    while let Some((key, value)) = entries.entry().filter(|it| *it.0 < *range.end) {
                        stretch.extend(value.map(|value| (key.to_vec(), value.to_vec())));
                        entries.advance()?;
                    }
                    range.end = start;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_walk_gives_the_range_as_it_was_in_either_direction() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let space = Space::in_memory([500, 20_000, 1 << 20][seed as usize % 3]);
            let (mut table, mut model) = (space.table(), BTreeMap::new());
            let shared = "x".repeat([0, 150][seed as usize % 2]);
            let key = |number: u32| format!("{shared}{number}").into_bytes();
            let mut views = Vec::new();
            for step in 0..3000_u32 {
                let (key, value) = (key(random.u32(..2000)), step.to_be_bytes());
                if random.u8(..4) == 0 && step > 1000 {
                    table.delete(&key);
                    model.remove(&key);
                } else {
                    table.put_in_bulk(&key, &value);
                    model.insert(key, value.to_vec());
                }
                if random.u32(..500) == 0 {
                    views.push((table.view(random.usize(..50_000)), model.clone()));
                }
            }
            for (view, model) in views {
                let mut bounds = [(); 2].map(|()| key(random.u32(..2000)));
                bounds.sort();
                let ([start, end], is_backward) = (bounds, random.bool());
                let mut expected = Vec::from_iter(model.range(start.clone()..end.clone()));
                if is_backward {
                    expected.reverse();
                }
                let mut walk = view.walk(start..end, is_backward).unwrap();
                for (key, value) in expected {
                    assert_eq!(walk.entry(), Some((&**key, &**value)), "seed {seed}");
                    walk.advance().unwrap();
                }
                assert_eq!(walk.entry(), None, "seed {seed}");
            }
        }
    }
}
