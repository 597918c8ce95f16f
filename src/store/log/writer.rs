//! Every change to a log, and how each is undone when the disk fails.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::direct::DirectWriter;
use super::frame::{HEADER_BYTES, NewFrame, Point, Position};
use super::index::SPACING_BYTES;
use super::segment::{self, Segment, encode_mark_before, write_mark, write_mark_aside};
use super::{LogInner, Visibility};
use crate::store::StoreError;
use crate::store::disk::{DiskFile, parent};
use crate::store::error::Context;

#[derive(Default)]
pub struct Writer {
    /// Open from a write until its sync, since a descriptor opened later might miss its error.
    file: Option<Box<dyn DiskFile>>,
    /// Only while the log is busy. `file` then stays open too.
    direct: Option<Box<DirectWriter>>,
    /// Of frames that need not be cached, since the last review or read.
    syncs: u32,
    /// A failed roll may have left the next segment on disk, so the open one must not grow.
    must_roll: bool,
    /// The offset of the last point given to the index.
    indexed_offset: u64,
    /// Dropped from the log, but its file may still be there.
    unremoved: Option<Segment>,
    is_folder_settled: bool,
}

/// The end of the open segment.
struct Tail {
    segment: Segment,
    path: PathBuf,
    appended: Point,
    synced: Point,
}

impl Tail {
    fn of(log: &LogInner) -> Option<Self> {
        let state = log.state.lock();
        let segment = *state.segments.back()?;
        let path = segment::path(&log.folder, segment.first_frame());
        Some(Self { segment, path, appended: state.appended, synced: state.synced })
    }

    fn is_synced(&self) -> bool {
        self.appended.position == self.synced.position
    }

    fn is_empty(&self) -> bool {
        self.appended.position == self.segment.start.position
    }
}

impl Writer {
    pub fn append(
        &mut self,
        log: &LogInner,
        frames: &[NewFrame],
        is_uncached: bool,
    ) -> Result<Position, StoreError> {
        if frames.is_empty() {
            return Ok(log.state.lock().appended.position);
        }
        let tail = self.tail_with_room(log)?;
        if tail.is_synced() {
            self.choose_way(log, &tail, is_uncached);
        }
        let mut landmarks = Vec::new();
        let end = match self.write(log, &tail, frames, &mut landmarks) {
            Ok(end) => end,
            Err(error) => {
                self.direct = None;
                log.state.lock().is_in_doubt |= self.file.is_some();
                self.repair(log)?;
                return Err(error);
            }
        };
        let mut state = log.state.lock();
        state.set_appended(end);
        landmarks.into_iter().for_each(|point| state.index.add(point));
        Ok(tail.appended.position)
    }

    /// In one write, but for parts, which pass through memory one at a time. Gives the new end.
    fn write(
        &mut self,
        log: &LogInner,
        tail: &Tail,
        frames: &[NewFrame],
        landmarks: &mut Vec<Point>,
    ) -> Result<Point, StoreError> {
        let size =
            |frame: &NewFrame| HEADER_BYTES + frame.meta.len() + frame.payload.stored_bytes();
        let (mut bytes, mut end) = (Vec::new(), tail.appended);
        for run in frames.split_inclusive(|frame| frame.payload.is_part()) {
            bytes.clear();
            bytes.reserve(HEADER_BYTES + run.iter().map(size).sum::<usize>());
            if end == tail.appended && tail.is_synced() {
                encode_mark_before(tail.synced, tail.segment.salt, &mut bytes);
            }
            let offset = end.offset - bytes.len() as u64;
            for frame in run {
                if end.offset.abs_diff(self.indexed_offset) >= SPACING_BYTES {
                    self.indexed_offset = end.offset;
                    landmarks.push(end);
                }
                end = frame.encode(end, tail.segment.salt, &mut bytes)?;
            }
            self.open(log, tail).context("open", &tail.path)?;
            let written = match &mut self.direct {
                Some(direct) => {
                    debug_assert_eq!(direct.end(), offset);
                    direct.append(&bytes)
                }
                None => self.open(log, tail).and_then(|file| file.write(offset, &bytes)),
            };
            written.context("write", &tail.path)?;
        }
        Ok(end)
    }

    /// Begins or ends direct writes, before the first append after a sync.
    fn choose_way(&mut self, log: &LogInner, tail: &Tail, is_uncached: bool) {
        let was_read = std::mem::take(&mut log.state.lock().was_read);
        if was_read || !is_uncached || log.options.visibility != Visibility::Synced {
            self.syncs = 0;
            return self.rest(log);
        }
        self.syncs = self.syncs.saturating_add(1);
        if self.direct.is_none() && self.syncs >= log.options.busy_syncs {
            let mark = tail.synced.offset - HEADER_BYTES as u64;
            match DirectWriter::open(&*log.disk, &log.folder, &tail.segment, mark) {
                Ok(direct) => self.direct = Some(Box::new(direct)),
                Err(_) => self.syncs = 0,
            }
        }
    }

    pub fn review(&mut self, log: &LogInner) -> bool {
        if std::mem::take(&mut self.syncs) <= log.options.busy_syncs / 4 {
            self.rest(log);
        }
        self.direct.is_some()
    }

    /// Ends direct writes, unless frames wait for their sync. If a step fails, the files are as a
    /// crash could have left them.
    pub fn rest(&mut self, log: &LogInner) {
        let tail = self.direct.as_ref().and_then(|_| Tail::of(log));
        let Some(tail) = tail.filter(Tail::is_synced) else { return };
        self.direct = None;
        let Some(file) = self.file.take() else { return };
        let before = Point { offset: tail.synced.offset - HEADER_BYTES as u64, ..tail.synced };
        let end = write_mark(&*file, before, tail.segment.salt);
        let _ = file.truncate(end.offset);
        let _ = log.disk.remove(&segment::mark_path(&log.folder));
    }

    fn tail_with_room(&mut self, log: &LogInner) -> Result<Tail, StoreError> {
        self.repair(log)?;
        let Some(tail) = Tail::of(log) else {
            let disk = &log.disk;
            disk.create_folder(&log.folder)
                .and_then(|()| disk.sync_folder(parent(&log.folder)))
                .context("create", &log.folder)?;
            return self.start_segment(log);
        };
        self.settle_folder(log)?;
        // Rolling syncs, which must not show half of a group that is committed together.
        let may_sync = tail.is_synced() || log.options.visibility == Visibility::Appended;
        let is_full = tail.appended.offset >= log.options.segment_bytes && !tail.is_empty();
        if self.must_roll || (is_full && may_sync) {
            self.sync(log)?;
            return self.start_segment(log);
        }
        Ok(tail)
    }

    pub fn sync(&mut self, log: &LogInner) -> Result<(), StoreError> {
        self.repair(log)?;
        let Some(tail) = Tail::of(log).filter(|tail| !tail.is_synced()) else {
            return Ok(());
        };
        if let Err(cause) = self.open(log, &tail).and_then(DiskFile::sync) {
            self.direct = None;
            Self::drop_unsynced(log);
            self.repair(log)?;
            return Err(cause).context("sync", &tail.path);
        }
        self.finish_sync(log, &tail);
        Ok(())
    }

    fn finish_sync(&mut self, log: &LogInner, tail: &Tail) {
        let (point, salt) = (tail.appended, tail.segment.salt);
        let end = match &self.direct {
            Some(direct) => write_mark_aside(&*direct.mark_file, point, salt),
            None => match self.file.take() {
                Some(file) if !tail.is_synced() => write_mark(&*file, point, salt),
                _ => point,
            },
        };
        let mut state = log.state.lock();
        if !tail.is_synced() {
            state.is_mark_aside = self.direct.is_some();
        }
        state.set_appended(end);
        state.synced = end;
    }

    /// After a failed sync the kernel may never write those pages, whatever later syncs say.
    fn drop_unsynced(log: &LogInner) {
        let mut state = log.state.lock();
        let synced = state.synced;
        state.set_appended(synced);
        state.index.keep(0..synced.position.frame);
        state.rollbacks += 1;
        state.is_in_doubt = true;
    }

    /// Durably cuts the file back to the frames that the log still counts.
    pub fn repair(&mut self, log: &LogInner) -> Result<(), StoreError> {
        {
            let state = log.state.lock();
            if state.is_deleted {
                return Err(StoreError::Deleted);
            }
            if !state.is_in_doubt {
                return Ok(());
            }
        }
        let Some(tail) = Tail::of(log) else { return Ok(()) };
        let cut = self.open(log, &tail).and_then(|file| {
            file.truncate(tail.appended.offset)?;
            file.sync()
        });
        if let Err(cause) = cut {
            Self::drop_unsynced(log);
            return Err(StoreError::InDoubt { file: tail.path, cause: Arc::new(cause) });
        }
        self.finish_sync(log, &tail);
        log.state.lock().is_in_doubt = false;
        Ok(())
    }

    pub fn roll(&mut self, log: &LogInner) -> Result<(), StoreError> {
        self.sync(log)?;
        if Tail::of(log).is_some_and(|tail| !tail.is_empty()) {
            self.start_segment(log)?;
        }
        Ok(())
    }

    /// Everything appended must be synced.
    fn start_segment(&mut self, log: &LogInner) -> Result<Tail, StoreError> {
        // A log that is busy stays so in its next segment.
        if self.direct.is_some() {
            self.syncs = self.syncs.max(log.options.busy_syncs);
        }
        self.rest(log);
        let point = log.state.lock().synced;
        let path = segment::path(&log.folder, point.position.frame);
        self.must_roll = true;
        let segment = Segment::create(&*log.disk, &log.folder, point).context("create", &path)?;
        self.must_roll = false;
        self.is_folder_settled = true;
        self.indexed_offset = 0;
        let end = Point { offset: segment.bytes, ..segment.start };
        let mut state = log.state.lock();
        state.segments.push_back(segment);
        (state.appended, state.synced) = (end, end);
        Ok(Tail { segment, path, appended: end, synced: end })
    }

    pub fn drop_before(&mut self, log: &LogInner, frame: u64) -> Result<u64, StoreError> {
        if log.state.lock().is_deleted {
            return Err(StoreError::Deleted);
        }
        let logs = parent(&log.folder);
        let _no_backup = log.disk.exclude_backup(logs, false).ok_or(StoreError::BackingUp)?;
        // Closed segments go first, since on a full disk they make the room that rolling needs.
        let mut freed = self.drop_closed_before(log, frame)?;
        if Tail::of(log).is_some_and(|tail| tail.appended.position.frame <= frame) {
            self.roll(log)?;
            freed += self.drop_closed_before(log, frame)?;
        }
        Ok(freed)
    }

    /// Oldest first and synced one by one, so that no crash leaves a hole.
    fn drop_closed_before(&mut self, log: &LogInner, frame: u64) -> Result<u64, StoreError> {
        let mut freed = 0;
        loop {
            if let Some(dropped) = self.unremoved {
                self.settle_folder(log)?;
                let path = segment::path(&log.folder, dropped.first_frame());
                let removed = log.disk.remove(&path);
                removed
                    .and_then(|()| log.disk.sync_folder(&log.folder))
                    .context("remove", &path)?;
                self.unremoved = None;
                freed += dropped.bytes;
            }
            let mut state = log.state.lock();
            let next_start = state.segments.get(1).map(Segment::first_frame);
            let Some(next_start) = next_start.filter(|start| *start <= frame) else {
                return Ok(freed);
            };
            self.unremoved = state.segments.pop_front();
            state.index.keep(next_start..u64::MAX);
        }
    }

    /// A file that a killed process removed could still come back after a power cut.
    fn settle_folder(&mut self, log: &LogInner) -> Result<(), StoreError> {
        if !self.is_folder_settled {
            log.disk.sync_folder(&log.folder).context("sync", &log.folder)?;
            self.is_folder_settled = true;
        }
        Ok(())
    }

    fn open(&mut self, log: &LogInner, tail: &Tail) -> io::Result<&(dyn DiskFile + 'static)> {
        let file = self.file.take().map_or_else(|| log.disk.open(&tail.path), Ok)?;
        Ok(&**self.file.insert(file))
    }
}
