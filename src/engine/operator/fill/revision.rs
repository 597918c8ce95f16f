//! Tells the reader what one row of the aggregate changes: itself, and the empty windows around it.

use super::track::{Filler, Next, Real, Track};
use crate::engine::chunk::{Change, Heading};
use crate::engine::operator::{Context, Flow};
use crate::engine::row::is_exactly;
use crate::engine::{Kind, Window};
use crate::expr::Value;
use crate::time::{Duration, Watermark};

/// Replaces a window's row. With no `old` one it is new, and with no `new` one it is taken back.
pub fn give(
    filler: &Filler,
    (old, new): (Option<&[Value]>, Option<&[Value]>),
    heading: Heading,
    context: &mut Context,
) {
    let mut key = Vec::new();
    let mut push = |row: &[Value], change, heading| {
        context.out.push(context.moment, change, row);
        if filler.has_headings {
            key.clear();
            row.iter().take(filler.step.keys.len()).for_each(|part| part.write_key(&mut key));
            context.out.head(heading, &key);
        }
    };
    if let Some(old) = old {
        let change = if new.is_some() { Change::UpdateBefore } else { Change::Delete };
        push(old, change, Heading::retract(heading.window));
    }
    if let Some(new) = new {
        push(new, if old.is_some() { Change::UpdateAfter } else { Change::Insert }, heading);
    }
}

/// A closed window's row and its two neighbours, as they were and as they are.
pub struct Revision {
    old: Track,
    new: Track,
    /// Nothing changes from this window on.
    until: Option<Window>,
    closed: Watermark,
    /// Whether no row after those that it goes through has been given.
    is_last: bool,
}

impl Revision {
    /// Puts `new` in the place of the window's row.
    pub fn begin(
        track: &mut Track,
        (window, new): (Window, Option<Real>),
        closed: Watermark,
        filler: &Filler,
    ) -> Self {
        let old = track.take(window);
        let is_alone = old.is_some() && new.is_some() && !filler.copies_values();
        let (earlier, later) = if is_alone { (None, None) } else { track.around(window) };
        let with = |row: Option<&Real>| {
            Track::of(
                [earlier, row, later].into_iter().flatten().cloned(),
                earlier.map(|it| it.window),
            )
        };
        let until = match is_alone {
            true => Some(Window { start: window.start + Duration::MILLISECOND, ..window }),
            false => later.map(|later| later.window),
        };
        let is_last = !is_alone && until.is_none_or(|until| Some(until) > track.given);
        let revision =
            Self { old: with(old.as_ref()), new: with(new.as_ref()), until, closed, is_last };
        new.into_iter().for_each(|new| track.put(new));
        revision
    }

    pub fn run(&mut self, filler: &Filler, context: &mut Context) -> Flow {
        let is_known = |next: &Next| {
            self.closed.has_reached(next.due) && self.until.is_none_or(|until| next.window < until)
        };
        loop {
            let [old, new] = [&self.old, &self.new].map(|it| it.next(filler).filter(is_known));
            let Some(window) = old.iter().chain(&new).map(|next| next.window).min() else {
                return Flow::Done;
            };
            if context.must_pause() {
                return Flow::Paused;
            }
            let [old, new] = [old, new].map(|next| next.filter(|next| next.window == window));
            {
                let old = old.map(|next| self.old.values(next, filler));
                let new = new.map(|next| self.new.values(next, filler));
                if !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| is_exactly(old, new)) {
                    let heading =
                        Heading { kind: Kind::Late, window: Some(window), is_final: false };
                    give(filler, (old.as_deref(), new.as_deref()), heading, context);
                }
            }
            old.into_iter().for_each(|next| drop(self.old.pass(next)));
            new.into_iter().for_each(|next| drop(self.new.pass(next)));
        }
    }

    /// Once it has run.
    pub fn end(self, track: &mut Track) {
        if self.is_last {
            track.given = self.new.given;
        }
    }
}
