//! Where a file's bytes come from.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Flow;
use crate::event::input::compression::decompressed;

/// The most that a supply gives at once.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Bytes that are not compressed.
pub trait Supply: Send {
    /// Adds to `bytes` if it gives [`Flow::More`], and perhaps before an error.
    fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<Flow>;

    /// The same bytes from their start. A pipe cannot give that.
    fn again(&self) -> Option<Box<dyn Supply>>;
}

/// A part of a regular file, plain or compressed.
pub struct Regular {
    extent: Extent,
    at_end: Flow,
    /// Made at the first read, so that files which wait their turn hold no buffers.
    bytes: Option<Box<dyn Read + Send>>,
}

/// It has a position of its own, so that others may read the file elsewhere.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    /// What is left to read.
    range: Range<u64>,
    on_read: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

impl Regular {
    /// `at_end` is [`Flow::Paused`] if the file's writer may not be done.
    pub fn new(file: Arc<File>, range: Range<u64>, at_end: Flow) -> Self {
        Self { extent: Extent::new(file, range), at_end, bytes: None }
    }

    /// `on_read` gets the number of the file's bytes that each read took.
    pub fn watched(mut self, on_read: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.extent.on_read = Some(Arc::new(on_read));
        self
    }
}

impl Supply for Regular {
    fn read(&mut self, into: &mut Vec<u8>) -> io::Result<Flow> {
        let bytes = match &mut self.bytes {
            Some(bytes) => bytes,
            None => self.bytes.insert(decompressed(self.extent.clone())?),
        };
        let read = bytes.take(CHUNK_BYTES as u64).read_to_end(into)?;
        Ok(if read == 0 { self.at_end } else { Flow::More })
    }

    fn again(&self) -> Option<Box<dyn Supply>> {
        let Extent { file, range, .. } = self.extent.clone();
        Some(Box::new(Self::new(file, range, self.at_end)))
    }
}

impl Extent {
    pub fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, start: range.start, range, on_read: None }
    }
}

/// Its bytes as they are, even if they look compressed.
impl Supply for Extent {
    fn read(&mut self, into: &mut Vec<u8>) -> io::Result<Flow> {
        let read = self.take(CHUNK_BYTES as u64).read_to_end(into)?;
        Ok(if read == 0 { Flow::Ended } else { Flow::More })
    }

    fn again(&self) -> Option<Box<dyn Supply>> {
        Some(Box::new(Self::new(Arc::clone(&self.file), self.start..self.range.end)))
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.range.end - self.range.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..length], self.range.start)?;
        self.range.start += read as u64;
        self.on_read.iter().for_each(|on_read| on_read(read as u64));
        Ok(read)
    }
}
