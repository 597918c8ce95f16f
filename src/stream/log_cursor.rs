//! Reads a stream's frames by number, with no seek while they follow one another.

use super::Stream;
use crate::base::Error;
use crate::store::{Frame, LogReader, Seek};

/// Passing so many frames is cheaper than a seek.
const MOST_PASSED: u64 = 4;

/// A reader, and the number of the frame that it stands before.
#[derive(Default)]
pub struct LogCursor(Option<(u64, LogReader)>);

impl LogCursor {
    pub fn frame(&mut self, stream: &Stream, number: u64) -> Result<Option<Frame>, Error> {
        let mut reader = match self.0.take() {
            Some((next, mut reader)) if (next..=next + MOST_PASSED).contains(&number) => {
                for _ in next..number {
                    if reader.next_header().map_err(|error| stream.report(error))?.is_none() {
                        return Ok(None);
                    }
                }
                reader
            }
            _ => stream.events()?.log.reader(Seek::Frame(number)),
        };
        let frame = reader.next_frame().map_err(|error| stream.report(error))?;
        self.0 = frame.is_some().then_some((number + 1, reader));
        Ok(frame)
    }
}
