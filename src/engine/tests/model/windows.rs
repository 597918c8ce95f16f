//! Windows as lists of their events. Every row is computed from those lists when it is needed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::engine::Kind;
use crate::engine::tests::harness::Row;
use crate::engine::tests::scenario::{Event, Output, Query, Shape};

/// End, then start: the order in which windows fire.
type Span = (i64, i64);

const ALL_TIME: Span = (i64::MAX, i64::MIN);

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Counted,
    Filtered,
    Duplicate,
    Late,
    BadValue,
}

#[derive(Clone, Copy, PartialEq)]
struct Counted {
    order: usize,
    time: i64,
    id: Option<u8>,
    key: char,
    amount: i64,
}

pub struct Windows<'a> {
    query: &'a Query,
    pub watermark: Option<i64>,
    /// Rows given and not yet taken. They have no processing time.
    pub given: Vec<Row>,
    history: Vec<Counted>,
    held: BTreeMap<Span, BTreeMap<char, Vec<Counted>>>,
    /// What a consumer of the feed holds.
    emitted: BTreeMap<Span, BTreeMap<char, Value>>,
    touched: BTreeSet<(Span, char)>,
}

impl<'a> Windows<'a> {
    pub fn new(query: &'a Query) -> Self {
        let (given, history, held, emitted, touched) = Default::default();
        Self { query, watermark: None, given, history, held, emitted, touched }
    }

    fn is_closed(&self, (end, _): Span) -> bool {
        self.query.output != Output::Complete && self.watermark >= Some(end)
    }

    fn is_gone(&self, (end, start): Span) -> bool {
        self.is_closed((end.saturating_add(self.query.allowed_lateness), start))
    }

    pub fn take(&mut self, event: &Event, time: i64) -> Fate {
        if self.query.dropped_key == Some(event.key) {
            return Fate::Filtered;
        }
        let has_bad_gap = self.query.shape == Shape::Session { gap: None } && event.gap == 0;
        let Some(amount) = event.amount.filter(|_| !has_bad_gap) else { return Fate::BadValue };
        if event.id.is_some() && self.history.iter().any(|it| it.id == event.id && self.recalls(it))
        {
            return Fate::Duplicate;
        }
        if event.id.is_some() && self.may_have_forgotten(event, time) {
            return Fate::Late;
        }
        let order = self.history.len();
        let counted = Counted { order, time, id: event.id, key: event.key, amount };
        let fate = match self.query.shape {
            Shape::Plain | Shape::Count { .. } => self.give_at_once(counted),
            Shape::Session { gap } => self.join_session(counted, gap.unwrap_or(event.gap)),
            shape => self.enter(&spans(shape, time), &[counted]),
        };
        if fate == Fate::Counted {
            self.history.push(counted);
        }
        fate
    }

    fn recalls(&self, event: &Counted) -> bool {
        let Some(within) = self.query.dedupe_within else { return false };
        let mut groups = self.held.values().filter_map(|groups| groups.get(&event.key));
        self.query.output == Output::Complete
            || self.watermark <= Some(event.time + within)
            || self.query.shape.has_time_windows() && groups.any(|events| events.contains(event))
    }

    /// Other windows hold an id for as long as they take its event.
    fn may_have_forgotten(&self, event: &Event, time: i64) -> bool {
        let is_past = self.query.dedupe_within.is_some_and(|it| self.watermark > Some(time + it));
        let is_held = match self.query.shape {
            Shape::Session { gap } => {
                let mut own =
                    self.held.iter().filter(|(_, groups)| groups.contains_key(&event.key));
                !self.is_gone((time + gap.unwrap_or(event.gap), time))
                    || own.any(|((end, start), _)| (*start..*end).contains(&time))
            }
            shape => shape.has_time_windows(),
        };
        is_past && !is_held && self.query.output != Output::Complete
    }

    fn give_at_once(&mut self, event: Counted) -> Fate {
        let row = if let Shape::Count { size, slide } = self.query.shape {
            let mut events: Vec<_> = self.history.iter().copied().chain([event]).collect();
            events.retain(|it| it.key == event.key);
            let last = &events[events.len().saturating_sub(size)..];
            self.row(last).filter(|_| events.len().is_multiple_of(slide))
        } else {
            Some(json!({"k": event.key, "total": event.amount}))
        };
        if let Some(row) = row {
            self.given.push(Row { is_final: true, row, ..self.blank(Kind::OnTime) });
        }
        Fate::Counted
    }

    fn join_session(&mut self, event: Counted, gap: i64) -> Fate {
        let own = (event.time + gap, event.time);
        let of_key = self.held.iter().filter(|(_, groups)| groups.contains_key(&event.key));
        let met: Vec<Span> =
            of_key.map(|(span, _)| *span).filter(|it| it.1 <= own.0 && own.1 <= it.0).collect();
        let merged = met.iter().fold(own, |all, it| (all.0.max(it.0), all.1.min(it.1)));
        if self.is_gone(merged) {
            return Fate::Late;
        }
        let mut events = vec![event];
        for span in met.into_iter().filter(|span| *span != merged) {
            events.extend(self.held.get_mut(&span).unwrap().remove(&event.key).unwrap());
            if let Some(row) = self.emitted.entry(span).or_default().remove(&event.key) {
                self.give(Kind::Retract, span, event.key, row);
            }
            // Under a limit, the row that left may make room for another key's.
            self.touch(span, event.key);
        }
        self.enter(&[merged], &events)
    }

    fn enter(&mut self, spans: &[Span], events: &[Counted]) -> Fate {
        let live: Vec<Span> = spans.iter().copied().filter(|span| !self.is_gone(*span)).collect();
        for span in &live {
            self.held.entry(*span).or_default().entry(events[0].key).or_default().extend(events);
            self.touch(*span, events[0].key);
        }
        match (spans.len(), live.len()) {
            (0, _) => Fate::Filtered,
            (_, 0) => Fate::Late,
            _ => Fate::Counted,
        }
    }

    fn touch(&mut self, span: Span, key: char) {
        self.touched.insert((span, key));
        if self.is_closed(span) {
            self.fire(span, Kind::Late);
        }
    }

    pub fn advance(&mut self, watermark: Option<i64>) {
        let open: Vec<Span> = self.held.keys().copied().filter(|it| !self.is_closed(*it)).collect();
        self.watermark = self.watermark.max(watermark);
        for span in open {
            if self.is_closed(span) {
                self.fire(span, Kind::OnTime);
            }
        }
        while self.held.first_key_value().is_some_and(|(span, _)| self.is_gone(*span)) {
            self.held.pop_first();
        }
    }

    pub fn end_micro_batch(&mut self) {
        let touched: BTreeSet<Span> = self.touched.iter().map(|(span, _)| *span).collect();
        match self.query.output {
            Output::Update => touched.into_iter().for_each(|span| self.fire(span, Kind::Early)),
            Output::Complete if !touched.is_empty() => {
                self.given.push(self.blank(Kind::Reset));
                for span in self.held.keys().copied().collect::<Vec<_>>() {
                    for (key, row) in self.rows(span) {
                        self.give(Kind::Snapshot, span, key, row);
                    }
                }
            }
            _ => {}
        }
        self.touched.clear();
    }

    fn fire(&mut self, span: Span, kind: Kind) {
        let rows = self.rows(span);
        let before = self.emitted.insert(span, rows.iter().cloned().collect()).unwrap_or_default();
        for (key, row) in &before {
            if rows.iter().all(|(kept, _)| kept != key) {
                self.give(Kind::Retract, span, *key, row.clone());
            }
        }
        for (key, row) in rows {
            let is_news = self.touched.contains(&(span, key)) || before.get(&key) != Some(&row);
            if kind == Kind::OnTime || is_news {
                self.give(kind, span, key, row);
            }
        }
        self.touched.retain(|(touched, _)| *touched != span);
    }

    fn rows(&self, span: Span) -> Vec<(char, Value)> {
        let groups = self.held[&span].iter();
        let mut rows: Vec<_> =
            groups.filter_map(|(key, events)| Some((*key, self.row(events)?))).collect();
        if let Some(limit) = self.query.top {
            rows.sort_by_key(|(key, row)| (-row["total"].as_i64().unwrap(), *key));
            rows.truncate(limit);
        }
        rows
    }

    /// `None` if it fails `having`.
    fn row(&self, events: &[Counted]) -> Option<Value> {
        let total: i64 = events.iter().map(|event| event.amount).sum();
        let latest = events.iter().max_by_key(|event| (event.time, event.order))?;
        let row =
            json!({"k": latest.key, "n": events.len(), "total": total, "latest": latest.amount});
        self.query.max_total.is_none_or(|most| total <= most).then_some(row)
    }

    fn give(&mut self, kind: Kind, span: Span, key: char, row: Value) {
        self.given.push(Row {
            window: (span != ALL_TIME).then_some((span.1, span.0)),
            key: json!({"k": key}),
            row,
            is_final: kind == Kind::OnTime && self.is_gone(span),
            ..self.blank(kind)
        });
    }

    fn blank(&self, kind: Kind) -> Row {
        let (key, row, watermark) = (Value::Null, Value::Null, self.watermark);
        Row { kind, window: None, key, row, is_final: false, watermark, processing_time: 0 }
    }
}

/// Every window that holds `time`, found by trying each start that could.
fn spans(shape: Shape, time: i64) -> Vec<Span> {
    let (size, every, step, offset) = match shape {
        Shape::Tumbling { size, offset } => (size, size, size, offset),
        Shape::Sliding { size, slide, offset } => (size, slide, size, offset),
        Shape::Cumulative { size, step, offset } => (size, size, step, offset),
        _ => return vec![ALL_TIME],
    };
    let starts = (time - size..=time).filter(|start| (start - offset) % every == 0);
    let lengths = || (1..=size).filter(|length| length % step == 0 || *length == size);
    let all = starts.flat_map(|start| lengths().map(move |length| (start + length, start)));
    all.filter(|(end, _)| time < *end).collect()
}
