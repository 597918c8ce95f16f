//! Fails a query whose functions keep running into their limits, since each such call is slow.
//!
//! It is no part of the state. A restored engine starts from none, so a replay comes at least as far as
//! the run that it repeats.

use super::Failure;
use crate::expr::RunawayWatch;
use crate::time::ClockTime;

const MOST: u32 = if cfg!(test) { 8 } else { 500 };
/// One is forgiven for so many events, and one for each second of the log's clock.
const EVENTS_TO_FORGIVE_ONE: u64 = 100;

#[derive(Default)]
pub struct Runaways {
    count: u32,
    /// In calls forgiven since time began.
    forgiven: u64,
}

impl Runaways {
    pub fn watch(&self) -> RunawayWatch {
        RunawayWatch::allowing(MOST - self.count)
    }

    /// The engine has read so many events by now.
    pub fn note(
        &mut self,
        watch: RunawayWatch,
        (read, now): (u64, ClockTime),
    ) -> Result<(), Failure> {
        let more = watch.end().map_err(|last| {
            Failure::TooLarge(format!(
                "more than {MOST} calls in a short time have run into a limit. The last: {last}. \
                 Correct the function, and replace the query"
            ))
        })?;
        let seconds = u64::try_from(now.0.millis() / 1000).unwrap_or(0);
        let forgiven = read / EVENTS_TO_FORGIVE_ONE + seconds;
        let since = forgiven.saturating_sub(std::mem::replace(&mut self.forgiven, forgiven));
        self.count = self.count.saturating_sub(since.try_into().unwrap_or(u32::MAX)) + more;
        Ok(())
    }
}
