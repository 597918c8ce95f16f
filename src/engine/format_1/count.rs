//! Count windows: the count of rows taken, and then each key with its own count and its panes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::Old;
use crate::engine::aggregate::{GroupId, Groups, Intake};
use crate::engine::codec::Unreadable;
use crate::engine::keying::{identity, key_of};
use crate::engine::operator::Operator;
use crate::engine::operator::tables::CountWindows;
use crate::engine::state::OwnSaver;
use crate::plan::Aggregate;

struct Counter {
    key: Vec<u8>,
    seen: u64,
    /// Each with how many events came before it.
    panes: Vec<(u64, GroupId)>,
}

pub fn convert(
    old: &mut Old,
    step: &Aggregate,
    (size, slide): (u64, u64),
    tables: &mut OwnSaver,
) -> Result<(), Unreadable> {
    let (reader, intake) =
        (&mut old.reader, Intake { may_retract: false, may_join_inherited: size > slide });
    let mut windows =
        CountWindows::new(step.clone(), size, slide, &old.space).after(reader.take()?, intake);
    let (mut counters, mut places) = (Vec::<Counter>::new(), HashMap::new());
    for _ in 0..reader.take_count()? {
        let key = key_of(&step.keys, reader.take_bytes()?);
        let (seen, count): (u64, usize) = reader.take()?;
        let panes = (0..count).map(|_| Ok((reader.take()?, windows.groups().inherit(reader)?)));
        let counter = Counter { key, seen, panes: panes.collect::<Result<_, _>>()? };
        let place = *places.entry(identity(&counter.key).to_vec()).or_insert(counters.len());
        match counters.get_mut(place) {
            Some(first) => {
                first.absorb(counter, (size, slide.max(1)), windows.groups());
                windows.note_merged_spellings();
            }
            None => counters.push(counter),
        }
    }
    counters.into_iter().for_each(|it| windows.adopt(&it.key, it.seen, it.panes));
    windows.save(tables);
    Ok(())
}

impl Counter {
    /// Nothing tells how the events of the two lay between each other, and a pane cannot be cut. So
    /// each event stays in as many windows as it had left, and those may have more than `size`.
    fn absorb(&mut self, other: Self, (size, slide): (u64, u64), groups: &mut Groups) {
        let last_fired = |seen: u64| seen - seen % slide;
        let fired = last_fired(self.seen).max(last_fired(other.seen));
        let since = (self.seen % slide + other.seen % slide).min(slide - 1);
        let mut panes = BTreeMap::new();
        for (seen, own) in [(self.seen, std::mem::take(&mut self.panes)), (other.seen, other.panes)]
        {
            for (start, pane) in own {
                match panes.entry(start.saturating_add(fired - last_fired(seen))) {
                    Entry::Vacant(place) => drop(place.insert(pane)),
                    Entry::Occupied(place) => groups.absorb(*place.get(), pane),
                }
            }
        }
        // The sum of the two counts may have passed the start of a window.
        let window_start = (slide - size % slide) % slide;
        if window_start < since {
            panes.entry(fired.saturating_add(window_start)).or_insert_with(|| groups.open());
        }
        (self.seen, self.panes) = (fired.saturating_add(since), panes.into_iter().collect());
    }
}
