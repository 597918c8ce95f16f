//! A file gives what the same bytes give as one request, wherever it is cut and resumed.

use std::io::{self, Read, Write};

use encoding_rs::{GB18030, SHIFT_JIS, WINDOWS_1250};

use super::{BatchReader, Bookmark, FileOptions, FileReader, Flow, Supply, decompressed};
use crate::event::{Caller, DecimalMark, Decoded, decode_request};

/// Gives `step` bytes at a time. As a pipe, it pauses after each step.
#[derive(Clone)]
struct Steps {
    bytes: bytes::Bytes,
    at: usize,
    step: usize,
    is_pipe: bool,
    is_resting: bool,
}

impl Supply for Steps {
    fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<Flow> {
        if std::mem::take(&mut self.is_resting) {
            return Ok(Flow::Paused);
        }
        let step = &self.bytes[self.at..(self.at + self.step).min(self.bytes.len())];
        bytes.extend_from_slice(step);
        (self.at, self.is_resting) = (self.at + step.len(), self.is_pipe);
        Ok(if step.is_empty() { Flow::Ended } else { Flow::More })
    }

    fn again(&self) -> Option<Box<dyn Supply>> {
        (!self.is_pipe).then(|| Box::new(Self { at: 0, ..self.clone() }) as _)
    }
}

fn options(piece_bytes: usize, skip_invalid: bool) -> FileOptions {
    FileOptions { skip_invalid, piece_bytes, caller: Caller::Command, ..FileOptions::default() }
}

fn supply(bytes: &[u8], step: usize, is_pipe: bool) -> Box<dyn Supply> {
    Box::new(Steps { bytes: bytes.to_vec().into(), at: 0, step, is_pipe, is_resting: false })
}

#[derive(Debug, Default, PartialEq)]
struct Found {
    /// Each with its line.
    events: Vec<(usize, String)>,
    skipped: Vec<(usize, String)>,
}

impl Found {
    fn add(&mut self, decoded: &Decoded) {
        let events = (0..decoded.events.len()).map(|event| decoded.events.json(event).to_owned());
        self.events.extend(decoded.lines().zip(events));
        self.skipped.extend(decoded.skipped.iter().map(|it| (it.line, it.detail.clone())));
    }
}

type Outcome = Result<Found, String>;

fn as_one_request(bytes: &[u8], options: &FileOptions) -> Outcome {
    let mut found = Found::default();
    found.add(&decode_request(bytes.to_vec(), &options.of_request()).map_err(|it| it.to_string())?);
    Ok(found)
}

fn in_pieces(bytes: &[u8], step: usize, is_pipe: bool, options: &FileOptions) -> Outcome {
    let mut reader = FileReader::new(supply(bytes, step, is_pipe), options.clone()).unwrap();
    let mut found = Found::default();
    while !take_piece(&mut reader, &mut found)? {}
    Ok(found)
}

/// With a new reader for each piece, as if the program were killed after each.
fn resumed(bytes: &[u8], options: &FileOptions) -> Outcome {
    let (mut found, mut bookmark) = (Found::default(), Bookmark::default());
    loop {
        let mut reader = FileReader::new(supply(bytes, 5000, false), options.clone()).unwrap();
        assert!(reader.resume(&bookmark).unwrap());
        if take_piece(&mut reader, &mut found)? {
            return Ok(found);
        }
        assert!(reader.bookmark().bytes > bookmark.bytes);
        bookmark = reader.bookmark();
    }
}

/// Says whether it was the last.
fn take_piece(reader: &mut FileReader, found: &mut Found) -> Result<bool, String> {
    let piece = reader.next_piece().unwrap();
    found.add(&piece.decoded);
    piece.refusal.map_or(Ok(piece.flow == Flow::Ended), |refusal| Err(refusal.to_string()))
}

/// Each with its content type.
fn samples() -> Vec<(Vec<u8>, &'static str)> {
    let texts = [
        "{\"a\":1}\n\n{\"a\": \"é}\\\"{\", \"b\": true}\r\n{\"a\":-1.5e3}{\"a\":null} {}",
        "\u{feff}{\n  \"a\": [\n{\"b\": 1},\n{\"b\": 2}\n]\n}\n\u{feff}{\n  \"a\": 2\n}\n",
        "[\n  {\"a\": \"],\"},\n  {\n    \"a\": [1, 2]\n  }, {}\n]\n",
        "[]\n",
        "[INFO] starting\n{\"a\":1}\n",
        "{\"a\":1}\r\n[1,2]\r\n{\"a\":2}\r\nnonsense\r\n{\"a\":3\r\n{\"a\":4}\r\n",
        "{\"a\":1}\n{\n  \"a\": nope,\n  \"b\": [\n    {\"c\": 1}\n  ]\n}\n{\"a\":2}\n",
        "{\"a\":1}\n{\"a\":2}\n{\"a\":",
        "[{\"a\":1},\n7,\n,\n[1],{\"a\":01},\n{\"a\":2}]",
        "[{\"a\":1},\n{\"a\":2},\n]",
        "[{\"a\":1},\n{\"a\":2}\n{\"a\":3}]",
        "[{\"a\":1},\n{\"a\":2}]\n[{\"a\":3}]",
        "[{\"a\":1},\n{\"a\":2}\n",
        "Sales report\r\n\r\na,b,c\r\n1,\"two\r\n\"\"lines\"\",\r\n3,4\",é\r\n,,\r\na,b,c\r\n5,6,7",
        "sep=;\na;b\n1,5;x\n1,234;y\n",
        "a\tb\n1,234\tx\n1\tx\n12,5\tx\n",
        "a;b\n1;x\n1,234;y\n2;z\n",
        "a\tb\r1\t2\r3\t4\r5\r6\t7\r",
        "a,b\n1,2\n3,4\n5\n6,\"open\n7,8\n",
    ];
    let mut samples = texts.map(|text| (text.as_bytes().to_vec(), "")).to_vec();
    for text in [texts[2], texts[13]] {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        samples.push((units.flat_map(u16::to_le_bytes).collect(), ""));
    }
    let polish = WINDOWS_1250.encode("n,city\n1,Kraków\n2,Łódź\n3,Ełk\n").0;
    samples.extend([
        (b"{\"a\":1}\n{\"a\":\"\xff\"}\n{\"a\":\"\xc3\xa9\"}\n{\"a\":\"\xc3\"}\n{}".into(), ""),
        (b"word\nhello\nword\nbye".into(), "text/csv"),
        (polish.to_vec(), ""),
        (polish.to_vec(), "text/csv; charset=utf-8"),
        (polish.into(), "text/csv; charset=windows-1250"),
        // The second byte of `表` is a backslash, and that of `€` here a digit.
        (
            SHIFT_JIS.encode("[{\"a\":\"表\"},{\"a\":\"ﾎﾞ\"},{}]").0.into(),
            "text/plain; charset=sjis",
        ),
        (GB18030.encode("n,m\n1,ß😀\n2,中\n3,x\n").0.into(), "text/csv; charset=gb18030"),
    ]);
    samples
}

fn for_each_sample(check: impl Fn(&[u8], FileOptions, &Outcome)) {
    for (bytes, content_type) in samples() {
        for skips in [false, true] {
            let options =
                FileOptions { content_type: content_type.into(), ..options(1 << 20, skips) };
            let expected = as_one_request(&bytes, &options);
            check(&bytes, options, &expected);
        }
    }
}

#[test]
fn a_file_reads_as_one_request_wherever_it_is_cut_and_resumed() {
    for_each_sample(|bytes, options, expected| {
        for piece_bytes in 1..bytes.len() + 2 {
            let (options, text) =
                (FileOptions { piece_bytes, ..options.clone() }, bytes.escape_ascii());
            assert_eq!(in_pieces(bytes, 7, false, &options), *expected, "{piece_bytes}: {text}");
            assert_eq!(resumed(bytes, &options), *expected, "{piece_bytes}: {text}");
        }
    });
}

#[test]
fn a_pipe_reads_as_one_request_wherever_it_pauses() {
    // A message quotes only as much of the line as has come.
    let places = |outcome: &Outcome| match outcome {
        Ok(found) => {
            Ok((found.events.clone(), Vec::from_iter(found.skipped.iter().map(|it| it.0))))
        }
        Err(error) => Err(error.split(':').next().unwrap().to_owned()),
    };
    for_each_sample(|bytes, options, expected| {
        for step in 1..bytes.len() {
            let found = in_pieces(bytes, step, true, &options);
            assert_eq!(places(&found), places(expected), "{step}: {}", bytes.escape_ascii());
        }
    });
}

/// Such a file is looked at in parts that end anywhere, also within a character.
#[test]
fn a_long_file_reads_as_one_request() {
    for_each_sample(|sample, options, _| {
        let is_utf16 = sample.starts_with(b"\xff\xfe");
        let middle = sample.iter().position(|byte| *byte == b'\n').map(|at| at + 1);
        let Some(middle) = middle.filter(|_| !is_utf16) else { return };
        let bytes = [&sample[..middle], &sample[middle..].repeat(30_000 / sample.len())].concat();
        let first_skips = |mut found: Found| {
            found.skipped.truncate(100);
            found
        };
        let expected = as_one_request(&bytes, &options);
        for piece_bytes in [1000, 1001, 7777] {
            let found = resumed(&bytes, &FileOptions { piece_bytes, ..options.clone() });
            assert!(found.map(first_skips) == expected, "{piece_bytes}: {}", sample.escape_ascii());
        }
    });
}

#[test]
fn every_skipped_event_has_its_line() {
    let file = format!("{{\"n\":1}}\n{}{{\"n\":2}}\n", "bad\n".repeat(450));
    let found = in_pieces(file.as_bytes(), 1000, false, &options(1 << 20, true)).unwrap();
    assert_eq!(found.events, [(1, r#"{"n":1}"#.into()), (452, r#"{"n":2}"#.into())]);
    assert!(found.skipped.iter().map(|skipped| skipped.0).eq(2..=451));
}

#[test]
fn a_text_longer_than_a_piece_is_waited_for() {
    let event = format!("{{\"a\":\"{}\"}}", "x".repeat(300_000));
    for text in [format!("{event}\n{event}"), format!("[{event},\n{event}]")] {
        let found = in_pieces(text.as_bytes(), 60_000, false, &options(1000, false)).unwrap();
        assert!(found.events == [(1, event.clone()), (2, event.clone())]);
    }
}

#[test]
fn a_line_beyond_all_limits_costs_only_itself() {
    let text = format!("{{}}\n{{\"a\":\"{}\"}}\n{{}}\n", "x".repeat(67 << 20));
    let found = in_pieces(text.as_bytes(), 60_000, false, &options(32 << 20, true)).unwrap();
    assert_eq!(found.events, [(1, "{}".into()), (3, "{}".into())]);
    assert!(found.skipped[0].0 == 2 && found.skipped[0].1.contains("--max-event-bytes"));
}

#[test]
fn a_decimal_mark_far_down_holds_for_the_whole_file_and_a_pipe_asks_for_it() {
    let rows = "1\t1\n".repeat(3000);
    for (first, column_b) in [("1,234\t1", "1"), ("1,234\t0.5", "0.5")] {
        let table = format!("a\tb\n{first}\n{rows}12,5\t1\n");
        let read = |is_pipe, options| in_pieces(table.as_bytes(), 500, is_pipe, &options);
        let expected = format!("{{\"a\":1.234,\"b\":{column_b}}}");
        assert_eq!(read(false, options(100, false)).unwrap().events[0].1, expected);
        assert!(read(true, options(100, true)).unwrap_err().contains("`--decimal comma`"));
        let stated = FileOptions { decimal: Some(DecimalMark::Comma), ..options(100, false) };
        assert!(read(true, stated).unwrap().events[0].1.starts_with("{\"a\":1.234,"));
    }
}

#[test]
fn a_pause_gives_every_whole_event() {
    for (text, events) in [
        ("{}\n", 1),
        ("{\"a\":\"é\"}", 1),
        ("{\"a\":1}\n{\n\"a\":2\n}\n{\n\"a\":", 2),
        ("[{\"a\":1},\n{\"a\":2}", 2),
        ("Report,May\na,b,c\n", 0),
        ("Report, May\na,b\n", 0),
        ("a,b\r\nx,y\r\n", 1),
        ("a,b\n1,é\n2,\"x\n", 1),
        ("a,b\n1,2\n3,4", 1),
    ] {
        let supply = supply(text.as_bytes(), text.len(), true);
        let piece = FileReader::new(supply, options(1 << 20, false)).unwrap().next_piece().unwrap();
        assert_eq!((piece.decoded.events.len(), piece.flow), (events, Flow::Paused), "{text}");
    }
}

#[test]
fn compression_is_known_by_its_first_bytes() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"(a)").unwrap();
    let (gzip, zstd) = (gzip.finish().unwrap(), zstd::encode_all(&b"(a)"[..], 1).unwrap());
    for bytes in [gzip, zstd, b"(a)".to_vec()] {
        let mut plain = String::new();
        decompressed(io::Cursor::new(bytes)).unwrap().read_to_string(&mut plain).unwrap();
        assert_eq!(plain, "(a)");
    }
}

#[test]
fn advice_names_flags_and_not_headers() {
    let cases: [(&[u8], &str); 4] = [
        (b"a,b\n1,\xcf\xf0\n", "`--charset windows-1252`"),
        (b"a\0,\0b\0\n\0", "`--charset utf-16le`"),
        (b"hello\n", "--input-format"),
        (b"PAR1\x15\x04", "f: this is a Parquet file"),
    ];
    for (bytes, advice) in cases {
        let mut reader =
            BatchReader::new("f", supply(bytes, 99, false), options(99, false)).unwrap();
        assert_eq!(reader.next_batch().unwrap().unwrap().0.len(), 0);
        let error = reader.next_batch().unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}
