//! Counts bytes for as long as they are held.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicU64>);

pub struct Charge {
    meter: Meter,
    bytes: u64,
}

impl Meter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        Charge { meter: self.clone(), bytes }
    }

    /// Replaces one holder's part of the count, and gives the count before.
    pub fn change(&self, from: u64, to: u64) -> u64 {
        self.0.fetch_add(to.wrapping_sub(from), Relaxed)
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) {
        self.meter.change(std::mem::replace(&mut self.bytes, bytes), bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
