//! `dedupe`: the values that it has seen, in the order in which it may forget them.

use std::collections::BTreeMap;

use super::{Old, SessionBounds};
use crate::engine::codec::Unreadable;
use crate::engine::keying::{append_key, decode_values, write_identity};
use crate::engine::operator::Operator;
use crate::engine::operator::tables::{Dedupe, Forgotten};
use crate::engine::state::OwnSaver;
use crate::plan::{self, Held, StepId};
use crate::time::{Duration, Timestamp, Watermark};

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

/// The default of `dedupe_within` was the watermark's delay, and may now be longer.
pub fn write(
    old: &Old,
    (id, step): (StepId, &plan::Dedupe),
    memories: &[Memory],
    sessions: &SessionBounds,
    tables: &mut OwnSaver,
) {
    let hold = old.plan.dedupe_hold(id);
    let parts = match &hold.held {
        Held::InWindows { windows: plan::Windows::Session { .. }, keys } => Some(keys.clone()),
        _ => None,
    };
    let group_of = |spelling| {
        let mut group = Vec::new();
        append_key(parts.as_deref()?, decode_values(spelling), &mut group);
        Some(group)
    };
    let mut dedupe = Dedupe::new(step.clone(), hold, &old.space);
    for (spelling, window) in sessions {
        group_of(spelling)
            .and_then(|group| dedupe.enter_session(&group, *window, Watermark::Unknown));
    }
    let within =
        if old.history.has_dedupe_within { step.within } else { old.plan.watermark_delay() };
    let beyond = |within| within + Duration::MILLISECOND;
    if let Some(up_to) =
        (old.watermark - beyond(within)).timestamp().filter(|_| within < step.within)
    {
        dedupe.assume(Forgotten { up_to, heeded_after: old.history.read_up_to });
    }
    // The last memory of an identity is the longest.
    let by_identity = BTreeMap::from_iter(memories.iter().map(|memory| {
        let mut identity = Vec::new();
        write_identity(&step.keys, decode_values(memory.spelling), &mut identity);
        (identity, memory)
    }));
    for (identity, &Memory { until, session, .. }) in by_identity {
        // Where a window held the event for longer, this is the latest time that it can have had.
        let time = session.map_or(until - beyond(within), |(_, time)| time);
        let session = session.and_then(|(spelling, _)| group_of(spelling));
        let session = session.as_deref().map(|group| (group, time));
        dedupe.remember(&identity, until.max(time + beyond(step.within)), session);
    }
    dedupe.save(tables);
}
