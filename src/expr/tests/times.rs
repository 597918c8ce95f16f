//! Reading a value as a time.

use crate::expr::Value;
use crate::time::{BadTime, TimeFormat, Zone};

fn read(format: &str, zone: &str, json: &str) -> Result<String, BadTime> {
    let format = TimeFormat::new(format, Zone::named(zone).unwrap()).unwrap();
    Value::from_json(json).to_time(&format).map(|time| time.to_string())
}

#[test]
fn auto_reads_every_spelling_of_one_instant() {
    for text in [
        "2024-05-17T11:59:58Z",
        "2024-05-17t13:59:58.0009+02:00",
        "2024-05-17 06:29:58-0530",
        "2024-05-17 11:59:58,000",
        "2024/05/17 11:59:58",
        "2024-05-17 11:59:58 UTC",
        "2024-05-17 13:59:58 +0200 CEST",
        "2024-05-17 13:59:58 Europe/Berlin",
        "2024-05-17T13:59:58+02:00[Europe/Berlin]",
        "20240517T115958Z",
        "2024-W20-5T11:59:58Z",
        "2024-138T11:59:58Z",
        "Fri, 17 May 2024 11:59:58 GMT",
        "17/May/2024:12:59:58 +0100",
        "Fri May 17 11:59:58 2024",
        "Fri, 17 May 2024 13:59:58 CEST",
        "Fri, 17 May 2024 05:59:58 CST",
        "2024-5-17 11:59:58",
        "2024-05-17 11:59:58.0001 +0000 UTC m=+0.000123",
        "2024-05-17 15:59:58 +0400 +04 m=-1.5",
        "2024-05-17 21:59:58 +1000 ChST",
        "Fri May 17 2024 13:59:58 GMT+0200 (Mitteleuropäische Sommerzeit)",
        "Fri May 17 2024 07:59:58 GMT-0400",
        "Fri May 17 11:59:58 UTC 2024",
        "Fri May 17 04:59:58 PDT 2024",
        "Fri May 17 13:59:58 GMT+02:00 2024",
        "Fri May 17 13:59:58 +0200 2024",
        "2024-05-17T13:59:58+02:00[GMT+02:00]",
        "2024-05-17T11:59:58Z[UTC]",
        "May 17, 2024, 11:59:58 AM",
        "Friday, May 17, 2024 11:59:58 AM",
        "/Date(1715947198000)/",
        "/Date(1715947198000-0700)/",
        "2024-05-17T11:59:58.0000000Z",
        "1715947198",
        "1715947198000",
        "1715947198000999",
        "1715947198000999999",
        "1.715947198e9",
    ] {
        assert_eq!(
            read("auto", "UTC", &format!("{text:?}")).as_deref(),
            Ok("2024-05-17T11:59:58.000Z"),
            "{text}"
        );
    }
}

#[test]
fn formats_and_zones() {
    for (format, zone, json, expected) in [
        ("auto", "UTC", "100000000", Ok("1973-03-03T09:46:40.000Z")),
        ("auto", "UTC", "99999999", Err(BadTime::UnknownUnit)),
        ("auto", "UTC", "-100000000.0001", Ok("1966-10-31T14:13:19.999Z")),
        ("auto", "UTC", "1e300", Err(BadTime::OutOfRange)),
        ("auto", "UTC", "null", Err(BadTime::Missing)),
        ("auto", "UTC", "true", Err(BadTime::WrongType)),
        ("auto", "UTC", r#""2024-02-30""#, Err(BadTime::Unrecognized)),
        ("auto", "UTC", r#""2024-05""#, Err(BadTime::Unrecognized)),
        ("auto", "UTC", r#""2024-05-17 10:00:00 IST""#, Err(BadTime::Abbreviation)),
        (
            "auto",
            "Asia/Kolkata",
            r#""Fri May 17 10:00:00 IST 2024""#,
            Ok("2024-05-17T04:30:00.000Z"),
        ),
        (
            "auto",
            "Asia/Manila",
            r#""Fri May 17 10:00:00 PST 2024""#,
            Ok("2024-05-17T02:00:00.000Z"),
        ),
        (
            "auto",
            "Europe/London",
            r#""Sun Oct 27 01:30:00 GMT 2024""#,
            Ok("2024-10-27T01:30:00.000Z"),
        ),
        (
            "auto",
            "Asia/Tokyo",
            "\"May 17, 2024, 1:00:00\u{202f}PM\"",
            Ok("2024-05-17T04:00:00.000Z"),
        ),
        ("auto", "UTC", r#""/Date(-1000)/""#, Ok("1969-12-31T23:59:59.000Z")),
        ("auto", "UTC", r#""17-May-24 11:59:58""#, Err(BadTime::Unrecognized)),
        ("auto", "UTC", "946684800000", Ok("2000-01-01T00:00:00.000Z")),
        ("%d/%m/%Y", "UTC", r#""17/05/24""#, Err(BadTime::Mismatch)),
        ("%d/%m/%Y", "UTC", r#""17/05/0024""#, Ok("0024-05-17T00:00:00.000Z")),
        ("spreadsheet_days", "Asia/Tokyo", "45429.375", Ok("2024-05-17T00:00:00.000Z")),
        ("spreadsheet_days", "UTC", "1e300", Err(BadTime::OutOfRange)),
        ("dotnet_ticks", "UTC", "-9223372036854775808", Err(BadTime::OutOfRange)),
        ("auto", "UTC", r#""0000-12-31""#, Err(BadTime::OutOfRange)),
        ("auto", "Europe/Berlin", r#""2024-10-27 02:30""#, Ok("2024-10-27T00:30:00.000Z")),
        ("auto", "Europe/Berlin", r#""2024-03-31 02:30""#, Ok("2024-03-31T01:30:00.000Z")),
        ("auto", "Europe/Berlin", r#""9999-12-31 23:59:59""#, Ok("9999-12-31T22:59:59.000Z")),
        ("auto", "Asia/Tokyo", r#""20240517T115958Z""#, Ok("2024-05-17T11:59:58.000Z")),
        ("epoch_s", "UTC", "1.5", Ok("1970-01-01T00:00:01.500Z")),
        ("epoch_ms", "UTC", "-1", Ok("1969-12-31T23:59:59.999Z")),
        ("epoch_ns", "UTC", "-1", Ok("1969-12-31T23:59:59.999Z")),
        ("epoch_us", "UTC", r#""2024-05-17""#, Err(BadTime::Mismatch)),
        ("iso8601", "UTC", "1715947198000", Err(BadTime::Mismatch)),
        ("%d/%m/%Y", "Asia/Tokyo", r#""03/04/2024""#, Ok("2024-04-02T15:00:00.000Z")),
        ("%Y%m%d", "UTC", "20240517", Ok("2024-05-17T00:00:00.000Z")),
        ("%F %T%z", "Asia/Tokyo", r#""2024-05-17 10:00:00Z""#, Ok("2024-05-17T10:00:00.000Z")),
        ("%s", "UTC", "90", Ok("1970-01-01T00:01:30.000Z")),
    ] {
        assert_eq!(read(format, zone, json), expected.map(String::from), "{format} {json}");
    }
}

#[test]
fn the_format_that_a_reject_names_reads_the_time() {
    for (json, meant) in [
        ("638515439980000000", "2024-05-17T11:59:58.000Z"),
        ("45429.4999768519", "2024-05-17T11:59:58.000Z"),
        (r#""45429""#, "2024-05-17T00:00:00.000Z"),
        ("20240517", "2024-05-17T00:00:00.000Z"),
        ("202405171159", "2024-05-17T11:59:00.000Z"),
        (r#""20240517115958""#, "2024-05-17T11:59:58.000Z"),
        ("20240517115958250", "2024-05-17T11:59:58.250Z"),
        ("946684799999", "1999-12-31T23:59:59.999Z"),
        ("-315619200000000", "1960-01-01T00:00:00.000Z"),
        ("315532800000000000", "1980-01-01T00:00:00.000Z"),
        ("90", "1970-01-01T00:01:30.000Z"),
        (r#""03/04/2024""#, "2024-03-04T00:00:00.000Z"),
        (r#""5/17/2024 1:59:58 PM""#, "2024-05-17T13:59:58.000Z"),
        (r#""5/17/2024 1:59:58 PM +02:00""#, "2024-05-17T11:59:58.000Z"),
        (r#""5/17/2024, 1:59:58 PM""#, "2024-05-17T13:59:58.000Z"),
        (r#""17.05.2024 11:59:58""#, "2024-05-17T11:59:58.000Z"),
        (r#""5/17/24 11:59""#, "2024-05-17T11:59:00.000Z"),
    ] {
        let advice = read("auto", "UTC", json).unwrap_err().to_string();
        let named = advice.split_once("`time.format` to `").unwrap().1.split('`').next().unwrap();
        assert_eq!(read(named, "UTC", json).as_deref(), Ok(meant), "{json}: {advice}");
    }
}
