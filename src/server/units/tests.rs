use super::*;

#[test]
fn a_size_is_a_whole_number_with_or_without_a_unit() {
    let cases = [
        ("0", Some(0)),
        ("512B", Some(512)),
        ("64KiB", Some(65_536)),
        ("2 gb", Some(2_000_000_000)),
        ("1.5MiB", None),
        ("-1", None),
        ("64M", None),
        ("MiB", None),
        ("99999999999TiB", None),
    ];
    for (text, expected) in cases {
        assert_eq!(bytes::<u64>(text).ok(), expected, "{text}");
    }
}

#[test]
fn a_timeout_is_positive_and_at_most_a_day() {
    for (text, expected) in
        [("1ms", Some(1)), ("24h", Some(86_400_000)), ("25h", None), ("0", None)]
    {
        assert_eq!(timeout(text).ok(), expected.map(Duration::from_millis), "{text}");
    }
}
