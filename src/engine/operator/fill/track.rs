//! One key's rows, and the rows of the empty windows between and after them.
//!
//! Those are not stored. They follow from their neighbours, so a late row is dealt with by working
//! them out with it and without it.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::engine::Window;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::operator::sequence::Keeper;
use crate::engine::row::{Row, decode_row, window_values};
use crate::engine::slots::Pageable;
use crate::engine::window::{Layout, ZoneLayouts};
use crate::expr::{Number, Value};
use crate::plan::spec::FillMethod;
use crate::plan::{self, Period, Plan, Step};
use crate::time::{Duration, Timestamp, Watermark};

/// What all keys share.
pub struct Filler {
    pub step: plan::Fill,
    /// How long after its end a window can still change.
    pub lateness: Duration,
    /// Whether its rows are given headings. They would outlast a later step that makes other windows.
    pub has_headings: bool,
    layout: Layout,
    zones: ZoneLayouts,
}

/// The row of a window with events.
#[derive(Clone)]
pub struct Real {
    pub window: Window,
    pub values: Box<[u8]>,
    /// The end of the first window after it that it does not fill.
    limit: Timestamp,
    /// The early row that the reader holds for it.
    pub shown: Option<Box<[u8]>>,
}

#[derive(Default)]
pub struct Track {
    /// By window: those that can still change, and the one before them.
    rows: VecDeque<Real>,
    /// The last window whose row has been given.
    pub given: Option<Window>,
    bytes: usize,
}

/// The first row of a track that has not been given.
#[derive(Clone, Copy)]
pub struct Next {
    pub window: Window,
    /// The watermark at which it is known.
    pub due: Timestamp,
    /// How many real rows lie before it.
    before: usize,
    is_real: bool,
}

impl Filler {
    pub fn new(step: plan::Fill, plan: &Plan) -> Self {
        let lateness = plan.steps[step.input].allowed_lateness();
        let has_headings = matches!(plan.steps.last(), Some(Step::Alert(_)))
            || plan.filled_results().is_some_and(|(aggregate, _)| aggregate == step.input);
        let never = Layout::Tumbling { size: Period::Fixed(Duration::MAX), offset: Duration::ZERO };
        let layout = Layout::of(&step.windows).unwrap_or(never);
        Self { zones: ZoneLayouts::new(step.windows.clone()), step, lateness, has_headings, layout }
    }

    pub fn decode<'a>(&self, values: &'a [u8]) -> Row<'a> {
        decode_row(values, self.step.width()).collect()
    }

    /// Where the windows after this row lie.
    fn layout(&self, values: &[u8]) -> Cow<'_, Layout> {
        let zone = self.step.zone.and_then(|at| self.zones.of(&self.decode(values)[at]).ok());
        zone.map_or(Cow::Borrowed(&self.layout), Cow::Owned)
    }

    pub fn real(&self, window: Window, values: Box<[u8]>) -> Real {
        let layout = self.layout(&values);
        let last = layout.window_after(window.end + self.step.reach - Duration::MILLISECOND);
        Real { window, limit: layout.window_after(last.end).end, values, shown: None }
    }

    /// Whether the rows of empty windows depend on the values of their neighbours.
    pub fn copies_values(&self) -> bool {
        self.step.methods.iter().any(|it| matches!(it, FillMethod::Previous | FillMethod::Linear))
    }
}

impl Keeper for Filler {
    type State = Track;

    fn heap_bytes(track: &Track) -> usize {
        track.bytes
    }
}

impl Real {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.values.len() + self.shown.as_ref().map_or(0, |it| it.len())
    }
}

impl Track {
    /// `rows` are in order.
    pub fn of(rows: impl IntoIterator<Item = Real>, given: Option<Window>) -> Self {
        let rows = VecDeque::from_iter(rows);
        Self { bytes: rows.iter().map(Real::bytes).sum(), rows, given }
    }

    /// Takes over the rows of one that lies after it.
    pub fn absorb(&mut self, later: Self) {
        self.given = self.given.max(later.given);
        later.rows.into_iter().for_each(|row| self.put(row));
    }

    fn place(&self, window: Window) -> usize {
        self.rows.partition_point(|row| row.window < window)
    }

    pub fn take(&mut self, window: Window) -> Option<Real> {
        let at = self.place(window);
        self.rows.get(at).filter(|row| row.window == window)?;
        self.rows.remove(at).inspect(|row| self.bytes -= row.bytes())
    }

    /// For a window that has no row.
    pub fn put(&mut self, row: Real) {
        self.bytes += row.bytes();
        self.rows.insert(self.place(row.window), row);
    }

    /// The rows before and after a window that has none.
    pub fn around(&self, window: Window) -> (Option<&Real>, Option<&Real>) {
        let at = self.place(window);
        (at.checked_sub(1).and_then(|at| self.rows.get(at)), self.rows.get(at))
    }

    pub fn next(&self, filler: &Filler) -> Option<Next> {
        let before = self.rows.partition_point(|row| Some(row.window) <= self.given);
        let later = self.rows.get(before).map(|row| row.window);
        let real = later.map(|window| Next { window, due: window.end, before, is_real: true });
        let (Some(last), Some(given)) = (before.checked_sub(1), self.given) else { return real };
        let last = &self.rows[last];
        let window = filler.layout(&last.values).window_after(given.end);
        let end = later.map_or(last.limit, |later| later.end.min(last.limit));
        let due = if filler.step.looks_ahead() { end } else { window.end };
        (window.end < end).then_some(Next { window, due, before, is_real: false }).or(real)
    }

    pub fn values(&self, next: Next, filler: &Filler) -> Row<'_> {
        if next.is_real {
            return filler.decode(&self.rows[next.before].values);
        }
        let last = &self.rows[next.before - 1];
        let later = self.rows.get(next.before).filter(|it| it.window.end <= last.limit);
        let later = later.filter(|_| filler.step.looks_ahead());
        let later = later.map(|later| (later.window.end, filler.decode(&later.values)));
        let mut row = filler.decode(&last.values);
        for (at, method) in (filler.step.keys.len()..).zip(&filler.step.methods) {
            row[at] = match (method, &later) {
                (FillMethod::Previous, _) => continue,
                (FillMethod::Zero, _) => 0.into(),
                (FillMethod::Linear, Some((end, later))) => {
                    let (part, whole) = (next.window.end - last.window.end, *end - last.window.end);
                    between(&row[at], &later[at], part, whole).map_or(Value::Null, Value::Number)
                }
                (FillMethod::Linear | FillMethod::Null, _) => Value::Null,
            };
        }
        row.truncate(filler.step.window().start);
        row.extend(window_values(Some(next.window)));
        row
    }

    /// Notes that the row has been given, and gives the early row that it replaces.
    pub fn pass(&mut self, next: Next) -> Option<Box<[u8]>> {
        self.given = Some(next.window);
        let row = self.rows.get_mut(next.before).filter(|_| next.is_real)?;
        row.shown.take().inspect(|shown| self.bytes -= shown.len())
    }

    /// Drops the rows that nothing depends on any more. Tells when it next has something to do, unless
    /// it is left empty.
    pub fn tidy(&mut self, closed: Watermark, filler: &Filler) -> Option<Timestamp> {
        let (gone, given) = (closed - filler.lateness, self.given);
        let is_settled = |row: &Real| gone.has_reached(row.window.end) && Some(row.window) <= given;
        while self.rows.get(1).is_some_and(is_settled) {
            self.bytes -= self.rows.pop_front().as_ref().map_or(0, Real::bytes);
        }
        let end = self.rows.back().map(|last| last.limit).filter(|end| !gone.has_reached(*end));
        self.next(filler).map(|next| next.due).or(end.map(|end| end + filler.lateness))
    }
}

fn between(from: &Value, to: &Value, part: Duration, whole: Duration) -> Option<Number> {
    let (Value::Number(from), Value::Number(to)) = (from, to) else { return None };
    let weighted = |value: &Number, weight: Duration| value.checked_mul(weight.millis().into());
    // One division rounds once, so halfway from 0.1 to 0.5 is 0.3.
    let sum = weighted(from, whole - part)?.checked_add(weighted(to, part)?)?;
    if from == to { Some(*from) } else { sum.checked_div(whole.millis().into()) }
}

impl Pageable for Track {
    type Pool = Filler;

    fn write(&self, _: &Filler, writer: &mut Writer) {
        writer.put(&(self.given, self.rows.len()));
        for row in &self.rows {
            writer.put(&(row.window, row.limit, &row.shown));
            writer.put_bytes(&row.values);
        }
    }

    fn read(_: &mut Filler, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (given, count): (_, usize) = reader.take()?;
        let rows = (0..count).map(|_| {
            let (window, (limit, shown)) = (Window::load(reader)?, reader.take()?);
            Ok(Real { window, limit, shown, values: reader.take_bytes()?.into() })
        });
        Ok(Self::of(rows.collect::<Result<Vec<_>, _>>()?, given))
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }
}
