//! The windows that are due to fire, one after another.

mod columns;
mod doubts;
mod phases;

use std::collections::VecDeque;
use std::sync::Arc;

use self::doubts::Doubts;
use self::phases::Current;
use super::index::RankIndex;
use super::reader::Reader;
use super::rows::{Members, WindowRows};
use super::touched::Keys;
use crate::engine::aggregate::Groups;
use crate::engine::chunk::Heading;
use crate::engine::codec::Unreadable;
use crate::engine::operator::held::HeldRows;
use crate::engine::operator::{Context, Flow, Goes};
use crate::engine::ranking::{Ranking, Ties};
use crate::engine::stages::{has_rank, may_fail_in_placing};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::window::{Closed, WindowStore};
use crate::engine::{Kind, StateSize, Window};
use crate::paged::Space;
use crate::plan::{Aggregate, Output, OutputMode, Stage};
use crate::time::Watermark;

pub enum Job {
    /// With `keys`, only the rows of those and the ones that they displace.
    Fire {
        kind: Kind,
        window: Window,
        is_final: bool,
        keys: Option<Keys>,
    },
    /// Brings the window's index up to date, and gives nothing.
    Index {
        window: Window,
        keys: Keys,
    },
    Retract {
        window: Window,
        key: Box<[u8]>,
    },
    Reset,
}

impl Job {
    pub fn fire(kind: Kind, window: Window, keys: Option<Keys>) -> Self {
        Self::Fire { kind, window, is_final: false, keys }
    }
}

pub struct Firing {
    pub stages: Arc<[Stage]>,
    pub has_rank: bool,
    pub counts_rows: bool,
    pub index: Option<RankIndex>,
    /// The work that has gone into keeping up indexes for no result.
    pub upkeep: u64,
    may_fail_in_placing: bool,
    key_width: usize,
    reader: Reader,
    jobs: VecDeque<Job>,
    current: Option<Current>,
    members: Members,
    /// Empty between two uses.
    closed: Closed,
    ranking: Ranking,
    doubts: Doubts,
}

impl Firing {
    pub fn new(step: &Aggregate, reader: Reader, results: Option<&Output>, space: &Space) -> Self {
        let stages = Arc::from(step.stages.as_slice());
        let is_whole = results.is_some_and(|results| results.mode == OutputMode::Complete);
        Self {
            has_rank: has_rank(&stages),
            counts_rows: step.reads_changes,
            index: RankIndex::new(
                &stages,
                step.group_width(),
                (is_whole, &|it| reader.sees(it)),
                space,
            ),
            upkeep: 0,
            may_fail_in_placing: may_fail_in_placing(&stages),
            key_width: step.keys.len(),
            reader,
            jobs: VecDeque::new(),
            current: None,
            members: Members::default(),
            closed: Closed::default(),
            ranking: Ranking::new(Arc::clone(&stages), Ties::ByKey, space),
            doubts: Doubts::new(space),
            stages,
        }
    }

    #[inline]
    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
    }

    /// The key of that spelling has left the window. Tells whether the reader holds its row, which
    /// is then taken back.
    pub fn retract(&mut self, window: Window, key: &[u8]) -> bool {
        if let Some(index) = &mut self.index
            && index.open(window)
        {
            index.place(key, None, &mut |_| {});
            index.close();
        }
        let is_held = self.reader.held.as_ref().is_some_and(|held| held.contains(window, key));
        if is_held {
            self.push(Job::Retract { window, key: key.into() });
        }
        is_held
    }

    /// The key of that spelling has expired, and the reader keeps its row.
    pub fn forget_row(&mut self, window: Window, key: &[u8]) {
        self.reader.held.iter_mut().for_each(|held| drop(held.take(window, key)));
    }

    pub fn forget_rows(&mut self, goes: Goes, space: &Space) {
        self.reader.held.iter_mut().for_each(|held| *held = held.without(goes, space));
    }

    pub fn follows_expiry(&self) -> bool {
        self.reader.follows_expiry
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn run<S: WindowStore>(
        &mut self,
        store: &mut S,
        groups: &mut Groups,
        context: &mut Context,
    ) -> Flow {
        loop {
            if let Some(mut current) = self.current.take() {
                let (window, counts_rows) = (current.window, self.counts_rows);
                let mut rows = WindowRows { store, groups, window, counts_rows };
                if self.fire(&mut current, &mut rows, context) == Flow::Paused {
                    self.current = Some(current);
                    return Flow::Paused;
                }
                self.end(&current);
            }
            if self.jobs.is_empty() {
                return Flow::Done;
            } else if context.must_pause() {
                return Flow::Paused;
            }
            match self.jobs.pop_front() {
                Some(Job::Fire { kind, window, is_final, keys }) => {
                    let heading = Heading { kind, window: window.shown(), is_final };
                    self.begin(window, Some(heading), keys);
                }
                Some(Job::Index { window, keys }) => self.begin(window, None, Some(keys)),
                Some(Job::Retract { window, key }) => self.reader.take_back(window, &key, context),
                Some(Job::Reset) => self.reader.reset(context),
                None => {}
            }
        }
    }

    pub fn forget(&mut self, gone: Watermark, context: &mut Context) -> Flow {
        self.index.iter_mut().for_each(|index| index.forget(gone));
        self.reader.held.as_mut().map_or(Flow::Done, |held| held.forget(gone, context))
    }

    pub fn forget_given(&mut self) {
        (self.index, self.reader.held) = (None, None);
    }

    pub fn size(&self) -> StateSize {
        self.reader.held.as_ref().map(HeldRows::size).unwrap_or_default()
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        self.index.iter_mut().for_each(|index| index.save(tables));
        self.reader.held.iter_mut().for_each(|held| held.save(tables));
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.index.iter_mut().try_for_each(|index| index.load(tables))?;
        self.reader.held.iter_mut().try_for_each(|held| held.load(tables))
    }
}
