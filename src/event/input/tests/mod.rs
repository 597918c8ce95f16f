mod envelopes;
mod json;
mod overlong;
mod tables;
mod variants;

use std::io::Write;

use serde_json::Value;

use super::file::Extent;
use super::{
    DecodeError, DecodeOptions, Decoded, Skipped, UploadReader, decode_request, decompress_upload,
};

fn labelled(content_type: &str) -> DecodeOptions<'_> {
    DecodeOptions { content_type: Some(content_type), ..DecodeOptions::default() }
}

/// Every test's body is also read as an upload, in tiny pieces, and must give the same.
fn decode_both_ways(body: &[u8], options: &DecodeOptions<'_>) -> Result<Decoded, DecodeError> {
    let whole = decode_request(body.to_vec(), options);
    if body.len() <= options.limits.max_body_bytes {
        let expected = whole.as_ref().map(|whole| summary([whole])).map_err(Clone::clone);
        let pieces = upload(body, options).map(|pieces| summary(&pieces));
        assert_eq!(pieces, expected, "{:?}", String::from_utf8_lossy(body));
    }
    whole
}

fn upload(body: &[u8], options: &DecodeOptions<'_>) -> Result<Vec<Decoded>, DecodeError> {
    let on_disk = |bytes: &[u8]| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Extent::new(file.into(), 0..bytes.len() as u64)
    };
    let mut plain = Vec::new();
    let put = |bytes: &[u8]| {
        plain.extend_from_slice(bytes);
        Ok::<_, DecodeError>(())
    };
    let is_compressed = decompress_upload(on_disk(body), options, |error| panic!("{error}"), put)?;
    let plain = on_disk(if is_compressed { &plain } else { body });
    let mut reader = UploadReader::with_pieces(plain, options, 10 + body.len() / 50)?;
    std::iter::from_fn(|| reader.next_piece().unwrap().transpose()).collect()
}

/// Each event with its envelope, the skipped lines that an answer lists, and their count.
fn summary<'a>(pieces: impl IntoIterator<Item = &'a Decoded>) -> (Vec<String>, Vec<String>, usize) {
    let (mut all, mut lines, mut count) = (Vec::new(), Vec::new(), 0);
    for Decoded { events, skipped, skipped_count, .. } in pieces {
        all.extend((0..events.len()).map(|at| {
            let envelope = (events.partition_name(at), events.key(at), events.timestamp(at));
            format!("{envelope:?} {}", events.json(at))
        }));
        lines.extend(skipped.iter().map(|it| format!("{}: {}", it.line, it.detail)));
        count += skipped_count;
    }
    lines.truncate(Skipped::MAX_LISTED);
    (all, lines, count)
}

fn decode(body: impl AsRef<[u8]>, options: &DecodeOptions<'_>) -> Decoded {
    let body = body.as_ref();
    decode_both_ways(body, options)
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
    let outcome = decode_both_ways(body, options).map(|decoded| trees(&decoded));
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
