//! Count windows: the count of rows taken, and then each key with its own count and its panes.

use std::collections::BTreeSet;

use super::Old;
use crate::engine::aggregate::Intake;
use crate::engine::codec::Unreadable;
use crate::engine::keying::{StoredKeys, identity};
use crate::engine::operator::Operator;
use crate::engine::operator::tables::CountWindows;
use crate::engine::state::OwnSaver;
use crate::plan::Aggregate;

pub fn convert(
    old: &mut Old,
    step: &Aggregate,
    (size, slide): (u64, u64),
    tables: &mut OwnSaver,
) -> Result<(), Unreadable> {
    let (reader, intake) =
        (&mut old.reader, Intake { may_retract: false, sketches_spellings: true });
    let mut windows =
        CountWindows::new(step.clone(), size, slide, &old.space).after(reader.take()?, intake);
    // Nothing tells how the events of two counters lay between each other.
    let (keys, mut taken) = (StoredKeys { parts: &step.keys, keeps_apart: true }, BTreeSet::new());
    for _ in 0..reader.take_count()? {
        let key = keys.apart(reader.take_bytes()?, |key| taken.contains(identity(key)));
        taken.insert(identity(&key).to_vec());
        let (seen, count): (u64, usize) = reader.take()?;
        let panes = (0..count).map(|_| Ok((reader.take()?, windows.groups().load(reader)?)));
        let panes: Vec<_> = panes.collect::<Result<_, _>>()?;
        windows.adopt(&key, seen, panes);
    }
    windows.save(tables);
    Ok(())
}
