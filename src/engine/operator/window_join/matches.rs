//! Finds the right rows of one class in the window that is closing.

use crate::engine::Window;
use crate::engine::agenda::rows_worth;
use crate::engine::keys::KeySet;
use crate::engine::operator::timetable::When;
use crate::engine::ordered::take_number;
use crate::engine::row::RowBuffer;
use crate::paged::{Claim, Table};

const ARRIVAL_BYTES: usize = size_of::<u64>();
/// Reading them in does not give way.
const MOST_RESIDENT_BYTES: usize = 64 << 20;

pub enum Matches {
    /// A copy of the window's rows, since a hash finds them several times as fast as a table does.
    Resident {
        /// Each with its arrival, in the table's order.
        rows: RowBuffer,
        classes: KeySet,
        /// The first row of each class.
        firsts: Vec<usize>,
    },
    InTable(Window),
}

impl Matches {
    /// `table` is by window, class and arrival.
    pub fn of(table: &Table, window: Window, claim: &mut Claim, budget: &mut isize) -> Self {
        let (mut rows, mut classes, mut firsts) =
            (RowBuffer::default(), KeySet::default(), Vec::new());
        let (prefix, mut class_bytes) = (window.key(), 0);
        let mut entries = table.scan(&prefix);
        while let Some((key, value)) = entries.next_entry()
            && let Some((class, arrival)) =
                key.strip_prefix(&*prefix).and_then(<[u8]>::split_last_chunk::<ARRIVAL_BYTES>)
        {
            if classes.insert(class).1 {
                firsts.push(rows.len());
                class_bytes += KeySet::bytes_for(class) + size_of::<usize>();
            }
            rows.push_encoded(arrival, value);
            let bytes = rows.bytes() + class_bytes;
            if bytes > MOST_RESIDENT_BYTES || claim.is_too_much(bytes as u64) {
                claim.is_too_much(0);
                return Self::InTable(window);
            }
        }
        *budget -= rows_worth(rows.bytes());
        Self::Resident { rows, classes, firsts }
    }

    /// Gives `meet` the class's rows from an arrival on, for as long as it wants more. Tells whether
    /// that was all.
    pub fn meet(
        &self,
        table: &Table,
        (class, from): (&[u8], u64),
        mut meet: impl FnMut(u64, &[u8]) -> bool,
    ) -> bool {
        let number = |mut arrival: &[u8]| take_number(&mut arrival).unwrap_or(u64::MAX);
        match self {
            Self::Resident { rows, classes, firsts } => {
                let Some(class) = classes.find(class) else { return true };
                let end = firsts.get(class + 1).copied().unwrap_or(rows.len());
                let (mut first, mut last) = (firsts[class], end);
                while from > 0 && first < last {
                    let middle = first.midpoint(last);
                    (first, last) = if number(rows.get(middle).0) < from {
                        (middle + 1, last)
                    } else {
                        (first, middle)
                    };
                }
                (first..end)
                    .map(|at| rows.get(at))
                    .all(|(arrival, value)| meet(number(arrival), value))
            }
            Self::InTable(window) => {
                let class = window.key().rest(class);
                let mut entries = table.scan(&class.clone().number(from));
                while let Some((key, value)) = entries.next_entry()
                    && let Some(arrival) = key.strip_prefix(&*class)
                {
                    if !meet(number(arrival), value) {
                        return false;
                    }
                }
                true
            }
        }
    }
}
