//! One window's groups as rows, and the ways to go through them.

use super::index::{Leaders, RankIndex};
use super::touched::Keys;
use crate::engine::Window;
use crate::engine::aggregate::Groups;
use crate::engine::keying::spelling;
use crate::engine::row::{Row, window_values};
use crate::engine::window::{Member, Walk, WindowStore};
use crate::expr::Value;

pub struct WindowRows<'a, S> {
    pub store: &'a mut S,
    pub groups: &'a mut Groups,
    pub window: Window,
    /// The last aggregate is then the count of a group's rows.
    pub counts_rows: bool,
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
    pub fn visit(&mut self, member: Member, then: impl FnOnce(&[u8], &[Value])) {
        let Some(group) = self.store.group(self.groups, self.window, member) else { return };
        let (key, mut values) = (self.store.key(self.window, member), self.groups.finish(group));
        if !self.counts_rows || values.next_back() != Some(0.into()) {
            let mut row = Row::new();
            group_row(key, values, self.window.shown(), &mut row);
            then(key, &row);
        }
    }

    pub fn key(&self, member: Member) -> &[u8] {
        self.store.key(self.window, member)
    }

    pub fn member(&mut self, key: &[u8]) -> Option<Member> {
        self.store.make_room(self.groups);
        self.store.member(self.groups, self.window, key)
    }
}

/// Which members of a window are gone through, and how far that has come.
pub enum Source {
    All(Walk),
    Touched(Keys, u64),
    Leaders(Box<Leaders>),
}

impl Source {
    /// For a ranking, which puts the rows in an order of its own.
    pub fn any_order() -> Self {
        Self::All(Walk::in_any_order())
    }
}

/// What comes next from a source.
pub enum Next<'a> {
    Member(Member),
    /// The key of a row that may have been pushed over the limit.
    Displaced(&'a [u8]),
    /// Work was done, and there may be more.
    Nothing,
    End,
}

pub struct Members {
    source: Source,
    batch: Vec<Member>,
    /// How many of the batch have been given.
    given: usize,
}

impl Default for Members {
    fn default() -> Self {
        Self { source: Source::All(Walk::default()), batch: Vec::new(), given: 0 }
    }
}

impl Members {
    pub fn begin(&mut self, source: Source) {
        self.batch.clear();
        (self.source, self.given) = (source, 0);
    }

    #[inline(always)]
    pub fn next(
        &mut self,
        rows: &mut WindowRows<impl WindowStore>,
        index: Option<&mut RankIndex>,
    ) -> Next<'_> {
        match self.batch.get(self.given) {
            Some(member) => {
                self.given += 1;
                Next::Member(*member)
            }
            None => self.fetch(rows, index),
        }
    }

    /// Whether the next comes with no change to the store, so that those before it stay good.
    #[inline]
    pub fn has_next_at_hand(&self) -> bool {
        self.given < self.batch.len()
    }

    fn fetch(
        &mut self,
        rows: &mut WindowRows<impl WindowStore>,
        index: Option<&mut RankIndex>,
    ) -> Next<'_> {
        let member = match &mut self.source {
            Source::All(walk) if walk.is_done => return Next::End,
            Source::All(walk) => {
                self.batch.clear();
                rows.store.members(rows.groups, rows.window, walk, &mut self.batch);
                self.given = self.batch.len().min(1);
                self.batch.first().copied()
            }
            Source::Touched(keys, position) => match keys.next(position, |key| rows.member(key)) {
                Some(member) => member,
                None => return Next::End,
            },
            Source::Leaders(leaders) => match index.and_then(|index| leaders.next(index)) {
                Some((key, true)) => rows.member(key),
                Some((key, false)) => return Next::Displaced(key),
                None => return Next::End,
            },
        };
        member.map_or(Next::Nothing, Next::Member)
    }
}
