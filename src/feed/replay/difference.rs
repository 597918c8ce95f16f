//! The rows in which a replay and a feed differ, and what to append so that a consumer who has
//! applied the feed holds what the engine does. A final row that is stored is never changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use super::GivenEarly;
use super::regrouping::has_computed_key;
use crate::base::Error;
use crate::control::FeedPosition;
use crate::engine::{Engine, Kind, TableCursor, TableRow, Window};
use crate::expr::json::members;
use crate::feed::Feed;
use crate::feed::frame::CommonFields;
use crate::feed::stored::{Row, StoredItem, StoredItems};
use crate::plan::{Grouping, OutputMode, Plan, Windows};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Stored,
    Replayed,
}

#[derive(Clone)]
pub struct OwnedRow {
    /// Its place among all rows of both sides.
    order: u64,
    common: CommonFields,
    key: Vec<u8>,
    row: Vec<u8>,
}

impl OwnedRow {
    pub fn borrowed(&self) -> Row<'_> {
        Row { common: self.common, key: &self.key, row: &self.row }
    }

    fn times(&self) -> Times {
        (self.common.processing_time, self.common.event_time)
    }

    /// What a consumer holds of its group after it.
    fn value(&self) -> Option<&[u8]> {
        (self.common.kind != Kind::Retract).then_some(&self.row)
    }
}

/// A window with a key, or with a whole row that has no key.
type Identity = (Option<Window>, Vec<u8>);

/// Each side's last row of a group, by [`Side`], until the two agree.
type Groups = HashMap<Identity, [Option<OwnedRow>; 2]>;

/// A row's processing time and event time.
type Times = (ClockTime, Option<Timestamp>);

/// The rows with no key that one side has more of. Times count until both sides are whole.
type Surplus = HashMap<(Identity, Option<Times>), (Side, VecDeque<OwnedRow>)>;

#[derive(Default)]
pub struct Difference {
    groups: Groups,
    surplus: Surplus,
    /// The windows with a final row that the two sides have with other values.
    disputed: BTreeSet<Window>,
    rows_seen: u64,
}

#[derive(Default)]
pub struct Amends {
    pub rows: Vec<OwnedRow>,
    pub given_early: GivenEarly,
}

impl Difference {
    pub fn add(&mut self, side: Side, Row { common, key, row }: Row) {
        self.rows_seen += 1;
        let owned =
            OwnedRow { order: self.rows_seen, common, key: key.to_vec(), row: row.to_vec() };
        if common.kind == Kind::Reset {
            self.groups.retain(|_, sides| {
                sides[side as usize] = None;
                sides.iter().any(Option::is_some)
            });
        } else if key.is_empty() {
            self.add_appended(side, Some(owned.times()), owned);
        } else {
            let identity = (common.window, key.to_vec());
            let mut sides = self.groups.remove(&identity).unwrap_or_default();
            sides[side as usize] = Some(owned);
            match &sides {
                [Some(stored), Some(replayed)] if agree(stored, replayed) => {
                    let is_disputed = stored.common.is_final && stored.row != replayed.row;
                    self.disputed.extend(common.window.filter(|_| is_disputed));
                }
                _ => drop(self.groups.insert(identity, sides)),
            }
        }
    }

    fn add_appended(&mut self, side: Side, times: Option<Times>, row: OwnedRow) {
        let identity = ((row.common.window, row.row.clone()), times);
        let (ahead, mut rows) = self.surplus.remove(&identity).unwrap_or((side, VecDeque::new()));
        if ahead == side {
            rows.push_back(row);
        } else {
            rows.pop_front();
        }
        if !rows.is_empty() {
            self.surplus.insert(identity, (ahead, rows));
        }
    }

    /// Call once both sides have been added whole. Equal rows then cancel out whatever their times.
    /// Sooner, one that has other values could be left with the times of a later row.
    pub fn close(&mut self) {
        let sides = std::mem::take(&mut self.surplus).into_values();
        let mut rows = Vec::from_iter(
            sides.flat_map(|(side, rows)| rows.into_iter().map(move |it| (side, it))),
        );
        rows.sort_by_key(|(_, row)| row.order);
        rows.into_iter().for_each(|(side, row)| self.add_appended(side, None, row));
    }

    /// Whether the replay lacks a stored row that has no key and that processing time.
    pub fn lacks_row_of(&self, time: ClockTime) -> bool {
        let stored = self.surplus.values().filter(|(side, _)| *side == Side::Stored);
        stored.flat_map(|(_, rows)| rows).any(|row| row.common.processing_time == time)
    }

    /// Whether the replay lacks a stored final row, or has other values for it.
    pub fn contradicts_final_rows(&self) -> bool {
        !self.disputed.is_empty()
            || self.groups.values().any(|[stored, _]| is_final(stored))
            || self.surplus.values().any(|(side, _)| *side == Side::Stored)
    }

    /// Call after [`Self::close`], with the engine at rest.
    pub fn amends(
        mut self,
        feed: &Feed,
        plan: &Plan,
        engine: &mut Engine,
    ) -> Result<Amends, Error> {
        let mut amends = Amends::default();
        let watermark = engine.watermark();
        amends.add_appended(self.surplus, plan.has_join(), watermark);
        let mut table = || engine.table(TableCursor::default(), usize::MAX).0;
        if plan.output.mode == OutputMode::Complete {
            amends.rows = snapshot(self.groups, table());
            return Ok(amends);
        }
        let grouping = plan.last_aggregate().map(|last| &last.grouping);
        let has_sessions = matches!(grouping, Some(Grouping::Windows(Windows::Session { .. })));
        if has_sessions {
            forget_moved_sessions(&mut self.groups);
        } else if has_computed_key(plan) {
            forget_regrouped(&mut self.groups, self.disputed);
        }
        let (mut unknown, mut doubtful) = (Vec::new(), Vec::new());
        for sides in self.groups.into_values() {
            match sides {
                [Some(stored), _] if stored.common.is_final => amends.keep(&stored, watermark),
                [Some(stored), None] => unknown.push(stored),
                [None, Some(replayed)] if replayed.value().is_none() => doubtful.push(replayed),
                [_, replayed] => amends.rows.extend(replayed),
            }
        }
        if !unknown.is_empty() {
            let lateness = plan.last_aggregate().map_or(Duration::ZERO, |it| it.allowed_lateness);
            amends.restate(unknown, table(), (watermark, lateness), has_sessions);
        }
        if !doubtful.is_empty() {
            let held = held_among(&doubtful, feed)?;
            doubtful.retain(|row| held.contains(&(row.common.window, row.key.clone())));
            amends.rows.extend(doubtful);
        }
        // Retracts go first, for a consumer to whom a withdrawn `"42"` and a new `42` are one key.
        amends.rows.sort_by_key(|row| (row.common.kind != Kind::Retract, row.order));
        Ok(amends)
    }
}

/// A final session that overlaps a stored final one of its key is that session with other bounds.
/// Giving it too would count their events twice.
fn forget_moved_sessions(groups: &mut Groups) {
    let finals = groups.iter().filter(|(_, [stored, _])| is_final(stored));
    let finals: BTreeSet<_> =
        finals.filter_map(|((window, key), _)| Some((key.clone(), (*window)?))).collect();
    groups.retain(|(window, key), sides| {
        let Some(Window { start, end }) = window.filter(|_| is_new(sides)) else { return true };
        let next = finals.range((key.clone(), Window { start, end: start })..).next();
        !next.is_some_and(|(other, window)| other == key && window.start < end)
    });
}

/// Where the replay contradicts a final row, a new key in that window has events of that row.
fn forget_regrouped(groups: &mut Groups, mut disputed: BTreeSet<Window>) {
    let unmatched = groups.iter().filter(|(_, [stored, _])| is_final(stored));
    disputed.extend(unmatched.filter_map(|((window, _), _)| *window));
    groups.retain(|(window, _), sides| {
        !(is_new(sides) && window.is_some_and(|window| disputed.contains(&window)))
    });
}

fn is_final(side: &Option<OwnedRow>) -> bool {
    side.as_ref().is_some_and(|row| row.common.is_final)
}

/// Whether the replay has a final row for a group that consumers do not hold.
fn is_new([stored, replayed]: &[Option<OwnedRow>; 2]) -> bool {
    is_final(replayed) && stored.as_ref().and_then(OwnedRow::value).is_none()
}

/// Whether the group can be forgotten until one side changes it.
fn agree(stored: &OwnedRow, replayed: &OwnedRow) -> bool {
    match (stored.common.is_final, replayed.common.is_final) {
        (true, true) => true,
        // Either side may give its snapshot again.
        (false, false) if stored.common.kind == Kind::Snapshot => false,
        (false, false) => {
            let is_early = |row: &OwnedRow| row.common.kind == Kind::Early;
            stored.value() == replayed.value()
                && (stored.value().is_none() || is_early(stored) == is_early(replayed))
        }
        _ => false,
    }
}

impl Amends {
    fn keep(&mut self, stored: &OwnedRow, watermark: Watermark) {
        if stored.common.watermark > watermark {
            self.given_early.add(stored.borrowed());
        }
    }

    /// A replayed row with the window and times of a stored one that nothing equals is that row with
    /// other values. In a join it must also have the same NULLs, or it may be a match that was missed.
    fn add_appended(&mut self, surplus: Surplus, has_join: bool, watermark: Watermark) {
        let mut by_origin = BTreeMap::<_, [Vec<OwnedRow>; 2]>::new();
        for (side, rows) in surplus.into_values() {
            for row in rows {
                let columns = members(str::from_utf8(&row.row).unwrap_or_default());
                let nulls = has_join.then(|| Vec::from_iter(columns.map(|(_, it)| it == "null")));
                let origin = (row.common.window, row.times(), nulls);
                by_origin.entry(origin).or_default()[side as usize].push(row);
            }
        }
        for mut sides in by_origin.into_values() {
            sides.iter_mut().for_each(|rows| rows.sort_by_key(|row| row.order));
            let [stored, replayed] = sides;
            stored.iter().skip(replayed.len()).for_each(|row| self.keep(row, watermark));
            self.rows.extend(replayed.into_iter().skip(stored.len()));
        }
    }

    /// For groups that only the feed has changed: gives the engine's value, or takes the row back.
    fn restate(
        &mut self,
        stored: Vec<OwnedRow>,
        table: Vec<TableRow>,
        (watermark, lateness): (Watermark, Duration),
        has_sessions: bool,
    ) {
        let entry = |row: TableRow| ((row.window, row.key.unwrap_or_default()), row.row);
        let mut table: HashMap<Identity, Vec<u8>> = table.into_iter().map(entry).collect();
        let given = self.rows.iter().map(|it| (it.common.window, &it.key));
        let held = table.keys().map(|(window, key)| (*window, key));
        let replayed = BTreeSet::from_iter(
            given.chain(held).filter_map(|(window, key)| Some((unquoted(key), window?))),
        );
        // Its events are then in that row, as when `"42"` has joined `42` or a session has grown.
        let is_superseded = |key: Vec<u8>, own: Window| {
            if !has_sessions {
                return replayed.contains(&(key, own));
            }
            let next = replayed.range((key.clone(), Window { end: own.start, ..own })..).next();
            next.is_some_and(|(other, window)| *other == key && window.start < own.end)
        };
        for mut row in stored {
            let value = table.remove(&(row.common.window, row.key.clone()));
            let is_over = row.common.kind != Kind::Early
                && row.common.window.is_some_and(|window| Watermark::At(window.end) <= watermark);
            // Of a window that is gone, the engine cannot tell what it gave before the replay.
            let may_stand = row.common.kind == Kind::Late
                && row.common.window.is_some_and(|window| {
                    (watermark - lateness).has_reached(window.end)
                        && !is_superseded(unquoted(&row.key), window)
                });
            match value {
                value if value.as_deref() == row.value() => continue,
                None if may_stand => continue,
                None => row.common.kind = Kind::Retract,
                Some(value) => {
                    (row.common.kind, row.row) =
                        (if is_over { Kind::Late } else { Kind::Early }, value);
                }
            }
            self.rows.push(row);
        }
    }
}

fn unquoted(key: &[u8]) -> Vec<u8> {
    key.iter().copied().filter(|byte| *byte != b'"').collect()
}

/// A reset and every row, unless the feed's last snapshot holds.
fn snapshot(groups: Groups, table: Vec<TableRow>) -> Vec<OwnedRow> {
    fn value(side: &Option<OwnedRow>) -> Option<&[u8]> {
        side.as_ref()?.value()
    }
    let is_stored = |row: &TableRow| {
        let sides = groups.get(&(row.window, row.key.clone().unwrap_or_default()));
        sides.is_some_and(|[stored, _]| value(stored) == Some(&row.row))
    };
    let stored = groups.values().filter(|[stored, _]| stored.is_some()).count();
    let holds = groups.values().all(|[stored, replayed]| value(stored) == value(replayed))
        || stored == table.len() && table.iter().all(is_stored);
    let latest = groups.values().flatten().flatten().max_by_key(|row| row.order);
    let Some(latest) = latest.filter(|_| !holds) else { return Vec::new() };
    let row = |kind, window, key, row| OwnedRow {
        order: latest.order,
        common: CommonFields { kind, window, ..latest.common },
        key,
        row,
    };
    let rows = table.into_iter();
    let rows = rows.map(|it| row(Kind::Snapshot, it.window, it.key.unwrap_or_default(), it.row));
    [row(Kind::Reset, None, Vec::new(), Vec::new())].into_iter().chain(rows).collect()
}

/// Those of these rows' groups that a consumer of the whole feed may hold.
fn held_among(rows: &[OwnedRow], feed: &Feed) -> Result<HashSet<Identity>, Error> {
    let sought: HashSet<_> = rows.iter().map(|row| (row.common.window, row.key.clone())).collect();
    let mut stored = StoredItems::new(feed, FeedPosition::default())?;
    let mut held = if stored.at.seq > feed.base { sought.clone() } else { HashSet::new() };
    while let Some(item) = stored.next()? {
        let StoredItem::Row(Row { common, key, .. }) = item else { continue };
        let identity = (common.window, key.to_vec());
        match common.kind {
            Kind::Reset => held.clear(),
            Kind::Retract => drop(held.remove(&identity)),
            _ if sought.contains(&identity) => drop(held.insert(identity)),
            _ => {}
        }
    }
    Ok(held)
}
