//! Variance and standard deviation.

use serde::{Deserialize, Serialize};

use crate::plan::AggregateFunction as Function;

/// Kept as distances from the mean (Welford's method, with Chan's rule to merge). A sum of squares
/// would lose every digit when large values lie close together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    mean: f64,
    squared_distances: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.count = self.count.saturating_add(1);
        let distance = value - self.mean;
        self.mean += distance / self.count as f64;
        self.squared_distances += distance * (value - self.mean);
    }

    pub fn merge(&mut self, other: &Self) {
        let count = self.count.saturating_add(other.count);
        let share = other.count as f64 / count as f64;
        let distance = other.mean - self.mean;
        self.squared_distances +=
            other.squared_distances + distance * distance * self.count as f64 * share;
        self.mean += distance * share;
        self.count = count;
    }

    /// `None` for a sample of one.
    pub fn finish(&self, function: Function) -> Option<f64> {
        let is_sample = matches!(function, Function::VarSamp | Function::StddevSamp);
        let degrees_of_freedom = self.count.saturating_sub(u64::from(is_sample));
        if degrees_of_freedom == 0 {
            return None;
        }
        let variance = self.squared_distances / degrees_of_freedom as f64;
        let is_deviation = matches!(function, Function::StddevPop | Function::StddevSamp);
        Some(if is_deviation { variance.sqrt() } else { variance })
    }
}
