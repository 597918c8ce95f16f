use proptest::prelude::*;

use crate::expr::{Number, Value, json};
use crate::time::{Instant, Timestamp};

fn key(value: &Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    value.write_key(&mut out);
    out
}

fn sortable(value: &Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    value.write_sortable(&mut out);
    out
}

/// From few enough that many are equal or near.
fn any_json() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        "null|true|false",
        r"-?(0|[19][09]{0,3})(\.[019]{1,3})?(e-?(1|2|3[5-9]|40|300))?",
        r"-?[19]9{35,39}(\.9)?",
        r#""([abé]|\\u0000){0,3}""#,
    ];
    scalar.prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(|it| format!("[{}]", it.join(","))),
            ("[ab]", inner).prop_map(|(name, raw)| format!(r#"{{"{name}":{raw},"c":1}}"#)),
        ]
    })
}

fn any_value() -> impl Strategy<Value = Value<'static>> {
    let time = |(millis, nanos)| Value::Time(Instant::new(Timestamp::from_millis(millis), nanos));
    let number = |number: Option<Number>| number.map_or(Value::Null, Value::Number);
    prop_oneof![
        4 => any_json().prop_map(|raw| Value::from_json(&raw).into_owned()),
        1 => (-300i64..300, 0u32..3).prop_map(time),
        1 => any::<f64>().prop_map(Number::from_f64).prop_map(number),
        1 => (-30..30).prop_map(|it| Number::from_f64(f64::from(it) / 10.0)).prop_map(number),
        1 => (-300i128..300, 0u8..4).prop_map(|it| Number::from_decimal(it.0, it.1)).prop_map(number),
    ]
}

#[test]
fn order_and_keys_agree() {
    let ascending: &[&[&str]] = &[
        &["false"],
        &["true"],
        &["-1e300"],
        &["0", "-0.0", "0e5"],
        &["1e-50"],
        &["1", "1.0", "10e-1"],
        &["99999999999999999999999999999999999998"],
        &["99999999999999999999999999999999999999"],
        &["1e38"],
        &[r#""1""#, r#""\u0031""#],
        &[r#""é""#],
        &["[2]", "[ 2.0 ]"],
        &["[10]"],
        &[r#"{"a":1,"b":"]"}"#, r#"{"b":"]", "a":1.0}"#],
        &["null"],
    ];
    let ranked = || {
        ascending
            .iter()
            .enumerate()
            .flat_map(|(rank, same)| same.iter().map(move |raw| (rank, Value::from_json(raw))))
    };
    for (left_rank, left) in ranked() {
        for (right_rank, right) in ranked() {
            assert_eq!(left.sort_cmp(&right), left_rank.cmp(&right_rank), "{left:?} {right:?}");
            assert_eq!(sortable(&left).cmp(&sortable(&right)), left_rank.cmp(&right_rank));
            assert_eq!(key(&left) == key(&right), left_rank == right_rank, "{left:?} {right:?}");
        }
        let mut bytes = Vec::new();
        left.write_exact(&mut bytes);
        assert_eq!(Value::read(&mut &bytes[..bytes.len() - 1]), None);
        assert_eq!(Value::read(&mut &bytes[..]), Some(left));
    }
}

#[test]
fn odd_input() {
    assert_eq!(size_of::<Value>(), 32);
    assert_eq!(json::read_string(r#""\ud83d\ude00\ud800\n""#), "😀\u{fffd}\n");
    for text in ["", "-", ".", "1.2.3", "1e", "1e999", "NaN", "inf", "0x10", "1234567:", "1 2"] {
        assert_eq!(Number::parse(text), None, "{text}");
    }
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    assert!(key(&Value::from_json(&deep)).ends_with(deep.as_bytes()));
    let (deep, shallower) = (Value::from_json(&deep), Value::from_json(&deep[1..deep.len() - 1]));
    assert_eq!(sortable(&deep).cmp(&sortable(&shallower)), deep.sort_cmp(&shallower));
}

proptest! {
    #[test]
    fn sortable_bytes_compare_as_values_do(values in prop::collection::vec(any_value(), 40)) {
        let all = Vec::from_iter(values.iter().map(|value| (value, sortable(value))));
        for (left, left_bytes) in &all {
            for (right, right_bytes) in &all {
                prop_assert_eq!(left_bytes.cmp(right_bytes), left.sort_cmp(right), "{:?} {:?}", left, right);
                prop_assert!(left_bytes == right_bytes || !left_bytes.starts_with(right_bytes));
            }
        }
    }

    #[test]
    fn numbers_read_as_the_standard_library_reads_them(text in r"-?[0-9]{1,20}(\.[0-9]{1,12})?(e-?[0-9]{1,2})?") {
        let number = Number::parse(&text).unwrap();
        prop_assert_eq!(number.to_f64(), text.parse::<f64>().unwrap());
        let printed = Number::parse(&number.to_string()).unwrap();
        prop_assert_eq!(printed, number);
        prop_assert_eq!(key(&Value::Number(printed)), key(&Value::Number(number)));
    }

    #[test]
    fn short_numbers_are_written_as_long_ones_are(units in 0..1_000_000_000_i64, cut in 0..9_u32, zeros in 0..4_u32, scale in 0u8..10) {
        let number = Number::from_short_decimal(units / 10_i64.pow(cut) * 10_i64.pow(zeros), scale);
        let mut written = b"[".to_vec();
        number.write(&mut written);
        prop_assert_eq!(String::from_utf8(written).unwrap(), format!("[{number}"));
    }

    #[test]
    fn sums_are_exact(left: i64, right: i64, left_scale in 0u8..9, right_scale in 0u8..9) {
        let number = |units: i128, scale| Number::from_decimal(units, scale).unwrap();
        let aligned = |units: i64, scale: u8| i128::from(units) * 10i128.pow(8 - u32::from(scale));
        let sum = number(left.into(), left_scale).checked_add(number(right.into(), right_scale));
        prop_assert_eq!(sum, Some(number(aligned(left, left_scale) + aligned(right, right_scale), 8)));
    }

    #[test]
    fn strings_are_written_and_read_as_serde_does(text in r#"[\x00-\x7fé😀]*"#) {
        let written = Value::Text(text.as_str().into()).to_json();
        prop_assert_eq!(&serde_json::from_str::<String>(&written).unwrap(), &text);
        let theirs = serde_json::to_string(&text).unwrap();
        prop_assert_eq!(json::read_string(&theirs), text);
    }
}
