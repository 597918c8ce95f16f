//! Where a conversion can differ. Any expression may imply one, so each is found by its SQL.

use super::script::Notes;
use super::{term, time};

const DIFFERENCES: &[(&str, &str)] = &[
    (
        time::ISO_TEXT,
        "With no pattern, Flink reads text as a time only if it is like `2024-05-17`, \
         `2024-05-17 11:59:58` or `2024-05-17T11:59:58.250+02:00`, or for `auto` a count since \
         1970. Any other spelling is NULL.",
    ),
    (
        time::BY_PATTERN,
        "Flink holds text to a time pattern more strictly: in its spaces, the letter case of \
         names, and the digits of a year or a fraction. A time that does not fit is NULL. But it \
         takes 30 February or 25:00 for some real time, and reads text like `2024-05-17 11:59:58` \
         whatever the pattern.",
    ),
    (time::TO_UTC, time::REPEATED_HOUR),
    (
        "TIMESTAMP(3)",
        "The script keeps times to milliseconds. Finer digits are dropped, so they decide no order \
         and make no two times differ.",
    ),
    (
        term::SPELLED_NUMBER,
        "Text that is read as a number keeps 9 places, and 29 digits before them.",
    ),
    (
        term::PLAIN_DOUBLES,
        "As text, a double below 0.00001 or above 1e15 in size is spelled as in Java: `2.5E-7`.",
    ),
];

/// Lists the differences of the conversions in `sql`.
pub fn note(sql: &str, notes: &Notes) {
    for (_, sentence) in DIFFERENCES.iter().filter(|(mark, _)| sql.contains(mark)) {
        notes.differs(*sentence);
    }
}
