//! The rarer spellings that `auto` reads: how languages, servers and mail print a time by default.

use super::calendar::MILLIS_PER_MINUTE;
use super::{BadTime, Duration, Instant, TimeFormat, Timestamp, Zone, advice, rfc3339};

const LONGEST_PRINT: usize = 128;

/// Clock readings with no zone. A month's name or a leading year leaves no doubt about the order.
const PATTERNS: [&str; 13] = [
    "%d/%b/%Y:%T",
    "%a %b %e %T%.f %Y",
    "%a %b %e %Y %T",
    "%a %b %e %Y",
    "%a, %e %b %Y %T%.f",
    "%e %b %Y %T%.f",
    "%d-%b-%Y %T%.f",
    "%b %e, %Y, %I:%M:%S %p",
    "%b %e, %Y %I:%M:%S %p",
    "%A, %B %e, %Y %I:%M:%S %p",
    "%Y-%m-%d %T%.f",
    "%Y/%m/%d %T%.f",
    "%Y-%m-%d",
];

/// Those that mean one offset, in minutes, wherever they are in use today. `PST` is as in RFC 2822.
const ABBREVIATIONS: [(i64, &[&str]); 20] = [
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["PST", "AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["MDT"]),
    (-300, &["EST"]),
    (-240, &["EDT"]),
    (-180, &["BRT", "ART"]),
    (0, &["UTC", "UT", "GMT", "Z", "WET"]),
    (60, &["CET", "WEST", "WAT"]),
    (120, &["CEST", "EET", "SAST", "CAT"]),
    (180, &["EEST", "MSK", "EAT", "TRT"]),
    (420, &["WIB", "ICT"]),
    (480, &["HKT", "SGT", "AWST"]),
    (540, &["JST", "KST"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

pub(super) fn read(text: &str, format: &TimeFormat) -> Result<Instant, BadTime> {
    if text.len() > LONGEST_PRINT {
        return Err(BadTime::Unrecognized);
    }
    if let Some(time) = read_dotnet_json(text).or_else(|| read_rfc2822(text, format)) {
        return Ok(time);
    }
    let Print { reading, offset, abbreviation } = Print::of(text);
    let read_in = |format: &TimeFormat| {
        let by_pattern = |pattern: &&str| format.read_pattern(pattern, &reading);
        let time = rfc3339::read(&reading, format.zone());
        time.or_else(|| PATTERNS.iter().find_map(by_pattern)).ok_or_else(|| advice::for_text(text))
    };
    let shifted = |shown: Instant, offset: i64| shown + Duration::from_millis(-offset);
    match (offset, abbreviation) {
        (Some(offset), _) => Ok(shifted(read_in(TimeFormat::auto())?, offset)),
        (None, Some(name)) => {
            let shown = read_in(TimeFormat::auto())?;
            let offset = offset_called(name, shown.timestamp(), format.zone());
            Ok(shifted(shown, offset.ok_or(BadTime::Abbreviation)?))
        }
        (None, None) => read_in(format),
    }
}

/// `/Date(1704067230000+0100)/`. The count is from 1970 in UTC, whatever offset follows it.
fn read_dotnet_json(text: &str) -> Option<Instant> {
    let inside = text.trim_matches(['/', '\\']).strip_prefix("Date(")?.strip_suffix(')')?;
    let count = match inside.rfind(['+', '-']) {
        Some(sign @ 1..) => rfc3339::read_offset(&inside[sign..]).map(|_| &inside[..sign])?,
        _ => inside,
    };
    Some(Timestamp::from_millis(count.parse().ok()?).into())
}

fn read_rfc2822(text: &str, format: &TimeFormat) -> Option<Instant> {
    let zoned = jiff::fmt::rfc2822::parse(text).ok()?;
    // That standard takes any zone that it does not know for UTC.
    let last = text.rsplit(' ').next()?;
    let is_guess = zoned.offset().is_zero()
        && last.bytes().all(|byte| byte.is_ascii_alphabetic())
        && !["UT", "UTC", "GMT", "Z"].iter().any(|known| known.eq_ignore_ascii_case(last));
    (!is_guess).then(|| format.place(zoned.datetime(), Some(zoned.offset()), None))?
}

/// A print with the words about its zone taken out.
struct Print<'a> {
    reading: String,
    /// In milliseconds.
    offset: Option<i64>,
    abbreviation: Option<&'a str>,
}

impl<'a> Print<'a> {
    fn of(text: &'a str) -> Self {
        // Go ends with its monotonic clock, and JavaScript and Java name the zone after its offset.
        let tails = [" m=+", " m=-", " (", "[GMT", "[UT"];
        let end = tails.iter().filter_map(|tail| text.find(tail)).min().unwrap_or(text.len());
        let (mut kept, mut offset, mut abbreviation) = (Vec::new(), None, None);
        let mut is_after_time = false;
        for word in text[..end].split_whitespace() {
            let unprefixed = word.strip_prefix("GMT").or(word.strip_prefix("UTC")).unwrap_or(word);
            let is_name = word.len() <= 5
                && word.starts_with(|first: char| first.is_ascii_uppercase())
                && word.bytes().all(|byte| byte.is_ascii_alphabetic())
                && !matches!(word, "AM" | "PM");
            match rfc3339::read_offset(unprefixed) {
                Some(read) if is_after_time => offset = offset.or(Some(read)),
                _ if is_after_time && is_name && abbreviation.is_none() => {
                    abbreviation = Some(word)
                }
                _ => kept.push(word),
            }
            is_after_time |= word.contains(':');
        }
        Self { reading: kept.join(" "), offset, abbreviation }
    }
}

/// What the source's own zone means by the abbreviation comes first.
fn offset_called(name: &str, near: Timestamp, zone: &Zone) -> Option<i64> {
    zone.offset_called(name, near).or_else(|| {
        let (minutes, _) = ABBREVIATIONS.iter().find(|(_, names)| names.contains(&name))?;
        Some(minutes * MILLIS_PER_MINUTE)
    })
}
