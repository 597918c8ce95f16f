//! The folder source and sink.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{Rig, drop_file, folder_sink, folder_source, lines_of, parts, until};
use crate::support::{count_per_page, each, with};

const SOURCE: &str = "/v1/sources/drop";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

async fn rejects(rig: &Rig) -> Value {
    rig.read("/v1/sources/drop/rejects").await["rejects"].take()
}

#[tokio::test]
async fn every_finished_file_is_read_once_whatever_its_format() {
    let rig = Rig::start().await;
    drop_file(&rig.path("in/a.ndjson"), "{\"n\":1}\n{\"n\":2}\n");
    drop_file(&rig.path("in/b.csv.gz"), gzip("n;page\r\n3;/a\r\n4;NA"));
    drop_file(&rig.path("in/c.json"), "[\n  {\"n\": 5}\n]\n");
    drop_file(&rig.path("in/day=1/part-5f0c-0"), "{\"n\":6}\n");
    drop_file(&rig.path("in/empty"), "");
    for unfinished in [".part-5f0c-1.inprogress.77", "_SUCCESS", "d.csv.tmp", ".staging_1/part-0"] {
        drop_file(&rig.path(&format!("in/{unfinished}")), "{\"n\":0}\n");
    }
    rig.add_source(json!({"nulls": ["NA"], "partition": "eu"})).await;
    until(&rig, SOURCE, json!({"events": 6, "rejected": 0, "caught_up": true})).await;

    let rig = rig.restart().await;
    drop_file(&rig.path("in/0-sorts-first.jsonl.gz"), gzip("{\"n\":7}"));
    until(&rig, SOURCE, json!({"events": 7, "rejected": 0, "caught_up": true})).await;
    assert_eq!(rig.events("/value/n").await, json!([1, 2, 3, 4, 5, 6, 7]));
    assert_eq!(rig.events("/value").await[3], json!({"n": 4, "page": null}));
    assert_eq!(rig.events("/partition").await, json!(vec!["eu"; 7]));
}

#[tokio::test]
async fn a_name_that_is_not_utf8_differs_from_its_escaped_spelling() {
    let rig = Rig::start().await;
    drop_file(&rig.path("in").join(OsStr::from_bytes(b"\xff")), "{\"n\":1}\n");
    drop_file(&rig.path(r"in/\xff"), "{\"n\":22}\n");
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"events": 2, "caught_up": true})).await;
}

#[tokio::test]
async fn eight_files_at_five_a_trigger_are_read_as_five_and_three() {
    let rig = Rig::start().await;
    (1..=8).for_each(|n| drop_file(&rig.path(&format!("in/{n}")), json!({"n": n}).to_string()));
    rig.add_source(json!({"max_files_per_trigger": 5})).await;
    let reads = until(&rig, SOURCE, json!({"caught_up": true})).await["reads"].take();
    assert_eq!(each(&reads, "/files"), json!([3, 5]));
    assert_eq!(each(&reads, "/events"), json!([3, 5]));
    assert_eq!(each(&reads, "/start/file"), json!(["6", "1"]));
    assert_eq!(each(&reads, "/end/file"), json!(["8", "5"]));
}

#[tokio::test]
async fn a_file_that_was_written_to_lately_is_left_alone() {
    let rig = Rig::start().await;
    let age = |name, hours: u64| {
        let file = fs::File::open(rig.path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
    };
    drop_file(&rig.path("in/growing.csv"), "n,m\n1,1");
    drop_file(&rig.path("in/old.csv"), "n,m\n0,0\n");
    // As a writer whose clock is behind would leave it.
    age("in/growing.csv", 1);
    age("in/old.csv", 3);
    rig.add_source(json!({"settle_time": "1h"})).await;
    assert_eq!(until(&rig, SOURCE, json!({"events": 1})).await["caught_up"], false);
    drop_file(&rig.path("in/growing.csv"), "n,m\n1,100\n");
    age("in/growing.csv", 3);
    until(&rig, SOURCE, json!({"caught_up": true})).await;
    assert_eq!(rig.events("/value/m").await, json!([0, 100]));
}

#[tokio::test]
async fn a_file_that_grows_is_read_on_and_one_that_is_rewritten_is_new() {
    let rig = Rig::start().await;
    rig.add_source(json!({})).await;
    for (content, events) in [
        ("{\"n\":1}\n{\"n\"", 1),
        ("{\"n\":1}\n{\"n\":2}\n", 2),
        ("{\"n\":3}\n{\"n\":4}\n{\"n\":5}\n", 5),
    ] {
        drop_file(&rig.path("in/a"), content);
        until(&rig, SOURCE, json!({"events": events})).await;
    }
    assert_eq!(rig.events("/value/n").await, json!([1, 2, 3, 4, 5]));
}

#[tokio::test]
async fn a_file_that_is_renamed_is_read_on_and_not_again() {
    let mut rig = Rig::start().await;
    drop_file(&rig.path("in/log"), "{\"n\":0}\n");
    if rig.path("in/log").metadata().unwrap().created().is_err() {
        return eprintln!("skipped: this file system does not record when a file was created");
    }
    rig.add_source(json!({})).await;
    for round in 0..3 {
        until(&rig, SOURCE, json!({"events": 2 * round + 1})).await;
        rig.post(&format!("{SOURCE}/pause"), json!({})).await.expect(200);
        let mut log = fs::File::options().append(true).open(rig.path("in/log")).unwrap();
        writeln!(log, "{}", json!({"n": 2 * round + 1})).unwrap();
        for (old, new) in [("log.2", "log.3"), ("log.1", "log.2"), ("log", "log.1")] {
            fs::rename(rig.path("in").join(old), rig.path("in").join(new)).ok();
        }
        drop_file(&rig.path("in/log"), format!("{}\n", json!({"n": 2 * round + 2})));
        rig = rig.restart().await;
        rig.post(&format!("{SOURCE}/resume"), json!({})).await.expect(200);
    }
    until(&rig, SOURCE, json!({"caught_up": true})).await;
    let mut numbers: Vec<u64> = serde_json::from_value(rig.events("/value/n").await).unwrap();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..7));
}

#[tokio::test]
async fn what_cannot_be_read_is_set_aside_with_its_place() {
    let rig = Rig::start().await;
    let columns = json!({"columns": [{"name": "n", "type": "BIGINT"}]});
    rig.put("/v1/streams/clicks", columns).await.expect(201);
    drop_file(&rig.path("in/a.csv"), "n,page\n1,/a\nshort\n2,/b\n");
    drop_file(&rig.path("in/b.ndjson"), "{\"n\":\"many\"}\n{\"n\":3}\n");
    drop_file(&rig.path("in/c.gz"), &gzip("{\"n\":0}\n")[..12]);
    drop_file(&rig.path("in/d.xlsx"), b"PK\x03\x04");
    drop_file(&rig.path("in/e.ndjson"), "{\"n\":4}\n");
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "state": "running"})).await;

    let rig = rig.restart().await;
    until(&rig, SOURCE, json!({"caught_up": true, "events": 4, "rejected": 4})).await;
    assert_eq!(rig.events("/value/n").await, json!([1, 2, 3, 4]));
    let rejects = rejects(&rig).await;
    let places =
        ["a.csv, line 3", "b.ndjson, event 1", "c.gz, from line 1 on", "d.xlsx, from line 1 on"];
    assert_eq!(each(&rejects, "/place"), json!(places));
    assert_eq!(each(&rejects, "/record"), json!(["short", "{\"n\":\"many\"}", null, null]));
    for (index, cause) in ["1 cells", "declared BIGINT", "cut off", "workbook"].iter().enumerate() {
        assert!(rejects[index]["detail"].as_str().unwrap().contains(cause), "{rejects}");
    }
    let page = rig.read("/v1/sources/drop/rejects?after=1&limit=2").await;
    assert_eq!((each(&page["rejects"], "/seq"), &page["next"]), (json!([2, 3]), &json!(3)));
}

#[tokio::test]
async fn a_table_that_needs_an_option_goes_on_once_it_has_it() {
    let rig = Rig::start().await;
    drop_file(&rig.path("in/a.csv"), b"n;city\n1;Opole\n2;\xa3\xf3d\x9f\n3,001;Nysa\n4;Brzeg\n");
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "events": 1, "rejected": 1})).await;
    let settings = with(folder_source(), json!({"charset": "windows-1250"}));
    rig.put(SOURCE, settings.clone()).await.expect(200);
    until(&rig, SOURCE, json!({"caught_up": true, "events": 2, "rejected": 2})).await;
    rig.put(SOURCE, with(settings, json!({"decimal": "comma"}))).await.expect(200);
    until(&rig, SOURCE, json!({"caught_up": true, "events": 4, "rejected": 2})).await;

    assert_eq!(rig.events("/value/n").await, json!([1, 2, 3.001, 4]));
    assert_eq!(rig.events("/value/city").await[1], "Łódź");
    let rejects = rejects(&rig).await;
    assert_eq!(each(&rejects, "/place"), json!(["a.csv, from line 3 on", "a.csv, from line 4 on"]));
    for (index, option) in ["\"charset\"", "\"decimal\""].iter().enumerate() {
        assert!(rejects[index]["detail"].as_str().unwrap().contains(option), "{rejects}");
    }
    let unknown = with(folder_source(), json!({"charset": "klingon"}));
    assert!(rig.put(SOURCE, unknown).await.expect(422).to_string().contains("klingon"));
}

#[tokio::test]
async fn a_last_row_with_no_line_end_keeps_its_place_before_newer_files() {
    let rig = Rig::start().await;
    drop_file(&rig.path("in/a.csv"), "n,m\n1,1\n2,2");
    drop_file(&rig.path("in/b.csv"), "n,m\n3,3\n");
    rig.add_source(json!({"settle_time": "100ms"})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "rejected": 0})).await;
    assert_eq!(rig.events("/value/n").await, json!([1, 2, 3]));
}

#[tokio::test]
async fn a_partition_past_the_limit_is_set_aside() {
    let rig = Rig::with_flags(&["--max-partitions", "2"]).await;
    rig.put("/v1/streams/clicks", json!({"partition_field": "p"})).await.expect(201);
    drop_file(&rig.path("in/1.csv"), "p,n\na,1\n");
    drop_file(&rig.path("in/2.csv"), "p,n\nb,2\nc,3\na,4\n");
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "rejected": 1})).await;
    assert_eq!(rig.events("/value/n").await, json!([1, 2, 4]));
    let reject = rejects(&rig).await[0].take();
    assert_eq!(reject["place"], "2.csv, event 2");
    assert!(reject["detail"].as_str().unwrap().contains("--max-partitions"), "{reject}");
}

#[tokio::test]
async fn the_position_outlives_the_events() {
    let rig = Rig::start().await;
    rig.put("/v1/streams/clicks", json!({"retention": {"max_age": "1m"}})).await.expect(201);
    drop_file(&rig.path("in/a"), "{\"n\":1}\nbad\n");
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"events": 1})).await;
    rig.app.set_clock("1970-01-01T02:00:00Z").await;
    until(&rig, "/v1/streams/clicks", json!({"first_offset": 1})).await;

    let rig = rig.restart().await;
    assert_eq!(until(&rig, SOURCE, json!({"caught_up": true})).await["events"], 1);
    assert_eq!(rig.events("/value").await, json!([]));
    assert_eq!(each(&rejects(&rig).await, "/place"), json!(["a, line 2"]));
}

#[tokio::test]
async fn a_missing_folder_is_retried() {
    let rig = Rig::start().await;
    rig.put(SOURCE, folder_source()).await.expect(201);
    let status = until(&rig, SOURCE, json!({"state": "retrying"})).await;
    assert!(status["error"].as_str().unwrap().contains("cannot open `in`"), "{status}");
    drop_file(&rig.path("in/a"), "{}");
    until(&rig, SOURCE, json!({"state": "running", "error": null, "failures": 0, "events": 1}))
        .await;
}

#[tokio::test]
async fn no_symbolic_link_leads_out_of_the_root() {
    let (rig, outside) = (Rig::start().await, tempfile::tempdir().unwrap());
    drop_file(&outside.path().join("private"), "{\"n\":0}\n");
    drop_file(&rig.path("in/own"), "{\"n\":1}\n");
    symlink(outside.path().join("private"), rig.path("in/file")).unwrap();
    symlink(outside.path(), rig.path("in/folder")).unwrap();
    symlink(outside.path(), rig.path("link")).unwrap();
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "rejected": 2})).await;
    assert_eq!(each(&rejects(&rig).await, "/place"), json!(["file", "folder"]));

    for (route, settings) in [
        ("/v1/sources/linked", with(folder_source(), json!({"path": "link"}))),
        ("/v1/sinks/linked", with(folder_sink("clicks"), json!({"path": "link/new"}))),
    ] {
        rig.put(route, settings).await.expect(201);
        let status = until(&rig, route, json!({"state": "retrying"})).await;
        assert!(
            status["error"].as_str().unwrap().contains("`link` is a symbolic link"),
            "{status}"
        );
    }
    assert_eq!(rig.events("/value/n").await, json!([1]));
    assert_eq!(outside.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn bare_rows_go_out_and_come_back_as_events() {
    let rig = Rig::start().await;
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    let sink = json!({"format": "bare", "path": "in", "max_batch_size": 2});
    rig.put("/v1/sinks/out", with(folder_sink("queries.q"), sink)).await.expect(201);
    rig.add_source(json!({"stream": "counts"})).await;
    rig.click(&[("a", 1), ("b", 2), ("b", 3), ("c", 4), ("d", 10)]).await;
    until(&rig, SOURCE, json!({"events": 3})).await;

    let rows = each(&rig.results("q").await, "/row");
    let files = parts(&rig.path("in"));
    assert_eq!((files.len(), lines_of(&files)), (2, rows.clone()));
    assert_eq!(each(&rig.read("/v1/streams/counts/records").await["records"], "/value"), rows);
}

#[tokio::test]
async fn a_retraction_stops_a_sink_of_bare_rows() {
    let rig = Rig::start().await;
    let sessions = json!({
        "window": {"type": "session", "gap": "10s"}, "watermark": {"delay": "1m"}, "output": "update"
    });
    rig.put("/v1/queries/q", with(count_per_page(), sessions)).await.expect(201);
    let sink = with(folder_sink("queries.q"), json!({"format": "bare"}));
    rig.put("/v1/sinks/out", sink).await.expect(201);
    rig.click(&[("a", 1)]).await;
    rig.click(&[("a", 5)]).await;
    let status = until(&rig, "/v1/sinks/out", json!({"state": "failed"})).await;
    assert!(status["error"].as_str().unwrap().contains("retracted"), "{status}");
}
