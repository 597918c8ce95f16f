//! What became of the events that a query read.

use super::Reason;
use super::codec::{Reader, Unreadable, Writer, require};

/// `read` is `counted + filtered + duplicates + rejected`, and `rejected` the sum of the rest. A
/// row that is rejected when it comes from state counts as one more event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub read: u64,
    pub counted: u64,
    pub filtered: u64,
    pub duplicates: u64,
    pub rejected: u64,
    pub late: u64,
    pub future: u64,
    pub bad_time: u64,
    pub bad_value: u64,
}

impl Counts {
    pub(super) fn reject(&mut self, reason: Reason) {
        self.rejected += 1;
        *match reason {
            Reason::Late => &mut self.late,
            Reason::Future => &mut self.future,
            Reason::BadTime => &mut self.bad_time,
            Reason::BadValue => &mut self.bad_value,
        } += 1;
    }

    pub(super) fn save(&self, writer: &mut Writer) {
        let Self { counted, filtered, duplicates, late, future, bad_time, bad_value, .. } = *self;
        writer.put(&[counted, filtered, duplicates, late, future, bad_time, bad_value]);
    }

    pub(super) fn load(reader: &mut Reader) -> Result<Self, Unreadable> {
        let stored: [u64; 7] = reader.take()?;
        require(stored.iter().all(|&count| count < u64::MAX / 8))?;
        let [counted, filtered, duplicates, late, future, bad_time, bad_value] = stored;
        let (read, rejected) = (stored.iter().sum(), late + future + bad_time + bad_value);
        Ok(Self {
            read,
            counted,
            filtered,
            duplicates,
            rejected,
            late,
            future,
            bad_time,
            bad_value,
        })
    }
}
