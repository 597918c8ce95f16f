mod envelopes;
mod json;
mod tables;
mod variants;

use serde_json::Value;

use super::{DecodeOptions, Decoded, decode_request};

fn labelled(content_type: &str) -> DecodeOptions<'_> {
    DecodeOptions { content_type: Some(content_type), ..DecodeOptions::default() }
}

fn decode(body: impl AsRef<[u8]>, options: &DecodeOptions<'_>) -> Decoded {
    let body = body.as_ref();
    decode_request(body.to_vec(), options)
        .unwrap_or_else(|error| panic!("{error}\n{}", String::from_utf8_lossy(body)))
}

/// The events as one array.
fn trees(decoded: &Decoded) -> Value {
    let tree = |event| serde_json::from_str::<Value>(decoded.events.json(event)).unwrap();
    (0..decoded.events.len()).map(tree).collect()
}

#[track_caller]
fn assert_refused(body: impl AsRef<[u8]>, options: &DecodeOptions<'_>, expected: &[&str]) {
    let body = body.as_ref();
    let outcome = decode_request(body.to_vec(), options).map(|decoded| trees(&decoded));
    let message = outcome.as_ref().map_or_else(ToString::to_string, |_| String::new());
    assert!(
        expected.iter().all(|part| message.contains(part)),
        "{:?} gave {outcome:?}, not {expected:?}",
        String::from_utf8_lossy(body)
    );
}

fn skipped_lines(decoded: &Decoded) -> Vec<usize> {
    decoded.skipped.iter().map(|skipped| skipped.line).collect()
}
