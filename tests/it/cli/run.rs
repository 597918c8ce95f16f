//! `tidegate run`

use serde_json::{Value, json};

use super::{Ran, Shell, ndjson};
use crate::support::{TestApp, count_per_page, each, with};

/// Seconds and partitions, out of order, with a silence in the middle and a time that is none.
fn arrivals() -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(7);
    let event = |n: i64| {
        let at = 4000 + n / 3 + if n < 60 { 0 } else { 45 };
        let ts = if n == 17 { json!("soon") } else { json!(at - random.i64(0..14)) };
        json!({"at": at, "ts": ts, "page": format!("/{}", random.u8(0..3)), "p": n % 2})
    };
    (0..120).map(event).collect()
}

/// Both partitions speak, and then one says all it has, which `max_drift` leaves unread.
fn lopsided() -> Vec<Value> {
    let mut events = arrivals();
    events[2..].sort_by_key(|event| event["p"].as_i64());
    events
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

fn rfc3339(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn with_arrival_times_it_gives_a_servers_results_and_rejects_to_the_letter() {
    let join = "SELECT a.page, b.ts FROM clicks a JOIN other b ON a.page = b.page \
                AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND";
    let time = json!({"field": "ts", "format": "epoch_s"});
    let idle = json!({"delay": "3s", "idle_timeout": "5s", "on_idle": "advance"});
    let changes = [
        json!({"watermark": {"delay": "2s"}, "allowed_lateness": "3s", "output": "update"}),
        json!({"watermark": idle, "window": {"type": "session", "gap": "2s"}}),
        json!({"watermark": {"delay": "1s", "max_drift": "2s"}}),
        json!({"watermark": {"delay": "1s", "emit": "periodic", "interval": "4s"}}),
        json!({"trigger": {"type": "interval", "every": "5s"}, "output": "complete"}),
    ];
    let mut specs = changes.map(|changes| with(count_per_page(), changes)).to_vec();
    specs.push(json!({"sql": join, "time": time, "watermark": {"delay": "5s"}}));

    let app = TestApp::start().await;
    let events = arrivals();
    for stream in ["clicks", "other"] {
        app.put(&format!("/v1/streams/{stream}"), json!({"partition_field": "p"}))
            .await
            .expect(201);
    }
    for (number, spec) in specs.iter().enumerate() {
        app.put(&format!("/v1/queries/q{number}"), spec.clone()).await.expect(201);
    }
    for request in events.chunk_by(|one, next| one["at"] == next["at"]) {
        app.set_clock(&rfc3339(request[0]["at"].as_i64().unwrap())).await;
        for stream in ["clicks", "other"] {
            app.post(&format!("/v1/streams/{stream}/events"), request.into()).await.expect(200);
        }
    }
    let shell = Shell::offline();
    shell.write("clicks.ndjson", lines(&events));
    // The query with an interval comes last, since its drain waits for the tick.
    for number in [0, 1, 2, 3, 5, 4] {
        if number == 4 {
            app.set_clock(&rfc3339(4085)).await;
        }
        let (name, spec) = (format!("q{number}"), specs[number].to_string());
        let read = app.steer(&name, "drain").await["counts"]["read"].take();
        let mut run =
            vec!["run", &spec, "clicks.ndjson", "--partition-field", "p", "--rejects", "r"];
        run.extend(["--arrival-field", "at", "--arrival-format", "epoch_s"]);
        if number == 5 {
            run.push("other=clicks.ndjson");
        }
        let results = shell.run(&run).said(&format!("Read {read} events")).items();
        assert!(results.as_array().unwrap().len() > 10, "{spec}");
        assert_eq!(results, app.results(&name).await, "{spec}");
        let rejects = std::fs::read_to_string(shell.folder.path().join("r")).unwrap();
        let page = app.read(&format!("/v1/queries/{name}/rejects")).await;
        assert_eq!(ndjson(&rejects), page["rejects"], "{spec}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replaying_arrival_gives_the_rows_of_a_send_and_a_drain() {
    let app = TestApp::with_flags(&[]).await;
    app.set_clock("2024-01-01T00:00:00Z").await;
    let shell = Shell::at(app.address);
    shell.write("e.ndjson", lines(&lopsided()));
    let partitions = ["--partition-field", "p", "--partitions", "0,1"];
    shell.run(&[&["stream", "create", "clicks"], &partitions[..]].concat()).said("created");
    shell.run(&["send", "clicks", "e.ndjson", "--batch-bytes", "100"]).said("Sent 120");
    for changes in [
        json!({"output": "update"}),
        json!({"watermark": {"delay": "1s", "max_drift": "2s"}}),
        json!({"trigger": {"type": "available_now", "max_events": 50}, "output": "update"}),
    ] {
        let spec = with(count_per_page(), changes).to_string();
        let name = format!("q{}", spec.len());
        shell.run(&["query", "create", &name, &spec]).said("");
        shell.run(&["query", "drain", &name]).said("finished");
        let run = shell.run(
            &[
                &["run", &spec, "e.ndjson", "--batch-bytes", "100", "--replay-arrival"],
                &partitions[..],
            ]
            .concat(),
        );
        let (found, expected) = (run.items(), app.results(&name).await);
        for part in ["/kind", "/window", "/row", "/last_in_batch"] {
            assert_eq!(each(&found, part), each(&expected, part), "{spec}");
        }
    }
}

#[test]
fn only_events_that_are_left_unread_go_to_a_temporary_file() {
    let shell = Shell::offline();
    shell.write("e.ndjson", lines(&lopsided()));
    let run = |watermark: Value| -> Ran {
        let spec = with(count_per_page(), json!({"watermark": watermark})).to_string();
        let run = ["run", &spec, "e.ndjson", "--batch-bytes", "100", "--partition-field", "p"];
        shell
            .command(&run)
            .arg("--replay-arrival")
            .env("TMPDIR", "missing")
            .output()
            .unwrap()
            .into()
    };
    run(json!({"delay": "1s"})).said("Read 120 events");
    run(json!({"delay": "1s", "max_drift": "2s"})).failed("a temporary file cannot be written");
}

#[test]
fn a_bare_select_loses_nothing_and_a_delay_makes_it_continuous() {
    let shell = Shell::offline();
    shell.write("any.csv", "ts,page\n2024-01-01 00:00:05,/a\n2024-01-01 00:01:30,/a\n2024-01-01 00:00:06,/a\nnever,/b\n");
    let select = "SELECT count(*) AS n FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) \
                  GROUP BY window_start, window_end";
    let once = shell.run(&["run", select, "any.csv", "--format", "csv"]);
    let once = once.said("3 counted, 0 filtered, 0 duplicates, 1 rejected (1 bad_time).");
    let rows = "_seq,_kind,window_start,window_end,n\n\
                1,on_time,2024-01-01T00:00:00.000Z,2024-01-01T00:01:00.000Z,2\n\
                2,on_time,2024-01-01T00:01:00.000Z,2024-01-01T00:02:00.000Z,1\n";
    assert_eq!(once.said("rejected any.csv, line 5: ").text(), rows);

    let table = "CREATE TABLE clicks (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)";
    shell.write("job.sql", format!("{table};\nCREATE VIEW v AS {select}"));
    for run in [
        &["run", select, "any.csv", "--delay", "10s", "--replay-arrival"][..],
        &["run", "job.sql", "-"],
    ] {
        let events = std::fs::read_to_string(shell.folder.path().join("any.csv")).unwrap();
        let ran =
            shell.pipe(&events.replace("never,/b\n", ""), run).said("1 late").said(", line 4: ");
        assert_eq!(each(&ran.items(), "/row/n"), json!([1, 1]));
    }
}

#[test]
fn an_unsorted_file_loses_nothing() {
    let (shell, mut events) = (Shell::offline(), arrivals());
    events.retain(|event| event["ts"].is_number());
    events.sort_by_key(|event| event["ts"].as_i64());
    shell.write("sorted.ndjson", lines(&events));
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    shell.write("shuffled.ndjson", lines(&events));
    let rows = |ran: Ran| each(&ran.said(" 0 rejected.").items(), "/row");
    let (spec, ordered) = (count_per_page().to_string(), json!({"order_by": ["page"]}));
    let ordered = with(count_per_page(), ordered);
    let expected =
        rows(shell.run(&["run", &ordered.to_string(), "sorted.ndjson", "--replay-arrival"]));
    for watermark in [json!({"delay": "0s"}), json!({"strategy": "processing_time"})] {
        let spec = with(ordered.clone(), json!({"watermark": watermark})).to_string();
        assert_eq!(rows(shell.run(&["run", &spec, "shuffled.ndjson"])), expected);
        assert_eq!(rows(shell.pipe(&lines(&events), &["run", &spec, "--backfill"])), expected);
    }
    shell.pipe(&lines(&events), &["run", &spec]).said(" late).").said("With --backfill");
}

#[test]
fn a_table_is_read_before_the_events_that_look_it_up() {
    let shell = Shell::offline();
    shell.write("orders.csv", "sku\ntea\n");
    shell.write("prices.csv", "sku,price\ntea,4\n");
    let view = "CREATE VIEW v AS SELECT p.price FROM orders o \
                JOIN prices FOR SYSTEM_TIME AS OF PROCTIME() p ON o.sku = p.sku";
    let rows = shell.run(&["run", view, "orders.csv", "prices.csv"]).items();
    assert_eq!(each(&rows, "/row/price"), json!([4]));
}

#[test]
fn a_pipe_gives_results_while_it_is_open_and_timers_fire() {
    let shell = Shell::offline();
    let mut run = shell.start(&["run", &count_per_page().to_string()]);
    run.write("{\"ts\": 1, \"page\": \"/a\"}\n{\"ts\": 11, \"page\": \"/b\"}\n");
    assert_eq!(run.item()["row"]["page"], "/a");
    assert_eq!(each(&run.finish().items(), "/row/page"), json!(["/b"]));

    let watermark = json!({"strategy": "processing_time"});
    let window = json!({"type": "tumbling", "size": "10ms"});
    let spec =
        json!({"from": "s", "watermark": watermark, "window": window, "select": {"n": "count(*)"}});
    let mut run = shell.start(&["run", &spec.to_string()]);
    run.write("{}\n");
    assert_eq!(run.item()["row"]["n"], 1);

    run.lines = None;
    run.write("{}\n");
    assert_eq!(run.finish().said("").err, "");
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    let shell = Shell::offline();
    shell.write("a.csv", "at,x\n2024-01-01T00:00:02Z,1\n\n2024-01-01T00:00:01Z,2\n3\n");
    shell.write("b.json", "{\"x\": 1}\n{\"x\": \"wide enough\"}");
    let (all, both) = ("SELECT * FROM a", "SELECT x FROM a UNION ALL SELECT x FROM b");
    let cases: [(&[&str], &str); 11] = [
        (&[all, "a.csv"], "a.csv, line 5: the row has 1 cells"),
        (
            &[all, "a.csv", "--arrival-field", "at"],
            "a.csv, line 4: the arrival time `at` goes back",
        ),
        (
            &[all, "b.json", "--arrival-field", "at"],
            "b.json, line 1: the arrival time `at`: the time is missing or null; send it, or point --arrival-field at",
        ),
        (&[all, "b.json", "--max-event-bytes", "10"], "b.json, line 2: the event is over"),
        (&[all, "b.json", "--rejects", "./b.json"], "would overwrite"),
        (&["CREATE TABLE a (x INT); SELECT * FROM a", "b.json"], "b.json, line 2: `x` is declared"),
        (
            &["SELECT x, count(*) FROM a GROUP BY x", "b.json", "--max-state-bytes", "1"],
            "--max-state-bytes",
        ),
        (&[both, "a.csv"], "no file holds the stream `b`"),
        (&[both, "a.csv", "c=b.json"], "names none of the streams `a`, `b`"),
        (&["SELECT 1 FROM a; SELECT 2 FROM a", "a.csv"], "one SELECT or CREATE VIEW"),
        (&[r#"{"from": "a", "selcet": {}}"#, "a.csv"], "did you mean `select`"),
    ];
    for (arguments, mention) in cases {
        shell.run(&[&["run"], arguments].concat()).failed(mention);
    }
    let skipping = shell.run(&["run", both, "b.json", "a.csv", "--skip-invalid"]).said("Skipped 1");
    assert_eq!(each(&skipping.items(), "/row/x"), json!([1, "wide enough", 1, 2]));
}

#[test]
fn a_select_with_no_time_window_shows_none() {
    let shell = Shell::offline();
    shell.write("c.csv", "page\n/a\n/a\n");
    let run = ["run", "select page, count(*) n from clicks group by page", "c.csv"];
    assert_eq!(shell.run(&run).items()[0].get("window"), Some(&Value::Null));
    let csv = shell.run(&[&run[..], &["--format", "csv"]].concat()).text();
    assert_eq!(csv, "_seq,_kind,page,n\n1,on_time,/a,2\n");
}

#[test]
fn rejects_do_not_overwrite_the_query() {
    let (shell, spec) = (Shell::offline(), count_per_page().to_string());
    shell.write("k.json", &spec);
    shell.write("c.csv", "ts,page\n1,/a\n");
    shell.run(&["run", "k.json", "c.csv", "--rejects", "./k.json"]).failed("overwrite the query");
    assert_eq!(std::fs::read_to_string(shell.folder.path().join("k.json")).unwrap(), spec);
}

#[tokio::test(flavor = "multi_thread")]
async fn fields_are_held_against_the_files() {
    let shell = Shell::offline();
    shell.write("s.csv", "status,amount\npaid,5\n");
    let run = |sql: &str| shell.run(&["run", sql, "s.csv"]);
    let refused = run(r#"SELECT count(*) FROM s WHERE status = "paid""#).failed("single quotes");
    assert_eq!(refused.out, "");
    run(r#"SELECT amount FROM s WHERE "status" = 'paid'"#).said("1 counted");
    run("SELECT sum(amuont) FROM s").said("did you mean `amount`?");
}
