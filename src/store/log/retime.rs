//! Taking back the times that a wrong clock gave to a log's frames.

use std::path::Path;

use super::Log;
use super::frame::{HEADER_BYTES, Header};
use super::segment::{self, Segment};
use crate::store::StoreError;
use crate::store::disk::Disk;
use crate::store::error::Context;
use crate::time::ClockTime;

impl Log {
    /// Stores `latest` in place of every later time. Segments are replaced whole and oldest first, so
    /// after a crash the times are still in order. No other handle may be open.
    pub fn clamp_times(self, latest: ClockTime) -> Result<(), StoreError> {
        let (segments, end) = {
            let state = self.0.state.lock();
            (Vec::from(state.segments.clone()), state.appended)
        };
        let last_times = segments.iter().skip(1).map(|next| next.start.time).chain([end.time]);
        for (segment, _) in segments.iter().zip(last_times).filter(|(_, time)| *time > latest) {
            rewrite(&*self.0.disk, &self.0.folder, segment, latest)?;
        }
        Ok(())
    }
}

fn rewrite(
    disk: &dyn Disk,
    folder: &Path,
    segment: &Segment,
    latest: ClockTime,
) -> Result<(), StoreError> {
    let path = segment::path(folder, segment.first_frame());
    let mut bytes = disk.read(&path, 0, segment.bytes as usize).context("read", &path)?;
    let (mut offset, mut record) = (0, Vec::new());
    while let Some(rest) = bytes.get(offset..).filter(|rest| !rest.is_empty()) {
        let salt = if offset == 0 { 0 } else { segment.salt };
        let Some((header, meta)) = Header::decode(rest, salt, offset as u64) else {
            // The last sync mark may be torn, and zeros may follow it.
            if rest.iter().skip(HEADER_BYTES).all(|byte| *byte == 0) {
                break;
            }
            let reason = "a write's header is cut off or fails its checksum";
            return Err(StoreError::Damaged { file: path, offset: offset as u64, reason });
        };
        record.clear();
        Header { time: header.time.min(latest), ..header }.encode(
            meta,
            salt,
            offset as u64,
            &mut record,
        );
        bytes[offset..offset + record.len()].copy_from_slice(&record);
        offset = header.end(offset as u64).offset as usize;
    }
    let draft = path.with_extension("new");
    let replace = || {
        disk.remove(&draft)?;
        let file = disk.open(&draft)?;
        file.write(0, &bytes)?;
        file.sync()?;
        disk.rename(&draft, &path)?;
        disk.sync_folder(folder)
    };
    replace().context("rewrite", &path)
}
