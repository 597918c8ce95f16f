//! What consumers must be told where groups for which they hold rows have become one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Old;
use crate::engine::Window;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::keying::{identity, key_of, spelling};
use crate::engine::operator::tables::{Corrections, HeldRows, group_row};
use crate::engine::row::Row;
use crate::engine::stages::{can_drop_rows, has_rank, run_row};
use crate::engine::window::{Layout, WindowStore};
use crate::expr::{Scope, Value};
use crate::plan::{Aggregate, OutputMode};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// A key's group in one window, pane or session.
pub struct OldGroup<'a> {
    pub spelling: &'a [u8],
    pub span: Window,
    pub group: GroupId,
}

/// The groups of the keys that have several spellings, in a step whose results can change.
pub struct Twins<'a, 's> {
    step: &'s Aggregate,
    /// If windows share panes.
    panes: Option<Layout>,
    spellings: BTreeSet<&'a [u8]>,
    /// By spelling and window, what its row was made of.
    apart: BTreeMap<(&'a [u8], Window), GroupId>,
    /// Each one's spelling and span, and the span that it has entered.
    entered: Vec<(&'a [u8], Window, Window)>,
}

impl<'a, 's> Twins<'a, 's> {
    pub fn among(
        all: &[OldGroup<'a>],
        old: &Old,
        step: &'s Aggregate,
        panes: Option<Layout>,
    ) -> Self {
        let is_last = old.plan.last_aggregate().is_some_and(|last| std::ptr::eq(last, step));
        let has_given = match old.plan.output.mode {
            OutputMode::Update => is_last,
            OutputMode::Append => is_last && step.allowed_lateness > Duration::ZERO,
            // Each snapshot replaces all rows.
            OutputMode::Complete => false,
        };
        let mut by_identity = HashMap::<_, BTreeSet<_>>::new();
        for OldGroup { spelling, .. } in all.iter().filter(|_| has_given) {
            let identity = identity(&key_of(&step.keys, spelling)).to_vec();
            by_identity.entry(identity).or_default().insert(*spelling);
        }
        let spellings = by_identity.into_values().filter(|all| all.len() > 1).flatten().collect();
        Self { step, panes, spellings, apart: BTreeMap::new(), entered: Vec::new() }
    }

    /// Call for each group before it is merged into the one of the span that it has `entered`.
    pub fn note(&mut self, own: &OldGroup<'a>, entered: Window, old: &Old, groups: &mut Groups) {
        if !self.spellings.contains(own.spelling) {
            return;
        }
        self.entered.push((own.spelling, own.span, entered));
        let first = |after: Watermark| match &self.panes {
            Some(layout) => layout.first_window(own.span, after),
            None => (!after.has_reached(own.span.end)).then_some(own.span),
        };
        let held = first(old.watermark - self.step.allowed_lateness);
        for window in std::iter::successors(held, |window| first(Watermark::At(window.end))) {
            if old.plan.output.mode == OutputMode::Update || old.watermark.has_reached(window.end) {
                let all = self.apart.entry((own.spelling, window)).or_insert_with(|| groups.open());
                groups.merge(*all, own.group);
            }
        }
    }

    /// Call once all have entered the store. It takes the rows to withdraw out of `held`.
    pub fn corrections(
        self,
        old: &Old,
        (store, groups): (&mut impl WindowStore, &mut Groups),
        held: &mut HeldRows,
    ) -> Corrections {
        let Self { step, panes, apart, entered, .. } = self;
        let mut is_kept = |groups: &mut Groups, spelled: &[u8], span: Window| {
            let member = store.member(groups, span, &key_of(&step.keys, spelled));
            member.is_some_and(|member| {
                spelling(store.key(span, member)) == spelled
                    && (panes.is_some() || store.group(groups, span, member).is_some())
            })
        };
        let mut corrections = Corrections::default();
        for (spelled, span, merged) in entered {
            if !is_kept(groups, spelled, span) {
                let key = key_of(&step.keys, spelled);
                [span, merged].into_iter().for_each(|span| corrections.give_again(span, &key));
            }
        }
        // The time at which a row was given is not known, and a consumer goes by window and key.
        let now = ClockTime(old.watermark.timestamp().unwrap_or(Timestamp::EPOCH));
        let scope = Scope { watermark: old.watermark, now, bad_is_null: true };
        for ((spelled, window), group) in apart {
            if !is_kept(groups, spelled, window) {
                let mut withdraw = |row: &[Value]| corrections.withdraw(window, spelled, row);
                match held.take(window, spelled) {
                    Some(row) => withdraw(&row),
                    // Such a step holds every row that it has given.
                    None if can_drop_rows(&step.stages) || has_rank(&step.stages) => {}
                    None => {
                        let mut row = Row::new();
                        group_row(spelled, groups.finish(group), window.shown(), &mut row);
                        run_row(&step.stages, &row, &scope, &mut withdraw);
                    }
                }
            }
            groups.close(&[group]);
        }
        corrections
    }
}
