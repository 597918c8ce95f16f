//! A large answer, or a large event of a feed, while its client takes it piece by piece.

use std::sync::Arc;

use bytes::Bytes;

use super::Service;
use super::memory::Memory;
use crate::base::Error;
use crate::base::allowance::Share;
use crate::base::spool::Spool;

/// A connection may hold this much of its own, and so need not park it.
pub const LARGE_ANSWER_BYTES: usize = 80 << 10;
const PIECE_BYTES: u64 = 64 << 10;

pub struct ParkedAnswer {
    place: Place,
    bytes: u64,
    given: u64,
}

enum Place {
    Memory { answer: Bytes, _share: Share },
    Disk(Spool, Arc<Memory>),
}

impl Service {
    /// It stays in memory while that has room. So it never waits for another client to read.
    pub async fn park(&self, answer: Bytes) -> Result<ParkedAnswer, Error> {
        let (memory, bytes) = (&self.0.memory, answer.len() as u64);
        let place = match memory.answers.try_take(answer.len()) {
            Some(share) => Place::Memory { answer, _share: share },
            None => Place::Disk(
                memory.spool_answer(answer).await.map_err(|error| {
                    tracing::debug!(%error, "an answer cannot wait on disk");
                    Error::NoRoomForAnswer
                })?,
                Arc::clone(memory),
            ),
        };
        Ok(ParkedAnswer { place, bytes, given: 0 })
    }
}

impl ParkedAnswer {
    /// Each is a copy, so it keeps no more alive than itself.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        let range = self.given..self.bytes.min(self.given + PIECE_BYTES);
        if range.is_empty() {
            return Ok(None);
        }
        let piece = match &self.place {
            Place::Memory { answer, .. } => {
                answer[range.start as usize..range.end as usize].to_vec()
            }
            Place::Disk(spool, memory) => {
                let spool = spool.clone();
                memory.move_piece(move || spool.read(range)).await?
            }
        };
        self.given += piece.len() as u64;
        Ok(Some(piece.into()))
    }
}
