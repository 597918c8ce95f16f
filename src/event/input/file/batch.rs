//! A command's batches of a file, and messages that name the file and its line.

use std::sync::Arc;

use super::{FileOptions, FilePiece, FileReader, Flow, Supply};
use crate::event::{DecodeError, Events};

/// Where the server's message about a request would mislead someone who gave a file.
const WORDING: [(&str, &str); 3] = [
    ("or post bare events to the stream's /events", "or leave out --input-format"),
    ("; send a bare event as application/json", "; for bare events, leave out --input-format"),
    ("send fewer events in one request", "lower --batch-bytes"),
];

/// Why a file cannot be read, with its name and the line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

impl FileError {
    pub fn new(file: &str, line: Option<u64>, detail: &str) -> Self {
        let reword = |text: String, (request, file): &(&str, &str)| text.replace(request, file);
        let detail = WORDING.iter().fold(detail.to_owned(), reword);
        Self(match line {
            Some(line) => format!("{file}, line {line}: {detail}"),
            None => format!("{file}: {detail}"),
        })
    }

    fn of(file: &str, error: &DecodeError) -> Self {
        Self::new(file, error.line().map(|line| line as u64), &error.without_line())
    }

    /// For a message that may start with `line N` or `record N`. `line_of` takes that N.
    fn moved(file: &str, message: &str, line_of: impl Fn(u64) -> Option<u64>) -> Self {
        let place = || {
            let rest = message.strip_prefix("line ").or(message.strip_prefix("record "))?;
            let (number, rest) = rest.split_at(rest.find([':', ' '])?);
            let detail = rest.strip_prefix(": ").map_or(format!("the record{rest}"), Into::into);
            Some(Self::new(file, Some(line_of(number.parse().ok()?)?), &detail))
        };
        place().unwrap_or_else(|| Self::new(file, None, message))
    }
}

pub struct BatchReader {
    name: Arc<str>,
    /// `None` after the end.
    reader: Option<FileReader>,
    /// Comes after the events before it.
    failure: Option<FileError>,
}

impl BatchReader {
    pub fn new(
        name: &str,
        supply: Box<dyn Supply>,
        options: FileOptions,
    ) -> Result<Self, FileError> {
        let reader =
            FileReader::new(supply, options).map_err(|error| FileError::of(name, &error))?;
        Ok(Self { name: name.into(), reader: Some(reader), failure: None })
    }

    /// `None` at the end. A batch may be empty, as when the supply has paused.
    ///
    /// # Errors
    /// At the first thing that cannot be read or skipped, once the events before it were given.
    pub fn next_batch(&mut self) -> Result<Option<(Events, FileBatch)>, FileError> {
        let (name, Some(reader)) = (&self.name, &mut self.reader) else {
            return self.failure.take().map_or(Ok(None), Err);
        };
        let piece = reader.next_piece();
        self.reader.take_if(|_| !piece.as_ref().is_ok_and(|piece| piece.flow != Flow::Ended));
        let FilePiece { decoded, flow, refusal } = piece
            .map_err(|error| FileError::new(name, None, &format!("it cannot be read: {error}")))?;
        self.failure = refusal.map(|refusal| FileError::of(name, &refusal));
        let skipped = decoded.skipped.iter();
        let batch = FileBatch {
            file: Arc::clone(name),
            body: Vec::new(),
            lines: decoded.lines().map(|line| line as u64).collect(),
            skipped: skipped
                .map(|it| FileError::new(name, Some(it.line as u64), &it.detail))
                .collect(),
            skipped_count: decoded.skipped_count as u64,
            is_pause: flow == Flow::Paused,
        };
        Ok(Some((decoded.events, batch)))
    }
}

/// Where the events of one request came from.
#[derive(Clone, Debug, Default)]
pub struct FileBatch {
    pub file: Arc<str>,
    /// Once [`Self::fill`] has put them here, one on each line.
    pub body: Vec<u8>,
    /// The line of the file at which each of them starts.
    pub lines: Vec<u64>,
    /// The first of those that were left out, and how many there are in all.
    pub skipped: Vec<FileError>,
    pub skipped_count: u64,
    /// Whether it ends where its supply paused.
    pub is_pause: bool,
}

impl FileBatch {
    pub fn fill(&mut self, events: &Events) {
        for event in 0..events.len() {
            self.body.extend_from_slice(events.json(event).as_bytes());
            self.body.push(b'\n');
        }
    }

    /// Turns what the reader of `body` says of one of its lines or records into the file's terms.
    pub fn locate(&self, message: &str) -> FileError {
        let line_of = |number: u64| self.lines.get(usize::try_from(number).ok()?.checked_sub(1)?);
        FileError::moved(&self.file, message, |number| line_of(number).copied())
    }

    /// Enters the lines of `body` that its reader skipped: those that it listed, and how many in all.
    pub fn note_skipped<'a>(&mut self, listed: impl Iterator<Item = (u64, &'a str)>, count: u64) {
        let listed = Vec::from_iter(listed);
        for (line, detail) in &listed {
            self.skipped.push(self.locate(&format!("line {line}: {detail}")));
        }
        self.skipped_count += count;
        // The rest keep their places, unless some that were skipped are not known.
        let (is_known, mut line) = (listed.len() as u64 == count, 0);
        self.lines.retain(|_| {
            line += 1;
            is_known && !listed.iter().any(|(skipped, _)| *skipped == line)
        });
    }

    /// Takes off the second half of its events.
    pub fn split(&mut self) -> Option<Self> {
        let kept = self.lines.len() / 2;
        let end = memchr::memchr_iter(b'\n', &self.body).nth(kept.checked_sub(1)?)?;
        let (body, lines) = (self.body.split_off(end + 1), self.lines.split_off(kept));
        Some(Self { file: Arc::clone(&self.file), body, lines, ..Self::default() })
    }
}
