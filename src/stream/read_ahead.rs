//! Decodes a stream's backlog on a spare core, while its reader works through what came before.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use super::frame;
use crate::base::spare_cores::SpareCores;
use crate::engine::Entry;
use crate::store::LogReader;

/// Entries are handed over in chunks of about this size, so that small ones share a wake-up.
const CHUNK_BYTES: usize = 512 << 10;
/// It ends at an entry of this size, so that it never holds several.
const LARGE_BYTES: usize = 4 << 20;

/// It ends silently at any fault, which its reader then meets and reports itself.
pub struct ReadAhead {
    next: u64,
    chunk: std::vec::IntoIter<Entry>,
    helper: Option<(Receiver<Vec<Entry>>, JoinHandle<()>)>,
}

impl ReadAhead {
    /// `open` gives a reader that stands before the first of `numbers`.
    pub fn start(
        cores: &Arc<SpareCores>,
        numbers: Range<u64>,
        open: impl FnOnce() -> LogReader,
    ) -> Option<Self> {
        let (loan, log, next) = (cores.borrow()?, open(), numbers.start);
        let (sender, chunks) = sync_channel(1);
        let thread = loan.spawn("read-ahead", move || decode(log, numbers, &sender))?;
        Some(Self { next, chunk: Vec::new().into_iter(), helper: Some((chunks, thread)) })
    }

    /// `None` if it has ended, or another entry is next.
    pub fn take(&mut self, number: u64) -> Option<Entry> {
        if number != self.next {
            return None;
        }
        if self.chunk.len() == 0 {
            self.chunk = self.helper.as_ref()?.0.recv().ok()?.into_iter();
        }
        self.next += 1;
        self.chunk.next()
    }
}

impl Drop for ReadAhead {
    /// Waits for the thread, which holds the log open.
    fn drop(&mut self) {
        if let Some((chunks, thread)) = self.helper.take() {
            drop(chunks);
            drop(thread.join());
        }
    }
}

fn decode(mut log: LogReader, numbers: Range<u64>, chunks: &SyncSender<Vec<Entry>>) {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    for _ in numbers {
        let Ok(Some(stored)) = log.next_frame() else { break };
        bytes += size_of::<Entry>() + stored.payload.len();
        let Ok((entry, _)) = frame::decode(stored) else { break };
        chunk.push(entry);
        if bytes >= LARGE_BYTES {
            break;
        }
        if bytes >= CHUNK_BYTES {
            bytes = 0;
            if chunks.send(std::mem::take(&mut chunk)).is_err() {
                return;
            }
        }
    }
    drop(chunks.send(chunk));
}
