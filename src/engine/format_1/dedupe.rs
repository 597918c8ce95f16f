//! `dedupe`: the values that it has seen, in the order in which it may forget them.

use super::{Old, SessionBounds};
use crate::engine::codec::Unreadable;
use crate::engine::keying::StoredKeys;
use crate::engine::keys::Key;
use crate::engine::state::{OwnSaver, TableName};
use crate::engine::window::SessionIndex;
use crate::plan::{Dedupe, Held, StepId};
use crate::time::{Timestamp, Watermark};

const MEMORIES: TableName = TableName { name: "memories", version: 1 };

/// Keys are as they were spelled, so two memories may now have one identity.
pub struct Memory<'a> {
    spelling: &'a [u8],
    until: Timestamp,
    /// The key and time by which to find the event's session.
    session: Option<(&'a [u8], Timestamp)>,
}

pub fn read<'a>(old: &mut Old<'a>) -> Result<Vec<Memory<'a>>, Unreadable> {
    let reader = &mut old.reader;
    let memories = (0..reader.take_count()?).map(|_| {
        let spelling = reader.take_bytes()?;
        reader.take().map(|(until, session)| Memory { spelling, until, session })
    });
    memories.collect()
}

pub fn write(
    old: &Old,
    id: StepId,
    _: &Dedupe,
    memories: &[Memory],
    sessions: &SessionBounds,
    tables: &mut OwnSaver,
) {
    let mut index = SessionIndex::new(&old.space);
    if let Held::InWindows { keys: parts, .. } = &old.plan.dedupe_hold(id).held {
        for (spelling, window) in sessions {
            let key = StoredKeys { parts, keeps_apart: false }.restore(spelling);
            index.enter(
                &mut (),
                Key::new(&key),
                *window,
                Watermark::Unknown,
                &mut Vec::new(),
                |(), ()| {},
            );
        }
    }
    index.save(&(), tables, |()| {});
    let writer = tables.table(MEMORIES);
    writer.put(&memories.len());
    for Memory { spelling, until, session } in memories {
        writer.put_bytes(spelling);
        writer.put(&(until, session));
        writer.cut_if_large();
    }
}
