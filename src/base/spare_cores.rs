//! Bounds the threads that queries borrow for work beside their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

/// How many more threads may start. There are none where one thread does all the work.
#[derive(Default)]
pub struct SpareCores(AtomicUsize);

pub struct Loan(Arc<SpareCores>);

impl SpareCores {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    pub fn borrow(self: &Arc<Self>) -> Option<Loan> {
        let taken = self.0.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        taken.ok().map(|_| Loan(Arc::clone(self)))
    }
}

impl Loan {
    /// The core is given back when the work ends.
    pub fn spawn<T: Send + 'static>(
        self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<JoinHandle<T>> {
        let work = move || {
            let _loan = self;
            work()
        };
        thread::Builder::new().name(name.to_owned()).spawn(work).ok()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.add(1);
    }
}
