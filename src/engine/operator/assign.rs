//! The window table functions on their own: each row with its window's columns appended.

use super::placing::own_session;
use super::{Lateness, Next, Operator, Outcome};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::{StoredKeys, encode_key};
use crate::engine::keys::Key;
use crate::engine::row::{Row, RowBuffer, borrow_row, time_in, window_values};
use crate::engine::window::{PaneFinder, SessionIndex};
use crate::engine::{Due, StateSize, Window};
use crate::expr::{BadValue, Expr, Value};
use crate::plan::Gap;
use crate::time::{Timestamp, Watermark};

pub struct AssignWindows {
    time: usize,
    finder: PaneFinder,
    watermark: Watermark,
}

impl AssignWindows {
    pub fn new(time: usize, finder: PaneFinder) -> Self {
        Self { time, finder, watermark: Watermark::Unknown }
    }

    fn pass_copies(
        &self,
        row: &[Value],
        pane: Window,
        next: &mut Next,
    ) -> Result<Outcome, BadValue> {
        let mut outcome = None;
        let mut copy = borrow_row(row);
        for window in self.finder.layout.windows(pane, self.watermark) {
            copy.truncate(row.len());
            copy.extend(window_values(Some(window)));
            next.check_limit();
            if next.is_over_limit() {
                break;
            }
            outcome = outcome.max(Some(next.pass(&copy)?));
        }
        Ok(outcome.unwrap_or(Outcome::Late(Lateness::Closed)))
    }
}

impl Operator for AssignWindows {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let placed = time_in(row, self.time).and_then(|time| self.finder.find(time));
        let Some((pane, last_end)) = placed else {
            next.context.hold.note_no_window();
            return Ok(Outcome::Filtered);
        };
        if last_end > pane.end && !next.context.is_trial {
            // A bad value in one window must keep the row out of them all.
            next.context.is_trial = true;
            let trial = self.pass_copies(row, pane, next);
            next.context.is_trial = false;
            trial?;
        }
        next.context.hold.until = next.context.hold.until.max(Some(last_end));
        self.pass_copies(row, pane, next)
    }

    fn advance(&mut self, watermark: Watermark, _: &mut Next) {
        self.watermark = watermark;
    }

    fn load(&mut self, _: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        Ok(())
    }
}

/// A session's bounds are known only when it closes, so its rows wait until then.
pub struct AssignSessions {
    width: usize,
    time: usize,
    gap: Gap,
    partition_by: Vec<Expr>,
    /// Each row is keyed by its number in the order of arrival.
    sessions: SessionIndex<RowBuffer>,
    arrivals: u64,
    watermark: Watermark,
    key: Vec<u8>,
    rows: StateSize,
}

impl AssignSessions {
    pub fn new(width: usize, time: usize, gap: Gap, partition_by: Vec<Expr>) -> Self {
        Self {
            width,
            time,
            gap,
            partition_by,
            sessions: SessionIndex::default(),
            arrivals: 0,
            watermark: Watermark::Unknown,
            key: Vec::new(),
            rows: StateSize::default(),
        }
    }
}

/// Moves the rows of the smaller into the larger, so that bridging stays cheap.
fn absorb(into: &mut RowBuffer, mut other: RowBuffer) {
    if other.len() > into.len() {
        std::mem::swap(into, &mut other);
    }
    other.iter().for_each(|(arrival, row)| into.push_encoded(arrival, row));
}

impl Operator for AssignSessions {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let Some(time) = time_in(row, self.time) else { return Ok(Outcome::Filtered) };
        encode_key(&self.partition_by, row, &next.scope(), &mut self.key)?;
        let span = own_session(&self.gap, row, time, &next.scope())?;
        if next.context.is_trial {
            next.context.hold.note_session(span.end, &self.key);
            return Ok(Outcome::Filtered);
        }
        let (key, gone) = (Key::new(&self.key), self.watermark);
        let entered = self.sessions.enter(key, span, gone, &mut Vec::new(), absorb);
        let Some((window, rows)) = entered else { return Ok(Outcome::Late(Lateness::Closed)) };
        self.arrivals = self.arrivals.wrapping_add(1);
        self.rows.add(1, rows.push(&self.arrivals.to_be_bytes(), row));
        next.context.hold.note_session(window.end, &self.key);
        Ok(Outcome::Counted)
    }

    fn advance(&mut self, watermark: Watermark, next: &mut Next) {
        self.watermark = watermark;
        while let Some((window, rows)) = self.sessions.pop_reached(watermark) {
            self.rows.remove(rows.len(), rows.bytes());
            let mut order = Vec::from_iter(0..rows.len());
            order.sort_by_key(|&number| rows.get(number).0);
            for number in order {
                let values = rows.values(number, self.width).chain(window_values(Some(window)));
                next.emit(&Row::from_iter(values));
            }
        }
    }

    fn due(&self) -> Option<Due> {
        self.sessions.next_window(Window::bound(Watermark::Unknown)).map(Due::from)
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.sessions.next_window(Window::bound(Watermark::Unknown)).map(|window| window.end)
    }

    fn session_gone_at(&self, key: &[u8], time: Timestamp) -> Option<Timestamp> {
        self.sessions.at(key, time).map(|(window, _)| window.end)
    }

    fn size(&self) -> StateSize {
        self.rows + StateSize { rows: 0, ..self.sessions.size() }
    }

    fn save(&self, writer: &mut Writer) {
        writer.put(&self.arrivals);
        self.sessions.save(writer, |_| {}, RowBuffer::save);
    }

    fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.watermark = watermark;
        self.arrivals = reader.take()?;
        let keys = StoredKeys { parts: &self.partition_by, keeps_apart: false };
        self.sessions.load(reader, keys, |sessions, key, window, reader| {
            let rows = RowBuffer::load(reader)?;
            self.rows.add(rows.len(), rows.bytes());
            let entered = sessions.enter(key, window, Watermark::Unknown, &mut Vec::new(), absorb);
            entered.map(|(_, held)| absorb(held, rows)).ok_or(Unreadable)
        })
    }
}
