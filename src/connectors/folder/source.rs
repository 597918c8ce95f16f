//! Reads the files of a folder, oldest first. The position has a key for each file that is there.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::file::{FilePiece, FileReader, PIECE_BYTES};
use super::listing::{Listed, Version, list};
use super::window::Mark;
use crate::connectors::driver::{Attempt, Trouble};
use crate::connectors::kinds::SourceKind;
use crate::connectors::root::{Folder, RootedPath};
use crate::connectors::source::{OpenSource, Outcome, Position, Source};
use crate::connectors::{Environment, settings};
use crate::event::DecodeOptions;
use crate::plan::Options;
use crate::service::{Appender, Piece, Unreadable};
use crate::wire::SourceSettings;

pub const SOURCE: SourceKind = SourceKind {
    fields: &["path", "max_files_per_trigger", "partition", "settle_time", "nulls"],
    configure,
};

const DEFAULT_FILES_PER_TRIGGER: u64 = 1000;
const DEFAULT_SETTLE_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How far a file server's clock may be behind. A file's own time is believed only beyond this.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
/// A file is forgotten only after this, so that a short loss of a mount makes nothing new.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// The value of a file's key.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Stored {
    mark: Mark,
    /// The version that was read to its end.
    finished: Option<Version>,
}

struct FolderSource {
    path: RootedPath,
    files_per_trigger: u64,
    settle_time: Duration,
    partition: Option<String>,
    nulls: Option<String>,
    files: BTreeMap<String, Known>,
    /// What the last listing found to read, and later triggers have not read yet.
    ready: VecDeque<Listed>,
    /// Since when each file that was written to lately has been as it is.
    unsettled: HashMap<String, (Version, Instant)>,
}

struct Known {
    stored: Stored,
    last_seen: Instant,
}

fn configure(
    settings: &SourceSettings,
    environment: &Environment,
    options: &mut Options<'_>,
) -> Option<OpenSource> {
    let files = options.positive("max_files_per_trigger", settings.max_files_per_trigger);
    let settle_time = settings::wait(options, "settle_time", &settings.settle_time);
    if settings.nulls.iter().flatten().any(|cell| cell.contains(',')) {
        options.fault("nulls", "must hold no comma");
    }
    let mut source = FolderSource {
        path: RootedPath::check(&settings.path, environment, options)?,
        files_per_trigger: files.unwrap_or(DEFAULT_FILES_PER_TRIGGER),
        settle_time: settle_time.unwrap_or(DEFAULT_SETTLE_TIME),
        partition: settings.partition.clone(),
        nulls: settings.nulls.as_ref().map(|cells| cells.join(",")),
        files: BTreeMap::new(),
        ready: VecDeque::new(),
        unsettled: HashMap::new(),
    };
    Some(Box::new(|_, position| {
        source.restore(position)?;
        Ok(Box::new(source))
    }))
}

impl Source for FolderSource {
    fn read(&mut self, attempt: &Attempt<'_>, stream: &mut Appender) -> Result<Outcome, Trouble> {
        let (began, folder) = (Instant::now(), self.path.open(false)?);
        if self.ready.is_empty() {
            self.look(&folder).map_err(|error| self.path.trouble("list", &error))?;
            self.forget(stream)?;
        }
        let count = self.files_per_trigger.min(self.ready.len() as u64);
        let files: Vec<Listed> = self.ready.drain(..count as usize).collect();
        let (Some(first), Some(last)) = (files.first(), files.last()) else {
            // Listing a large folder takes at most a twentieth of the time.
            let look_again_in = POLL_INTERVAL.max(20 * began.elapsed());
            return Ok(Outcome::Nothing { is_caught_up: self.unsettled.is_empty(), look_again_in });
        };
        for file in &files {
            self.read_file(&folder, file, attempt, stream)?;
        }
        let [start, end] = [first, last].map(|file| json!({"file": name_of(file)}));
        let bytes = files.iter().map(|file| file.version.size).sum();
        Ok(Outcome::Read { start, end, files: count, bytes })
    }

    fn lag(&self) -> Option<u64> {
        Some((self.ready.len() + self.unsettled.len()) as u64)
    }
}

impl FolderSource {
    fn restore(&mut self, position: Position) -> Result<(), Trouble> {
        for (name, value) in position {
            let stored = serde_json::from_str(&value)
                .map_err(|_| Trouble::Stop(format!("the position in `{name}` cannot be read")))?;
            self.files.insert(name, Known { stored, last_seen: Instant::now() });
        }
        Ok(())
    }

    fn look(&mut self, folder: &Folder) -> io::Result<()> {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.unsettled));
        let mut ready = Vec::new();
        list(folder, "".as_ref(), &mut |file| {
            let name = name_of(&file);
            if let Some(known) = self.files.get_mut(&name) {
                known.last_seen = now;
                if known.stored.finished == Some(file.version) {
                    return;
                }
            }
            let since = earlier.get(&name).filter(|(version, _)| *version == file.version);
            let since = since.map_or(now, |(_, since)| *since);
            let age = file.modified.elapsed().unwrap_or_default().saturating_sub(CLOCK_SKEW);
            if age.max(now - since) >= self.settle_time {
                ready.push(file);
            } else {
                self.unsettled.insert(name, (file.version, since));
            }
        })?;
        ready
            .sort_by(|left, right| (left.modified, &left.path).cmp(&(right.modified, &right.path)));
        self.ready = ready.into();
        Ok(())
    }

    fn forget(&mut self, stream: &mut Appender) -> Result<(), Trouble> {
        let gone = self.files.extract_if(.., |_, known| known.last_seen.elapsed() > FORGET_AFTER);
        let position: Vec<_> = gone.map(|(name, _)| (name, None)).collect();
        if !position.is_empty() {
            stream.append(Piece { position, ..Piece::default() }, &|_| String::new())?;
        }
        Ok(())
    }

    fn read_file(
        &mut self,
        folder: &Folder,
        listed: &Listed,
        attempt: &Attempt<'_>,
        stream: &mut Appender,
    ) -> Result<(), Trouble> {
        let name = name_of(listed);
        let mut stored = self.files.get(&name).map(|known| known.stored).unwrap_or_default();
        let failed = |error: io::Error| self.path.trouble(&format!("read `{name}` in"), &error);
        match open(folder, listed) {
            Ok(None) => return Ok(()),
            Ok(Some(file)) => {
                let field = stream.partition_field();
                let options = DecodeOptions {
                    partition: self.partition.as_deref(),
                    partition_field: field.as_deref(),
                    nulls: self.nulls.as_deref(),
                    skip_invalid: true,
                    limits: attempt.environment.limits,
                    ..DecodeOptions::default()
                };
                let mut reader =
                    resume(&name, &file, listed.version, options, stored.mark).map_err(failed)?;
                stored.finished = None;
                while stored.finished.is_none() {
                    if attempt.is_over() {
                        return Err(Trouble::retry("the read was given up"));
                    }
                    let piece = reader.next_piece().map_err(failed)?;
                    let finished = piece.is_last.then_some(listed.version);
                    stored = Stored { mark: reader.mark(), finished };
                    store(stream, &name, stored, piece)?;
                }
            }
            Err(error) if is_lasting(&error) => {
                let (place, detail) = (name.clone(), error.to_string());
                let unreadable = vec![Unreadable { place, detail, record: None }];
                stored.finished = Some(listed.version);
                store(stream, &name, stored, FilePiece { unreadable, ..FilePiece::default() })?;
            }
            Err(error) => return Err(failed(error)),
        }
        self.files.insert(name, Known { stored, last_seen: Instant::now() });
        Ok(())
    }
}

/// Its key. One that is not UTF-8 is escaped after a `/`, which no other key begins with.
fn name_of(file: &Listed) -> String {
    let escaped = || format!("/{}", file.path.as_os_str().as_encoded_bytes().escape_ascii());
    file.path.to_str().map_or_else(escaped, str::to_owned)
}

/// `None` if it has gone or changed since it was listed.
fn open(folder: &Folder, listed: &Listed) -> io::Result<Option<File>> {
    let mut steps = listed.path.iter();
    let name = steps.next_back().unwrap_or_default();
    let inner = steps.try_fold(None, |inner: Option<Folder>, step| {
        inner.as_ref().unwrap_or(folder).folder(step).map(Some)
    });
    let file = match inner.and_then(|inner| inner.as_ref().unwrap_or(folder).read_file(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((Version::of(&rustix::fs::fstat(&file)?) == listed.version).then_some(file))
}

/// Whether the fault is the entry's own, as opposed to the disk's. A socket gives `NXIO`.
fn is_lasting(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
        || rustix::io::Errno::from_io_error(error).is_none_or(|it| it == rustix::io::Errno::NXIO)
}

/// Goes on from the mark, or starts over if this is another file under the same name.
fn resume<'a>(
    name: &'a str,
    mut file: &'a File,
    version: Version,
    options: DecodeOptions<'a>,
    mark: Mark,
) -> io::Result<FileReader<'a>> {
    let mut reader = FileReader::open(name, file.take(version.size), options, PIECE_BYTES)?;
    if mark.bytes == 0 || reader.skip_to(mark)? {
        return Ok(reader);
    }
    file.rewind()?;
    FileReader::open(name, file.take(version.size), options, PIECE_BYTES)
}

fn store(
    stream: &mut Appender,
    name: &str,
    stored: Stored,
    piece: FilePiece,
) -> Result<(), Trouble> {
    let FilePiece { events, unreadable, .. } = piece;
    let before = stored.mark.events.saturating_sub(events.len() as u64);
    let position = vec![(name.to_owned(), Some(json!(stored).to_string()))];
    let place_of = |index: usize| format!("{name}, event {}", before + index as u64 + 1);
    Ok(stream.append(Piece { events, position, unreadable }, &place_of)?)
}
