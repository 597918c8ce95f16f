//! The scanner accepts what `serde_json` does, and finds the same fields.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::value::RawValue;

use crate::event::scan::{Fault, Scanner};
use crate::event::{Envelope, Events, EventsBuilder, FieldReader};
use crate::expr::Value;
use crate::unchecked::lanes::{self, Lanes, portable};

type Object = serde_json::Map<String, serde_json::Value>;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const NAMES: &[&str] = &[
    "",
    "a",
    r"\u0061",
    "ab",
    "é",
    r#"q\""#,
    "thirteen_long",
    "fourteen_long_",
    "a_name_longer_than_a_register",
    "a_name_longer_than_a_registrar",
];
const TEXT: &[&str] = &[
    "a",
    "plain text",
    "é",
    "😀",
    r"\n",
    r"\\",
    r#"\""#,
    r"\/",
    r"\u00e9",
    r"\ud83d\ude00",
    "\x7f",
];
const WORDS: &[&str] = &["true", "false", "null", "-0", "1e308", "1E-400", "0e999", "-1.5e+3"];
const DAMAGE: &[&str] = &[
    "", "\"", "\\", "{", "}", "[", "]", ",", ":", "0", "-", ".", "e", "e999", "+", " ", "\n", "\0",
    "\x0c", "\x1f", "é", r"\u", r"\ud800", r"\udc00", "/", "null",
];

fn spaced(token: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let space = || select(&["", "", "", "", "", "", " ", "\t", "\r\n"][..]);
    (space(), token, space()).prop_map(|(before, token, after)| format!("{before}{token}{after}"))
}

fn object_of(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let name = spaced(select(NAMES).prop_map(|name| format!("\"{name}\"")));
    let member = (name, spaced(value)).prop_map(|(name, value)| format!("{name}:{value}"));
    vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(",")))
}

fn value() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        select(WORDS).prop_map(str::to_owned),
        (any::<u128>(), 0..128_u32).prop_map(|(number, shift)| (number >> shift).to_string()),
        (any::<i32>(), any::<u16>()).prop_map(|(whole, fraction)| format!("{whole}.{fraction}")),
        (0..20_u8, 0..20_u8).prop_map(|(whole, fraction)| format!("{whole}.{fraction}")),
        (1..3_u8, 307..310_usize).prop_map(|(first, zeros)| format!("{first}{:0<zeros$}", "")),
        vec(select(TEXT), 0..5).prop_map(|pieces| format!("\"{}\"", pieces.concat())),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        let array = vec(spaced(inner.clone()), 0..4).prop_map(|all| format!("[{}]", all.join(",")));
        prop_oneof![array, object_of(inner)]
    })
}

/// An event, and a copy in which a character is inserted, replaced or removed.
fn event_and_damaged_copy() -> impl Strategy<Value = [String; 2]> {
    (object_of(value()), any::<Index>(), 0..2_usize, select(DAMAGE)).prop_map(
        |(event, at, removed, damage)| {
            let mut characters: Vec<char> = event.chars().collect();
            let at = at.index(characters.len());
            characters.splice(at..at + removed, damage.chars());
            [event, characters.into_iter().collect()]
        },
    )
}

fn assert_same_fields(events: &Events, event: usize, json: &str) {
    let expected: std::collections::BTreeMap<String, &RawValue> =
        serde_json::from_str(events.json(event)).unwrap();
    let tree = |json| serde_json::from_str::<Object>(json).unwrap();
    assert_eq!(tree(events.json(event)), tree(json));
    assert!(!events.json(event).contains(['\r', '\n']));
    let mut row = vec![Value::Null; expected.len()];
    FieldReader::new(expected.keys().cloned().zip(0..).collect())
        .bind(events)
        .read(event, &mut row);
    for (found, raw) in row.iter().zip(expected.values()) {
        assert_eq!(*found, Value::from_json(raw.get()), "{json}");
        if let Value::Text(text) = found {
            assert_eq!(*text, serde_json::from_str::<String>(raw.get()).unwrap());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn vector_instructions_agree_with_the_portable_path(left: Lanes, right: Lanes) {
        prop_assert_eq!(lanes::equal(&left, &right), portable::equal(&left, &right));
        let [one, other, ..] = left;
        prop_assert_eq!(lanes::either(&left, one, other), portable::either(&left, one, other));
        prop_assert_eq!(lanes::text_stops(&left), portable::text_stops(&left));
        prop_assert_eq!(lanes::non_digits(&left), portable::non_digits(&left));
    }

    #[test]
    fn a_learned_layout_changes_nothing(
        [event, damaged] in event_and_damaged_copy(),
        other in object_of(value()),
        depth in 1..5_usize,
    ) {
        let outcome = |scanner: &mut Scanner, json: &str| {
            let end = scanner.scan(&format!("{json}{:100}", ""), 0)?;
            let index = scanner.index();
            let fields = index.fields(index.len() - 1).iter();
            let fields = fields.map(|it| (index.name_of(it).to_owned(), it.kind(), it.span()));
            Ok::<_, Fault>((end, Vec::from_iter(fields)))
        };
        let [event, damaged] = [event, damaged].map(|json| json.replace("\r\n", " "));
        let (mut scanner, mut orders) = (Scanner::new(depth), Vec::new());
        for last in [&damaged, &other, &damaged] {
            for json in [&event; 8].into_iter().chain([last]) {
                let (seen, mut fresh) = (scanner.saw_line_break(), Scanner::new(depth));
                let expected = outcome(&mut fresh, json);
                prop_assert_eq!(&outcome(&mut scanner, json), &expected, "{}", json);
                let Ok((_, fields)) = expected else { continue };
                prop_assert_eq!(scanner.saw_line_break(), seen || fresh.saw_line_break());
                orders.push(Vec::from_iter(fields.into_iter().map(|field| field.0)));
                let is_uniform = orders.iter().all(|order| *order == orders[0]);
                prop_assert_eq!(scanner.index().uniform_fields(0..1).is_some(), is_uniform);
            }
        }
    }

    #[test]
    fn the_scanner_agrees_with_serde_json(pairs in vec(event_and_damaged_copy(), 1..12)) {
        let mut builder = EventsBuilder::new();
        let mut scanner = Scanner::new(usize::MAX);
        let mut accepted = Vec::new();
        for json in pairs.iter().flatten() {
            let is_accepted = builder.push(json, Envelope::default()).is_ok();
            prop_assert_eq!(is_accepted, serde_json::from_str::<Object>(json).is_ok(), "{}", json);
            // With names that are known and text after it, an event is scanned the short way.
            let scanned = scanner.scan(&format!("{}{:100}", json.trim_start_matches(SPACE), ""), 0);
            let length = json.trim_matches(SPACE).len();
            prop_assert_eq!(scanned == Ok(length), is_accepted, "{}", json);
            accepted.extend(is_accepted.then_some(json));
        }
        let built = builder.finish();
        let mut stored = Vec::new();
        built.encode(&mut stored);
        for events in [built, Events::decode(stored).unwrap()] {
            prop_assert_eq!(events.len(), accepted.len());
            for (event, json) in accepted.iter().enumerate() {
                assert_same_fields(&events, event, json);
            }
        }
    }
}
