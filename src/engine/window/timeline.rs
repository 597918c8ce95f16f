//! One key's panes or sessions, by their start. Most keys have one or two, which need no allocation.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::time::Timestamp;

/// Up to this many items, it is quickest to move all that follow a change.
const FEW: usize = if cfg!(test) { 4 } else { 128 };

pub enum Timeline<T> {
    Few(SmallVec<[(Timestamp, T); 2]>),
    Many(BTreeMap<Timestamp, T>),
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

fn position<T>(items: &[(Timestamp, T)], time: Timestamp) -> usize {
    items.partition_point(|(start, _)| *start < time)
}

/// The items of whichever is there.
fn either<I>(
    few: Option<impl DoubleEndedIterator<Item = I>>,
    many: Option<impl DoubleEndedIterator<Item = I>>,
) -> impl DoubleEndedIterator<Item = I> {
    few.into_iter().flatten().chain(many.into_iter().flatten())
}

impl<T> Timeline<T> {
    pub fn len(&self) -> usize {
        match self {
            Self::Few(items) => items.len(),
            Self::Many(items) => items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn first(&self) -> Option<(Timestamp, &T)> {
        match self {
            Self::Few(items) => items.first().map(|(start, item)| (*start, item)),
            Self::Many(items) => items.first_key_value().map(|(start, item)| (*start, item)),
        }
    }

    /// Where the latest items lie, if that is cheap to tell.
    #[inline]
    pub fn latest(&self) -> Option<&(Timestamp, T)> {
        if let Self::Few(items) = self { items.last() } else { None }
    }

    /// The last item that starts at or before `time`.
    #[inline(always)]
    pub fn up_to(&mut self, time: Timestamp) -> Option<(Timestamp, &mut T)> {
        match self {
            // Events are mostly recent.
            Self::Few(items) => {
                let found = items.iter_mut().rev().find(|(start, _)| *start <= time);
                found.map(|(start, item)| (*start, item))
            }
            Self::Many(items) => {
                items.range_mut(..=time).next_back().map(|(start, item)| (*start, item))
            }
        }
    }

    #[inline]
    pub fn range(
        &self,
        starts: Range<Timestamp>,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, &T)> {
        let starts = starts.start..starts.end.max(starts.start);
        match self {
            Self::Few(items) => {
                let items = &items[position(items, starts.start)..position(items, starts.end)];
                either(Some(items.iter().map(|(start, item)| (*start, item))), None)
            }
            Self::Many(items) => {
                either(None, Some(items.range(starts).map(|(start, item)| (*start, item))))
            }
        }
    }

    /// The last item that starts before `time`, and all that follow.
    #[inline]
    pub fn around_and_after(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, &T)> {
        match self {
            Self::Few(items) => {
                let items = &items[position(items, time).saturating_sub(1)..];
                either(Some(items.iter().map(|(start, item)| (*start, item))), None)
            }
            Self::Many(items) => {
                let from = items.range(..time).next_back().map_or(time, |(start, _)| *start);
                either(None, Some(items.range(from..).map(|(start, item)| (*start, item))))
            }
        }
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Timestamp, &T)> {
        match self {
            Self::Few(items) => either(Some(items.iter().map(|(start, it)| (*start, it))), None),
            Self::Many(items) => either(None, Some(items.iter().map(|(start, it)| (*start, it)))),
        }
    }

    /// No item may have that start.
    #[inline]
    pub fn insert(&mut self, start: Timestamp, item: T) -> &mut T {
        if let Self::Few(items) = self
            && items.len() >= FEW
        {
            *self = Self::Many(items.drain(..).collect());
        }
        match self {
            Self::Few(items) => {
                let at = position(items, start);
                items.insert(at, (start, item));
                &mut items[at].1
            }
            Self::Many(items) => items.entry(start).or_insert(item),
        }
    }

    #[inline]
    pub fn remove(&mut self, start: Timestamp) -> Option<T> {
        match self {
            Self::Few(items) => {
                let at = items.iter().position(|(other, _)| *other == start)?;
                Some(items.remove(at).1)
            }
            Self::Many(items) => items.remove(&start),
        }
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<(Timestamp, T)> {
        let (start, _) = self.first()?;
        Some((start, self.remove(start)?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::Timeline;
    use crate::time::Timestamp;

    #[test]
    fn it_holds_what_a_tree_does() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut timeline, mut model) = (Timeline::default(), BTreeMap::new());
            for item in 0..30 {
                let [time, other] = [(); 2].map(|()| Timestamp::from_millis(random.i64(0..10)));
                match model.remove(&time) {
                    Some(held) => assert_eq!(timeline.remove(time), Some(held)),
                    None => _ = model.insert(time, *timeline.insert(time, item)),
                }
                let items = || model.iter().map(|(start, item)| (*start, *item));
                let copied = |(start, item): (Timestamp, &i32)| (start, *item);
                assert!(timeline.iter().map(copied).eq(items()));
                let within = items().filter(|(start, _)| (time..other).contains(start));
                assert!(timeline.range(time..other).map(copied).eq(within));
                let last = items().rfind(|(start, _)| *start <= other);
                assert_eq!(timeline.up_to(other).map(|(start, item)| (start, *item)), last);
            }
        }
    }
}
