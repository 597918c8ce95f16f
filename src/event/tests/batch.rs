use super::events_of;
use crate::event::{Envelope, Events, EventsBuilder};
use crate::time::{Instant, Timestamp};

fn records() -> [(&'static str, Envelope<'static>); 4] {
    let at = |nanos| Some(Instant::new(Timestamp::MIN, nanos));
    [
        (r#"{"a":1}"#, Envelope { partition: Some("p"), key: None, timestamp: None }),
        ("{}", Envelope { partition: Some("q"), key: Some(""), timestamp: at(0) }),
        (r#"{"é": [1, {}]}"#, Envelope { partition: Some("p"), key: Some("ü"), timestamp: at(7) }),
        (r#"{"a":2}"#, Envelope { partition: Some("default"), key: None, timestamp: None }),
    ]
}

fn stored_records() -> Vec<u8> {
    let mut builder = EventsBuilder::new();
    for (json, envelope) in records() {
        let partition = envelope.partition.filter(|&name| name != "default");
        builder.push(json, Envelope { partition, ..envelope }).unwrap();
    }
    let mut stored = Vec::new();
    builder.finish().encode(&mut stored);
    stored
}

fn records_of(events: &Events) -> Vec<(&str, Envelope<'_>)> {
    let envelope = |event| Envelope {
        partition: Some(&events.partitions()[events.partition(event)]),
        key: events.key(event),
        timestamp: events.timestamp(event),
    };
    (0..events.len()).map(|event| (events.json(event), envelope(event))).collect()
}

#[test]
fn records_come_back_from_their_stored_form() {
    let mut events = Events::decode(stored_records()).unwrap();
    assert_eq!(records_of(&events), records());
    assert_eq!(events.partitions(), ["p", "q", "default"]);
    assert_eq!(events.field_names().collect::<Vec<_>>(), ["a", "é"]);
    events.clear_timestamps();
    assert_eq!(events.timestamp(1), None);
}

#[test]
fn an_empty_batch_can_be_stored() {
    let mut stored = Vec::new();
    events_of(&[]).encode(&mut stored);
    assert_eq!(Events::decode(stored).unwrap().len(), 0);
}

#[test]
fn damaged_bytes_are_refused_or_give_sound_records() {
    let stored = stored_records();
    for at in 0..stored.len() {
        let flips = (0..8).map(|bit| {
            let mut damaged = stored.clone();
            damaged[at] ^= 1 << bit;
            damaged
        });
        for events in flips.chain([stored[..at].to_vec()]).flat_map(Events::decode) {
            for (json, _) in records_of(&events) {
                assert!(serde_json::from_str::<serde_json::Value>(json).unwrap().is_object());
            }
        }
    }
}

#[test]
fn a_refused_event_leaves_the_builder_as_it_was() {
    let mut builder = EventsBuilder::new();
    builder.push("{\n \"a\": \"x y\"\r\n}\n", Envelope::default()).unwrap();
    for bad in ["", "1", r#"{"a":1,"b":"#, "{\"a\":\n1} {}"] {
        assert!(builder.push(bad, Envelope { key: Some("k"), ..Envelope::default() }).is_err());
    }
    builder.push(r#"{"b": 2}"#, Envelope::default()).unwrap();
    let bare = Envelope { partition: Some("default"), ..Envelope::default() };
    assert_eq!(records_of(&builder.finish()), [(r#"{"a":"x y"}"#, bare), (r#"{"b": 2}"#, bare)]);
}

#[test]
fn nesting_takes_no_stack() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(events_of(&[&deep]).json(0), deep);
}
