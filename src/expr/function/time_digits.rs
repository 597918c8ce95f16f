//! Writes a time in a pattern whose fields all have a fixed number of digits, as most do. That needs
//! only a copy of the pattern with its digits filled in, which is several times as fast as strftime.

use std::ops::Range;

use crate::time::calendar::{
    Date, MILLIS_PER_DAY, MILLIS_PER_HOUR, MILLIS_PER_MINUTE, MILLIS_PER_SECOND,
};

/// Each directive with its number of digits, in the order of [`Digits::write`]'s values.
const FIELDS: [(&str, usize); 7] =
    [("Y", 4), ("m", 2), ("d", 2), ("H", 2), ("M", 2), ("S", 2), ("3f", 3)];

pub struct Digits {
    template: String,
    /// The number of a field, and its place in the template.
    places: Vec<(usize, Range<usize>)>,
}

impl Digits {
    /// `None` if the strftime pattern has any other directive.
    pub fn new(pattern: &str) -> Option<Self> {
        let mut pieces = pattern.split('%');
        let (mut template, mut places) = (pieces.next()?.to_owned(), Vec::new());
        for piece in pieces {
            let field = FIELDS.iter().position(|(name, _)| piece.starts_with(name))?;
            let (name, digits) = FIELDS[field];
            places.push((field, template.len()..template.len() + digits));
            template.extend([&"0000"[..digits], &piece[name.len()..]]);
        }
        Some(Self { template, places })
    }

    /// `None` outside the years 1 to 9999.
    pub fn write(&self, millis: i64) -> Option<String> {
        let Date { year, month, day } = Date::of_day(millis.div_euclid(MILLIS_PER_DAY));
        if !(1..=9999).contains(&year) {
            return None;
        }
        let of_day = millis.rem_euclid(MILLIS_PER_DAY);
        let (hour, minute) = (of_day / MILLIS_PER_HOUR, of_day / MILLIS_PER_MINUTE % 60);
        let (second, fraction) = (of_day / MILLIS_PER_SECOND % 60, of_day % MILLIS_PER_SECOND);
        let values = [year, month, day, hour, minute, second, fraction];
        let mut text = self.template.clone().into_bytes();
        for (field, place) in &self.places {
            let mut rest = values[*field] as u32;
            for digit in text[place.clone()].iter_mut().rev() {
                (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
            }
        }
        String::from_utf8(text).ok()
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, civil};
    use proptest::prelude::*;

    use super::Digits;
    use crate::time::Timestamp;

    proptest! {
        #[test]
        fn digits_are_those_of_strftime(
            millis in Timestamp::MIN.millis()..=Timestamp::MAX.millis(),
            pattern in "(%Y|%m|%d|%H|%M|%S|%3f|[-:. Tfé0]){0,9}",
        ) {
            let time = civil::date(1970, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_millis(millis);
            let written = Digits::new(&pattern).unwrap().write(millis);
            prop_assert_eq!(written, Some(time.strftime(&pattern).to_string()));
        }
    }

    #[test]
    fn any_other_directive_is_left_to_strftime() {
        for pattern in ["%%Y", "%y", "%-m", "%Y%", "%b", "%6f"] {
            assert!(Digits::new(pattern).is_none(), "{pattern}");
        }
    }
}
