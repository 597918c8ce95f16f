use bytes::Bytes;
use serde_json::json;

use super::{assert_refused, decode, labelled, skipped_lines, trees};
use crate::event::input::Skipped;
use crate::event::{DecodeLimits, DecodeOptions, decode_request};

fn skipping() -> DecodeOptions<'static> {
    DecodeOptions { skip_invalid: true, ..DecodeOptions::default() }
}

#[test]
fn clean_events_stay_where_they_came() {
    for body in ["{\"a\": 1}\r\n{\"a\":2}\r\n", "[{\"a\": 1},\n{\"a\":2}]"] {
        let events = decode_request(Bytes::from(body), &DecodeOptions::default()).unwrap().events;
        assert_eq!(events.json(0), "{\"a\": 1}");
        assert!(body.as_bytes().as_ptr_range().contains(&events.json(1).as_ptr()));
    }
}

#[test]
fn a_bad_event_is_refused_with_its_line_or_skipped() {
    let cases: &[(&[u8], &str)] = &[
        (b"42", "must be a JSON object"),
        (b"[{\"a\":1}]", "must be a JSON object"),
        (b"null", "must be a JSON object"),
        (b"{\"a\":\"caf\xe9\"}", "not valid UTF-8"),
        (br#"{"a":{"b":["\ud800"]}}"#, "lone surrogate"),
        (br#"{"\udc00":1}"#, "lone surrogate"),
        (br#"{"a":[1e999]}"#, "range of a double"),
        (br#"{"a":007}"#, "leading zero"),
        (br#"{"a":NaN}"#, "at `NaN}`: expected a value"),
        (br#"{'a':1}"#, "double quotes"),
        (br#"{"a":1,}"#, "field name"),
        (br#"{"a":"C:\data"}"#, "no such escape"),
        (b"{\"a\":\"\t\"}", "control character"),
        (br#"{"a":"cut"#, "no closing quote"),
        (br#"{"a":1"#, "cut off"),
        (br#"{"a":"#, "cut off"),
        (br#"{"a":1},"#, "commas between"),
    ];
    for (line, expected) in cases {
        let body = [b"{\"n\":1}\n\n", *line, b"\n{\"n\":2}\n{\"n\":3}"].concat();
        assert_refused(&body, &DecodeOptions::default(), &["line 3: ", expected]);
        let decoded = decode(&body, &skipping());
        assert_eq!(trees(&decoded), json!([{"n": 1}, {"n": 2}, {"n": 3}]), "{expected}");
        assert_eq!(skipped_lines(&decoded), [3]);
        assert!(decoded.skipped[0].detail.contains(expected));
    }
}

#[test]
fn skipping_takes_no_part_of_a_bad_event_for_an_event() {
    let cases = [
        ("{\n  \"bad\": oops,\n  \"list\": [\n    {\"n\": 0}\n  ]\n}\n{\n  \"n\": 1\n}", vec![2]),
        ("[\n7,\n{\"a\":[{\"n\":0},\"],\\ud800\"]},\n{\"n\":1}]", vec![2, 3]),
        ("junk\nmore, junk\n{\"n\":1}", vec![1, 2]),
        ("{\"n\":1}\n{\"n\":", vec![2]),
    ];
    for (body, lines) in cases {
        let decoded = decode(body, &skipping());
        assert_eq!((trees(&decoded), skipped_lines(&decoded)), (json!([{"n": 1}]), lines));
    }
}

#[test]
fn events_that_are_skipped_later_are_listed_with_their_lines() {
    for body in ["\n{\"n\":1}\nbad\n{\"n\":2}\n{\"n\":3}", "n,m\n1,\nbad\n2,\n3,"] {
        let mut decoded = decode(body, &skipping());
        decoded.skip_events(&[0, 2], "no room");
        assert_eq!((skipped_lines(&decoded), decoded.skipped_count), (vec![2, 3, 5], 3));
        assert_eq!(
            (&trees(&decoded)[0]["n"], Vec::from_iter(decoded.lines())),
            (&json!(2), vec![4])
        );
    }
}

#[test]
fn only_the_first_skipped_lines_are_listed() {
    let options = DecodeOptions { skip_invalid: true, ..labelled("application/json") };
    let decoded = decode("x\n".repeat(500), &options);
    assert_eq!((decoded.skipped.len(), decoded.skipped_count), (Skipped::MAX_LISTED, 500));
    assert_eq!(decoded.events.len(), 0);
}

#[test]
fn a_body_with_no_clear_events_is_refused_even_when_skipping() {
    let cases = [
        (" \n", "empty"),
        ("[{\"a\":1},\n", "line 1: the JSON stops"),
        ("[{\"a\":1}\n{\"a\":2}]", "line 2: at `{\"a\":2}]`: expected `,` or `]`"),
        ("[{\"a\":1}]\n[{\"a\":2}]", "line 2: more follows the array"),
        ("[\n{\"a\":1},\n]", "line 2: JSON allows no comma after"),
        ("a=1&b=2", "neither JSON"),
        ("hello\nworld\n", "neither JSON"),
        ("PK\x03\x04", "workbook"),
    ];
    for (body, expected) in cases {
        assert_refused(body, &skipping(), &[expected]);
    }
    assert_eq!(decode("[ ]", &skipping()).events.len(), 0);
}

#[test]
fn each_limit_holds_at_its_edge() {
    let limits = DecodeLimits { max_body_bytes: 40, max_event_bytes: 20, max_nesting: 3 };
    let options = DecodeOptions { limits, ..DecodeOptions::default() };
    let padded = |length: usize| format!("{{}}{}", "\n".repeat(length - 2));
    let cases = [
        (&*padded(40), &*padded(41), "--max-body-bytes"),
        (r#"{"a":"123456789012"}"#, r#"{"a":"1234567890123"}"#, "--max-event-bytes"),
        (r#"[{"a":[{}]}]"#, r#"[{"a":[[{}]]}]"#, "--max-nesting"),
    ];
    for (within, past, flag) in cases {
        assert_eq!(decode(within, &options).events.len(), 1);
        assert_refused(past, &options, &[flag]);
    }
}
