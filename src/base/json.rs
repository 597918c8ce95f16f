//! Pieces of the JSON that records, results, rejects and table rows are served as.

use crate::engine::Window;
use crate::time::Timestamp;

pub fn number(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn time(time: Option<Timestamp>, out: &mut Vec<u8>) {
    let Some(time) = time else { return out.extend_from_slice(b"null") };
    out.push(b'"');
    time.write_rfc3339(out);
    out.push(b'"');
}

pub fn window(window: Option<Window>, out: &mut Vec<u8>) {
    let Some(window) = window else { return out.extend_from_slice(b"null") };
    out.extend_from_slice(br#"{"start":"#);
    time(Some(window.start), out);
    out.extend_from_slice(br#","end":"#);
    time(Some(window.end), out);
    out.push(b'}');
}

/// A JSON array under construction.
pub struct Array(Vec<u8>);

impl Array {
    pub fn new() -> Self {
        Self(vec![b'['])
    }

    /// Where to write one more element.
    pub fn element(&mut self) -> &mut Vec<u8> {
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        &mut self.0
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b']');
        self.0
    }
}
