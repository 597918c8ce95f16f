//! An upload holds little of an event that is far too large, or never ends.

use super::*;

/// More than an upload holds with a limit of a kilobyte.
const LONG: usize = 7 << 19;

fn options(content_type: &'static str, skip_invalid: bool) -> DecodeOptions<'static> {
    let mut options =
        DecodeOptions { content_type: Some(content_type), skip_invalid, ..Default::default() };
    options.limits.max_event_bytes = 1024;
    options
}

/// The events, and the lines that were skipped.
fn read(body: &str, options: &DecodeOptions<'_>) -> (String, Vec<usize>) {
    let pieces = upload(body.as_bytes(), options).unwrap();
    assert!(pieces.iter().all(|piece| piece.text.as_str().len() < LONG));
    let events = pieces.iter().flat_map(|it| (0..it.events.len()).map(|at| it.events.json(at)));
    let skipped = pieces.iter().flat_map(|piece| &piece.skipped).map(|it| it.line);
    (events.collect(), skipped.collect())
}

#[test]
fn json_that_is_too_long_is_skipped_whole() {
    let (text, nested) =
        ("x".repeat(LONG), format!("{{\"b\":\"{}\"}},\n", "x".repeat(503)).repeat(LONG / 512));
    for bad in [
        format!(r#"{{"a":"{text}\"}}","b":{{"c":1}}}}"#),
        format!(r#"{{"a":"{text}"#),
        format!(r#"{{"a":"{text}","#),
        format!("{{\"a\":[\n{nested}{{\"b\":1}}\n]}}"),
    ] {
        let body = format!("{{\"n\":1}}\n{bad}\n{{\"n\":2}}\noops\n");
        let lines = vec![2, body.lines().count()];
        assert_eq!(
            read(&body, &options("application/json", true)),
            (r#"{"n":1}{"n":2}"#.into(), lines)
        );
    }
    let array = format!(r#"[{{"n":1}}, {{"a":"],{text}"}} , {{"n":2}}]"#);
    assert_eq!(
        read(&array, &options("application/json", true)),
        (r#"{"n":1}{"n":2}"#.into(), vec![1])
    );
    let spaced = format!(r#"{{"n":1}}{}{{"n":2}}"#, " ".repeat(LONG));
    assert_eq!(read(&spaced, &options("application/json", false)).0, r#"{"n":1}{"n":2}"#);
}

#[test]
fn a_row_that_is_too_long_is_skipped_whole_and_an_unclosed_quote_costs_its_line() {
    let row = format!("3,{}\r\n", "x".repeat(508));
    let (rows, csv) = (row.repeat(LONG / 512), options("text/csv", true));
    let ends = r#"{"n":1,"t":"a"}{"n":4,"t":"b"}"#;
    for bad in [format!("2,\"{rows}\"\"\""), format!("2,{}", "x".repeat(LONG))] {
        assert_eq!(read(&format!("n,t\n1,a\n{bad}\n4,b\n"), &csv), (ends.into(), vec![3]));
    }
    let (events, skipped) = read(&format!("n,t\n1,a\n2,\"open\n{rows}"), &csv);
    assert_eq!((events.matches('{').count(), skipped), (1 + LONG / 512, vec![3]));
}

#[test]
fn text_in_which_nothing_ends_is_refused_by_its_first_line() {
    let text = "x".repeat(LONG);
    for (media, body, reason) in [
        ("text/csv", format!("n,t\n1,a\n2,\"{text}\n"), "line 3: a cell opens a double quote"),
        ("text/csv", text.clone(), "line 1: the event is over the limit"),
        (
            "application/json",
            format!("{{}}\n{{\"a\":\"{text}\"}}"),
            "line 2: the event is over the limit",
        ),
        (
            "application/json",
            format!("[{{}},\n{{\"a\":\"{text}"),
            &format!("line 2: {}", crate::event::scan::Problem::CutOff),
        ),
    ] {
        let refusal = upload(body.as_bytes(), &options(media, false)).err().unwrap().to_string();
        assert!(refusal.starts_with(reason), "{refusal}");
    }
}
