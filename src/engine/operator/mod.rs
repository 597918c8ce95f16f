//! The steps of a plan at work. Each takes rows and a watermark, and passes rows to the next.

mod aggregation;
mod assign;
mod collect;
mod count;
mod dedupe;
mod firing;
mod graph;
mod interval_join;
mod join;
mod join_index;
mod placing;
mod run;
mod stateless;
mod window_join;

pub use graph::{Context, Graph};
pub use run::Run;

use self::graph::Next;
use super::codec::{Reader, Unreadable, Writer};
use super::render::Renderer;
use super::{Due, StateSize, TablePage, Window};
use crate::expr::{BadValue, Scope, Value};
use crate::time::{Timestamp, Watermark};

/// What became of a row. Of a row that went several ways, the greatest outcome stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Filtered,
    Late(Lateness),
    Duplicate,
    Counted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lateness {
    Closed,
    MatchMayBeFreed,
    MayBeRepeat,
}

/// How long the windows of the row that was last counted or tried are held. Deduplication asks.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// When they are gone, as far as is known now. `None` if it has no time window.
    pub until: Option<Timestamp>,
    /// The row's session may yet grow. Then `session_key` names its group.
    pub is_session: bool,
    pub session_key: Vec<u8>,
}

impl Hold {
    fn note_session(&mut self, until: Timestamp, key: &[u8]) {
        (self.until, self.is_session) = (self.until.max(Some(until)), true);
        key.clone_into(&mut self.session_key);
    }

    /// It lies between windows, where no copy of it can count.
    fn note_no_window(&mut self) {
        self.until = Some(Window::ALL_TIME.end);
    }
}

trait Operator: Send {
    /// Takes a row from its input number `side`. In a trial it must change and emit nothing.
    fn push(&mut self, side: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue>;

    /// Whether it has a [`Self::push_run`].
    fn takes_runs(&self) -> bool {
        false
    }

    /// Takes rows from the start of the run. Those that it leaves selected are counted.
    fn push_run(&mut self, run: &mut Run, _next: &mut Next) {
        run.end_at(0);
    }

    /// Its input's watermark has risen. What it emits arrives ahead of that watermark.
    fn advance(&mut self, _watermark: Watermark, _next: &mut Next) {}

    fn end_micro_batch(&mut self, _next: &mut Next) {}

    /// The least watermark at which it has something to show.
    fn deadline(&self) -> Option<Timestamp> {
        None
    }

    /// The next rows that wait for the watermark of its input.
    fn due(&self) -> Option<Due> {
        self.deadline().map(|at| Due { window: None, at })
    }

    /// When the session of `key` that holds `time` will be gone, if it keeps one.
    fn session_gone_at(&self, _key: &[u8], _time: Timestamp) -> Option<Timestamp> {
        None
    }

    /// Where the earliest window that it holds starts, if it aggregates. This visits them all.
    fn earliest_start(&self) -> Option<Timestamp> {
        None
    }

    /// Fills a page with the present rows of the windows that it holds.
    fn table(&mut self, _page: &mut TablePage, _renderer: &Renderer, _scope: &Scope) {}

    fn size(&self) -> StateSize {
        StateSize::default()
    }

    fn save(&self, _writer: &mut Writer) {}

    /// What follows the state of all steps. A checkpoint may end before it.
    fn save_additions(&self, _writer: &mut Writer) {}

    fn load_additions(&mut self, _reader: &mut Reader) -> Result<(), Unreadable> {
        Ok(())
    }

    /// Restores a fresh operator, whose input stood at `watermark`.
    fn load(&mut self, _reader: &mut Reader, _watermark: Watermark) -> Result<(), Unreadable> {
        Ok(())
    }
}
