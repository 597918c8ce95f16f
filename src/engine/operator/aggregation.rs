//! Aggregates rows by window and key, and decides when each window fires.

use std::collections::BTreeMap;

use super::firing::{Firing, Groups};
use super::placing::Placing;
use super::{Lateness, Next, Operator, Outcome, Run};
use crate::engine::aggregate::{Aggregates, Arrival, Inputs};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::key_index::KeyHash;
use crate::engine::keying::{StoredKeys, append_key, encode_key, spelling};
use crate::engine::keys::{Key, KeySet};
use crate::engine::publish::Heading;
use crate::engine::render::Renderer;
use crate::engine::row::instant_in;
use crate::engine::stages::{can_drop_rows, has_rank};
use crate::engine::watermark::earliest;
use crate::engine::window::{Contribution, Upcoming, UpcomingRow, WindowStore};
use crate::engine::{Due, Kind, StateSize, TablePage, TableRow, Window};
use crate::expr::{BadValue, Expr, Scope, Value};
use crate::plan::{Aggregate, Gap, OutputMode, Stage};
use crate::time::{Duration, Instant, Timestamp, Watermark};

pub struct Aggregation {
    keys: Vec<Expr>,
    time: Option<usize>,
    placing: Placing,
    aggregates: Aggregates,
    stages: Vec<Stage>,
    lateness: Duration,
    mode: OutputMode,
    is_total: bool,
    /// Whether a window gives rows at other times than when it closes.
    fires_again: bool,
    store: Box<dyn WindowStore>,
    firing: Firing,
    /// Stays unknown in `complete` mode, where no window closes.
    watermark: Watermark,
    arrivals: u64,
    /// In `update` mode, the keys that each span took in this micro-batch.
    touched: BTreeMap<Window, KeySet>,
    has_counted: bool,
    key: Vec<u8>,
    replaced: Vec<Window>,
    upcoming: Upcoming,
}

impl Aggregation {
    pub fn new(aggregate: Aggregate, mode: OutputMode) -> Self {
        let placing = Placing::new(&aggregate);
        let fires_again = mode == OutputMode::Update
            || (mode == OutputMode::Append && aggregate.allowed_lateness > Duration::ZERO);
        let depends_on_held = matches!(placing, Placing::Sessions(_))
            || can_drop_rows(&aggregate.stages)
            || has_rank(&aggregate.stages);
        Self {
            store: placing.new_store(&aggregate),
            firing: Firing::new(fires_again && depends_on_held),
            aggregates: Aggregates::new(&aggregate.calls),
            keys: aggregate.keys,
            time: aggregate.time,
            placing,
            stages: aggregate.stages,
            lateness: aggregate.allowed_lateness,
            mode,
            is_total: aggregate.is_total,
            fires_again,
            watermark: Watermark::Unknown,
            arrivals: 0,
            touched: BTreeMap::new(),
            has_counted: false,
            key: Vec::new(),
            replaced: Vec::new(),
            upcoming: Upcoming::default(),
        }
    }

    /// Has reached the end of every window that is gone.
    fn gone(&self) -> Watermark {
        self.watermark - self.lateness
    }

    /// `took_event` limits the rows to those keys and the ones that they displace.
    fn fire(&mut self, kind: Kind, window: Window, took_event: Option<&KeySet>, next: &mut Next) {
        let is_final = kind == Kind::OnTime && self.gone().has_reached(window.end);
        let mut groups = Groups {
            store: self.store.as_mut(),
            aggregates: &self.aggregates,
            stages: &self.stages,
            scope: next.derived_scope(),
            window,
        };
        let heading = Heading { kind, window: groups.shown_window(), is_final };
        self.firing.fire(&mut groups, heading, took_event, next);
    }

    /// Gives what is due at once when the row with `self.key` has entered `span`.
    fn announce(&mut self, span: Window, next: &mut Next) {
        for position in 0..self.replaced.len() {
            let window = self.replaced[position];
            let key = spelling(self.store.held_key(span, &self.key).unwrap_or(&self.key));
            // Another key's session may move up into the place that this one leaves.
            if self.firing.retract(window, key, next) && has_rank(&self.stages) {
                if self.watermark.has_reached(window.end) {
                    self.fire(Kind::Late, window, Some(&KeySet::default()), next);
                } else {
                    self.touched.entry(window).or_default();
                }
            }
        }
        if self.lateness > Duration::ZERO && self.watermark.has_reached(span.end) {
            let mut key = KeySet::default();
            key.insert(&self.key);
            let held = self.placing.windows(span, self.gone());
            let closed =
                Vec::from_iter(held.take_while(|held| self.watermark.has_reached(held.end)));
            for window in closed {
                self.fire(Kind::Late, window, Some(&key), next);
            }
        }
        if self.mode == OutputMode::Update {
            self.touched.entry(span).or_default().insert(&self.key);
        }
    }

    /// Lists the run's rows up to the first that is in no window, or has a bad key, or to which it
    /// could matter whether the watermark has come to the run's bound.
    fn list_upcoming(&mut self, run: &Run, scope: &Scope) {
        let Upcoming { packed_keys, rows } = &mut self.upcoming;
        packed_keys.clear();
        rows.clear();
        let bound = if self.mode == OutputMode::Complete { Watermark::Unknown } else { run.bound };
        // A session can meet one that ends at its start.
        let is_session = matches!(self.placing, Placing::Sessions(_));
        let mut order = self.arrivals;
        for &number in run.selected.iter() {
            let (row, key_start) = (run.row(number), packed_keys.len());
            let time = self.time.and_then(|column| instant_in(row, column));
            let Ok(Some((span, _))) = self.placing.place(row, time.map(Instant::timestamp), scope)
            else {
                break;
            };
            if bound.has_reached(if is_session { span.start } else { span.end })
                || append_key(&self.keys, row, scope, packed_keys).is_err()
            {
                break;
            }
            order = order.wrapping_add(1);
            rows.push(UpcomingRow {
                values: number * run.width,
                key: key_start..packed_keys.len(),
                hash: KeyHash::default(),
                arrival: Arrival::new(time, order),
                span,
            });
        }
        // Apart, since reading bytes that were only just written stalls the processor.
        for row in rows {
            row.hash = KeyHash::of(&packed_keys[row.key.clone()]);
        }
    }

    #[inline]
    fn note_hold(&self, last_end: Timestamp, next: &mut Next) {
        let hold = &mut *next.context.hold;
        if self.mode == OutputMode::Complete {
            hold.until = Some(Window::ALL_TIME.end);
        } else if matches!(self.placing, Placing::Sessions(_)) {
            hold.note_session(last_end + self.lateness, &self.key);
        } else if !matches!(self.placing, Placing::AllTime) {
            hold.until = hold.until.max(Some(last_end + self.lateness));
        }
    }

    /// Makes the one group of a total that took no row: its counts are 0 and the rest NULL.
    #[cold]
    fn add_empty_total(&mut self) {
        self.arrivals = 1;
        let nothing = Contribution {
            key: Key::new(&[]),
            inputs: &Inputs::default(),
            arrival: Arrival::new(None, self.arrivals),
            span: Window { start: Timestamp::MIN, end: Timestamp::MAX },
        };
        self.store.add(&self.aggregates, &nothing, Watermark::Unknown, &mut self.replaced);
    }

    fn give_early_rows(&mut self, next: &mut Next) {
        let touched = std::mem::take(&mut self.touched);
        let mut spans_of = BTreeMap::<Window, Vec<&KeySet>>::new();
        for (span, keys) in &touched {
            for window in self.placing.windows(*span, self.watermark) {
                spans_of.entry(window).or_default().push(keys);
            }
        }
        for (window, spans) in spans_of {
            if let [keys] = spans[..] {
                self.fire(Kind::Early, window, Some(keys), next);
            } else {
                let mut keys = KeySet::default();
                for key in spans.iter().flat_map(|span| span.iter()) {
                    keys.insert(key);
                }
                self.fire(Kind::Early, window, Some(&keys), next);
            }
        }
    }

    fn give_snapshot(&mut self, next: &mut Next) {
        next.context.publisher.reset(next.context.sink);
        let mut last = Window::bound(Watermark::Unknown);
        while let Some(window) = self.store.next_window(last) {
            self.fire(Kind::Snapshot, window, None, next);
            last = window;
        }
    }
}

impl Operator for Aggregation {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let scope = next.scope();
        encode_key(&self.keys, row, &scope, &mut self.key)?;
        let time = self.time.and_then(|column| instant_in(row, column));
        let mut inputs = Inputs::default();
        self.aggregates.inputs(row, &scope, &mut inputs)?;
        let Some((span, last_end)) =
            self.placing.place(row, time.map(Instant::timestamp), &scope)?
        else {
            next.context.hold.note_no_window();
            return Ok(Outcome::Filtered);
        };
        if next.context.is_trial {
            self.note_hold(last_end, next);
            return Ok(Outcome::Filtered);
        }
        self.arrivals = self.arrivals.wrapping_add(1);
        let arrival = Arrival::new(time, self.arrivals);
        let contribution =
            Contribution { key: Key::new(&self.key), inputs: &inputs, arrival, span };
        let gone = self.gone();
        let entered = self.store.add(&self.aggregates, &contribution, gone, &mut self.replaced);
        drop(inputs);
        let Some(span) = entered else { return Ok(Outcome::Late(Lateness::Closed)) };
        self.has_counted = true;
        self.note_hold(last_end.max(span.end), next);
        if self.fires_again {
            self.announce(span, next);
        }
        self.replaced.clear();
        Ok(Outcome::Counted)
    }

    fn takes_runs(&self) -> bool {
        // A merge of sessions retracts rows at once.
        let retracts = self.fires_again && matches!(self.placing, Placing::Sessions(_));
        let of_gap =
            matches!(&self.placing, Placing::Sessions(Gap::FromRow(gap)) if gap.uses_watermark());
        !(retracts
            || of_gap
            || self.keys.iter().any(Expr::uses_watermark)
            || self.aggregates.use_watermark())
    }

    fn push_run(&mut self, run: &mut Run, next: &mut Next) {
        // When panes expire decides the order of keys, and of additions.
        if self.placing.shares_panes()
            && self.deadline().is_some_and(|due| run.bound.has_reached(due))
        {
            return run.end_at(0);
        }
        let (scope, gone) = (next.scope(), self.gone());
        self.list_upcoming(run, &scope);
        let added = self.store.add_all(&self.aggregates, &self.upcoming, run.values, &scope, gone);
        run.end_at(added);
        self.arrivals = self.arrivals.wrapping_add(added as u64);
        self.has_counted |= added > 0;
        if self.mode == OutputMode::Update {
            for row in &self.upcoming.rows[..added] {
                self.touched.entry(row.span).or_default().insert_hashed(self.upcoming.key(row));
            }
        }
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        if self.mode == OutputMode::Complete {
            return;
        }
        if self.is_total && self.arrivals == 0 && watermark.has_reached(Timestamp::MAX) {
            self.add_empty_total();
        }
        let mut last = Window::bound(std::mem::replace(&mut self.watermark, watermark));
        let gone = self.gone();
        while let Some(window) = self.store.next_window(last)
            && watermark.has_reached(window.end)
            && !next.is_over_limit()
        {
            // Expiring along the way keeps each window's cost to what it holds.
            let passed = Watermark::At(window.end - Duration::MILLISECOND);
            self.store.expire(&self.aggregates, gone.min(passed));
            self.fire(Kind::OnTime, window, None, next);
            last = window;
        }
        self.store.expire(&self.aggregates, gone);
        self.firing.forget(gone);
    }

    fn end_micro_batch(&mut self, next: &mut Next) {
        if std::mem::take(&mut self.has_counted) {
            match self.mode {
                OutputMode::Append => {}
                OutputMode::Update => self.give_early_rows(next),
                OutputMode::Complete => self.give_snapshot(next),
            }
        }
    }

    fn due(&self) -> Option<Due> {
        let window = self.store.next_window(Window::bound(self.watermark))?;
        (self.mode != OutputMode::Complete && window != Window::ALL_TIME).then(|| window.into())
    }

    fn deadline(&self) -> Option<Timestamp> {
        let first_end = |watermark| {
            let window = self.store.next_window(Window::bound(watermark))?;
            (self.mode != OutputMode::Complete).then_some(window.end)
        };
        // The table shows a window until it is gone, so that moment counts too.
        earliest(first_end(self.watermark), first_end(self.gone()).map(|end| end + self.lateness))
    }

    fn session_gone_at(&self, key: &[u8], time: Timestamp) -> Option<Timestamp> {
        Some(self.store.session_at(key, time)?.end + self.lateness)
    }

    fn earliest_start(&self) -> Option<Timestamp> {
        let first = self.store.next_window(Window::bound(self.gone()));
        std::iter::successors(first, |window| self.store.next_window(*window))
            .map(|window| window.start)
            .min()
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, scope: &Scope) {
        let held = self.store.next_window(Window::bound(self.gone()));
        let mut upcoming = page.from.window.or(held);
        let mut skip = page.from.skip;
        while let Some(window) = upcoming
            && page.next.is_none()
        {
            let (store, aggregates) = (self.store.as_mut(), &self.aggregates);
            let mut groups =
                Groups { store, aggregates, stages: &self.stages, scope: *scope, window };
            let shown = groups.shown_window();
            groups.rows(std::mem::take(&mut skip), &mut |position, key, row| {
                page.offer(window, position, || {
                    let (mut key_json, mut row_json) = (Vec::new(), Vec::new());
                    let has_key = renderer.write_key(key, &mut key_json);
                    renderer.write_row(row, &mut row_json);
                    TableRow { window: shown, key: has_key.then_some(key_json), row: row_json }
                })
            });
            upcoming = self.store.next_window(window);
        }
    }

    fn size(&self) -> StateSize {
        self.store.size() + StateSize { rows: 0, bytes: self.firing.bytes() as u64 }
    }

    fn save(&self, writer: &mut Writer) {
        writer.put(&self.arrivals);
        self.store.save(&self.aggregates, writer);
        self.firing.save(writer);
    }

    fn save_additions(&self, writer: &mut Writer) {
        writer.put(&self.aggregates.sketches_spellings);
    }

    fn load_additions(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        reader.take().map(|spellings| self.aggregates.sketches_spellings = spellings)
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        if self.mode != OutputMode::Complete {
            self.watermark = watermark;
        }
        self.arrivals = reader.take()?;
        let keys = StoredKeys { parts: &self.keys, keeps_apart: self.fires_again };
        self.store.load(&self.aggregates, keys, reader)?;
        self.firing.load(reader)
    }
}
