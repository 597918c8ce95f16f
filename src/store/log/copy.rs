//! Copying a log that another process may be appending to.

use std::path::Path;

use super::frame::Point;
use super::recovery::{find_end, find_segments};
use super::segment::{self, Segment, Walk, write_mark};
use crate::store::StoreError;
use crate::store::disk::{Disk, copy_bytes};
use crate::store::error::Context;

/// A copy stops at the first frame that is past either bound.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub frames: u64,
    pub last_place: u64,
}

/// Copies the frames before the cut, checking each. The source must lose no segment meanwhile.
pub fn copy_log(disk: &dyn Disk, from: &Path, to: &Path, cut: Cut) -> Result<u64, StoreError> {
    let segments = find_segments(disk, from)?;
    let Some(last) = segments.last() else { return Ok(0) };
    let frames = find_end(disk, from, last)?.1.position.frame.min(cut.frames);
    disk.create_folder(to).context("create", to)?;
    let mut bytes = 0;
    for (index, segment) in segments.iter().enumerate() {
        let next = segments.get(index + 1).map_or(u64::MAX, Segment::first_frame);
        let end = check(disk, from, segment, Cut { frames: frames.min(next), ..cut })?;
        let [source, target] = [from, to].map(|log| segment::path(log, segment.first_frame()));
        let copied = disk.open(&target).and_then(|file| {
            copy_bytes(disk, &source, &*file, end.offset)?;
            bytes += write_mark(&*file, end, segment.salt).offset;
            file.sync()
        });
        copied.context("copy to", &target)?;
        if end.position.frame < next {
            break;
        }
    }
    disk.sync_folder(to).context("sync", to)?;
    Ok(bytes)
}

/// The point after the segment's last frame before the cut.
fn check(disk: &dyn Disk, log: &Path, segment: &Segment, cut: Cut) -> Result<Point, StoreError> {
    let mut walk = Walk::new(log, segment, segment.start);
    let mut end = walk.point;
    while end.position.frame < cut.frames {
        let record = walk.peek(disk)?;
        if record.header.place > cut.last_place {
            break;
        }
        walk.payload(disk, &record)?;
        walk.pass(&record);
        end = walk.point;
    }
    Ok(end)
}
