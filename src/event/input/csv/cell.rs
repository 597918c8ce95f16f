//! What a cell means: a number or a boolean where nothing is lost by that, and else text.

use crate::event::input::DecimalMark;
use crate::expr::json::write_string;

/// Numbers with more digits than this would be rounded.
const EXACT_DIGITS: usize = 28;

/// Which spellings of a number a table has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// Commas part the cells, so one in a cell is text.
    Points,
    /// With a decimal point, or with a decimal comma and perhaps points between thousands.
    Either,
    /// With this decimal mark, and perhaps the other between thousands.
    Stated(DecimalMark),
}

/// A number's spelling, taken apart.
struct Spelling<'a> {
    sign: &'a str,
    whole: &'a str,
    fraction: &'a str,
    /// With its `e`.
    exponent: &'a str,
}

impl<'a> Spelling<'a> {
    /// `None` if a number would lose something: the zeros of `007`, the sign of `+49`, the digits
    /// of a long id, or the letter of a code like `12E3`.
    fn read(cell: &'a str, mark: char) -> Option<Self> {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let (sign, rest) = cell.split_at(usize::from(cell.starts_with('-')));
        if !rest.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let (rest, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
        let (whole, fraction) = match rest.split_once(mark) {
            Some((whole, fraction)) => (whole, Some(fraction).filter(|it| is_digits(it))?),
            None => (rest, ""),
        };
        let exponent_is_sound = exponent.get(1..).is_none_or(|power| {
            let digits = power.strip_prefix(['+', '-']).unwrap_or(power);
            let is_marked = digits != power || !fraction.is_empty();
            is_marked && is_digits(digits) && digits.parse().is_ok_and(|it: u16| it <= 279)
        });
        let is_sound = is_digits(whole)
            && (whole == "0" || !whole.starts_with('0'))
            && whole.len() + fraction.len() <= EXACT_DIGITS
            && exponent_is_sound;
        is_sound.then_some(Self { sign, whole, fraction, exponent })
    }

    /// Whether its mark could as well set off thousands.
    fn could_be_grouped(&self) -> bool {
        self.fraction.len() == 3
            && self.whole.len() <= 3
            && self.whole != "0"
            && self.exponent.is_empty()
    }

    fn proves_its_mark(&self) -> bool {
        !self.fraction.is_empty() && !self.could_be_grouped()
    }

    fn write_json(&self, json: &mut Vec<u8>) {
        let point = if self.fraction.is_empty() { "" } else { "." };
        for part in [self.sign, self.whole, point, self.fraction, self.exponent] {
            json.extend_from_slice(part.as_bytes());
        }
    }
}

pub fn is_number(cell: &str) -> bool {
    Spelling::read(cell, '.').or_else(|| Spelling::read(cell, ',')).is_some()
}

/// The decimal mark that the cell can only have.
pub fn shown_mark(cell: &str) -> Option<DecimalMark> {
    let proves = |cell, mark| Spelling::read(cell, mark).is_some_and(|it| it.proves_its_mark());
    if proves(cell, '.') {
        return Some(DecimalMark::Point);
    }
    let ungrouped = without_thousands(cell, '.', ',').filter(|it| it.contains(','));
    proves(ungrouped.as_deref().unwrap_or(cell), ',').then_some(DecimalMark::Comma)
}

/// The mark in a cell like `1,234`, where it may as well set off thousands.
pub fn doubtful_mark(cell: &str) -> Option<DecimalMark> {
    let (mark, sign) = match cell.as_bytes() {
        [.., b'.', _, _, _] => (DecimalMark::Point, '.'),
        [.., b',', _, _, _] => (DecimalMark::Comma, ','),
        _ => return None,
    };
    Spelling::read(cell, sign).is_some_and(|it| it.could_be_grouped()).then_some(mark)
}

pub fn write_json(cell: &str, notation: Notation, json: &mut Vec<u8>) {
    let is_number = match notation {
        Notation::Points => write_number(cell, '.', json),
        Notation::Either => {
            write_number(cell, '.', json) || write_grouped(cell, false, '.', ',', json)
        }
        Notation::Stated(DecimalMark::Point) => write_grouped(cell, true, ',', '.', json),
        Notation::Stated(DecimalMark::Comma) => write_grouped(cell, true, '.', ',', json),
    };
    if is_number {
        return;
    }
    match ["true", "false"].iter().find(|word| word.eq_ignore_ascii_case(cell)) {
        Some(word) => json.extend_from_slice(word.as_bytes()),
        None => write_string(cell, json),
    }
}

/// Says whether the cell is one.
fn write_number(cell: &str, mark: char, json: &mut Vec<u8>) -> bool {
    Spelling::read(cell, mark).map(|number| number.write_json(json)).is_some()
}

/// Only if the mark `is_stated` may a number with no fraction have `separator`s.
fn write_grouped(
    cell: &str,
    is_stated: bool,
    separator: char,
    mark: char,
    json: &mut Vec<u8>,
) -> bool {
    let ungrouped =
        without_thousands(cell, separator, mark).filter(|it| is_stated || it.contains(mark));
    write_number(ungrouped.as_deref().unwrap_or(cell), mark, json)
}

/// `1.234,5` as `1234,5`. Four groups with points and no fraction are left, as an IP address.
fn without_thousands(cell: &str, separator: char, mark: char) -> Option<String> {
    let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
    let (leading, groups) = whole.split_once(separator)?;
    let is_address = separator == '.' && whole == cell && groups.len() == "168.100.200".len();
    let is_grouped = (1..=3).contains(&leading.trim_start_matches('-').len())
        && groups.split(separator).all(|group| group.len() == 3)
        && !fraction.contains(separator);
    (is_grouped && !is_address).then(|| cell.replace(separator, ""))
}
