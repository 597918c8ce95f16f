//! A sparse, bounded index of a log, filled by the writer and by readers as they seek.

use super::frame::Point;
use crate::time::ClockTime;

/// The least distance between two points, so about the most that a seek near the end reads.
pub const SPACING_BYTES: u64 = 32 << 10;
const MAX_POINTS: usize = 512;
/// Most seeks are near the end, so the newest points are never thinned out.
const DENSE_POINTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// The first frame that is retained.
    Start,
    Frame(u64),
    /// The frame that holds this item.
    Item(u64),
    /// The first retained frame at or after this time.
    Time(ClockTime),
}

impl Seek {
    /// Whether the frame that is sought lies before this point.
    pub(super) fn is_before(self, point: &Point) -> bool {
        match self {
            Self::Start => true,
            Self::Frame(frame) => frame < point.position.frame,
            Self::Item(item) => item < point.position.item,
            Self::Time(time) => time <= point.time,
        }
    }
}

/// Points in frame order. Each lies directly before a frame, and so in that frame's segment.
#[derive(Default)]
pub struct Index(Vec<Point>);

impl Index {
    pub fn add(&mut self, point: Point) {
        let Err(slot) = self.0.binary_search_by_key(&point.position, |known| known.position) else {
            return;
        };
        self.0.insert(slot, point);
        if self.0.len() > MAX_POINTS {
            let mut number = 0;
            self.0.retain(|_| {
                number += 1;
                number % 2 == 1 || number > MAX_POINTS - DENSE_POINTS
            });
        }
    }

    /// The last point that is not past the frame sought.
    pub fn nearest(&self, seek: Seek) -> Option<Point> {
        self.0[..self.0.partition_point(|point| !seek.is_before(point))].last().copied()
    }

    pub fn keep(&mut self, frames: std::ops::Range<u64>) {
        self.0.retain(|point| frames.contains(&point.position.frame));
    }

    pub fn forget(&mut self, frames: std::ops::Range<u64>) {
        self.0.retain(|point| !frames.contains(&point.position.frame));
    }

    #[cfg(test)]
    pub fn points(&self) -> usize {
        self.0.len()
    }
}
