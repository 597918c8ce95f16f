//! Reads one file from where it was left, in the pieces that a stream takes.

use std::fs::File;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::listing::Version;
use super::renames::Identity;
use crate::event::file::{Bookmark, FileOptions, FilePiece, FileReader, Flow, Regular};
use crate::event::{DecodeError, Events};
use crate::service::BadRecord;

/// The value of a file's key in the position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub mark: Bookmark,
    /// The version of which all has been read that can be.
    pub finished: Option<Version>,
    /// If its rest was refused: the settings of the time. With others it is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_under: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
}

pub struct Step {
    pub events: Events,
    pub unreadable: Vec<BadRecord>,
    /// With no `finished` after the last step, the file's end waits.
    pub stored: Stored,
    pub is_last: bool,
}

/// Every error is the disk's. What is wrong with the content comes as `unreadable`.
pub struct FileReading<'a> {
    name: &'a str,
    version: Version,
    identity: Option<Identity>,
    is_whole: bool,
    settings: &'a str,
    reader: FileReader,
    /// Where the reading before this one stopped.
    earlier: &'a Bookmark,
}

impl<'a> FileReading<'a> {
    /// Goes on from `earlier`, or starts over if this is another file under the same name.
    /// `settings` are those that may settle a refusal.
    pub fn open(
        name: &'a str,
        (file, version): (File, Version),
        is_whole: bool,
        (options, settings): (FileOptions, &'a str),
        earlier: &'a Bookmark,
    ) -> io::Result<Self> {
        let (file, at_end) = (Arc::new(file), if is_whole { Flow::Ended } else { Flow::Paused });
        let from_start = || {
            let supply = Regular::new(Arc::clone(&file), 0..version.size, at_end);
            FileReader::new(Box::new(supply), options.clone()).map_err(io::Error::other)
        };
        let mut reader = from_start()?;
        if !reader.resume(earlier)? {
            reader = from_start()?;
        }
        Ok(Self {
            name,
            version,
            identity: Identity::of(&file),
            is_whole,
            settings,
            reader,
            earlier,
        })
    }

    pub fn step(&mut self) -> io::Result<Step> {
        let FilePiece { decoded, flow, refusal } = self.reader.next_piece()?;
        let skipped = decoded.skipped.iter().map(|skipped| {
            let line = decoded.line_of(skipped);
            BadRecord {
                place: format!("{}, line {}", self.name, skipped.line),
                detail: skipped.detail.clone(),
                record: Some(BadRecord::excerpt(line, decoded.skipped.len())),
            }
        });
        let mut unreadable = Vec::from_iter(skipped);
        let mut stored =
            Stored { mark: self.reader.bookmark(), identity: self.identity, ..Stored::default() };
        let is_finished = match (&refusal, flow) {
            // Its writer may yet mend it.
            (Some(_), _) if !self.is_whole => false,
            (Some(refusal), _) => {
                unreadable.push(self.set_rest_aside(refusal, &stored.mark));
                stored.refused_under = Some(self.settings.to_owned());
                true
            }
            (None, Flow::More) => false,
            (None, Flow::Paused) => self.reader.is_at_rest(),
            (None, Flow::Ended) => true,
        };
        stored.finished = is_finished.then_some(self.version);
        // What cannot even be begun may be the same file as before, but for its charset.
        if stored.mark.bytes == 0 && (refusal.is_some() || !is_finished) {
            stored.mark = self.earlier.clone();
        }
        Ok(Step { events: decoded.events, unreadable, stored, is_last: flow != Flow::More })
    }

    fn set_rest_aside(&self, refusal: &DecodeError, mark: &Bookmark) -> BadRecord {
        let line = refusal.line().map_or(mark.lines + 1, |line| line as u64);
        let place = format!("{}, from line {line} on", self.name);
        BadRecord { place, detail: refusal.without_line(), record: None }
    }
}
