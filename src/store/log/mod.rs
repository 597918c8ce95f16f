//! An append-only log of checksummed frames in segment files, with one writer and many readers.

mod anchors;
mod compress;
mod copy;
mod direct;
mod frame;
mod id;
mod index;
mod reader;
mod recovery;
mod retime;
mod rewrite;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::compress::Repeats;
pub use self::copy::{Cut, copy_log};
use self::frame::Point;
pub use self::frame::{Frame, FrameHeader, NewFrame, Payload, Position};
pub use self::id::LogId;
use self::index::Index;
pub use self::index::Seek;
pub use self::reader::LogReader;
pub use self::rewrite::Revision;
use self::segment::Segment;
use self::writer::Writer;
use super::StoreError;
use super::disk::{Disk, parent};
use super::error::Context;
use crate::time::ClockTime;

/// When readers get to see a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Synced,
    /// For frames that a replay would give again if they were lost.
    Appended,
}

#[derive(Clone, Copy, Debug)]
pub struct LogOptions {
    pub visibility: Visibility,
    /// A segment takes no more appends once it is this large.
    pub segment_bytes: u64,
    /// So many syncs between two reviews make a log busy: see [`Log::review`].
    pub busy_syncs: u32,
}

impl LogOptions {
    pub const SYNCED: Self =
        Self { visibility: Visibility::Synced, segment_bytes: 32 << 20, busy_syncs: 64 };
    pub const APPENDED: Self = Self { visibility: Visibility::Appended, ..Self::SYNCED };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentInfo {
    pub start: Position,
    pub end: Position,
    pub bytes: u64,
    pub last_time: ClockTime,
}

/// A handle to a log. It holds a file open only while there are frames to sync, or it is busy.
#[derive(Clone)]
pub struct Log(Arc<LogInner>);

struct LogInner {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    options: LogOptions,
    /// Held for the whole of each change. Taken before `state`.
    writer: Mutex<Writer>,
    /// Held during no I/O but a rename, so readers do not wait for a sync.
    state: Mutex<State>,
}

struct State {
    segments: VecDeque<Segment>,
    appended: Point,
    /// Directly after a sync mark.
    synced: Point,
    index: Index,
    /// How often unsynced frames were dropped, or a segment was rewritten. When it changes, a reader
    /// finds its frame again.
    rollbacks: u64,
    /// The file may hold bytes past `appended` that could not be cut yet.
    is_in_doubt: bool,
    is_deleted: bool,
    /// The sync mark before `synced` may not be in the segment yet.
    is_mark_aside: bool,
    /// Since the writer last looked.
    was_read: bool,
    /// The segments that begin before this frame have been dropped from the page cache.
    uncached_before: u64,
}

impl State {
    fn start(&self) -> Position {
        self.segments.front().map_or(self.appended, |segment| segment.start).position
    }

    fn visible(&self, options: LogOptions) -> Point {
        match options.visibility {
            Visibility::Synced => self.synced,
            Visibility::Appended => self.appended,
        }
    }

    fn set_appended(&mut self, point: Point) {
        self.appended = point;
        if let Some(open) = self.segments.back_mut() {
            open.bytes = point.offset;
        }
    }
}

impl Log {
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        options: LogOptions,
    ) -> Result<Self, StoreError> {
        let (segments, end) = recovery::recover(&*disk, &folder)?;
        Ok(Self::new(disk, folder, options, segments, end))
    }

    /// The whole frames that another process has written so far. It changes no file.
    pub(super) fn look(disk: Arc<dyn Disk>, folder: PathBuf) -> Result<Self, StoreError> {
        let segments = recovery::find_segments(&*disk, &folder)?;
        let end = match segments.last() {
            Some(last) => recovery::find_end(&*disk, &folder, last)?.1,
            None => Point::ORIGIN,
        };
        Ok(Self::new(disk, folder, LogOptions::SYNCED, segments, end))
    }

    fn new(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        options: LogOptions,
        segments: Vec<Segment>,
        end: Point,
    ) -> Self {
        let state = Mutex::new(State {
            segments: segments.into(),
            appended: end,
            synced: end,
            index: Index::default(),
            rollbacks: 0,
            is_in_doubt: false,
            is_deleted: false,
            is_mark_aside: false,
            was_read: false,
            uncached_before: 0,
        });
        Self(Arc::new(LogInner { disk, folder, options, writer: Mutex::default(), state }))
    }

    /// Adds all the frames or none, and gives the position of the first. The last is no part.
    ///
    /// Under [`Visibility::Appended`] this may sync in order to roll, and fail as a sync does.
    pub fn append(&self, frames: &[NewFrame<'_>]) -> Result<Position, StoreError> {
        self.0.writer.lock().append(&self.0, frames, false)
    }

    /// The same, for frames that their readers get in another way. While the log is busy and nobody
    /// reads it, they go past the page cache. The caller must then see to [`Log::review`].
    pub fn append_uncached(&self, frames: &[NewFrame<'_>]) -> Result<Position, StoreError> {
        self.0.writer.lock().append(&self.0, frames, true)
    }

    /// Call about twice a second after a write, for as long as it says that the log is busy. One
    /// that no longer is closes its files.
    pub fn review(&self) -> bool {
        self.0.writer.lock().review(&self.0)
    }

    /// Ends its being busy at once, so that its file ends with a sync mark.
    pub fn rest(&self) {
        self.0.writer.lock().rest(&self.0);
    }

    /// If it fails, every unsynced frame is dropped and the log goes on from the last good sync.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.0.writer.lock().sync(&self.0)
    }

    /// Whether frames that were refused might come back after a crash.
    pub fn is_in_doubt(&self) -> bool {
        self.0.state.lock().is_in_doubt
    }

    /// Ends the doubt, if there is any. Every other change tries this first.
    pub fn repair(&self) -> Result<(), StoreError> {
        self.0.writer.lock().repair(&self.0)
    }

    /// Syncs, and starts a new segment unless the open one is empty.
    pub fn roll(&self) -> Result<(), StoreError> {
        self.0.writer.lock().roll(&self.0)
    }

    /// Removes the segments that end at or before `frame`, the open one too, and gives their size.
    pub fn drop_before(&self, frame: u64) -> Result<u64, StoreError> {
        self.0.writer.lock().drop_before(&self.0, frame)
    }

    /// Lets the kernel reuse the pages of the segments that end at or before `frame`. The log then
    /// pushes no state out of the page cache, and a write needs no fresh page, which is slow to get.
    pub fn uncache_before(&self, frame: u64) {
        let mut state = self.0.state.lock();
        let is_done = |it: &Segment| it.first_frame() < state.uncached_before;
        let rest = state.segments.range(state.segments.partition_point(is_done)..);
        let starts = Vec::from_iter(rest.map(Segment::first_frame).take_while(|it| *it <= frame));
        let Some((first_kept, passed)) = starts.split_last() else { return };
        state.uncached_before = *first_kept;
        drop(state);
        for start in passed {
            self.0.disk.uncache(&segment::path(&self.0.folder, *start));
        }
    }

    pub fn delete(&self) -> Result<(), StoreError> {
        let mut writer = self.0.writer.lock();
        *writer = Writer::default();
        self.0.state.lock().is_deleted = true;
        remove_files(&*self.0.disk, &self.0.folder)
    }

    pub fn reader(&self, seek: Seek) -> LogReader {
        LogReader::new(Arc::clone(&self.0), seek)
    }

    /// The first frame that is retained.
    pub fn start(&self) -> Position {
        self.0.state.lock().start()
    }

    /// After the last frame that readers can see.
    pub fn end(&self) -> Position {
        self.0.state.lock().visible(self.0.options).position
    }

    #[cfg(test)]
    pub fn appended_end(&self) -> Position {
        self.0.state.lock().appended.position
    }

    pub fn synced_end(&self) -> Position {
        self.0.state.lock().synced.position
    }

    /// The time and place of the last visible frame, even if retention has removed it.
    pub fn last_stamp(&self) -> Option<(ClockTime, u64)> {
        let end = self.0.state.lock().visible(self.0.options);
        (end.position.frame > 0).then_some((end.time, end.place))
    }

    pub fn bytes(&self) -> u64 {
        self.0.state.lock().segments.iter().map(|segment| segment.bytes).sum()
    }

    /// The segments that hold frames, oldest first.
    pub fn segments(&self) -> Vec<SegmentInfo> {
        let state = self.0.state.lock();
        let ends = state.segments.iter().skip(1).map(|next| next.start);
        (state.segments.iter().zip(ends.chain([state.visible(self.0.options)])))
            .filter(|(segment, end)| segment.start.position < end.position)
            .map(|(segment, end)| SegmentInfo {
                start: segment.start.position,
                end: end.position,
                bytes: segment.bytes,
                last_time: end.time,
            })
            .collect()
    }
}

/// Not synced: a log that comes back after a crash is one that nothing refers to.
pub(super) fn remove_files(disk: &dyn Disk, folder: &Path) -> Result<(), StoreError> {
    let _no_backup = disk.exclude_backup(parent(folder), false).ok_or(StoreError::BackingUp)?;
    disk.remove(folder).context("remove", folder)
}
