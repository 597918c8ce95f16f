//! Works out a window's rows, and what the reader must be told to hold exactly those: first the
//! rows that it must drop, then the others in their order.

use super::Firing;
use crate::engine::chunk::Heading;
use crate::engine::keying::{identity, spelling};
use crate::engine::operator::aggregation::index::{RankIndex, Reach};
use crate::engine::operator::aggregation::rows::{Next, Source, WindowRows};
use crate::engine::operator::aggregation::touched::Keys;
use crate::engine::operator::{Context, Flow};
use crate::engine::stages::{StageFault, fault_in_placing, watch_row};
use crate::engine::window::{Walk, WindowStore};
use crate::engine::{Kind, Window};
use crate::expr::{Scope, Value};

/// A window is ranked whole, and needs no index, while it has no more members than these and a few
/// for each key that took an event.
const FEW_MEMBERS: usize = 24;
const MEMBERS_PER_TOUCHED_KEY: usize = 3;

/// The window that is being fired.
pub struct Current {
    pub window: Window,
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

/// What follows one piece of a phase's work.
enum Turn {
    Again,
    To(Phase),
    Done,
}

impl Current {
    /// Rejects the bad value of a key that took an event, or whose row `is_given`. Whether any other
    /// is looked at depends on the index.
    #[cold]
    fn reject(&self, fault: &StageFault, key: &[u8], is_given: bool, context: &mut Context) {
        let is_due = is_given || self.took_event.as_ref().is_none_or(|keys| keys.contains(key));
        if is_due && self.heading.is_some() {
            context.reject_value(fault, Some((self.window, identity(key))));
        }
    }
}

impl Firing {
    pub(super) fn begin(
        &mut self,
        window: Window,
        heading: Option<Heading>,
        took_event: Option<Keys>,
    ) {
        let (touched, never) =
            (took_event.clone().map(|keys| Source::Touched(keys, 0)), usize::MAX);
        let is_indexed = self.index.as_mut().is_some_and(|index| index.open(window));
        let (phase, mut source) = match (touched, &mut self.index) {
            (touched, _) if !self.has_rank => {
                let may_take_back = self.reader.held.is_some()
                    && (touched.is_some() || self.reader.holds_any(window));
                let phase =
                    if may_take_back { Phase::Gathering { room: never } } else { Phase::Streaming };
                (phase, touched.unwrap_or(Source::All(Walk::default())))
            }
            (Some(touched), Some(_)) if is_indexed => (Phase::Placing { all: false }, touched),
            (Some(_), Some(_)) => {
                let touched = took_event.as_ref().map_or(0, Keys::resident);
                let room = FEW_MEMBERS + MEMBERS_PER_TOUCHED_KEY * touched;
                (Phase::Gathering { room }, Source::any_order())
            }
            (_, index) => {
                // It is not told of the keys that took an event since the window last fired.
                index.iter_mut().filter(|_| is_indexed).for_each(RankIndex::make_stale);
                (Phase::Gathering { room: never }, Source::any_order())
            }
        };
        if let Source::All(walk) = &mut source {
            walk.is_closing = heading.is_some_and(|heading| heading.kind == Kind::OnTime);
        }
        self.members.begin(source);
        self.current =
            Some(Current { window, heading, took_event, phase, doubts_all: self.has_rank });
    }

    #[inline]
    pub(super) fn end(&mut self, current: &Current) {
        // Sessions close one by one, so the usual firing must leave nothing to clear.
        if matches!(current.phase, Phase::Streaming) && current.took_event.is_none() {
            return;
        }
        self.index.iter_mut().for_each(RankIndex::close);
        self.members.begin(Source::any_order());
        self.ranking.clear();
        self.doubts.clear();
    }

    pub(super) fn fire(
        &mut self,
        current: &mut Current,
        rows: &mut WindowRows<impl WindowStore>,
        context: &mut Context,
    ) -> Flow {
        let scope = &context.scope();
        loop {
            let given = context.out.rows();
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
            if let Some((fault, key)) = self.ranking.fault.take() {
                let is_giving = matches!(current.phase, Phase::Giving);
                current.reject(&fault, &key, is_giving && context.out.rows() > given, context);
            }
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
        if self.gives_groups_as_they_are() {
            return self.stream_columns(heading, rows, context);
        }
        while !context.must_pause() {
            match self.members.next(rows, None) {
                Next::Member(member) => rows.visit(member, |key, row| {
                    let mut give = |row: &[Value]| {
                        self.reader.give((current.window, heading), (key, row), || true, context);
                    };
                    if self.stages.is_empty() {
                        give(row)
                    } else if let Some(fault) = watch_row(&self.stages, row, scope, &mut give) {
                        current.reject(&fault, key, true, context);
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
                let moved = &mut |key: &[u8]| self.doubts.add(key);
                let mut work = None;
                rows.visit(member, |key, row| {
                    work = Some(index.place(key, Some((row, scope)), moved));
                    if self.may_fail_in_placing
                        && let Some(fault) = fault_in_placing(&self.stages, row, scope)
                    {
                        current.reject(&fault, key, false, context);
                    }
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
                    _ => Source::Leaders(index.changed_leaders().into()),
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
                        false => self.doubts.add(key),
                    }
                }
            }
            (Next::Displaced(key), _) if doubts_each => {
                self.doubts.add(spelling(key));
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
                self.doubts.add(&key);
            }
        }
        self.after_doubting()
    }

    fn after_doubting(&self) -> Turn {
        Turn::To(match (self.doubts.is_empty(), self.has_rank) {
            (true, _) => Phase::Giving,
            (false, true) => Phase::Clearing,
            (false, false) => Phase::TakingBack,
        })
    }

    fn clear_of_doubt(&mut self, scope: &Scope) -> Turn {
        if self.ranking.step(scope, &mut |key, _| self.doubts.dispel(spelling(key))) {
            return Turn::Again;
        }
        self.ranking.rewind();
        Turn::To(Phase::TakingBack)
    }

    fn take_back(&mut self, window: Window, context: &mut Context) -> Turn {
        let has_more = self.doubts.step(|key| self.reader.take_back(window, key, context));
        if has_more { Turn::Again } else { Turn::To(Phase::Giving) }
    }

    fn give(&mut self, current: &Current, scope: &Scope, context: &mut Context) -> Turn {
        let Some(heading) = current.heading else { return Turn::Done };
        let has_more = self.ranking.step(scope, &mut |key, row| {
            let took_event = || current.took_event.as_ref().is_none_or(|keys| keys.contains(key));
            self.reader.give((current.window, heading), (key, row), took_event, context);
        });
        if has_more { Turn::Again } else { Turn::Done }
    }
}
