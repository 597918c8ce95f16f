//! Why `auto` does not read a value, with a format that does.

use std::fmt;
use std::ops::Range;

use super::{BadTime, strftime};

/// From 1954 to 2118.
const SPREADSHEET_DAYS: Range<i128> = 20_000..80_000;
/// From 1970 to 2200.
const DOTNET_TICKS: Range<i128> = 621_355_968_000_000_000..693_937_152_000_000_000;

const DAY_ORDERS: [[&str; 3]; 5] = [
    ["%m", "%d", "%Y"],
    ["%d", "%m", "%Y"],
    ["%m", "%d", "%y"],
    ["%d", "%m", "%y"],
    ["%y", "%m", "%d"],
];
const CLOCKS: [&str; 10] = [
    "",
    " %H:%M",
    " %H:%M:%S%.f",
    " %I:%M %p",
    " %I:%M:%S%.f %p",
    ", %H:%M",
    ", %H:%M:%S%.f",
    ", %I:%M %p",
    ", %I:%M:%S%.f %p",
    "T%H:%M:%S%.f",
];
const OFFSETS: [&str; 5] = ["", " %:z", " %z", "%:z", "%z"];

/// A date that is written in digits alone, such as `202405171159`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digits(u8);

impl Digits {
    pub(super) fn of(number: i128) -> Option<Self> {
        let length = number.checked_ilog10()? + 1;
        let year = number / 10i128.pow(length.checked_sub(4)?);
        let digits = Self(length.try_into().ok()?);
        let pattern = digits.pattern().filter(|_| (1900..2100).contains(&year))?;
        strftime::parse(pattern, &number.to_string())?.to_datetime().ok().map(|_| digits)
    }

    /// Ten digits are left out: `2024051711` is also a count of seconds, in 2034.
    fn pattern(self) -> Option<&'static str> {
        match self.0 {
            8 => Some("%Y%m%d"),
            12 => Some("%Y%m%d%H%M"),
            14 => Some("%Y%m%d%H%M%S"),
            17 => Some("%Y%m%d%H%M%S%3f"),
            _ => None,
        }
    }
}

impl fmt::Display for Digits {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.pattern().unwrap_or_default())
    }
}

/// What a number that `auto` takes for no count since 1970 looks like.
pub(super) fn for_number(whole: i128) -> Option<BadTime> {
    if SPREADSHEET_DAYS.contains(&whole) {
        return Some(BadTime::SpreadsheetDay);
    }
    DOTNET_TICKS.contains(&whole).then_some(BadTime::DotnetTicks)
}

/// The patterns that read a date of three numbers. Its parts are positions in the lists above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layouts {
    /// A bit for each order that fits.
    orders: u8,
    separator: u8,
    clock: u8,
    offset: u8,
}

impl Layouts {
    fn pattern(self, order: usize) -> String {
        let date = DAY_ORDERS[order].join(&char::from(self.separator).to_string());
        format!("{date}{}{}", CLOCKS[usize::from(self.clock)], OFFSETS[usize::from(self.offset)])
    }
}

impl fmt::Display for Layouts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fitting = (0..DAY_ORDERS.len()).filter(|order| self.orders >> order & 1 == 1);
        let quoted: Vec<_> = fitting.map(|order| format!("`{}`", self.pattern(order))).collect();
        out.write_str(&quoted.join(" or "))
    }
}

pub(super) fn for_text(text: &str) -> BadTime {
    layouts(text).map_or(BadTime::Unrecognized, BadTime::DayOrder)
}

fn layouts(text: &str) -> Option<Layouts> {
    let separator = text.bytes().take(3).find(|byte| matches!(byte, b'/' | b'.' | b'-'))?;
    let (date, rest) = text.split_at(text.find([' ', ',', 'T']).unwrap_or(text.len()));
    let mut layouts = Layouts { orders: 0, separator, clock: 0, offset: 0 };
    for order in 0..DAY_ORDERS.len() {
        let parts = strftime::parse(&layouts.pattern(order), date);
        layouts.orders |= u8::from(parts.is_some_and(|parts| parts.to_date().is_ok())) << order;
    }
    let positions = |list: &'static [&'static str]| (0..).zip(list);
    let mut endings = positions(&OFFSETS).flat_map(|it| positions(&CLOCKS).map(move |at| (at, it)));
    let ((clock, _), (offset, _)) = endings.find(|((_, clock), (_, offset))| {
        layouts.orders != 0 && strftime::parse(&format!("{clock}{offset}"), rest).is_some()
    })?;
    Some(Layouts { clock, offset, ..layouts })
}
