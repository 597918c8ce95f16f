use proptest::prelude::*;

use super::calendar::{self, Date};
use super::*;

#[test]
fn a_month_does_not_go_with_the_day_of_the_year() {
    for pattern in ["%Y-%m-%j", "%F %-j", "yyyy-MM-DD", "D MMM yyyy"] {
        assert!(strftime::check_days(pattern).is_err(), "{pattern}");
    }
    for pattern in ["%Y-%j %H:%M", "%F %%j", "yyyy-DDD mm", "yyyy-MM-dd 'D'"] {
        assert_eq!(strftime::check_days(pattern), Ok(()), "{pattern}");
    }
}

#[test]
fn formats_that_read_nothing_are_refused() {
    for format in ["", "epoch", "yyyy-MM-dd", "%H:%M", "%Y-%m-%d %!", "%F %Z", "%"] {
        assert!(TimeFormat::new(format, Zone::utc()).is_err(), "{format}");
    }
    assert!(Zone::named("Mars/Olympus").is_err());
}

#[test]
fn lengths() {
    let fixed = |millis| Ok(Length::Fixed(Duration::from_millis(millis)));
    for (text, expected) in [
        ("0", fixed(0)),
        ("500ms", fixed(500)),
        ("1h30m", fixed(5_400_000)),
        ("1.5 Hours", fixed(5_400_000)),
        ("PT10M", fixed(600_000)),
        ("24h", fixed(86_400_000)),
        ("1 day", Ok(Length::Days(1))),
        ("2w", Ok(Length::Weeks(2))),
        ("P1Y2M", Ok(Length::Months(14))),
        ("10", Err(BadDuration::NoUnit)),
        ("", Err(BadDuration::Malformed)),
        ("-1s", Err(BadDuration::Negative)),
        ("0.5ms", Err(BadDuration::TooFine)),
        ("1 month 1 day", Err(BadDuration::MixedMonths)),
        ("99999999999999999999999999999999999999999d", Err(BadDuration::TooLong)),
        ("3 parsecs", Err(BadDuration::UnknownUnit("parsecs".into()))),
    ] {
        assert_eq!(Length::parse(text), expected, "{text}");
    }
}

proptest! {
    #[test]
    fn instants_and_durations_read_back(millis in Timestamp::MIN.millis()..=Timestamp::MAX.millis()) {
        let time = Timestamp::from_millis(millis);
        prop_assert_eq!(Timestamp::parse_rfc3339(&time.to_string()), Ok(time));
        let duration = Duration::from_millis(millis.abs());
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
    }

    #[test]
    fn the_calendar_agrees_with_jiff(days in -719_162i64..2_932_896) {
        let known = jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(days);
        let date = Date { year: known.year().into(), month: known.month().into(), day: known.day().into() };
        prop_assert_eq!((Date::of_day(days), date.days()), (date, Some(days)));
        prop_assert_eq!(calendar::weekday(days), i64::from(known.weekday().to_monday_zero_offset()));
    }
}
