//! The same events, saved and labelled in every way, read the same.

use std::io::Write;

use encoding_rs::{WINDOWS_1251, WINDOWS_1252};
use serde_json::{Value, json};

use super::{assert_refused, decode, labelled, trees};
use crate::event::{DecodeError, DecodeLimits, DecodeOptions, decode_request, may_expand};

fn sample() -> Value {
    json!([
        {"id": "007", "name": "Müller, Jörg", "amount": 12.5, "ok": true},
        {"id": "008", "name": "the \"café\";\nupstairs", "amount": -3, "ok": null},
    ])
}

fn json_texts() -> Vec<String> {
    let [first, second] = [&sample()[0], &sample()[1]].map(Value::clone);
    vec![
        format!("{first}\n{second}\n"),
        format!("\n{first}\n\n  \n{second}"),
        format!("{first}{second}"),
        format!("{first}\n\u{feff}{second}\n"),
        format!("{first:#}\n{second:#}\n"),
        sample().to_string(),
        format!("{:#}\n", sample()),
    ]
}

fn table_texts() -> Vec<String> {
    let name = "\"the \"\"café\"\";\nupstairs\"";
    let commas = format!("id,name,amount,ok\n007,\"Müller, Jörg\",12.5,true\n008,{name},-3,\n");
    let semicolons = format!("id;name;amount;ok\n007;Müller, Jörg;12,5;TRUE\n008;{name};-3;");
    vec![
        format!("id\tname\tamount\tok\n007\tMüller, Jörg\t12.5\tTrue\n008\t{name}\t-3\t\n"),
        format!(" id , name,amount ,ok\n\n007, \"Müller, Jörg\" , 12.5,true\n,,,\n008,{name},-3,"),
        format!(
            "\"id\",\"name\",\"amount\",\"ok\",\n\"007\",\"Müller, Jörg\",\"12.5\",\"true\",\n\
             \"008\",{name},\"-3\",\"\",\n"
        ),
        format!("Sales\n\n{commas}"),
        format!("Sales,,,\n,,,\n{commas}"),
        format!("Sales, May 2024\n{commas}"),
        format!("Sales, May 2024\n{semicolons}"),
        format!("sep=;\n{semicolons}"),
        format!("\"sep=,\"\n{commas}"),
        commas,
        semicolons,
    ]
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn zstd(plain: &[u8]) -> Vec<u8> {
    zstd::encode_all(plain, 1).unwrap()
}

fn resaved(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    let (front, back) = text.as_bytes().split_at(text.len() / 2);
    vec![
        text.into(),
        text.replace('\n', "\r\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        gzip(marked.as_bytes()),
        [gzip(front), gzip(back)].concat(),
        [zstd(front), zstd(back)].concat(),
        marked.into(),
    ]
}

const VAGUE_LABELS: [&str; 3] =
    ["", "application/x-www-form-urlencoded", "text/plain;charset=UTF-8"];

#[test]
fn json_reads_the_same_however_it_is_saved_and_labelled() {
    let labels = ["application/json", "Application/X-NDJSON", "application/x+json", "text/csv"];
    for body in json_texts().iter().flat_map(|text| resaved(text)) {
        for label in VAGUE_LABELS.iter().chain(&labels) {
            assert_eq!(trees(&decode(&body, &labelled(label))), sample(), "{label}");
        }
    }
}

#[test]
fn a_table_reads_the_same_however_it_is_saved_and_labelled() {
    for text in table_texts() {
        for body in resaved(&text) {
            for label in VAGUE_LABELS.iter().chain(&["text/csv", "text/tab-separated-values"]) {
                assert_eq!(trees(&decode(&body, &labelled(label))), sample(), "{label}\n{text}");
            }
        }
        let legacy = WINDOWS_1252.encode(&text).0;
        assert_eq!(
            trees(&decode(legacy, &labelled("text/csv; charset=\"ISO-8859-1\""))),
            sample(),
            "{text}"
        );
    }
}

#[test]
fn another_encoding_must_be_named() {
    let table = WINDOWS_1251.encode("id,city\n1,Москва и Санкт-Петербург\n").0;
    let western = WINDOWS_1252.encode("id,city\n1,Paris\n2,Besançon\n").0;
    let wide = Vec::from_iter("id,n\n1,2\n".encode_utf16().flat_map(u16::to_be_bytes));
    for skip_invalid in [false, true] {
        let options = DecodeOptions { skip_invalid, ..labelled("text/csv") };
        assert_refused(&table, &options, &["line 2: the text is not valid UTF-8", "charset="]);
        assert_refused(&western, &options, &["line 3: the text is not valid UTF-8", "charset="]);
        assert_refused(&wide, &options, &["line 1", "charset=utf-16be"]);
    }
    assert_eq!(trees(&decode(wide, &labelled("text/csv; charset=utf-16be")))[0]["n"], 2);
    let decoded = decode(&table, &labelled("text/csv; charset=windows-1251"));
    assert_eq!(trees(&decoded), json!([{"id": 1, "city": "Москва и Санкт-Петербург"}]));
    let decoded = decode(b"{\"a\":\"\xe9\"}", &labelled("application/json; charset=latin1"));
    assert_eq!(trees(&decoded), json!([{"a": "é"}]));
}

#[test]
fn a_byte_order_mark_wins_and_else_a_stated_charset_is_believed() {
    let western = labelled("application/json; charset=latin1");
    assert_eq!(trees(&decode("\u{feff}{\"a\":\"é\"}", &western)), json!([{"a": "é"}]));
    assert_eq!(trees(&decode("{\"a\":\"é\"}", &western)), json!([{"a": "Ã©"}]));
    let options = DecodeOptions { skip_invalid: true, ..labelled("text/csv; charset=utf-8") };
    assert_eq!(trees(&decode(b"a,b\n1,\xe9\n2,x\n", &options)), json!([{"a": 2, "b": "x"}]));
}

#[test]
fn broken_text_is_refused_with_its_line() {
    let table = ["a,b\nüber,schön\nx,".as_bytes(), b"\xc3\n"].concat();
    assert_refused(table, &labelled("text/csv"), &["line 3", "not valid UTF-8"]);
    let units = "\u{feff}{}\n{\"a\":\"".encode_utf16().chain([0xd800]).chain("\"}".encode_utf16());
    let body: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
    assert_refused(body, &labelled(""), &["line 2", "not valid UTF-16LE"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let encoded = |name| DecodeOptions { content_encoding: Some(name), ..DecodeOptions::default() };
    assert_refused("{}", &labelled("multipart/form-data; boundary=x"), &["multipart/form-data"]);
    assert_refused("{}", &labelled("text/plain; charset=klingon"), &["klingon"]);
    assert_refused("{}", &encoded("br"), &["`br`", "gzip"]);
    assert_refused("{}", &encoded("GZIP"), &["as gzip"]);
    for (name, whole) in [("gzip", gzip(b"{}\n{}")), ("zstd", zstd(b"{}\n{}"))] {
        assert_eq!(decode(&whole, &encoded(name)).events.len(), 2);
        assert_refused(&whole[..whole.len() - 1], &encoded(name), &["send it whole"]);
    }
}

#[test]
fn a_body_may_grow_to_the_limit_and_no_further() {
    let limit = 100_000;
    let limits = DecodeLimits { max_body_bytes: limit, ..DecodeLimits::default() };
    let options = DecodeOptions { limits, ..DecodeOptions::default() };
    let padded = |length: usize| format!("{{}}{}", " ".repeat(length - 2)).into_bytes();
    let table = |name: usize, rows| format!("{},b\n{}", "a".repeat(name), "1,2\n".repeat(rows));
    assert_eq!(decode(table(380, 20_000), &options).events.len(), 20_000);
    assert_eq!(decode(table(1000, 90), &options).events.len(), 90);
    assert_refused(table(1000, 100), &options, &["100 times its own size"]);
    let mut too_large = Vec::new();
    for compress in [gzip, zstd] {
        assert_eq!(decode(compress(&padded(limit)), &options).events.len(), 1);
        too_large.push(compress(&padded(limit + 1)));
        // Reading on to the end would find it broken instead.
        too_large.push([compress(&padded(limit)).repeat(50), b"broken".to_vec()].concat());
    }
    for body in too_large {
        assert!(body.len() < limit);
        let error = decode_request(body, &options).unwrap_err();
        assert_eq!(error, DecodeError::BodyTooLarge { limit });
    }
}

#[test]
fn a_body_that_may_expand_is_known_before_it_is_read() {
    for body in [gzip(b"{}"), zstd(b"{}")] {
        assert!(may_expand(&body, &labelled("application/json")));
    }
    assert!(table_texts().iter().all(|text| may_expand(text.as_bytes(), &labelled(""))));
    assert!(!json_texts().iter().any(|text| may_expand(text.as_bytes(), &labelled(""))));
}

#[test]
fn a_body_cut_or_changed_anywhere_gives_sound_events_or_a_refusal() {
    let options = DecodeOptions { skip_invalid: true, ..DecodeOptions::default() };
    for text in json_texts().into_iter().chain(table_texts()) {
        for at in 0..text.len() {
            let (front, back) = text.as_bytes().split_at(at);
            let changed = [b"\"", b"\n", b"\xe9"].map(|byte| [front, byte, &back[1..]].concat());
            for body in changed.into_iter().chain([front.to_vec()]) {
                if let Ok(decoded) = decode_request(body, &options) {
                    assert!(trees(&decoded).as_array().unwrap().iter().all(Value::is_object));
                }
            }
        }
    }
}
