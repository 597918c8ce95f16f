//! What a caller that is bound to key values can read and send.

mod binding;
mod rates;
mod sender;
mod table;
mod view;

use std::time::Duration;

pub use self::binding::Binding;
pub use self::rates::{Rate, Rates};
pub use self::sender::Sender;
pub use self::view::View;
use super::Service;
use super::waiting::blocking;
use crate::base::Error;
use crate::base::seal::random_bytes;
use crate::time::{ClockTime, Timestamp};

/// The time of day may leap while a wait runs by the uptime.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);

impl Service {
    /// The data folder's key for tokens, if one was ever needed. This blocks.
    pub fn signing_secret(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.parts()?.store.secret()?)
    }

    /// The same, made if need be.
    pub async fn make_signing_secret(&self) -> Result<Vec<u8>, Error> {
        let secret = String::from_iter(random_bytes::<32>()?.map(|byte| format!("{byte:02x}")));
        let store = self.parts()?.store.clone();
        Ok(blocking(move || store.keep_secret(secret.as_bytes())).await??)
    }

    /// Ends once the clock reads that time, and never if there is none.
    pub async fn until(&self, time: Option<Timestamp>) {
        let Some(time) = time.map(ClockTime) else { return std::future::pending().await };
        let mut was_set = self.0.clock_was_set.subscribe();
        while self.now() < time {
            match self.0.timeline.until(time) {
                Some(wait) => self.0.timeline.sleep(wait.min(LONGEST_SLEEP)).await,
                None => drop(was_set.changed().await),
            }
        }
    }
}
