//! Short-lived copies of small values, many to one allocation.

use bytes::{Bytes, BytesMut};

const BLOCK_BYTES: usize = 8 << 10;

/// A copy keeps its whole block, so none may outlive the others by much.
#[derive(Default)]
pub struct Arena(BytesMut);

impl Arena {
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() > BLOCK_BYTES / 8 {
            return Bytes::copy_from_slice(bytes);
        } else if bytes.len() > self.0.capacity() {
            self.0 = BytesMut::with_capacity(BLOCK_BYTES);
        }
        self.0.extend_from_slice(bytes);
        self.0.split().freeze()
    }
}
