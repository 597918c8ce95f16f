//! Files that grow, stall and are refused, read from their stored positions.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::file::{FileReading, Stored};
use super::listing::{Listed, Version};
use super::readiness::Readiness;
use crate::event::Caller;
use crate::event::file::FileOptions;

/// A source that is stopped after each read, so that only the position's JSON carries it on.
#[derive(Default)]
struct Source {
    position: Option<String>,
    content_type: &'static str,
    events: Vec<String>,
    rejects: Vec<String>,
}

impl Source {
    /// Says whether the file is finished.
    fn read(&mut self, bytes: impl AsRef<[u8]>, is_whole: bool) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        let file = (file, Version { size: bytes.as_ref().len() as u64, changed: 0 });
        let options = FileOptions {
            content_type: self.content_type.to_owned(),
            skip_invalid: true,
            caller: Caller::Source,
            piece_bytes: 40,
            ..FileOptions::default()
        };
        let earlier: Option<Stored> =
            self.position.as_ref().map(|it| serde_json::from_str(it).unwrap());
        let earlier = earlier.unwrap_or_default().mark;
        let mut reading = FileReading::open("f", file, is_whole, (options, ""), &earlier).unwrap();
        loop {
            let step = reading.step().unwrap();
            self.events.extend((0..step.events.len()).map(|it| step.events.json(it).to_owned()));
            self.rejects
                .extend(step.unreadable.iter().map(|it| format!("{}: {}", it.place, it.detail)));
            self.position = Some(json!(step.stored).to_string());
            if step.is_last {
                return step.stored.finished.is_some();
            }
        }
    }

    /// As release 0.1 left it after `read`, in the form in which it counted and hashed bytes.
    fn of_release(read: &[u8], content_type: &'static str) -> Self {
        let lines = read.iter().filter(|byte| **byte == b'\n').count();
        let mark = json!({"bytes": read.len(), "hash": xxh3_64(read), "lines": lines, "events": 1});
        let position = Some(json!({"mark": mark, "finished": null}).to_string());
        Self { position, content_type, ..Self::default() }
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn events_of(file: &[u8]) -> Vec<String> {
    let mut source = Source::default();
    assert!(source.read(file, true) && source.rejects.is_empty() && source.events.len() > 2);
    source.events
}

const LINES: &str = "{\"n\":1}\n{\"n\":\"é\"}\r\n{\"n\":-3.5e1}\n";
const PRETTY: &str =
    "{\n  \"a\": [\n    {\"n\": 1},\n    {\"n\": 2}\n  ]\n}\n{\n  \"a\": 2\n}\n{\n}\n";
const ARRAY: &str = "[\n  {\"n\": [1]},\n  {\n    \"n\": \"],\"\n  }, {}\n]\n";
const TABLE: &str = "n;note;price\r\n1;\"two\r\n7;x;1\r\nlines\";1,234\r\n2;é;12,5\r\n3;z;100";

#[test]
fn a_writer_that_stalls_anywhere_has_nothing_misread_or_set_aside() {
    let mut files = [LINES, PRETTY, ARRAY, TABLE].map(|text| text.as_bytes().to_vec()).to_vec();
    files.extend([gzip(TABLE), utf16(&format!("\u{feff}{TABLE}"))]);
    for file in files {
        let (expected, mut bytewise) = (events_of(&file), Source::default());
        for cut in 0..=file.len() {
            let mut source = Source::default();
            source.read(&file[..cut], false);
            source.read(&file, true);
            assert_eq!((&source.events, source.rejects), (&expected, vec![]), "cut at {cut}");
            bytewise.read(&file[..cut], cut == file.len());
        }
        assert_eq!((bytewise.events, bytewise.rejects), (expected, vec![]));
    }
}

#[test]
fn an_end_that_was_set_aside_as_cut_off_is_read_once_it_is_whole() {
    let table = "n,note,m\n1,\"two\nlines\",7\n2,\"é\",8\n3,z,\"\"\n";
    for file in [LINES.into(), PRETTY.into(), ARRAY.into(), gzip(LINES), gzip(table)] {
        let expected = events_of(&file);
        for cut in 0..file.len() {
            let mut source = Source::default();
            assert!(source.read(&file[..cut], true));
            source.read(&file, true);
            assert_eq!(source.events, expected, "cut at {cut}");
        }
    }
    for cut in ["1,\"tw", "1,\"two\nli", "1,\"two\nlines\""] {
        let mut source = Source::default();
        source.read(format!("n,note,m\n{cut}"), true);
        source.read(table, true);
        assert_eq!(source.events, events_of(table.as_bytes()), "{cut}");
    }
}

#[test]
fn a_last_row_waits_and_its_rest_is_never_a_row() {
    let mut source = Source::default();
    assert!(source.read("n,m\n1,2\n", false));
    assert!(!source.read("n,m\n1,2\n3,4", false));
    assert_eq!(source.events.len(), 1);
    assert!(source.read("n,m\n1,2\n3,4", true));
    source.read("n,m\n1,2\n3,4\n5,6", true);
    source.read("n,m\n1,2\n3,4\n5,60,7\n8,9\n", true);
    let rows = [(1, 2), (3, 4), (5, 6), (8, 9)].map(|(n, m)| format!("{{\"n\":{n},\"m\":{m}}}"));
    assert_eq!(source.events, rows);
    assert_eq!(source.rejects.len(), 1);
    assert!(source.rejects[0].starts_with("f, line 4: this is the rest of a row"));
}

#[test]
fn decimal_marks_are_remembered_while_a_file_grows() {
    let mut source = Source::default();
    source.read("k\tv\na\t12,5\n", true);
    source.read("k\tv\na\t12,5\nb\t1,234\n", true);
    assert_eq!(source.events[1], r#"{"k":"b","v":1.234}"#);

    let mut source = Source::default();
    source.read("k\tv\na\t1.234\n", true);
    source.read("k\tv\na\t1.234\nb\t12,5\n", true);
    assert_eq!(source.events.len(), 1);
    assert!(source.rejects[0].starts_with("f, from line 3 on: the numbers from here on"));
}

#[test]
fn the_positions_of_release_0_1_carry_on() {
    let western = "text/csv; charset=windows-1252";
    let wide = "n,m\n1,é\n2,ü\n";
    let cases: [(&[u8], Vec<u8>, &str); 9] = [
        (b"{\"n\":1}\n", b"{\"n\":1}\n{\"n\":2,\"m\":\"\xc3\xbc\"}\n".into(), ""),
        (b"{\"n\":1}\n", gzip("{\"n\":1}\n{\"n\":2,\"m\":\"ü\"}"), ""),
        (b"{\"n\":\"\xff\"}\n", b"{\"n\":\"\xff\"}\n{\"n\":2,\"m\":\"\xc3\xbc\"}".into(), ""),
        (b" [{\"n\":1},", " [{\"n\":1},{\"n\":2,\"m\":\"ü\"}]".into(), ""),
        (b"Title\r\nn,m\r\n1,x\r\n", "\u{feff}Title\r\nn,m\r\n1,x\r\n2,ü\r\n".into(), ""),
        (b"n,m\n1,x", "n,m\n1,x\n2,ü".into(), ""),
        (b"n,m\n1,\xe9\n", b"n,m\n1,\xe9\n2,\xfc\n".into(), western),
        ("n,m\n1,é\n".as_bytes(), utf16(&format!("\u{feff}{wide}")), ""),
        ("n,m\n1,é\n".as_bytes(), utf16(wide), "text/csv; charset=utf-16le"),
    ];
    for (read, file, content_type) in cases {
        let mut source = Source::of_release(read, "");
        // An encoding that was guessed then is refused until it is stated, and costs nothing.
        if !content_type.is_empty() {
            source.read(&file, true);
            assert!(source.rejects.pop().unwrap().contains("\"charset\""));
            source.content_type = content_type;
        }
        source.read(&file, true);
        source.read(&file, true);
        assert_eq!((source.events, source.rejects), (vec![r#"{"n":2,"m":"ü"}"#.into()], vec![]));
    }
    let mut source = Source::of_release(b"[{\"n\":[1]}]\n", "");
    assert!(source.read("[{\"n\":[1]}]\n", true));
    assert_eq!((source.events, source.rejects), (vec![], vec![]));
}

#[test]
fn newer_files_wait_behind_an_end_that_waits() {
    let (start, written) = (Instant::now(), SystemTime::now());
    let mut readiness = Readiness::new(Duration::from_secs(1));
    let look = |readiness: &mut Readiness, second| {
        let listed = |name: &str| {
            let listed = Listed {
                path: name.into(),
                version: Version::default(),
                modified: written,
                inode: 0,
            };
            (name.to_owned(), listed)
        };
        let ready = readiness
            .choose(["c", "b", "a"].map(listed).into(), start + Duration::from_secs(second));
        Vec::from_iter(ready.iter().map(|file| format!("{} {}", file.name, file.is_whole)))
            .join(", ")
    };
    assert_eq!(look(&mut readiness, 0), "");
    assert_eq!(look(&mut readiness, 1), "a false, b false, c false");
    readiness.await_end("b");
    assert_eq!(look(&mut readiness, 4), "a false");
    assert_eq!(readiness.waiting(), 3);
    assert_eq!(look(&mut readiness, 5), "a true, b true, c true");
    assert_eq!(readiness.waiting(), 0);
}
