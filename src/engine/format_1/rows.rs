//! A list of rows: their count, and then each one's key and encoded values.

use crate::engine::codec::{Reader, Unreadable};

pub type Rows<'a> = Vec<(&'a [u8], &'a [u8])>;

pub fn take<'a>(reader: &mut Reader<'a>) -> Result<Rows<'a>, Unreadable> {
    (0..reader.take_count()?).map(|_| Ok((reader.take_bytes()?, reader.take_bytes()?))).collect()
}
