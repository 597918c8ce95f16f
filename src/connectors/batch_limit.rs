//! How many items a sink puts in a batch, once the other side has refused one for its size.

#[derive(Clone, Copy, Debug)]
pub struct BatchLimit {
    pub items: u64,
    /// The size of the smallest batch that was refused.
    refused_bytes: usize,
}

impl Default for BatchLimit {
    fn default() -> Self {
        Self { items: u64::MAX, refused_bytes: usize::MAX }
    }
}

impl BatchLimit {
    pub fn note_refused(&mut self, items: u64, bytes: usize) {
        *self = Self { items: (items / 2).max(1), refused_bytes: self.refused_bytes.min(bytes) };
    }

    /// It grows again where there is room, so that a few large items do not slow all that follow.
    pub fn note_accepted(&mut self, items: u64, bytes: usize) {
        if items >= self.items && bytes < self.refused_bytes / 2 {
            self.items = self.items.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_only_while_twice_the_size_was_never_refused() {
        let mut limit = BatchLimit::default();
        limit.note_refused(8, 8000);
        for (bytes, items) in [(4000, 4), (400, 8), (3999, 16), (7998, 16)] {
            limit.note_accepted(limit.items, bytes);
            assert_eq!(limit.items, items);
        }
    }
}
