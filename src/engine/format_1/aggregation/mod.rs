//! An aggregate over time: the count of rows taken, the groups as the kind of window lays them
//! out, and the rows that consumers hold, each as the JSON of its result.

mod twins;

use self::twins::{OldGroup, Twins};
use super::{Old, SessionBounds};
use crate::engine::Window;
use crate::engine::aggregate::{Groups, Intake};
use crate::engine::codec::{Reader, Unreadable, require};
use crate::engine::keying::key_of;
use crate::engine::keys::Key;
use crate::engine::operator::tables::{ARRIVALS, HeldRows, SKETCHES};
use crate::engine::state::OwnSaver;
use crate::engine::window::{Layout, Merges, Panes, Sessions, Tumbling, WindowStore};
use crate::expr::{Value, json};
use crate::plan::{Aggregate, Grouping, Plan};
use crate::time::{Duration, Timestamp, Watermark};

/// Gives the bounds of its sessions, if it has such windows.
pub fn convert<'a>(
    old: &mut Old<'a>,
    step: &Aggregate,
    tables: &mut OwnSaver,
) -> Result<Option<SessionBounds<'a>>, Unreadable> {
    let layout = match &step.grouping {
        Grouping::Windows(windows) => Some(Layout::of(windows)),
        Grouping::Assigned(_) | Grouping::Running | Grouping::Count { .. } => None,
    };
    let mut bounds = None;
    match layout {
        None | Some(Ok(Layout::Tumbling { .. })) => {
            fill(old, step, (Tumbling::new(&old.space), None), tables, by_window)
        }
        Some(Ok(layout)) => {
            let store = Panes::new(layout.clone(), &step.calls, false, &old.space);
            fill(old, step, (store, Some(layout.clone())), tables, |reader, enter| {
                by_key(reader, enter, |_, reader| pane(&layout, reader))
            })
        }
        Some(Err(_)) => {
            fill(old, step, (Sessions::new(&old.space), None), tables, |reader, enter| {
                let bounds = bounds.insert(Vec::new());
                by_key(reader, enter, |spelling, reader| {
                    Window::load(reader).inspect(|session| bounds.push((spelling, *session)))
                })
            })
        }
    }?;
    Ok(bounds)
}

/// Takes the group that is next in the reader, with its key's spelling and its span.
type Enter<'e, 'a> = &'e mut dyn FnMut(&'a [u8], Window, &mut Reader<'a>) -> Result<(), Unreadable>;

fn by_window<'a>(reader: &mut Reader<'a>, enter: Enter<'_, 'a>) -> Result<(), Unreadable> {
    for _ in 0..reader.take_count()? {
        let window = Window::load(reader)?;
        for _ in 0..reader.take_count()? {
            enter(reader.take_bytes()?, window, reader)?;
        }
    }
    Ok(())
}

fn by_key<'a>(
    reader: &mut Reader<'a>,
    enter: Enter<'_, 'a>,
    mut span: impl FnMut(&'a [u8], &mut Reader<'a>) -> Result<Window, Unreadable>,
) -> Result<(), Unreadable> {
    for _ in 0..reader.take_count()? {
        let spelling = reader.take_bytes()?;
        for _ in 0..reader.take_count()? {
            enter(spelling, span(spelling, reader)?, reader)?;
        }
    }
    Ok(())
}

fn pane(layout: &Layout, reader: &mut Reader) -> Result<Window, Unreadable> {
    let start: Timestamp = reader.take()?;
    require((Timestamp::MIN - Duration::MAX..=Timestamp::MAX + Duration::MAX).contains(&start))?;
    Some(layout.pane_at(start)).filter(|pane| pane.start == start).ok_or(Unreadable)
}

fn fill<'a>(
    old: &mut Old<'a>,
    step: &Aggregate,
    (mut store, panes): (impl WindowStore, Option<Layout>),
    tables: &mut OwnSaver,
    read: impl FnOnce(&mut Reader<'a>, Enter<'_, 'a>) -> Result<(), Unreadable>,
) -> Result<(), Unreadable> {
    let arrivals: u64 = old.reader.take()?;
    let mut groups = Groups::new(&step.calls, Intake::default(), &old.space);
    let (mut all, shares_panes) = (Vec::new(), panes.is_some());
    read(&mut old.reader, &mut |spelling, span, reader| {
        groups.inherit(reader).map(|group| all.push(OldGroup { spelling, span, group }))
    })?;
    let (mut twins, mut held) = (Twins::among(&all, old, step, panes), held_rows(old)?);
    for own in all {
        let (key, merges) = (key_of(&step.keys, own.spelling), &mut Merges::default());
        let entered =
            store.enter(&mut groups, Key::new(&key), own.span, Watermark::Unknown, merges);
        let (span, group) = entered.ok_or(Unreadable)?;
        twins.note(&own, span, old, &mut groups);
        merges.groups.drain(..).chain([own.group]).for_each(|other| groups.absorb(group, other));
    }
    twins.corrections(old, (&mut store, &mut groups), &mut held).save(tables);
    // A step that never takes a row back has no such tables.
    if held.size().rows > 0 {
        held.save(tables);
    }
    let has_sessions = matches!(&step.grouping, Grouping::Windows(it) if it.is_session());
    tables.table(SKETCHES).put(&(shares_panes || has_sessions));
    tables.table(ARRIVALS).put(&arrivals);
    store.save(&mut groups, tables);
    groups.save_outlying(tables);
    Ok(())
}

fn held_rows(old: &mut Old) -> Result<HeldRows, Unreadable> {
    let mut held = HeldRows::new(&old.space);
    for _ in 0..old.reader.take_count()? {
        let window = Window::load(&mut old.reader)?;
        for _ in 0..old.reader.take_count()? {
            held.put(window, old.reader.take_bytes()?, &row_of(old.plan, old.reader.take()?));
        }
    }
    Ok(held)
}

fn row_of<'a>(plan: &Plan, result: &'a str) -> Vec<Value<'a>> {
    let mut row = Vec::new();
    let columns = plan.output.columns.iter().zip(&plan.output.facts);
    for (((_, column), facts), (_, raw)) in columns.zip(json::members(result)) {
        let value = Value::from_json(raw);
        let time = facts.is_timestamp.then(|| value.to_timestamp().ok()).flatten().flatten();
        row.resize(row.len().max(column + 1), Value::Null);
        row[*column] = time.map_or(value, Value::Time);
    }
    row
}
