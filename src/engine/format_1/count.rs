//! Count windows: the count of rows taken, and then each key with its own count and its panes.

use super::Old;
use crate::engine::aggregate::{Groups, Intake};
use crate::engine::codec::Unreadable;
use crate::engine::keying::StoredKeys;
use crate::engine::keys::Key;
use crate::engine::operator::tables::{COUNTED, Counter, SKETCHES};
use crate::engine::slots::{Pageable, PagedSlots};
use crate::engine::state::OwnSaver;
use crate::plan::Aggregate;

pub fn convert(old: &mut Old, step: &Aggregate, tables: &mut OwnSaver) -> Result<(), Unreadable> {
    tables.table(SKETCHES).put(&true);
    tables.table(COUNTED).put(&old.reader.take::<u64>()?);
    let mut groups = Groups::new(&step.calls, Intake::default(), &old.space);
    let mut counters = PagedSlots::new(&old.space);
    // Nothing tells how the events of two counters lay between each other.
    let keys = StoredKeys { parts: &step.keys, keeps_apart: true };
    for _ in 0..old.reader.take_count()? {
        let key =
            keys.apart(old.reader.take_bytes()?, |key| counters.find(Key::new(key)).is_some());
        let slot = counters.add(Key::new(&key));
        counters[slot].value = Counter::read(&mut groups, &mut old.reader)?;
    }
    counters.save(&groups, tables, |_| {});
    Ok(())
}
