//! Work for one thread, from many.

use std::sync::Arc;

use parking_lot::Mutex;

use super::signal::Signal;

/// It needs no bound of its own: each item stands for a request in memory, or for one query.
pub struct Queue<T> {
    /// `None` once it is closed.
    items: Mutex<Option<Vec<T>>>,
    pub signal: Arc<Signal>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self::raising(Arc::default())
    }
}

impl<T> Queue<T> {
    /// For a thread that also waits for something else.
    pub fn raising(signal: Arc<Signal>) -> Self {
        Self { items: Mutex::new(Some(Vec::new())), signal }
    }

    /// A closed queue drops the item.
    pub fn push(&self, item: T) {
        if let Some(items) = &mut *self.items.lock() {
            items.push(item);
        }
        self.signal.raise();
    }

    /// All that waits, or `None` if the queue is closed.
    pub fn take(&self) -> Option<Vec<T>> {
        self.items.lock().as_mut().map(std::mem::take)
    }

    /// Gives what was still waiting.
    pub fn close(&self) -> Vec<T> {
        let items = self.items.lock().take();
        self.signal.raise();
        items.unwrap_or_default()
    }
}
