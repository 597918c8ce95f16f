//! Text in a shared buffer.
//!
//! The standard library can own a buffer as text only by validating it with its own routine, which
//! is slow beyond ASCII, and cannot share one at all. Here a body or a log frame is validated once,
//! with vector instructions, and never copied.

use bytes::Bytes;

/// Invariant: the bytes are valid UTF-8.
#[derive(Clone, Debug, Default)]
pub struct Text(Bytes);

impl Text {
    /// # Errors
    /// Gives the bytes back if they are not UTF-8.
    pub fn new(bytes: Bytes) -> Result<Self, Bytes> {
        if simdutf8::basic::from_utf8(&bytes).is_ok() { Ok(Self(bytes)) } else { Err(bytes) }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        // SAFETY: both constructors take only valid UTF-8, the field is private to this file, and
        // `Bytes` cannot be changed while it is held.
        unsafe { std::str::from_utf8_unchecked(&self.0) }
    }
}

/// As [`str::from_utf8`], which is slow to start on text as short as a key.
#[inline(always)]
pub fn short_text(bytes: &[u8]) -> Option<&str> {
    // SAFETY: ASCII is valid UTF-8.
    if bytes.is_ascii() {
        Some(unsafe { str::from_utf8_unchecked(bytes) })
    } else {
        str::from_utf8(bytes).ok()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}
