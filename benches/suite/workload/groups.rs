//! Small events for very many keys, in no order. Each key has one, and as many again fall at random.

use serde_json::{Value, json};

use super::{EPOCH, batches, draw};
use crate::harness::answer::{Answer, Cell};
use crate::harness::http::{Request, append};
use crate::harness::load::BATCH;

pub const STREAM: &str = "payments";
const DAY_MS: i64 = 86_400_000;
/// Only groups with this many events give a row, which is one in 1,700.
const LEAST_EVENTS: u8 = 7;

#[derive(Clone, Copy)]
pub struct Groups(pub u64);

impl Groups {
    pub fn events(self) -> u64 {
        2 * self.0
    }

    pub fn spec() -> Value {
        json!({
            "from": STREAM, "time": {"field": "ts", "format": "epoch_ms"},
            "watermark": {"delay": "5s"}, "window": {"type": "tumbling", "size": "1d"},
            "group_by": ["k"], "select": {"n": "count(*)", "total": "sum(amount)"},
            "having": format!("n >= {LEAST_EVENTS}"),
        })
    }

    /// The event's group and its amount.
    fn at(self, index: u64) -> (u64, u64) {
        (if index < self.0 { index } else { draw(index, 0, self.0) }, draw(index, 1, 100))
    }

    /// Multiplying by an odd number scatters the groups over 40 bits, and gives no two the same key.
    fn key(group: u64) -> u64 {
        group.wrapping_mul(0x9E37_79B9_7F4A_7C15) & ((1 << 40) - 1)
    }

    pub fn requests(self) -> impl Iterator<Item = Request> {
        let (mut lines, mut digits) = (Vec::new(), itoa::Buffer::new());
        batches(self.events(), BATCH).map(move |indexes| {
            lines.clear();
            for (group, amount) in indexes.map(|index| self.at(index)) {
                let numbers = [EPOCH as u64, Self::key(group), amount];
                for (before, number) in ["{\"ts\":", ",\"k\":", ",\"amount\":"].iter().zip(numbers)
                {
                    lines.extend_from_slice(before.as_bytes());
                    lines.extend_from_slice(digits.format(number).as_bytes());
                }
                lines.extend_from_slice(b"}\n");
            }
            append(STREAM, None, &lines)
        })
    }

    /// Of the columns `k`, `n` and `total`.
    pub fn answer(self) -> Answer {
        let mut sums = vec![(0_u8, 0_u16); self.0 as usize];
        for (group, amount) in (0..self.events()).map(|index| self.at(index)) {
            let (count, total) = &mut sums[group as usize];
            (*count, *total) = (*count + 1, *total + amount as u16);
        }
        let mut answer = Answer::default();
        for (group, (count, total)) in (0..).zip(sums).filter(|(_, sums)| sums.0 >= LEAST_EVENTS) {
            let row = [Self::key(group), count.into(), total.into()].map(Cell::whole);
            answer.add(Some((EPOCH, EPOCH + DAY_MS)), &row);
        }
        answer
    }
}
