//! Keeps a replay from moving an event out of a final row that is stored.
//!
//! A stored row stands, whatever a replay makes of it. So if the replay put one of its events into
//! another row, that event would count twice. Under the rules that stored the rows, none of this
//! changes anything.

use std::collections::HashMap;
use std::sync::Arc;

use super::chunk::{Chunk, Column, KeyColumn};
use super::keying::{append_key, identity, spelling};
use super::operator::Preparing;
use super::round::{Fates, Fault, Lateness, Moment, Outcome};
use super::row::window_values;
use super::{Engine, Reason, Stamp, Window};
use crate::expr::{BadValue, Expr, Value, json};
use crate::plan::{Aggregate, Grouping, Plan, Source, SourceColumn, Step, WindowColumns, Windows};
use crate::time::{Duration, Timestamp, Watermark};

/// What the stored final rows say of the entries that they came from.
#[derive(Default)]
pub struct Settled {
    /// That of the last batch with such a row. Later entries are in none.
    pub until: Option<Stamp>,
    /// No such row has a later event.
    reach: Option<Timestamp>,
    /// The keys of the sessions, if those are the query's rows.
    session_keys: Option<Vec<Expr>>,
    /// By the identity of their key and then its spelling, in the order in which they closed.
    sessions: HashMap<Vec<u8>, HashMap<Vec<u8>, Vec<Window>>>,
    /// By source and offset.
    rejects: HashMap<(usize, u64), StoredReject>,
}

pub struct StoredReject {
    pub reason: Reason,
    pub detail: String,
    pub time: Option<Timestamp>,
}

/// Where a replay is known to have taken settled events otherwise than the stored rows did.
#[derive(Clone, Copy, Default)]
pub struct Deviations {
    /// It means something only if the plan [needs the rejects](Settled::needs_rejects).
    pub has_new_rejects: bool,
    /// An event has a field such as `service.name`, for which a path used to give NULL.
    pub has_flat_fields: bool,
    pub has_merged_spellings: bool,
}

impl Deviations {
    pub(super) fn note_fields(&mut self, source: &Source, events: &Chunk) {
        self.has_flat_fields |= source.columns.iter().enumerate().any(|(column, kind)| {
            matches!(kind, SourceColumn::Dotted { .. })
                && (0..events.len()).any(|row| !events.value(column, row).is_null())
        });
    }
}

fn session_keys(plan: &Plan) -> Option<Vec<Expr>> {
    let Aggregate { grouping, keys, .. } = plan.last_aggregate()?;
    // An inner step's sessions must not be taken for the query's.
    let sessions = plan.steps.iter().filter(|it| it.windows().is_some_and(Windows::is_session));
    let is_last = matches!(grouping, Grouping::Windows(Windows::Session { .. }));
    (is_last && sessions.count() == 1).then(|| keys.clone())
}

impl Settled {
    /// `None` if no event of such a plan can move.
    pub fn of(plan: &Plan) -> Option<Self> {
        let has_zone = plan.sources.iter().any(|source| !source.time_format.zone().is_utc());
        let session_keys = session_keys(plan);
        (has_zone || session_keys.is_some() || Self::needs_rejects(plan))
            .then(|| Self { session_keys, ..Self::default() })
    }

    /// One more event in a count window would move all after it. So would one in a session whose
    /// bounds the results do not show.
    pub fn needs_rejects(plan: &Plan) -> bool {
        plan.steps.iter().enumerate().any(|(id, step)| match step {
            Step::Aggregate(Aggregate { grouping: Grouping::Count { .. }, .. }) => true,
            Step::Aggregate(_) if plan.results_of(id).is_some() => false,
            step => step.windows().is_some_and(Windows::is_session),
        })
    }

    /// `key` is the row's JSON object.
    pub fn add_row(&mut self, window: Option<Window>, key: &str) {
        self.reach = self.reach.max(Some(window.map_or(Timestamp::MAX, |window| window.end)));
        if let (Some(parts), Some(window)) = (&self.session_keys, window) {
            let (values, mut key) = (json::members(key), Vec::new());
            append_key(parts, values.map(|(_, raw)| Value::from_json(raw)), &mut key);
            let spellings = self.sessions.entry(identity(&key).to_vec()).or_default();
            spellings.entry(spelling(&key).to_vec()).or_default().push(window);
        }
    }

    pub fn add_reject(&mut self, source: usize, offset: u64, reject: StoredReject) {
        self.rejects.insert((source, offset), reject);
    }

    pub(super) fn has_reject(&self, source: usize, offset: u64) -> bool {
        self.rejects.contains_key(&(source, offset))
    }

    /// Whether an event whose time a clock shows twice may be in a row with the first of the two.
    pub(super) fn may_hold(&self, earlier: Timestamp) -> bool {
        Some(earlier) < self.reach
    }

    /// Has those of a round's events rejected again that were then.
    pub(super) fn reject_again(&self, source: usize, first_offset: u64, fates: &mut Fates) {
        for row in 0..fates.outcomes.len() {
            match self.rejects.get(&(source, first_offset + row as u64)) {
                None => {}
                Some(StoredReject { reason: Reason::Late, .. }) => {
                    fates.note(Moment::of_event(row), Outcome::HeldBack(Lateness::Closed));
                }
                Some(StoredReject { reason: Reason::BadValue, detail, .. }) => {
                    fates.fail(row, Fault::BadValue(BadValue::new(detail)));
                }
                Some(&StoredReject { reason, ref detail, time }) => {
                    fates.fail(row, Fault::Refused { reason, detail: detail.clone(), time });
                }
            }
        }
    }

    /// Takes and gives the starts and ends of the sessions that the rows would each be alone.
    pub(super) fn fit_sessions(
        &self,
        spans: [Arc<Column>; 2],
        (chunk, keys): (&Chunk, &KeyColumn),
        work: &Preparing,
    ) -> [Arc<Column>; 2] {
        if self.sessions.is_empty() {
            return spans;
        }
        let (spans, mut fitted) = (chunk.with_columns(spans.into()), <[Column; 2]>::default());
        for row in 0..chunk.len() {
            let own = spans.window(WindowColumns { start: 0, end: 1 }, row);
            let watermark = work.watermark_at(chunk.moment(row));
            let span = own.map(|own| self.fit_session(keys.bytes(row), own, watermark));
            fitted.iter_mut().zip(window_values(span)).for_each(|(column, it)| column.push(&it));
        }
        fitted.map(Arc::new)
    }

    /// The session that an event is to be alone, where by today's rules it would be `own`. A stored
    /// session that is still open grows no further, and takes no event that had another key.
    fn fit_session(&self, key: &[u8], own: Window, watermark: Watermark) -> Window {
        let around = |sessions: &Vec<Window>| {
            let is_over = |it: &Window| it.end < own.start || watermark.has_reached(it.end);
            let first = sessions.get(sessions.partition_point(is_over))?;
            (first.start <= own.start).then_some(first.end)
        };
        let Some(spellings) = self.sessions.get(identity(key)) else { return own };
        let tick = Duration::MILLISECOND;
        if let Some(end) = spellings.get(spelling(key)).and_then(around) {
            return Window { start: own.start.min(end - tick), end: own.end.min(end) };
        }
        match spellings.values().filter_map(around).max() {
            Some(end) => Window { start: end + tick, end: own.end.max(end + tick + tick) },
            None => own,
        }
    }
}

impl Engine {
    pub fn respect(&mut self, settled: Settled) {
        self.settled = Some(Arc::new(settled));
    }

    pub fn deviations(&self) -> Deviations {
        Deviations { has_merged_spellings: self.graph.has_merged_spellings(), ..self.deviations }
    }

    /// What is settled of the entry with that stamp.
    pub(super) fn settled_at(&mut self, stamp: Stamp) -> Option<Arc<Settled>> {
        let is_past = |settled: &Arc<Settled>| Some(stamp) > settled.until;
        // Alignment comes back to earlier entries.
        self.settled.take_if(|settled| is_past(settled) && !self.is_aligned);
        self.settled.clone().filter(|settled| !is_past(settled))
    }
}
