//! Sizes in bytes, as flags and specs spell them.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

/// The fields of a spec that hold one.
pub(super) const FIELDS: [&str; 2] = ["retention.max_bytes", "trigger.max_bytes"];

const UNITS: [(&str, u64); 10] = [
    ("", 1),
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

/// A number of bytes, or text with a unit such as `64KiB` or `2GB`. An answer has the number.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub(super) enum ByteSize {
    Bytes(u64),
    WithUnit(String),
}

/// `65536`, `64KiB` or `2 GB`.
pub fn bytes<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let digits = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let (number, (_, factor)) = (number.parse::<u64>().ok().zip(unit))
        .ok_or("give a whole number of bytes, or one with a unit such as 64KiB, 16MiB or 2GB")?;
    number.checked_mul(*factor).and_then(|bytes| bytes.try_into().ok()).ok_or("it is too large")
}

pub(super) fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Option<u64>, D::Error> {
    let number = |size| match size {
        ByteSize::Bytes(number) => Ok(number),
        ByteSize::WithUnit(text) => bytes(&text).map_err(D::Error::custom),
    };
    Option::deserialize(json)?.map(number).transpose()
}
