//! What a step that reads each partition's rows one after another must provide.

use std::sync::Arc;

use crate::engine::StateSize;
use crate::engine::chunk::{Chunk, Column};
use crate::engine::codec::Unreadable;
use crate::engine::operator::{Context, Flow, Preparing, TooLarge};
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver};
use crate::expr::Value;
use crate::time::{Instant, Timestamp};

/// The next row of a partition.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    /// Those of the step's input.
    pub input: &'a [Arc<Column>],
    /// What [`Rule::prepare`] gave.
    pub prepared: &'a [Arc<Column>],
    pub row: usize,
    pub key: &'a [u8],
    /// Its event time, or its arrival. It never goes down.
    pub time: Instant,
    /// Equal for peers. `None` where rows go by arrival, and have none.
    pub order: Option<&'a [u8]>,
}

impl<'a> Next<'a> {
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        self.input.iter().map(move |column| column.get(self.row))
    }

    #[inline]
    pub fn prepared(self, column: usize) -> Value<'a> {
        self.prepared[column].get(self.row)
    }
}

/// A method that has paused is called again, with the same arguments, before any other that takes
/// a state.
pub trait Rule: Send + Sized + 'static {
    /// Whether a drain is to [finish](Self::finish) every partition.
    const HOLDS_ROWS_BACK: bool = false;

    /// Of one partition.
    type State: Pageable<Pool = Self> + Send;

    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Vec<Arc<Column>>, TooLarge>;

    /// Whether the row would leave a partition that holds nothing as it is.
    fn ignores(&self, _: Next) -> bool {
        false
    }

    fn take(&mut self, state: &mut Self::State, next: Next, context: &mut Context) -> Flow;

    /// Whether a row is given by [`Self::give`], once all its peers have been taken.
    fn waits_for_peers(&self) -> bool {
        false
    }

    fn give(&mut self, _: &Self::State, _row: &[Value], _: &mut Context) {}

    /// When it next has something to do. It may also be called at a time that it gave earlier.
    fn timer(&self, _: &Self::State) -> Option<Timestamp> {
        None
    }

    /// No row of this key, or of any other, will come before that time.
    fn on_timer(&mut self, _: &mut Self::State, _: (&[u8], Timestamp), _: &mut Context) -> Flow {
        Flow::Done
    }

    /// Whether a timer is expected to bring out a row.
    fn gives_on_timer(&self) -> bool {
        false
    }

    /// No row is left, and the timers that remain are about to fire.
    fn begin_drain(&mut self) {}

    /// The partition has ended: gives the rows that still wait. It is told its key, and a time that
    /// is not yet late.
    fn finish(&mut self, _: &mut Self::State, _: (&[u8], Timestamp), _: &mut Context) -> Flow {
        Flow::Done
    }

    /// Frees all that the state points to.
    fn discard(&mut self, state: Self::State, context: &mut Context);

    /// Whether it is as good as a new one.
    fn is_idle(_: &Self::State) -> bool {
        false
    }

    /// Without what it has in the rule.
    fn heap_bytes(state: &Self::State) -> usize;

    /// What paging out every state would free within the rule.
    fn resident_bytes(&self) -> u64 {
        0
    }

    /// Of all that the states have in the rule.
    fn size(&self) -> StateSize;

    /// Why the query cannot go on.
    fn failure(&self) -> Option<String> {
        None
    }

    fn save(&mut self, tables: &mut OwnSaver);

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable>;
}
