use serde_json::{Value, json};

use super::{assert_refused, decode, labelled, skipped_lines, trees};
use crate::event::{CloudEventHeaders, DecodeOptions, Decoded, Shape};

fn records() -> DecodeOptions<'static> {
    DecodeOptions { shape: Shape::Records, ..DecodeOptions::default() }
}

/// Each record's partition, key and timestamp.
fn envelopes(Decoded { events, .. }: &Decoded) -> Value {
    let envelope = |event| {
        let millis = events.timestamp(event).map(|time| time.timestamp().millis());
        json!([events.partitions()[events.partition(event)], events.key(event), millis])
    };
    (0..events.len()).map(envelope).collect()
}

#[test]
fn a_record_gives_its_event_and_envelope() {
    let body = r#"[
        {"value": {"a":
            1}, "key": "k\n", "partition": "p", "timestamp": "1970-01-01T01:00:01+01:00"},
        {"value": 1, "value": {"a": 2}, "key": null, "partition": null, "timestamp": null},
        {"timestamp": 1700000000000, "partition": 7, "key": 8, "value": {}}
    ]"#;
    let decoded = decode(body, &records());
    assert_eq!(trees(&decoded), json!([{"a": 1}, {"a": 2}, {}]));
    assert_eq!(
        envelopes(&decoded),
        json!([["p", "k\n", 1000], ["default", null, null], ["7", "8", 1_700_000_000_000_i64]])
    );
}

#[test]
fn a_bad_record_is_refused_with_its_line_or_skipped() {
    let cases = [
        (r#"{"page": "/a"}"#, "no `page`"),
        (r#"{"key": "k"}"#, "no `value`"),
        (r#"{"value": [1]}"#, "`value` must be a JSON object"),
        (r#"{"value": {}, "key": {}}"#, "`key` must be text"),
        (r#"{"value": {}, "timestamp": "soon"}"#, "record's time"),
    ];
    for (record, expected) in cases {
        let body = format!("{{\"value\":{{\"n\":1}}}}\n{record}\n{{\"value\":{{\"n\":2}}}}");
        assert_refused(&body, &records(), &["line 2: ", expected]);
        let decoded = decode(&body, &DecodeOptions { skip_invalid: true, ..records() });
        assert_eq!(trees(&decoded), json!([{"n": 1}, {"n": 2}]));
        assert_eq!(skipped_lines(&decoded), [2]);
    }
    let table = DecodeOptions { content_type: Some("text/csv"), ..records() };
    assert_refused("a,b\n1,2\n", &table, &["/events"]);
}

#[test]
fn the_partition_is_the_envelopes_then_the_requests_then_the_fields() {
    let body = r#"
        {"value": {"device": "a"}, "partition": "own"}
        {"value": {"device": "x", "device": "b", "meta": {"site": {"id": "s"}}}}
        {"value": {"Device": 7, "meta.site.id": "flat"}}
        {"value": {"device": null, "meta": 1}}"#;
    let cases = [
        (None, Some("device"), ["own", "b", "7", "default"]),
        (None, Some("meta.site.id"), ["own", "s", "flat", "default"]),
        (Some("asked"), Some("device"), ["own", "asked", "asked", "asked"]),
    ];
    for (partition, partition_field, expected) in cases {
        let events =
            decode(body, &DecodeOptions { partition, partition_field, ..records() }).events;
        let found = [0, 1, 2, 3].map(|event| &*events.partitions()[events.partition(event)]);
        assert_eq!(found, expected);
    }
}

#[test]
fn a_cloud_event_reads_the_same_in_each_mode() {
    let time = "1970-01-01T00:00:01Z";
    let event = json!({
        "specversion": "1.0", "id": "1", "source": "/shop", "type": "order",
        "time": time, "partitionkey": "k", "data": {"n": 1},
    });
    let headers = CloudEventHeaders { time: Some(time), partition_key: Some("k") };
    let modes = [
        (event.to_string(), labelled("application/cloudevents+json; charset=utf-8")),
        (format!("[{event:#}]"), labelled("application/cloudevents-batch+json")),
        (event["data"].to_string(), DecodeOptions { cloud_event: Some(headers), ..labelled("") }),
    ];
    for (body, options) in modes {
        let decoded = decode(body, &options);
        assert_eq!(trees(&decoded), json!([{"n": 1}]));
        assert_eq!(envelopes(&decoded), json!([["default", "k", 1000]]));
    }
}

#[test]
fn a_cloud_event_that_holds_no_object_is_refused() {
    let cases = [
        (r#"{"n": 1}"#, "specversion"),
        (r#"{"specversion": "1.0", "data": "text"}"#, "`data` must be a JSON object"),
        (r#"{"specversion": "1.0", "data_base64": "e30="}"#, "data_base64"),
    ];
    for (body, expected) in cases {
        assert_refused(body, &labelled("application/cloudevents+json"), &[expected]);
    }
    let headers = CloudEventHeaders { time: Some("noon"), partition_key: None };
    assert_refused(
        "{}",
        &DecodeOptions { cloud_event: Some(headers), ..labelled("") },
        &["ce-time"],
    );
}
