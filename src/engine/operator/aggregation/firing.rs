//! Works out a window's rows, and what the reader must be told to hold exactly those: first the
//! rows that it must drop, then the others in their order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::index::{RankIndex, Reach};
use super::reader::Reader;
use super::rows::{Members, Next, Source, WindowRows};
use super::touched::Keys;
use crate::engine::aggregate::Groups;
use crate::engine::chunk::Heading;
use crate::engine::codec::Unreadable;
use crate::engine::keying::spelling;
use crate::engine::operator::held::HeldRows;
use crate::engine::operator::{Context, Flow};
use crate::engine::ranking::{Ranking, Sorter, Ties};
use crate::engine::stages::{has_rank, run_row};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::window::{Walk, WindowStore};
use crate::engine::{Kind, StateSize, Window};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::{Aggregate, Output, OutputMode, Stage};
use crate::time::Watermark;

/// A window with no more members is ranked whole each time, and gets no index.
const FEW_MEMBERS: usize = 24;

/// After a key's spelling among the doubts. The first overrules the second.
const STAYS: u8 = 0;
const MAY_GO: u8 = 1;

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
    reader: Reader,
    jobs: VecDeque<Job>,
    current: Option<Current>,
    members: Members,
    ranking: Ranking,
    /// The spellings of rows that the reader may have to drop.
    doubts: Sorter,
    /// Room for one of those.
    doubt: Vec<u8>,
}

/// The window that is being fired.
struct Current {
    window: Window,
    /// `None` if it gives nothing.
    heading: Option<Heading>,
    took_event: Option<Keys>,
    phase: Phase,
    /// Any row that the reader holds may have to go.
    doubts_all: bool,
}

enum Phase {
    /// Each member's row goes out as it is found.
    Streaming,
    /// Members are put in their place in the index: all of them, or those that took an event.
    Placing {
        all: bool,
    },
    /// Members go into the ranking. If more come than there is room for, the window gets an index.
    Gathering {
        room: usize,
    },
    /// The rows that are held are doubted, from this spelling on.
    Doubting(Vec<u8>),
    /// The rows that come out of the ranking are cleared of doubt.
    Clearing,
    TakingBack,
    Giving,
}

fn add_doubt(doubts: &mut Sorter, room: &mut Vec<u8>, spelling: &[u8], verdict: u8) {
    spelling.clone_into(room);
    room.push(verdict);
    doubts.push(room, |_| {});
}

impl Firing {
    pub fn new(
        step: &Aggregate,
        results: Option<&Output>,
        held: Option<HeldRows>,
        space: &Space,
    ) -> Self {
        let (stages, reader) = (Arc::from(step.stages.as_slice()), Reader::new(results, held));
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
            reader,
            jobs: VecDeque::new(),
            current: None,
            members: Members::default(),
            ranking: Ranking::new(Arc::clone(&stages), Ties::ByKey, space),
            doubts: Sorter::new(space),
            doubt: Vec::new(),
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
                self.end();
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

    fn begin(&mut self, window: Window, heading: Option<Heading>, took_event: Option<Keys>) {
        let (touched, never) =
            (took_event.clone().map(|keys| Source::Touched(keys, 0)), usize::MAX);
        let is_indexed = self.index.as_mut().is_some_and(|index| index.open(window));
        let (phase, source) = match (touched, &mut self.index) {
            (touched, _) if !self.has_rank => {
                let may_take_back = self.reader.held.is_some()
                    && (touched.is_some() || self.reader.holds_any(window));
                let phase =
                    if may_take_back { Phase::Gathering { room: never } } else { Phase::Streaming };
                (phase, touched.unwrap_or(Source::All(Walk::default())))
            }
            (Some(touched), Some(_)) if is_indexed => (Phase::Placing { all: false }, touched),
            (Some(_), Some(_)) => (Phase::Gathering { room: FEW_MEMBERS }, Source::any_order()),
            (_, index) => {
                // It is not told of the keys that took an event since the window last fired.
                index.iter_mut().filter(|_| is_indexed).for_each(RankIndex::make_stale);
                (Phase::Gathering { room: never }, Source::any_order())
            }
        };
        self.members.begin(source);
        self.current =
            Some(Current { window, heading, took_event, phase, doubts_all: self.has_rank });
    }

    fn end(&mut self) {
        self.index.iter_mut().for_each(RankIndex::close);
        self.members.begin(Source::any_order());
        self.ranking.clear();
        self.doubts.clear();
    }

    fn fire(
        &mut self,
        current: &mut Current,
        rows: &mut WindowRows<impl WindowStore>,
        context: &mut Context,
    ) -> Flow {
        let scope = &context.scope();
        loop {
            let next = match current.phase {
                Phase::Streaming => return self.stream(current, rows, scope, context),
                _ if context.must_pause() => return Flow::Paused,
                Phase::Placing { all } => self.place(all, current, rows, scope, context),
                Phase::Gathering { .. } => self.gather(current, rows, scope, context),
                Phase::Doubting(_) => self.doubt_held(current, context),
                Phase::Clearing => self.clear_of_doubt(scope),
                Phase::TakingBack => self.take_back(current.window, context),
                Phase::Giving => self.give(current, scope, context),
            };
            let is_building = matches!(current.phase, Phase::Placing { all: true });
            self.upkeep += u64::from(current.heading.is_none() && !is_building);
            match next {
                Turn::Again => {}
                Turn::To(phase) => current.phase = phase,
                Turn::Done => return Flow::Done,
            }
        }
    }

    fn stream(
        &mut self,
        current: &Current,
        rows: &mut WindowRows<impl WindowStore>,
        scope: &Scope,
        context: &mut Context,
    ) -> Flow {
        let Some(heading) = current.heading else { return Flow::Done };
        while !context.must_pause() {
            match self.members.next(rows, None) {
                Next::Member(member) => rows.visit(member, |key, row| {
                    let mut give = |row: &[Value]| {
                        self.reader.give((current.window, heading), (key, row), || true, context);
                    };
                    if self.stages.is_empty() {
                        give(row)
                    } else {
                        run_row(&self.stages, row, scope, &mut give)
                    }
                }),
                Next::End => return Flow::Done,
                Next::Displaced(_) | Next::Nothing => {}
            }
        }
        Flow::Paused
    }

    fn place(
        &mut self,
        all: bool,
        current: &mut Current,
        rows: &mut WindowRows<impl WindowStore>,
        scope: &Scope,
        context: &mut Context,
    ) -> Turn {
        let Some(index) = &mut self.index else { return Turn::Done };
        let next = if !all && index.is_stale() { Next::End } else { self.members.next(rows, None) };
        match next {
            Next::Member(member) => {
                let moved =
                    &mut |key: &[u8]| add_doubt(&mut self.doubts, &mut self.doubt, key, MAY_GO);
                let mut work = None;
                rows.visit(member, |key, row| {
                    work = Some(index.place(key, Some((row, scope)), moved))
                });
                let work = work.unwrap_or_else(|| index.place(rows.key(member), None, moved));
                *context.budget -= work.cast_signed();
                Turn::Again
            }
            Next::Displaced(_) | Next::Nothing => Turn::Again,
            Next::End if index.needs_all() => {
                index.begin_placing_all();
                self.members.begin(Source::any_order());
                Turn::To(Phase::Placing { all: true })
            }
            Next::End if current.heading.is_none() => Turn::Done,
            Next::End => {
                current.doubts_all = index.reach != Reach::Key && index.is_all_changed();
                self.ranking.add_numbers(&index.numbers());
                self.members.begin(match current.took_event.clone() {
                    Some(keys) if index.reach == Reach::Key => Source::Touched(keys, 0),
                    _ => Source::Leaders(index.changed_leaders()),
                });
                Turn::To(Phase::Gathering { room: usize::MAX })
            }
        }
    }

    fn gather(
        &mut self,
        current: &mut Current,
        rows: &mut WindowRows<impl WindowStore>,
        scope: &Scope,
        context: &mut Context,
    ) -> Turn {
        let doubts_each = self.reader.held.is_some() && !current.doubts_all;
        match (self.members.next(rows, self.index.as_mut()), &mut current.phase) {
            (Next::Member(_), Phase::Gathering { room: 0 }) => {
                self.ranking.clear();
                self.index.iter_mut().for_each(|index| index.create(current.window));
                return Turn::To(Phase::Placing { all: false });
            }
            (Next::Member(member), Phase::Gathering { room }) => {
                *room -= 1;
                let mut has_entered = false;
                rows.visit(member, |key, row| has_entered = self.ranking.push(scope, key, row));
                if doubts_each && (self.has_rank || !has_entered) {
                    let key = spelling(rows.key(member));
                    // With no ranking, the rows of keys that took an event go in their order.
                    match current.took_event.is_some() && !self.has_rank {
                        true => self.reader.take_back(current.window, key, context),
                        false => add_doubt(&mut self.doubts, &mut self.doubt, key, MAY_GO),
                    }
                }
            }
            (Next::Displaced(key), _) if doubts_each => {
                add_doubt(&mut self.doubts, &mut self.doubt, spelling(key), MAY_GO);
            }
            (Next::End, _) if current.heading.is_none() => return Turn::Done,
            (Next::End, _) if current.doubts_all => return Turn::To(Phase::Doubting(Vec::new())),
            (Next::End, _) => return self.after_doubting(),
            _ => {}
        }
        Turn::Again
    }

    fn doubt_held(&mut self, current: &Current, context: &mut Context) -> Turn {
        if let (Some(held), Phase::Doubting(from)) = (&self.reader.held, &current.phase) {
            for (count, key) in held.keys(current.window, from).enumerate() {
                if count > 0 && context.must_pause() {
                    return Turn::To(Phase::Doubting(key.into()));
                }
                add_doubt(&mut self.doubts, &mut self.doubt, &key, MAY_GO);
            }
        }
        self.after_doubting()
    }

    fn after_doubting(&mut self) -> Turn {
        self.doubt.clear();
        Turn::To(match (self.doubts.is_empty(), self.has_rank) {
            (true, _) => Phase::Giving,
            (false, true) => Phase::Clearing,
            (false, false) => Phase::TakingBack,
        })
    }

    fn clear_of_doubt(&mut self, scope: &Scope) -> Turn {
        let Self { ranking, doubts, doubt, .. } = self;
        if ranking.step(scope, &mut |key, _| add_doubt(doubts, doubt, spelling(key), STAYS)) {
            return Turn::Again;
        }
        ranking.rewind();
        doubt.clear();
        Turn::To(Phase::TakingBack)
    }

    fn take_back(&mut self, window: Window, context: &mut Context) -> Turn {
        let Some((doubt, _)) = self.doubts.next_entry() else { return Turn::To(Phase::Giving) };
        match doubt.split_last() {
            Some((&MAY_GO, key)) if self.doubt.split_last() != Some((&STAYS, key)) => {
                self.reader.take_back(window, key, context);
            }
            Some((&STAYS, _)) => doubt.clone_into(&mut self.doubt),
            _ => {}
        }
        Turn::Again
    }

    fn give(&mut self, current: &Current, scope: &Scope, context: &mut Context) -> Turn {
        let Some(heading) = current.heading else { return Turn::Done };
        let has_more = self.ranking.step(scope, &mut |key, row| {
            let took_event = || current.took_event.as_ref().is_none_or(|keys| keys.contains(key));
            self.reader.give((current.window, heading), (key, row), took_event, context);
        });
        if has_more { Turn::Again } else { Turn::Done }
    }

    pub fn forget(&mut self, gone: Watermark, context: &mut Context) -> Flow {
        self.index.iter_mut().for_each(|index| index.forget(gone));
        self.reader.held.as_mut().map_or(Flow::Done, |held| held.forget(gone, context))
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

/// What follows one piece of a phase's work.
enum Turn {
    Again,
    To(Phase),
    Done,
}
