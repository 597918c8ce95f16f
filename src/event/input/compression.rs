//! Undoes gzip and zstd. A body stops at its limit, however much more there would be.

use std::io::{self, BufRead, Read};

use bytes::Bytes;

use super::DecodeError;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// A zstd frame chooses the memory that its reader needs. HTTP allows it 8 MiB.
const ZSTD_MAX_WINDOW_LOG: u32 = 23;

pub fn is_compressed(body: &[u8], encoding: Option<&str>) -> bool {
    encoding.is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity"))
        || body.starts_with(GZIP_MAGIC)
        || body.starts_with(ZSTD_MAGIC)
}

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    /// A compressed body is also known without its header, since no text starts as one does.
    pub fn of(start: &[u8], encoding: Option<&str>) -> Result<Option<Self>, DecodeError> {
        Ok(Some(match encoding.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Self::Gzip,
            "zstd" => Self::Zstd,
            "" | "identity" if start.starts_with(GZIP_MAGIC) => Self::Gzip,
            "" | "identity" if start.starts_with(ZSTD_MAGIC) => Self::Zstd,
            "" | "identity" => return Ok(None),
            other => {
                return Err(DecodeError::Unsupported(format!(
                    "the content encoding `{other}` is not read here; use gzip, zstd or none"
                )));
            }
        }))
    }

    pub fn reader<'a>(self, body: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }

    pub fn refusal(self, error: &io::Error) -> DecodeError {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        let why = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it ends too soon",
            _ => "it is in another form, or damaged",
        };
        DecodeError::Unreadable(format!(
            "the body cannot be read as {name} ({why}); check Content-Encoding, send it whole \
             (with curl, by --data-binary), and for zstd use neither --long nor --ultra"
        ))
    }

    fn undo(self, body: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        read_just_past(self.reader(body)?, limit)
    }
}

/// It stops one byte past `limit`.
pub fn decompress(body: Bytes, encoding: Option<&str>, limit: usize) -> Result<Bytes, DecodeError> {
    let Some(codec) = Codec::of(&body, encoding)? else { return Ok(body) };
    codec.undo(&body, limit).map(Bytes::from).map_err(|error| codec.refusal(&error))
}

/// For a file or a pipe, by its first bytes. It waits for no byte that cannot be their mark.
pub fn decompressed(mut bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut head = Vec::new();
    let is_undecided =
        |head: &[u8]| [GZIP_MAGIC, ZSTD_MAGIC].iter().any(|it| it.starts_with(head) && *it != head);
    while is_undecided(&head) && bytes.by_ref().take(1).read_to_end(&mut head)? == 1 {}
    let whole = io::Cursor::new(head.clone()).chain(bytes);
    Ok(match head.as_slice() {
        GZIP_MAGIC => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        ZSTD_MAGIC => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}

/// Reads to the end or to one byte past `limit`, in a buffer that never grows beyond that.
fn read_just_past(mut reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    const FIRST_STEP: usize = 16 << 10;
    let mut plain = Vec::new();
    while plain.len() <= limit {
        let step = plain.len().max(FIRST_STEP).min((limit - plain.len()).saturating_add(1));
        plain.reserve_exact(step);
        if reader.by_ref().take(step as u64).read_to_end(&mut plain)? < step {
            plain.shrink_to_fit();
            break;
        }
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bomb_fills_a_buffer_of_the_limit_and_one_byte() {
        let spaces = vec![b' '; 1 << 20];
        let mut gzip = Vec::new();
        let mut encoder = flate2::bufread::GzEncoder::new(&*spaces, flate2::Compression::fast());
        encoder.read_to_end(&mut gzip).unwrap();
        let (gzip, zstd) = (gzip.repeat(64), zstd::encode_all(&*spaces, 1).unwrap().repeat(64));
        for limit in [1, 16 << 10, (16 << 10) + 1, 100_000, 1 << 20, 3_000_000] {
            for plain in
                [Codec::Gzip.undo(&gzip, limit), Codec::Zstd.undo(&zstd, limit)].map(Result::unwrap)
            {
                assert_eq!((plain.len(), plain.capacity()), (limit + 1, limit + 1));
            }
        }
    }

    #[test]
    fn a_zstd_frame_cannot_ask_for_a_large_window() {
        // The magic, a header that gives only the window, and a last block that is empty.
        let frame = |window_log: u8| [ZSTD_MAGIC, &[0, (window_log - 10) << 3, 1, 0, 0]].concat();
        assert!(Codec::Zstd.undo(&frame(23), 100).is_ok());
        assert!(Codec::Zstd.undo(&frame(24), 100).is_err());
    }
}
