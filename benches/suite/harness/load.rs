//! The load generator: one thread that goes round its connections.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::http::Connection;
use crate::Result;

/// Of a bulk load.
pub const CONNECTIONS: u64 = 4;
/// Events in a request of a bulk load.
pub const BATCH: u64 = 1000;

pub struct Pool(Vec<Connection>);

impl Pool {
    pub fn open(port: u16, connections: u64) -> Result<Self> {
        (0..connections).map(|_| Connection::open(port)).collect::<Result<_>>().map(Self)
    }

    /// Sends the requests as fast as they are acknowledged. Request `n` goes on connection `n`
    /// modulo their number, so no request is overtaken by more than one round of them.
    pub fn send(&mut self, requests: impl IntoIterator<Item: AsRef<[u8]>>) -> Result {
        let size = self.0.len();
        let mut sent = 0;
        for request in requests {
            let connection = &mut self.0[sent % size];
            if sent >= size {
                connection.receive()?;
            }
            connection.send(request.as_ref())?;
            sent += 1;
        }
        self.0.iter_mut().take(sent).try_for_each(|connection| connection.receive().map(drop))
    }
}

/// Yields once for each `interval`, and catches up after a delay. A turn that is asked for late
/// yields the time when it was due, so that a stall counts against every request that it held up.
pub fn schedule(interval: Duration) -> impl Iterator<Item = Instant> {
    let start = Instant::now();
    (0..).map(move |turn| {
        let due = start + interval * turn;
        due.checked_duration_since(Instant::now()).map_or(due, |wait| {
            sleep(wait);
            Instant::now()
        })
    })
}
