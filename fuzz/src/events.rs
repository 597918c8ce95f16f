//! The scanner accepts what `serde_json` does and finds the same fields, and whatever a request is
//! read as survives being stored.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::event::{
    DecodeLimits, DecodeOptions, Envelope, Events, EventsBuilder, FieldReader, Shape,
    decode_request,
};
use crate::expr::Value;
use crate::store::fake::FakeDisk;
use crate::store::{LogId, LogOptions, NewFrame, Payload, Repeats, Seek};
use crate::time::{ClockTime, Timestamp};

type Object = serde_json::Map<String, serde_json::Value>;

const CONTENT_TYPES: [Option<&str>; 8] = [
    None,
    Some("application/json"),
    Some("text/csv"),
    Some("text/tab-separated-values"),
    Some("text/csv; charset=windows-1252"),
    Some("text/plain; charset=utf-16"),
    Some("application/cloudevents+json"),
    Some("application/cloudevents-batch+json"),
];
/// Small enough to be reached, and less deep than `serde_json` can go.
const LIMITS: DecodeLimits =
    DecodeLimits { max_body_bytes: 1 << 16, max_event_bytes: 700, max_nesting: 16 };

/// The first byte picks the request's options, and the rest is its body.
pub fn check(data: &[u8]) {
    let Some((&choice, body)) = data.split_first() else { return };
    let options = DecodeOptions {
        content_type: CONTENT_TYPES[usize::from(choice % 8)],
        shape: if choice & 8 == 0 { Shape::Events } else { Shape::Records },
        skip_invalid: choice & 16 == 0,
        partition_field: (choice & 32 == 0).then_some("a.b"),
        nulls: Some("NA"),
        limits: LIMITS,
        ..DecodeOptions::default()
    };
    if let Ok(decoded) = decode_request(body.to_vec(), &options) {
        assert_survives_storage(&decoded.events);
    }
    if let Ok(events) = Events::decode(body.to_vec()) {
        assert_survives_storage(&events);
    }
    if let Ok(text) = str::from_utf8(body) {
        assert_accepts_like_serde(text);
    }
}

/// Each line is an event, so that later ones meet the scanner's short way for known names.
fn assert_accepts_like_serde(text: &str) {
    let (mut builder, mut accepted) = (EventsBuilder::new(), Vec::new());
    for json in text.lines().chain([text]).filter(|json| is_shallow(json)) {
        let expected = serde_json::from_str::<Object>(json).ok();
        assert_eq!(builder.push(json, Envelope::default()).is_ok(), expected.is_some(), "{json}");
        accepted.extend(expected);
    }
    let events = builder.finish();
    let trees = (0..events.len()).map(|event| serde_json::from_str(events.json(event)).unwrap());
    assert_eq!(trees.collect::<Vec<Object>>(), accepted);
    assert_survives_storage(&events);
    assert_survives_compression(&events);
}

/// Only many events with the same fields are compressed by their index, so these are repeated.
fn assert_survives_compression(few: &Events) {
    let mut builder = EventsBuilder::new();
    for event in (0..few.len()).cycle().take(17) {
        builder.push(few.json(event), Envelope::default()).unwrap();
    }
    let (events, mut stored) = (builder.finish(), Vec::new());
    let mut head = Vec::new();
    events.encode(&mut stored);
    events.encode_envelopes(&mut head);
    let repeats = events.repeats().map(|(starts, stride)| Repeats { starts, stride });
    let payload = &Payload::of_json(&head, &events.lines(), repeats.as_ref()).unwrap();
    let store = FakeDisk::new(0).open().unwrap();
    let log = store.log(LogId::Stream(1), LogOptions::APPENDED).unwrap();
    let time = ClockTime(Timestamp::MIN);
    log.append(&[NewFrame { items: 0, time, place: 0, meta: &[], payload }]).unwrap();
    assert_eq!(log.reader(Seek::Start).next_frame().unwrap().unwrap().payload, stored);
}

/// `serde_json` gives up at a depth of 128.
fn is_shallow(json: &str) -> bool {
    json.matches(['[', '{']).count() < 128
}

fn assert_survives_storage(events: &Events) {
    let mut stored = Vec::new();
    events.encode(&mut stored);
    let again = Events::decode(stored).unwrap();
    assert_eq!(again.len(), events.len());
    for event in 0..events.len() {
        assert_eq!(record(&again, event), record(events, event));
        if is_shallow(events.json(event)) {
            serde_json::from_str::<Object>(events.json(event)).unwrap();
            assert_same_fields(events, event);
            assert_same_fields(&again, event);
        }
    }
}

fn record(events: &Events, event: usize) -> impl PartialEq + std::fmt::Debug {
    let partition = &events.partitions()[events.partition(event)];
    (events.json(event), partition, events.key(event), events.timestamp(event))
}

fn assert_same_fields(events: &Events, event: usize) {
    let expected: BTreeMap<String, &RawValue> = serde_json::from_str(events.json(event)).unwrap();
    let mut row = vec![Value::Null; expected.len()];
    let reader = FieldReader::new(expected.keys().cloned().zip(0..).collect());
    reader.bind(events).read(event, &mut row);
    for (found, raw) in row.iter().zip(expected.values()) {
        assert_eq!(*found, Value::from_json(raw.get()));
        if let Value::Text(text) = found {
            assert_eq!(*text, serde_json::from_str::<String>(raw.get()).unwrap());
        }
    }
}
