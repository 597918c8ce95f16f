//! `tidegate send`

use std::io::Write;

use serde_json::{Value, json};

use super::relay::Relay;
use super::{Shell, stored};
use crate::support::{Process, TestApp, count_per_page, each};

fn numbered(count: u64) -> String {
    (0..count).map(|n| format!("{{\"n\":{n}}}\n")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_stored_as_if_each_were_posted_whole() {
    let app = TestApp::start().await;
    let shell = Shell::at(app.address);
    let table = "Orders in May\r\n\r\nid;note;total\r\n1;\"two\r\nlines\";1,234\r\n2;Zoë à Besançon;12,5\r\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(table.as_bytes()).unwrap();
    let utf16 = [0xfeff]
        .into_iter()
        .chain(table.replace(';', "\t").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let files: [(&str, Vec<u8>); 6] = [
        ("a.csv.gz", gzip.finish().unwrap()),
        ("b.txt", utf16),
        ("c.CSV", table.into()),
        ("d.json", "\u{feff}[\n  {\n    \"a\": [1, 2]\n  },\n  {\"a\": \"],\"}\n]".into()),
        ("e", "{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}\n".into()),
        ("f.ndjson.zst", zstd::encode_all(numbered(3).as_bytes(), 1).unwrap()),
    ];
    let mut arguments = vec!["send", "cut", "--batch-bytes", "1"];
    for (name, bytes) in files {
        shell.write(name, &bytes);
        app.post_raw("/v1/streams/whole/events", bytes).await.expect(200);
        arguments.push(name);
    }
    shell.run(&arguments).said("Sent 13 events to `cut`.");
    assert_eq!(stored(&app, "cut").await, stored(&app, "whole").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_line_is_named_and_keeps_all_files_back() {
    let app = TestApp::start().await;
    let shell = Shell::at(app.address);
    shell.write("good.ndjson", numbered(2));
    shell.write("bad.csv", "a,b\n1,\"x\ny\"\n2,y\n3\n4,z\n");
    let send = ["send", "s", "good.ndjson", "bad.csv", "--batch-bytes", "1"];
    shell.run(&send).failed("bad.csv, line 5: the row has 1 cells").failed("Sent 0 events");
    shell.run(&["send", "s", "good.ndjson", "missing.csv"]).failed("missing.csv: No such file");
    app.get("/v1/streams/s").await.expect(404);

    let skipping = shell.run(&[&send[..], &["--skip-invalid"]].concat());
    skipping.said("skipped bad.csv, line 5").said("Sent 5 events to `s`. Skipped 1");
    let piped = shell.pipe("{\"n\":1}\n\n{\"n\":2}\n{oops}\n{\"n\":3}\n", &["send", "p"]);
    piped.failed("standard input, line 4").failed("the last from standard input, line 3");
    assert_eq!(each(&stored(&app, "p").await, "/value/n"), json!([1, 2]));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_server_refuses_is_placed_in_the_file() {
    let app = TestApp::with_flags(&["--max-event-bytes", "40", "--max-body-bytes", "200"]).await;
    let shell = Shell::at(app.address);
    shell.write("many.ndjson", numbered(100));
    shell.run(&["send", "many", "many.ndjson"]).said("Sent 100 events");
    assert_eq!(each(&stored(&app, "many").await, "/value/n"), Value::from_iter(0..100));

    shell.write("wide.csv", format!("Title\n\nn,note\n1,a\n\n2,{}\nx,b\n", "a".repeat(50)));
    shell.run(&["send", "s", "wide.csv"]).failed("wide.csv, line 6: the event is over the limit");
    shell.run(&["send", "s", "wide.csv", "--skip-invalid"]).said("skipped wide.csv, line 6");
    app.put("/v1/streams/t", json!({"columns": [{"name": "n", "type": "INT"}]})).await.expect(201);
    shell.pipe("n,m\n\n1,1\nx,2\n", &["send", "t"]).failed("input, line 4: `n` is declared");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_answer_and_a_second_run_store_nothing_twice() {
    let app = TestApp::start().await;
    let shell = Shell::at(Relay::start(app.address, 2).await.address);
    shell.write("n.ndjson", numbered(10));
    let send = ["send", "s", "n.ndjson", "--batch-bytes", "30", "--idempotency-key", "may"];
    shell.run(&send).said("trying again").said("Sent 10 events");
    shell.run(&send).said("Sent 10 events");
    assert_eq!(each(&stored(&app, "s").await, "/value/n"), Value::from_iter(0..10));
    shell.write("n.ndjson", "{}");
    shell.run(&send).failed("--idempotency-key was used for other events");
    shell.pipe("{}", &["send", "s", "--idempotency-key", "k"]).failed("needs regular files");

    let shell = Shell::at(Relay::start(app.address, usize::MAX).await.address);
    let lost = shell.pipe("{}", &["send", "s", "--retry-for", "1ms", "--input-format", "json"]);
    lost.failed("Sent 0 events to `s`. The next batch may also have been stored.");
}

#[tokio::test(flavor = "multi_thread")]
async fn lines_from_an_open_pipe_are_sent_at_once() {
    let app = TestApp::start().await;
    let shell = Shell::at(app.address);
    app.put("/v1/queries/all", json!({"from": "s"})).await.expect(201);
    let mut seq = 0;
    for lines in [["{\"n\":1}\n", "{\n\"n\":2\n}\n"], ["n,m\n3,x\n", "4,\"y\nz\"\n"]] {
        let mut send = shell.start(&["send", "s"]);
        for line in lines {
            send.write(line);
            let page = app.read(&format!("/v1/queries/all/results?after={seq}&wait=50s")).await;
            seq += 1;
            assert_eq!(each(&page["results"], "/row/n"), json!([seq]));
        }
        send.finish().said("Sent 2 events");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn flags_say_how_to_read_and_where_to_put() {
    let app = TestApp::start().await;
    let shell = Shell::at(app.address);
    shell.write("ru.csv", b"a,b\nNA,\xec\xe8\xf0\n");
    let flags = ["--charset", "windows-1251", "--null", "NA", "--partition", "eu"];
    shell.run(&[&["send", "s", "ru.csv"], &flags[..]].concat()).said("Sent 1 event to");
    let record = r#"{"value": {"a": 1}, "partition": "us"}"#;
    shell.pipe(record, &["send", "s", "--input-format", "records"]).said("Sent 1 ");
    let cloud_event = r#"[{"specversion": "1.0", "data": {"a": 2}}]"#;
    shell.pipe(cloud_event, &["send", "s", "--input-format", "cloudevents"]).said("Sent 1 ");
    shell.pipe("a;b\n1;1,234\n", &["send", "d"]).failed("line 2: the mark in `1,234`");
    shell.pipe("a;b\n1;1,234\n", &["send", "d", "--decimal", "comma"]).said("Sent 1 ");
    assert_eq!(each(&stored(&app, "d").await, "/value/b"), json!([1.234]));
    shell.pipe("", &["send", "empty"]).said("Sent 0 events");
    assert_eq!(stored(&app, "empty").await, json!([]));
    let records = stored(&app, "s").await;
    assert_eq!(each(&records, "/value"), json!([{"a": null, "b": "мир"}, {"a": 1}, {"a": 2}]));
    assert_eq!(each(&records, "/partition"), json!(["eu", "us", "default"]));
}

#[test]
fn the_token_comes_from_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let token = ("TIDEGATE_TOKEN", "a-long-and-secret-token");
    let server = Process::serve(folder.path(), &[token]);
    let shell = Shell::at(server.address);
    shell.write("one.json", "{}");
    shell.run(&["send", "s", "one.json"]).failed("put one in TIDEGATE_TOKEN");
    let sent = shell.command(&["send", "s", "one.json"]).envs([token]).output().unwrap();
    super::Ran::from(sent).said("Sent 1 event");
}

#[test]
fn a_key_that_no_header_can_hold_is_refused() {
    for key in ["é \"x", "a\nb", "", &"k".repeat(201)] {
        let send = ["send", "s", "n.ndjson", "--idempotency-key", key];
        Shell::offline().run(&send).misused("1 to 200 printable ASCII");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_says_which_of_its_own_events_each_query_rejected() {
    let app = TestApp::start().await;
    let shell = Shell::at(app.address);
    app.put("/v1/queries/pages", count_per_page()).await.expect(201);
    app.put("/v1/queries/all", json!({"from": "clicks"})).await.expect(201);
    app.put("/v1/queries/resting", json!({"from": "clicks"})).await.expect(201);
    app.steer("resting", "pause").await;
    let live = json!([{"ts": 1000, "page": "/a"}, {"ts": 1, "page": "/late"}]);
    app.post("/v1/streams/clicks/events", live).await.expect(200);
    let watermark = async || app.read("/v1/queries/pages").await["watermark"].take();
    let before = watermark().await;

    shell.write("old.csv", "ts,page\n2,/a\n3,/a\n1001,/a\n2000,/a\nnever,/a\n");
    let send =
        ["send", "clicks", "old.csv", "--backfill", "--partition", "archive", "--batch-bytes", "1"];
    let keyed = [&send[..], &["--idempotency-key", "k"]].concat();
    for arguments in [&send[..], &keyed, &keyed] {
        let sent = shell.run(arguments).said("`pages` rejected 3 of them (1 bad_time, 2 late).");
        let sent = sent.said("`all` rejected none of them.").said("`resting` is paused");
        sent.said("tidegate repair pages");
    }
    assert_eq!(watermark().await, before);
    assert_eq!(app.read("/v1/streams/clicks").await["partition_count"], 1);
    let unflagged = Vec::from_iter(keyed.into_iter().filter(|it| *it != "--backfill"));
    shell.run(&unflagged).failed("was used for other events or flags");
    shell.run(&[&send[..], &["--repair"]].concat()).said("Repaired `pages`");
    assert_eq!(app.read("/v1/queries/pages").await["lost_events"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backfill_of_any_size_moves_no_watermark() {
    let app = TestApp::start().await;
    app.put("/v1/queries/pages", count_per_page()).await.expect(201);
    let event = format!("{}\n", json!({"ts": 5, "page": "/a", "padding": "x".repeat(100_000)}));
    for count in [1, 200] {
        let path = "/v1/streams/clicks/events?backfill=true";
        app.post_raw(path, event.repeat(count).into_bytes()).await.expect(200);
    }
    let status = app.read("/v1/queries/pages").await;
    assert_eq!((&status["watermark"], &status["counts"]["counted"]), (&Value::Null, &json!(201)));
    assert_eq!(app.read("/v1/streams/clicks").await["partition_count"], 0);
}
