//! Works out a window's rows, and what the reader must be told to hold exactly those.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::engine::aggregate::Groups;
use crate::engine::chunk::{Change, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::keying::{decode_values, spelling};
use crate::engine::keys::KeySet;
use crate::engine::operator::held::HeldRows;
use crate::engine::operator::outbox::{Outbox, OwnedRow, Parcel};
use crate::engine::operator::{Context, Flow};
use crate::engine::render::Renderer;
use crate::engine::row::{Row, RowBuffer, window_values};
use crate::engine::stages::{Candidate, Ranking, compare_all, has_rank, run_row};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::window::{Member, Walk, WindowStore};
use crate::engine::{Kind, StateSize, TablePage, TableRow, Window};
use crate::expr::{Scope, Value};
use crate::plan::{Output, Stage};
use crate::time::Watermark;

pub enum Job {
    /// With `keys`, only the rows of those and the ones that they displace.
    Fire {
        kind: Kind,
        window: Window,
        is_final: bool,
        keys: Option<Vec<Arc<KeySet>>>,
    },
    Retract {
        window: Window,
        key: Box<[u8]>,
    },
    Reset,
}

impl Job {
    pub fn fire(kind: Kind, window: Window, keys: Option<Vec<Arc<KeySet>>>) -> Self {
        Self::Fire { kind, window, is_final: false, keys }
    }
}

pub struct Firing {
    stages: Vec<Stage>,
    has_rank: bool,
    /// The last aggregate is then the count of a group's rows.
    counts_rows: bool,
    /// The columns that consumers see, if its rows are the query's results.
    shown: Option<Vec<usize>>,
    /// No one reads the columns from here on.
    width: usize,
    /// Kept only where a row can be taken back or displaced.
    held: Option<HeldRows>,
    jobs: VecDeque<Job>,
    current: Option<Current>,
    members: Vec<Member>,
    gathered: Gathered,
    outbox: Outbox,
}

/// The window that is being fired.
struct Current {
    heading: Heading,
    window: Window,
    took_event: Option<Arc<KeySet>>,
    walk: Walk,
    /// How many members of the batch have been visited.
    visited: usize,
}

/// A batch of a window's members: the position of its first, and the walk that gives it.
#[derive(Default)]
pub struct Bookmark(Option<(Window, usize, Walk)>);

/// Rows that must all be known before any is given.
#[derive(Default)]
struct Gathered {
    ranking: Ranking,
    /// Of each row's origin.
    keys: RowBuffer,
}

/// One window's groups, as rows.
pub struct WindowRows<'a, S> {
    store: &'a mut S,
    groups: &'a mut Groups,
    window: Window,
    stages: &'a [Stage],
    counts_rows: bool,
    scope: &'a Scope,
}

/// Appends a group's row as it enters the stages. It is built in place, since a row is slow to move.
#[inline(always)]
pub fn group_row<'a>(
    key: &'a [u8],
    values: impl Iterator<Item = Value<'a>>,
    window: Option<Window>,
    row: &mut Row<'a>,
) {
    let mut key = spelling(key);
    while let Some(value) = Value::read(&mut key) {
        row.push(value);
    }
    for value in values {
        row.push(value);
    }
    for value in window_values(window) {
        row.push(value);
    }
}

impl<S: WindowStore> WindowRows<'_, S> {
    /// Gives `then` the member's key and its row before the stages, if it has one.
    #[inline(always)]
    fn visit(&mut self, member: Member, then: impl FnOnce(&[u8], &[Value])) {
        let Some(group) = self.store.group(self.groups, self.window, member) else { return };
        let (key, mut values) = (self.store.key(self.window, member), self.groups.finish(group));
        if !self.counts_rows || values.next_back() != Some(0.into()) {
            let mut row = Row::new();
            group_row(key, values, self.window.shown(), &mut row);
            then(key, &row);
        }
    }

    #[inline(always)]
    fn visit_staged(&mut self, member: Member, mut then: impl FnMut(&[u8], &[Value])) {
        let (stages, scope) = (self.stages, self.scope);
        self.visit(member, |key, row| match stages {
            [] => then(key, row),
            _ => run_row(stages, row, scope, &mut |row| then(key, row)),
        });
    }

    fn gather(&mut self, member: Member, into: &mut Gathered) {
        let (stages, scope) = (self.stages, self.scope);
        self.visit(member, |key, row| {
            into.ranking.push(stages, scope, into.keys.len(), row);
            into.keys.push_encoded(key, &[]);
        });
    }

    /// Offers the rows from position `skip` on, until the page is full.
    pub fn fill(
        &mut self,
        page: &mut TablePage,
        (skip, bookmark): (usize, &mut Bookmark),
        renderer: &Renderer,
    ) {
        let (window, mut members, has_rank) = (self.window, Vec::new(), has_rank(self.stages));
        let mut offer = |position, key: &[u8], row: &[Value]| {
            page.offer(window, position, || TableRow::of(renderer, window.shown(), Some(key), row))
        };
        let marked =
            bookmark.0.take().filter(|(at, first, _)| *at == window && (1..=skip).contains(first));
        let (_, mut position, mut walk) = marked.unwrap_or((window, 0, walk_for(has_rank)));
        let mut gathered = Gathered::default();
        while !walk.is_done {
            let batch = (window, position, walk.clone());
            self.store.members(self.groups, window, &mut walk, &mut members);
            for member in members.drain(..) {
                let mut flow = ControlFlow::Continue(());
                if has_rank {
                    self.gather(member, &mut gathered);
                } else if position >= skip {
                    self.visit_staged(member, |key, row| flow = offer(position, key, row));
                }
                if flow.is_break() {
                    return bookmark.0 = Some(batch);
                }
                position += 1;
            }
        }
        let (rows, keys) = gathered.finish(self.stages, self.scope);
        let _ = (rows.iter().enumerate().skip(skip))
            .try_for_each(|(position, row)| offer(position, keys.get(row.origin).0, &row.values));
    }
}

impl Gathered {
    /// Ties go by key.
    fn finish(self, stages: &[Stage], scope: &Scope) -> (Vec<Candidate>, RowBuffer) {
        let values = |origin| decode_values(spelling(self.keys.get(origin).0));
        let by_key = |one, other| compare_all(values(one), values(other));
        (self.ranking.finish(stages, scope, &by_key), self.keys)
    }
}

impl Firing {
    pub fn new(
        stages: Vec<Stage>,
        results: Option<&Output>,
        held: Option<HeldRows>,
        counts_rows: bool,
    ) -> Self {
        let shown = results.map(|it| it.columns.iter().map(|(_, column)| *column).collect());
        let has_rank = has_rank(&stages);
        let (jobs, current, members, gathered, outbox) = Default::default();
        Self {
            stages,
            has_rank,
            counts_rows,
            shown,
            width: results.map_or(usize::MAX, width_of),
            held,
            jobs,
            current,
            members,
            gathered,
            outbox,
        }
    }

    pub fn rows<'a, S>(
        &'a self,
        store: &'a mut S,
        groups: &'a mut Groups,
        window: Window,
        scope: &'a Scope,
    ) -> WindowRows<'a, S> {
        WindowRows {
            store,
            groups,
            window,
            stages: &self.stages,
            counts_rows: self.counts_rows,
            scope,
        }
    }

    #[inline]
    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
    }

    /// Has the row of that window and spelling taken back. Tells whether the reader holds one.
    pub fn retract(&mut self, window: Window, key: &[u8]) -> bool {
        let is_held = self.held.as_ref().is_some_and(|held| held.contains(window, key));
        if is_held {
            self.push(Job::Retract { window, key: key.into() });
        }
        is_held
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn run<S: WindowStore>(
        &mut self,
        store: &mut S,
        groups: &mut Groups,
        context: &mut Context,
    ) -> Flow {
        while self.outbox.drain(context) == Flow::Done {
            if let Some(current) = self.current.take() {
                if self.visit_members(current, store, groups, context) == Flow::Paused {
                    break;
                }
                continue;
            }
            match self.jobs.pop_front() {
                None => return Flow::Done,
                Some(Job::Fire { kind, window, is_final, keys }) => {
                    let heading = Heading { kind, window: window.shown(), is_final };
                    let (took_event, walk) = (keys.map(united), walk_for(self.has_rank));
                    self.begin(
                        Current { heading, window, took_event, walk, visited: 0 },
                        store,
                        groups,
                    );
                }
                Some(Job::Retract { window, key }) => self.take_back(window, &key),
                Some(Job::Reset) => {
                    let heading = Heading { kind: Kind::Reset, window: None, is_final: false };
                    self.post(Change::Delete, heading, &[], Vec::new());
                }
            }
        }
        Flow::Paused
    }

    fn begin(&mut self, mut current: Current, store: &mut impl WindowStore, groups: &mut Groups) {
        self.members.clear();
        self.members.shrink_to(1 << 16);
        if let Some(keys) = current.took_event.as_ref().filter(|_| !self.has_rank) {
            self.members
                .extend(keys.iter().filter_map(|it| store.member(groups, current.window, it)));
            current.walk.is_done = true;
        }
        self.current = Some(current);
    }

    fn visit_members<S: WindowStore>(
        &mut self,
        mut current: Current,
        store: &mut S,
        groups: &mut Groups,
        context: &mut Context,
    ) -> Flow {
        let (scope, window, counts_rows) = (&context.scope(), current.window, self.counts_rows);
        let mut rows =
            WindowRows { store, groups, window, stages: &self.stages, counts_rows, scope };
        let gathers = self.has_rank || self.held.is_some();
        loop {
            let Some(&member) = self.members.get(current.visited) else {
                if current.walk.is_done {
                    break;
                }
                self.members.clear();
                rows.store.members(rows.groups, window, &mut current.walk, &mut self.members);
                current.visited = 0;
                continue;
            };
            if context.must_pause() {
                self.current = Some(current);
                return Flow::Paused;
            } else if gathers {
                rows.gather(member, &mut self.gathered);
            } else {
                rows.visit_staged(member, |key, row| {
                    context.emit(row.get(..self.width).unwrap_or(row));
                    self.shown.iter().for_each(|_| context.out.head(current.heading, key));
                });
            }
            current.visited += 1;
        }
        if gathers {
            let (rows, keys) = std::mem::take(&mut self.gathered).finish(&self.stages, scope);
            self.take_back_all_but(&rows, &keys, &current, store);
            rows.into_iter()
                .for_each(|row| self.give(&current, keys.get(row.origin).0, row.values));
        }
        Flow::Done
    }

    /// Of the rows that were looked at.
    fn take_back_all_but(
        &mut self,
        rows: &[Candidate],
        keys: &RowBuffer,
        current: &Current,
        store: &impl WindowStore,
    ) {
        let (Some(held), window) = (&self.held, current.window) else { return };
        let mut kept = KeySet::default();
        rows.iter().for_each(|row| _ = kept.insert(spelling(keys.get(row.origin).0)));
        let looked_at: Vec<Box<[u8]>> = match current.took_event.is_some() && !self.has_rank {
            true => self.members.iter().map(|it| spelling(store.key(window, *it)).into()).collect(),
            false => held.keys(window, &[]).collect(),
        };
        let dropped = looked_at.into_iter().filter(|key| kept.find(key).is_none());
        dropped.for_each(|key| self.take_back(window, &key));
    }

    fn give(&mut self, current: &Current, key: &[u8], row: OwnedRow) {
        let old = self.held.as_mut().and_then(|held| held.put(current.window, spelling(key), &row));
        let took_event = current.took_event.as_ref().is_none_or(|keys| keys.find(key).is_some());
        match (old, &self.shown) {
            (None, _) => self.post(Change::Insert, current.heading, key, row),
            (Some(old), Some(shown)) => {
                if took_event || shown.iter().any(|column| old.get(*column) != row.get(*column)) {
                    self.post(Change::UpdateAfter, current.heading, key, row);
                }
            }
            (Some(old), None) if old == row => {}
            (Some(old), None) => {
                self.post(Change::UpdateBefore, current.heading, key, old);
                self.post(Change::UpdateAfter, current.heading, key, row);
            }
        }
    }

    fn take_back(&mut self, window: Window, key: &[u8]) {
        if let Some(row) = self.held.as_mut().and_then(|held| held.take(window, key)) {
            self.post(Change::Delete, Heading::retract(window.shown()), key, row);
        }
    }

    fn post(&mut self, change: Change, heading: Heading, key: &[u8], row: OwnedRow) {
        let heading = self.shown.as_ref().map(|_| (heading, key.into()));
        self.outbox.push(Parcel { change, row, heading });
    }

    pub fn forget(&mut self, gone: Watermark, context: &mut Context) -> Flow {
        self.held.as_mut().map_or(Flow::Done, |held| held.forget(gone, context))
    }

    pub fn size(&self) -> StateSize {
        self.held.as_ref().map(HeldRows::size).unwrap_or_default()
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        self.held.iter_mut().for_each(|held| held.save(tables));
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.held.iter_mut().try_for_each(|held| held.load(tables))
    }
}

/// A ranking puts the rows in an order of its own.
fn walk_for(has_rank: bool) -> Walk {
    if has_rank { Walk::in_any_order() } else { Walk::default() }
}

fn width_of(results: &Output) -> usize {
    let named = results.columns.iter().map(|(_, column)| column);
    named.chain(&results.spreads).chain(&results.time).max().map_or(0, |last| last + 1)
}

fn united(mut sets: Vec<Arc<KeySet>>) -> Arc<KeySet> {
    if let Some(only) = (sets.len() == 1).then(|| sets.pop()).flatten() {
        return only;
    }
    let mut all = KeySet::default();
    sets.iter().flat_map(|keys| keys.iter()).for_each(|key| _ = all.insert(key));
    Arc::new(all)
}
