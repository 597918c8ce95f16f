//! Turns bytes into text: by their byte order mark, else the stated charset, else as UTF-8.

use bytes::Bytes;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::DecodeError;
use crate::unchecked::Text;

/// Stands where there were bytes that are no character. JSON allows it nowhere, so the event that
/// holds one is refused with its line, and the others can still be read.
pub const DAMAGE: char = '\x1a';
/// How many bytes [`Charset::of`] looks at.
pub const SIGNATURE_BYTES: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Charset {
    pub encoding: &'static Encoding,
    /// Whether it is UTF-8 only because nothing says otherwise.
    pub is_default: bool,
}

#[derive(Debug)]
pub struct Body {
    pub text: Text,
    pub charset: Charset,
    /// Whether the text holds a [`DAMAGE`].
    pub is_damaged: bool,
}

/// # Errors
/// If the Encoding Standard has no such label.
pub fn charset_named(name: &str) -> Result<&'static Encoding, DecodeError> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        DecodeError::Unsupported(format!(
            "the charset `{name}` is unknown; give one such as utf-8, utf-16le or windows-1252"
        ))
    })
}

impl Charset {
    /// Also gives the length of the byte order mark.
    ///
    /// # Errors
    /// If the bytes start as a kind of file that people take for a table.
    pub fn of(
        start: &[u8],
        stated: Option<&'static Encoding>,
    ) -> Result<(Self, usize), DecodeError> {
        let name = match start {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32 text",
            [b'P', b'K', 3, 4, ..] => "a zip archive or an .xlsx workbook",
            [0xd0, 0xcf, 0x11, 0xe0, ..] => "an .xls workbook",
            [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file",
            _ => {
                let (marked, mark_bytes) = Encoding::for_bom(start).unzip();
                let known = marked.or(stated);
                let charset =
                    Self { encoding: known.unwrap_or(UTF_8), is_default: known.is_none() };
                return Ok((charset, mark_bytes.unwrap_or(0)));
            }
        };
        Err(DecodeError::Unsupported(format!("this is {name}; save it as CSV or JSON in UTF-8")))
    }
}

impl Body {
    /// Sound UTF-8 is not copied. Unless `is_last`, a character that is cut off is left out.
    pub fn decode(mut bytes: Bytes, charset: Charset, is_last: bool) -> Self {
        if charset.encoding == UTF_8 {
            if !is_last {
                bytes.truncate(without_cut_character(&bytes));
            }
            match Text::new(bytes) {
                Ok(text) => return Self { text, charset, is_damaged: false },
                Err(unsound) => bytes = unsound,
            }
        }
        let mut decoder = charset.encoding.new_decoder_without_bom_handling();
        let (mut text, mut is_damaged) = (String::with_capacity(bytes.len()), false);
        transcode(&mut decoder, &bytes, is_last, |sound, ends_in_damage| {
            text.push_str(sound);
            text.extend(ends_in_damage.then_some(DAMAGE));
            is_damaged |= ends_in_damage;
        });
        Self { text: text.into(), charset, is_damaged }
    }

    /// How many of `bytes`, which are in `encoding` and which this was decoded from, made the first
    /// `text_bytes` of the text.
    pub fn bytes_behind(
        &self,
        bytes: &[u8],
        encoding: &'static Encoding,
        text_bytes: usize,
    ) -> usize {
        /// A byte makes less text than this, but for what the decoder still holds.
        const MOST_GROWTH: usize = 4;
        const MOST_HELD: usize = 16;
        if encoding == UTF_8 && !self.is_damaged {
            return text_bytes;
        }
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let (mut read, mut written) = (0, 0);
        while written < text_bytes && read < bytes.len() {
            let step = ((text_bytes - written).saturating_sub(MOST_HELD) / MOST_GROWTH).max(1);
            let end = bytes.len().min(read + step);
            transcode(&mut decoder, &bytes[read..end], false, |sound, ends_in_damage| {
                written += sound.len() + usize::from(ends_in_damage);
            });
            read = end;
        }
        read
    }
}

/// Gives `take` the text in parts, each with whether bytes that are no character follow it.
pub fn transcode(
    decoder: &mut Decoder,
    mut bytes: &[u8],
    is_last: bool,
    mut take: impl FnMut(&str, bool),
) {
    let mut part = "\0".repeat(4096);
    loop {
        let (result, read, written) =
            decoder.decode_to_str_without_replacement(bytes, &mut part, is_last);
        bytes = &bytes[read..];
        take(&part[..written], matches!(result, DecoderResult::Malformed(..)));
        if result == DecoderResult::InputEmpty {
            return;
        }
    }
}

/// The length of UTF-8 without the first bytes of a character whose last are missing.
fn without_cut_character(bytes: &[u8]) -> usize {
    let from_lead = bytes.iter().rev().take(3).position(|&byte| byte >= 0xc0);
    let last = from_lead.map(|distance| bytes.len() - 1 - distance);
    let is_cut = |&start: &usize| {
        str::from_utf8(&bytes[start..]).is_err_and(|error| error.error_len().is_none())
    };
    last.filter(is_cut).unwrap_or(bytes.len())
}
