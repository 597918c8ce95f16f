//! Rows that have been worked out all at once, and go on a chunk at a time.

use std::collections::VecDeque;

use super::{Context, Flow};
use crate::engine::chunk::{Change, Heading};
use crate::expr::Value;

pub type OwnedRow = Vec<Value<'static>>;

#[derive(Default)]
pub struct Outbox(VecDeque<Parcel>);

pub struct Parcel {
    pub change: Change,
    pub row: OwnedRow,
    /// With the key, for a row that becomes a result with one.
    pub heading: Option<(Heading, Box<[u8]>)>,
}

pub fn owned<'a>(values: impl Iterator<Item = Value<'a>>) -> OwnedRow {
    values.map(Value::into_owned).collect()
}

impl Outbox {
    pub fn push(&mut self, parcel: Parcel) {
        self.0.push_back(parcel);
    }

    pub fn insert(&mut self, row: OwnedRow) {
        self.push(Parcel { change: Change::Insert, row, heading: None });
    }

    #[inline]
    pub fn drain(&mut self, context: &mut Context) -> Flow {
        while let Some(next) = self.0.front() {
            // The two halves of an update stay in one chunk.
            if next.change != Change::UpdateAfter && context.must_pause() {
                return Flow::Paused;
            }
            context.out.push(context.moment, next.change, &next.row);
            next.heading.iter().for_each(|(heading, key)| context.out.head(*heading, key));
            self.0.pop_front();
        }
        Flow::Done
    }
}
