//! The part of a file that is in memory, and how much lies before it.

use std::io;

use bytes::{Buf, Bytes};
use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::supply::CHUNK_BYTES;
use super::{Flow, Supply};
use crate::event::input::DecodeError;
use crate::event::input::charset::{Body, Charset, SIGNATURE_BYTES, transcode};

/// Stands for what is no character in UTF-16, as it is none in UTF-8.
const NO_CHARACTER: u8 = 0xff;
const SKIP_BYTES: usize = 1 << 20;

/// How much of a file has been read. Sources store it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Decompressed, without a byte order mark, and with UTF-16 as UTF-8. No other charset is
    /// decoded first, so the bookmark holds when one is stated later.
    pub bytes: u64,
    /// Of those bytes. It tells a file that has grown from another one of the same name.
    pub hash: u64,
    pub lines: u64,
    pub events: u64,
    /// What a table's columns have shown of their decimal marks.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub marks: String,
}

/// How the bytes before a bookmark end.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub last_byte: u8,
    /// The last that is not white space.
    pub last_mark: Option<u8>,
}

pub struct FileBuffer {
    pub supply: Box<dyn Supply>,
    stated: Option<&'static Encoding>,
    /// Known from the first bytes on.
    charset: Option<Charset>,
    utf16: Option<Decoder>,
    /// Those that follow the bookmark.
    bytes: Bytes,
    has_ended: bool,
    /// Whether the last pause still holds.
    repeats_pause: bool,
    /// Why the bytes end early, if they do.
    pub failure: Option<DecodeError>,
    hasher: Xxh3,
    /// Without its hash and marks.
    pub passed: Bookmark,
}

impl FileBuffer {
    pub fn new(supply: Box<dyn Supply>, stated: Option<&'static Encoding>) -> Self {
        Self {
            supply,
            stated,
            charset: None,
            utf16: None,
            bytes: Bytes::new(),
            has_ended: false,
            repeats_pause: false,
            failure: None,
            hasher: Xxh3::new(),
            passed: Bookmark::default(),
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { hash: self.hasher.digest(), ..self.passed.clone() }
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii_start().is_empty()
    }

    /// The text of the next `span` bytes, or of as many as there are, and what follows it.
    ///
    /// # Errors
    /// Here and below, only the system's.
    pub fn text(&mut self, span: usize) -> io::Result<(Body, Flow)> {
        let flow = self.fill(span)?;
        let known = self.charset.map_or(0, |_| span.min(self.bytes.len()));
        let charset = self.charset.unwrap_or(Charset { encoding: UTF_8, is_default: true });
        let held = Charset { encoding: self.held_encoding(), ..charset };
        let body = Body::decode(self.bytes.slice(..known), held, flow == Flow::Ended);
        Ok((Body { charset, ..body }, flow))
    }

    /// Moves the bookmark past the first `text_bytes` of what [`Self::text`] last gave, which hold
    /// that many line ends. Gives how many bytes those were.
    pub fn pass(&mut self, body: &Body, text_bytes: usize, lines: usize) -> usize {
        let length = body.bytes_behind(&self.bytes, self.held_encoding(), text_bytes);
        self.pass_bytes(length);
        self.passed.lines += lines as u64;
        length
    }

    /// If the last text was followed by a pause, so is the next, with no wait for the supply.
    pub fn repeat_pause(&mut self, flow: Flow) {
        self.repeats_pause |= flow == Flow::Paused;
    }

    /// Passes what was read before. `None` if the file does not begin with that.
    pub fn skip_to(&mut self, bookmark: &Bookmark) -> io::Result<Option<Ending>> {
        let mut ending = Ending::default();
        while self.passed.bytes < bookmark.bytes {
            self.fill(SKIP_BYTES)?;
            let length = (bookmark.bytes - self.passed.bytes).min(self.bytes.len() as u64) as usize;
            let Some(&last_byte) = self.bytes[..length].last() else { return Ok(None) };
            let last_mark = self.bytes[..length].trim_ascii_end().last().copied();
            ending = Ending { last_byte, last_mark: last_mark.or(ending.last_mark) };
            self.pass_bytes(length);
        }
        (self.passed.lines, self.passed.events) = (bookmark.lines, bookmark.events);
        Ok((self.hasher.digest() == bookmark.hash).then_some(ending))
    }

    fn pass_bytes(&mut self, length: usize) {
        self.hasher.update(&self.bytes[..length]);
        self.bytes.advance(length);
        self.passed.bytes += length as u64;
    }

    /// That of `bytes`.
    fn held_encoding(&self) -> &'static Encoding {
        self.charset.filter(|_| self.utf16.is_none()).map_or(UTF_8, |charset| charset.encoding)
    }

    /// Reads until it holds more than `wanted` bytes, or the supply pauses or ends.
    fn fill(&mut self, wanted: usize) -> io::Result<Flow> {
        let is_short = self.bytes.len() <= wanted;
        if is_short && !self.has_ended && !std::mem::take(&mut self.repeats_pause) {
            let mut bytes = Vec::with_capacity(wanted + CHUNK_BYTES);
            bytes.extend_from_slice(&self.bytes);
            while bytes.len() <= wanted && self.read_chunk(&mut bytes)? == Flow::More {}
            // Events keep the buffer, and count only their part of it.
            if bytes.len() <= wanted {
                bytes.shrink_to_fit();
            }
            self.bytes = bytes.into();
        }
        Ok(match self.bytes.len() > wanted {
            true => Flow::More,
            // What precedes a failure is not known to be whole.
            false if self.has_ended && self.failure.is_none() => Flow::Ended,
            false => Flow::Paused,
        })
    }

    fn read_chunk(&mut self, bytes: &mut Vec<u8>) -> io::Result<Flow> {
        let mut fresh = bytes.len();
        let flow = match self.supply.read(bytes) {
            Ok(flow) => flow,
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) => {
                let detail = format!("the compressed file is damaged or cut off: {error}");
                self.failure = Some(DecodeError::Unreadable(detail));
                Flow::Ended
            }
        };
        self.has_ended = flow == Flow::Ended;
        // No byte order mark starts with ASCII, so the shortest event of a pipe need not wait.
        let is_plain = flow == Flow::Paused && bytes.first().is_some_and(u8::is_ascii);
        if self.charset.is_none() && (bytes.len() >= SIGNATURE_BYTES || self.has_ended || is_plain)
        {
            self.find_charset(bytes);
            fresh = 0;
        }
        if let Some(decoder) = &mut self.utf16 {
            let is_last = self.has_ended && self.failure.is_none();
            transcode(decoder, &bytes.split_off(fresh), is_last, |sound, ends_in_damage| {
                bytes.extend_from_slice(sound.as_bytes());
                bytes.extend(ends_in_damage.then_some(NO_CHARACTER));
            });
        }
        Ok(if self.has_ended { Flow::Ended } else { flow })
    }

    fn find_charset(&mut self, bytes: &mut Vec<u8>) {
        match Charset::of(bytes, self.stated) {
            Ok((charset, mark_bytes)) => {
                bytes.drain(..mark_bytes);
                let is_utf16 = [UTF_16LE, UTF_16BE].contains(&charset.encoding);
                self.utf16 = is_utf16.then(|| charset.encoding.new_decoder_without_bom_handling());
                self.charset = Some(charset);
            }
            Err(error) => {
                bytes.clear();
                (self.failure, self.has_ended) = (Some(error), true);
            }
        }
    }
}
