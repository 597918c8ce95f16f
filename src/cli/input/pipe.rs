//! The bytes of a pipe.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::event::file::{CHUNK_BYTES, Flow, Supply, decompressed};

const CHUNKS_AHEAD: usize = 16;
/// The longest that bytes from a pipe wait for others to share their batch.
const LINGER: Duration = Duration::from_millis(100);

/// Read on a thread of its own, so that the wait for it can end.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    /// When the first bytes since the last pause have lingered long enough.
    due: Option<Instant>,
}

impl Pipe {
    pub fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        std::thread::spawn(move || {
            let pumped = decompressed(pipe).and_then(|mut bytes| {
                let mut buffer = vec![0; CHUNK_BYTES];
                loop {
                    match bytes.read(&mut buffer) {
                        Ok(0) => return Ok(()),
                        Ok(read) if sender.send(Ok(buffer[..read].to_vec())).is_err() => {
                            return Ok(());
                        }
                        Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                            return Err(error);
                        }
                        Ok(_) | Err(_) => {}
                    }
                }
            });
            pumped.or_else(|error| sender.send(Err(error))).ok();
        });
        Self { chunks, due: None }
    }
}

impl Supply for Pipe {
    fn read(&mut self, into: &mut Vec<u8>) -> io::Result<Flow> {
        let wait = self.due.map_or(LINGER, |due| due.saturating_duration_since(Instant::now()));
        Ok(match self.chunks.recv_timeout(wait) {
            Ok(chunk) => {
                into.extend_from_slice(&chunk?);
                self.due.get_or_insert_with(|| Instant::now() + LINGER);
                Flow::More
            }
            Err(RecvTimeoutError::Timeout) => {
                self.due = None;
                Flow::Paused
            }
            Err(RecvTimeoutError::Disconnected) => Flow::Ended,
        })
    }

    fn again(&self) -> Option<Box<dyn Supply>> {
        None
    }
}
