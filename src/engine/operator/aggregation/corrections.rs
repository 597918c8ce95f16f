//! What the reader has yet to be told because the groups were changed from outside, between two
//! micro-batches. The next one tells it.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::Aggregation;
use crate::engine::Window;
use crate::engine::chunk::{Change, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::keying::{decode_values, identity};
use crate::engine::keys::Key;
use crate::engine::operator::{Context, Flow};
use crate::engine::row::Row;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::window::WindowStore;
use crate::expr::Value;

const CORRECTIONS: TableName = TableName { name: "corrections", version: 1 };

#[derive(Default, Serialize, Deserialize)]
pub struct Corrections {
    /// Results to retract, each with its window, its key and its encoded row.
    withdrawn: VecDeque<(Window, Vec<u8>, Vec<u8>)>,
    /// Spans and keys that count as having just taken a row.
    stale: BTreeSet<(Window, Vec<u8>)>,
    /// The windows and identities whose `late` rows are due, while the stale ones are gone through.
    #[serde(skip)]
    due: BTreeSet<(Window, Vec<u8>)>,
}

impl Corrections {
    pub fn withdraw(&mut self, window: Window, key: &[u8], row: &[Value]) {
        let mut encoded = Vec::new();
        row.iter().for_each(|value| value.write_exact(&mut encoded));
        self.withdrawn.push_back((window, key.to_vec(), encoded));
    }

    pub fn give_again(&mut self, span: Window, key: &[u8]) {
        self.stale.insert((span, key.to_vec()));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.withdrawn.is_empty() && self.stale.is_empty()
    }

    /// Notes that the key's `late` row is due, and tells whether it already was. Several stale spans,
    /// and the row that came before them, may lie in one window.
    #[inline]
    pub(super) fn repeats(&mut self, window: Window, key: &[u8]) -> bool {
        !self.stale.is_empty() && !self.due.insert((window, identity(key).to_vec()))
    }

    pub fn save(&self, tables: &mut OwnSaver) {
        tables.table(CORRECTIONS).put(self);
    }

    pub(super) fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(CORRECTIONS, |reader| reader.take().map(|stored| *self = stored))
    }
}

impl<S: WindowStore> Aggregation<S> {
    /// Retracts what is withdrawn, and has the stale groups given as any that change.
    #[inline]
    pub(super) fn correct(&mut self, context: &mut Context) -> Flow {
        while !self.corrections.is_empty() {
            if context.must_pause() {
                return Flow::Paused;
            } else if let Some((window, key, row)) = self.corrections.withdrawn.pop_front() {
                let row = Row::from_iter(decode_values(&row));
                context.out.push(context.moment, Change::Delete, &row);
                context.out.head(Heading::retract(window.shown()), &key);
            } else if let Some((span, key)) = self.corrections.stale.first().cloned() {
                self.announce(Key::new(&key), span, context.watermark_at(context.moment), false);
                self.has_counted = true;
                self.corrections.stale.pop_first();
                if self.corrections.stale.is_empty() {
                    self.corrections.due.clear();
                }
            }
        }
        Flow::Done
    }
}
