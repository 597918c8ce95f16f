//! `…/watermark`: each cause of "no results", with the very words that a user reads.

use serde_json::{Value, json};

use crate::support::{TestApp, each, with};

const WATERMARK: &str = "/v1/queries/q/watermark";

/// Half-hour windows over `clicks`, with a delay of 10 minutes.
fn half_hours(changes: Value) -> Value {
    let spec = json!({
        "from": "clicks", "time": {"field": "ts"}, "watermark": {"delay": "10m"},
        "window": {"type": "tumbling", "size": "30m"}, "select": {"n": "count(*)"}
    });
    with(spec, changes)
}

fn at(time: &str) -> String {
    format!("2024-01-01T{time}:00.000Z")
}

struct Scene(TestApp);

impl Scene {
    /// The clock reads 01:46.
    async fn empty() -> Self {
        let scene = Self(TestApp::start().await);
        scene.clock("01:46").await;
        scene
    }

    async fn with(changes: Value) -> Self {
        let scene = Self::empty().await;
        scene.register(half_hours(changes)).await;
        scene
    }

    async fn register(&self, spec: Value) {
        let answer =
            self.0.put("/v1/queries/q?replace=true&reset=true&accept_loss=true", spec).await;
        assert!(answer.status < 300, "{answer:?}");
    }

    async fn clock(&self, time: &str) {
        self.0.set_clock(&at(time)).await;
    }

    async fn post(&self, stream: &str, events: Value) {
        self.0.post(&format!("/v1/streams/{stream}/events"), events).await.expect(200);
    }

    async fn send(&self, partition: &str, times: &[&str]) {
        let events = times.iter().map(|time| json!({"ts": at(time), "page": "/a"})).collect();
        let path = format!("/v1/streams/clicks/events?partition={partition}");
        self.0.post(&path, events).await.expect(200);
    }

    async fn says(&self, cause: &str, explanation: &str) -> Value {
        let report = self.0.read(WATERMARK).await;
        assert_eq!(report["explanation"].as_str().unwrap(), explanation);
        assert_eq!(report["cause"], cause, "{explanation}");
        let documented = include_str!("../../docs/troubleshooting.md");
        assert!(documented.contains(&format!("| `{cause}` |")), "{cause} is not in the docs");
        report
    }
}

#[tokio::test]
async fn a_silent_partition() {
    let scene = Scene::with(json!({})).await;
    scene.send("b", &["01:46"]).await;
    scene.clock("02:00").await;
    scene.send("a", &["02:00"]).await;
    let text = "[01:30, 02:00) closes when partition `b` sends an event at or after 02:10, as must \
                1 other partition. It has been silent for 14 minutes; set watermark.idle_timeout to \
                go on without it.";
    let report = scene.says("silent_partition", text).await;
    let partition = |name, watermark, seen| {
        json!({
            "source": "clicks", "partition": name, "state": "active", "watermark": at(watermark),
            "max_event_time": at(seen), "last_seen": at(seen), "idle_at": null
        })
    };
    let expected = json!({
        "watermark": at("01:36"), "now": at("02:00"), "held_by": "b", "held_by_source": "clicks",
        "next_window": {"start": at("01:30"), "end": at("02:00")},
        "cause": "silent_partition", "explanation": text,
        "partitions": [partition("b", "01:36", "01:46"), partition("a", "01:50", "02:00")],
        "partition_count": 2, "next_cursor": null, "caught_up": true
    });
    assert_eq!(report, expected);

    scene.clock("02:11").await;
    scene.send("a", &["02:11"]).await;
    scene.register(half_hours(json!({"watermark": {"delay": "10m", "idle_timeout": "30m"}}))).await;
    let text = "[01:30, 02:00) closes when partition `b` sends an event at or after 02:10. It has \
                been silent for 25 minutes; wait for watermark.idle_timeout to leave it out at \
                02:16, in 5 minutes.";
    scene.says("silent_partition", text).await;
    scene.clock("02:16").await;
    let report = scene.0.read(WATERMARK).await;
    assert_eq!((&report["held_by"], &report["watermark"]), (&json!("a"), &json!(at("02:01"))));
    assert_eq!(each(&report["partitions"], "/state"), json!(["active", "idle"]));
}

#[tokio::test]
async fn a_slow_partition() {
    let scene = Scene::with(json!({})).await;
    scene.send("b", &["01:05"]).await;
    scene.send("a", &["01:45"]).await;
    let text = "[01:00, 01:30) closes when partition `b` sends an event at or after 01:40. It is 40 \
                minutes behind partition `a`, and the slowest sets the watermark; check its \
                sender's backlog and clock, or have it send heartbeats.";
    scene.says("slow_partition", text).await;

    scene.send("b", &["01:40"]).await;
    assert_eq!(scene.0.results("q").await[0]["window"]["end"], at("01:30"));
}

#[tokio::test]
async fn a_partition_that_alignment_leaves_unread() {
    let scene = Scene::with(json!({"watermark": {"delay": "10m", "max_drift": "5m"}})).await;
    scene.send("b", &["01:05"]).await;
    scene.send("a", &["01:44", "01:45"]).await;
    let report = scene.0.read(WATERMARK).await;
    assert_eq!(report["cause"], "slow_partition");
    assert_eq!(each(&report["partitions"], "/state"), json!(["active", "ahead"]));
}

#[tokio::test]
async fn a_partition_that_speaks_with_unusable_times() {
    let scene = Scene::with(json!({})).await;
    scene.send("b", &["01:45"]).await;
    scene.clock("02:10").await;
    scene.send("b", &["09:00"]).await;
    scene.send("a", &["02:10"]).await;
    let text = "[01:30, 02:00) closes when partition `b` sends an event at or after 02:10. It has \
                been silent for 24 minutes; set watermark.idle_timeout to go on without it. The \
                query has also rejected the time of 1 event, and those move no watermark: see GET \
                /v1/queries/q/rejects.";
    scene.says("silent_partition", text).await;
}

#[tokio::test]
async fn a_declared_partition_that_never_spoke() {
    let waits = "[01:30, 02:00) closes when partition `b` sends an event at or after 02:10, as must \
                 1 other partition. The stream declares it, but it has never spoken;";
    let cases = [
        ("a", json!(["a", "b"]), "set watermark.idle_timeout to go on without it."),
        (
            "B",
            json!(["b"]),
            "events come in `B`, which is not declared, so check both names, or set \
             watermark.idle_timeout to go on without it.",
        ),
        (
            "default",
            json!(["b"]),
            "events come with no partition, so name theirs with ?partition= or the stream's \
             partition_field.",
        ),
    ];
    for (speaker, declared, remedy) in cases {
        let scene = Scene::empty().await;
        scene.0.put("/v1/streams/clicks", json!({"partitions": declared})).await.expect(201);
        scene.register(half_hours(json!({}))).await;
        scene.send(speaker, &["01:45"]).await;
        let report = scene.says("awaited_partition", &format!("{waits} {remedy}")).await;
        assert_eq!((&report["watermark"], &report["held_by"]), (&Value::Null, &json!("b")));
        assert_eq!(report["partitions"][0]["state"], "awaited");
    }
}

#[tokio::test]
async fn a_stream_that_goes_quiet() {
    let scene = Scene::with(json!({})).await;
    scene.send("default", &["01:45"]).await;
    let waits = "[01:30, 02:00) closes when stream `clicks` sends an event at or after 02:10.";
    let text = "Its latest is at 01:45, and the watermark's delay is 10m; if no more will come, \
                send a heartbeat or drain the query.";
    scene.says("waiting_for_events", &format!("{waits} {text}")).await;

    scene.clock("01:50").await;
    let text = "It has been silent for 4 minutes; set watermark.idle_timeout, with on_idle \
                `advance`, to have the clock close it, or drain the query if no more will come.";
    scene.says("silent_stream", &format!("{waits} {text}")).await;

    let idle = |on_idle| json!({"delay": "10m", "idle_timeout": "1m", "on_idle": on_idle});
    scene.register(half_hours(json!({"watermark": idle("hold")}))).await;
    let text = "Every partition is idle, and the watermark stays where it is; set \
                watermark.on_idle to `advance` to have the clock close it.";
    let report = scene.says("silent_stream", &format!("{waits} {text}")).await;
    assert_eq!(report["held_by"], Value::Null);

    scene.register(half_hours(json!({"watermark": idle("advance")}))).await;
    let text = "[01:30, 02:00) closes at 02:11, in 21 minutes, with no further event: every \
                partition is idle, and watermark.on_idle is `advance`.";
    scene.says("waiting_for_clock", text).await;
    scene.clock("02:11").await;
    let text = "No window is open: each one that took an event has closed. The next event that is \
                not late opens another.";
    assert_eq!(scene.says("nothing_pending", text).await["next_window"], Value::Null);
}

#[tokio::test]
async fn no_events_yet() {
    let scene = Scene::with(json!({})).await;
    scene.post("orders", json!({})).await;
    let text = "Stream `clicks` has no events yet. POST some to /v1/streams/clicks/events, or check \
                that your sender uses this name.";
    scene.says("no_events", text).await;

    scene.send("a", &["01:00", "01:01"]).await;
    scene.register(half_hours(json!({"start": "latest"}))).await;
    let text = "No event has come since the query's start, and it skips the 2 events that stream \
                `clicks` had before. Send more, or replace it with one whose start is `earliest`.";
    scene.says("no_events", text).await;
}

#[tokio::test]
async fn a_misspelt_stream() {
    let scene = Scene::with(json!({"from": "clikcs"})).await;
    scene.post("clicks", vec![json!({}); 1200].into()).await;
    let text = "Stream `clikcs` has never had an event, but `clicks` has had 1,200 events. If that \
                is the one you meant, replace the query with one that reads `clicks`.";
    scene.says("misspelt_stream", text).await;
}

#[tokio::test]
async fn the_sides_of_a_join() {
    let scene = Scene::empty().await;
    let sql = "SELECT c.page FROM clicks c LEFT JOIN buys b ON c.page = b.page \
               AND b.ts BETWEEN c.ts AND c.ts + INTERVAL '5' MINUTE";
    let spec = json!({"sql": sql, "time": {"field": "ts"}, "watermark": {"delay": "0s"}});
    scene.register(spec.clone()).await;
    scene.send("default", &["01:00", "01:20"]).await;
    let text = "Stream `buys` has no events yet, and the watermark waits for every source. Send it \
                events or heartbeats, or set watermark.idle_timeout to go on without it.";
    assert_eq!(scene.says("no_events", text).await["held_by_source"], "buys");

    scene.post("buys", json!({"ts": at("01:01"), "page": "/b"})).await;
    let text = "The next row that has no match is given when stream `buys` sends an event at or \
                after 01:05:00.001. It is 19 minutes behind stream `clicks`, and the slowest sets \
                the watermark; check its sender's backlog and clock, or have it send heartbeats.";
    scene.says("slow_partition", text).await;

    scene.register(with(spec, json!({"sql": sql.replace("LEFT ", "")}))).await;
    let text = "The query counted 3 events but gave no row: the join has found no match, or a later \
                condition dropped each. Check that both sides spell their keys alike, and that \
                their times are near enough.";
    scene.says("all_filtered", text).await;
}

#[tokio::test]
async fn events_ahead_of_the_clock() {
    let scene = Scene::with(json!({})).await;
    scene.send("a", &["01:45", "02:30"]).await;
    let text = "[01:30, 02:00) closes at 02:10, in 24 minutes: partition `a` has sent times up to \
                02:30, 44 minutes ahead of the server's clock, and the watermark does not run ahead \
                of that; check the sender's clock and time.timezone, or set watermark.cap_at_clock \
                to false.";
    scene.says("ahead_of_clock", text).await;
    scene.clock("02:10").await;
    assert_eq!(scene.0.results("q").await[0]["window"]["end"], at("02:00"));
    let text = "[02:30, 03:00) closes when partition `a` sends an event at or after 03:10. Its times \
                run 20 minutes ahead of the server's clock, which must get there too; check the \
                sender's clock and time.timezone, or set watermark.cap_at_clock to false.";
    scene.says("ahead_of_clock", text).await;
}

#[tokio::test]
async fn every_event_rejected() {
    let scene = Scene::with(json!({"select": {"total": "sum(page)"}})).await;
    scene.send("a", &["05:00"]).await;
    let text = "Every event was rejected (1 so far), the latest as `future`: \
                2024-01-01T05:00:00.000Z is more than 1h after the append time \
                2024-01-01T01:46:00.000Z; check the sender's clock and time.format, or raise \
                watermark.max_future. GET /v1/queries/q/rejects lists them.";
    scene.says("all_rejected", text).await;

    scene.send("a", &["01:00"]).await;
    let detail = scene.0.read("/v1/queries/q/rejects?after=1").await["rejects"][0]["detail"].take();
    let text = format!(
        "Every event was rejected (2 so far), the latest as `bad_value`: {}. GET \
         /v1/queries/q/rejects lists them.",
        detail.as_str().unwrap()
    );
    scene.says("all_rejected", &text).await;
}

#[tokio::test]
async fn every_recent_event_rejected() {
    let scene = Scene::with(json!({})).await;
    scene.send("a", &["01:45"]).await;
    scene.send("a", &["00:05"; 9]).await;
    assert_eq!(scene.0.read(WATERMARK).await["cause"], "losing_events");
    scene.send("a", &["00:05"]).await;
    let text = "The last 10 events were all rejected, the latest as `late`: 2024-01-01T00:05:00.000Z \
                was 1h30m behind the watermark, and nothing that it belongs to was still open; a \
                longer watermark.delay keeps such events. GET /v1/queries/q/lateness says how long. \
                The results lack 10 events that came late, with times from 00:05 to 00:06. POST \
                /v1/queries/q/repair brings them in.";
    scene.says("all_rejected", text).await;
    let scene = Scene(scene.0.restart().await);
    scene.says("all_rejected", text).await;

    scene.send("a", &["01:45"]).await;
    scene.0.post_raw("/v1/queries/q/repair", "").await.expect(200);
    assert_eq!(scene.0.read(WATERMARK).await["cause"], "waiting_for_events");
    scene.send("a", &[&["01:45"][..], &["00:05"; 10]].concat()).await;
    scene.says("all_rejected", text).await;
}

#[tokio::test]
async fn a_having_that_drops_every_row_while_a_window_is_open() {
    let session = json!({"type": "session", "gap": "5m"});
    for window in [json!({"type": "tumbling", "size": "30m"}), session] {
        let changes = json!({"having": "n > 5", "where": "page = '/a'", "window": window});
        let scene = Scene::with(changes).await;
        // The window of an event that was filtered out had no row to drop.
        scene.post("clicks", json!({"ts": at("00:10"), "page": "/b"})).await;
        scene.send("default", &["01:20"]).await;
        assert_eq!(scene.0.read(WATERMARK).await["cause"], "waiting_for_events");
        scene.send("default", &["01:45"]).await;
        let text = "The query counted 2 events but gave no row: `having`, or another condition \
                    after the grouping, dropped each. Loosen it to see them.";
        assert_ne!(scene.says("all_filtered", text).await["next_window"], Value::Null);
        Scene(scene.0.restart().await).says("all_filtered", text).await;
    }
}

#[tokio::test]
async fn a_guess_at_a_field_hides_no_other_cause() {
    let scene = Scene::with(json!({"select": {"tax": "sum(tax_amount)"}})).await;
    let send = async |partition: &str, time: &str| {
        let path = format!("/v1/streams/clicks/events?partition={partition}");
        scene.0.post(&path, json!({"ts": at(time), "amount": 3})).await.expect(200);
    };
    send("b", "01:05").await;
    for (partition, cause) in [("a", "slow_partition"), ("b", "waiting_for_events")] {
        send(partition, "01:45").await;
        let report = scene.0.read(WATERMARK).await;
        let text = report["explanation"].as_str().unwrap();
        assert_eq!(report["cause"], cause);
        assert!(text.contains("closes when partition") && text.contains("have `amount`"), "{text}");
    }
}

#[tokio::test]
async fn a_nested_field_that_no_event_has() {
    let scene = Scene::with(json!({"select": {"total": "sum(cart.amont)"}})).await;
    let cart = json!({"amount": 3, "buyer": {"city": "Oslo"}});
    scene.post("clicks", json!([{"ts": at("01:45"), "cart": cart}, {"ts": at("01:45")}])).await;
    let mentions = async |cause: &str, words: &str| {
        let report = scene.0.read(WATERMARK).await;
        let text = report["explanation"].as_str().unwrap();
        assert!(report["cause"] == cause && text.contains(words), "{report}");
        text.to_owned()
    };
    let guess = "`cart.amont`, so the query reads it as NULL. They do have `cart.amount`;";
    mentions("unknown_field", guess).await;

    scene.register(half_hours(json!({"group_by": ["cart.buyer.ctiy"]}))).await;
    mentions("unknown_field", "They do have `cart.buyer.city`;").await;
    scene.register(half_hours(json!({"where": "cart.price > 0"}))).await;
    mentions("unknown_field", "the objects in `cart` have `amount`, `buyer`.").await;
    scene.register(half_hours(json!({"select": {"total": "sum(cart.AMOUNT)"}}))).await;
    assert!(!mentions("waiting_for_events", "closes").await.contains("NULL"));
}

#[tokio::test]
async fn every_event_filtered() {
    let scene = Scene::with(json!({"where": "page = '/A'"})).await;
    scene.send("a", &["01:00", "01:45"]).await;
    let text = "Every event was filtered out (2 so far): none satisfies `page = '/A'`. Compare that \
                with GET /v1/streams/clicks/records, minding letter case and types.";
    scene.says("all_filtered", text).await;

    let gaps = json!({"type": "sliding", "size": "1m", "slide": "1d"});
    scene.register(half_hours(json!({"window": gaps}))).await;
    let text = "Every event was filtered out (2 so far): each fell between two windows, or has no key \
                to join on. Compare the window's size and slide, or the join's keys, with GET \
                /v1/streams/clicks/records.";
    scene.says("all_filtered", text).await;

    scene.register(half_hours(json!({"having": "n > 5"}))).await;
    let heartbeat = json!({"watermark": at("02:00")});
    scene.0.post("/v1/streams/clicks/heartbeats", heartbeat).await.expect(200);
    let text = "The query counted 2 events but gave no row: `having`, or another condition after \
                the grouping, dropped each. Loosen it to see them.";
    scene.says("all_filtered", text).await;
}

#[tokio::test]
async fn rankings_and_set_operations() {
    let scene = Scene::empty().await;
    scene.send("a", &["01:00", "01:05"]).await;
    let pages = "SELECT page FROM clicks";
    let first = format!("{pages} QUALIFY ROW_NUMBER() OVER (PARTITION BY page ORDER BY ts) = 1");
    for (sql, cause, mention) in [
        (first, "waiting_for_events", "The next earliest row of a key is given when"),
        (format!("{pages} EXCEPT {pages}"), "all_filtered", "the right side of EXCEPT"),
        (format!("{pages} INTERSECT SELECT ts FROM clicks"), "all_filtered", "both sides"),
        (format!("{pages} ORDER BY page LIMIT 1 OFFSET 2"), "all_filtered", "OFFSET"),
        (format!("{pages} UNION {pages}"), "nothing_pending", "a repeat"),
    ] {
        let (time, watermark) = (json!({"field": "ts"}), json!({"delay": "10m"}));
        scene
            .register(json!({"sql": sql, "time": time, "watermark": watermark, "output": "update"}))
            .await;
        scene.0.read("/v1/queries/q/results").await;
        let report = scene.0.read(WATERMARK).await;
        assert_eq!(report["cause"], cause, "{report}");
        assert!(report["explanation"].as_str().unwrap().contains(mention), "{report}");
    }
}

#[tokio::test]
async fn a_field_that_no_event_has() {
    let scene = Scene::with(json!({"select": {"total": "sum(amuont)"}})).await;
    scene.post("clicks", json!({"ts": at("01:45"), "amount": 5, "user_id": 7})).await;
    let lacks = |field| {
        format!(
            "None of the events of stream `clicks` has the field `{field}`, so the query reads it as NULL."
        )
    };
    let has = |field| {
        format!(
            "They do have `{field}`; if you meant that, correct the query and replace it. [01:30, \
             02:00) closes when stream `clicks` sends an event at or after 02:10. Its latest is at \
             01:45, and the watermark's delay is 10m; if no more will come, send a heartbeat or \
             drain the query."
        )
    };
    scene.says("unknown_field", &format!("{} {}", lacks("amuont"), has("amount"))).await;

    scene.register(half_hours(json!({"group_by": ["user"]}))).await;
    scene.says("unknown_field", &format!("{} {}", lacks("user"), has("user_id"))).await;

    scene.register(half_hours(json!({"where": "price > 0"}))).await;
    let remedy = "Send it, or read another; the events have `amount`, `ts`, `user_id`.";
    scene.says("unknown_field", &format!("{} {remedy}", lacks("price"))).await;

    // A field may simply be rare, and one in another letter case is found.
    scene
        .register(half_hours(json!({"select": {"n": "count(error)", "total": "sum(AMOUNT)"}})))
        .await;
    let report = scene.0.read(WATERMARK).await;
    assert_eq!(report["cause"], "waiting_for_events");
    assert!(report["explanation"].as_str().unwrap().ends_with(&lacks("error")), "{report}");
}

#[tokio::test]
async fn only_so_many_bytes_are_searched_for_a_field() {
    let scene = Scene::with(json!({"group_by": ["paeg"]})).await;
    for _ in 0..9 {
        scene.post("clicks", json!({"ts": at("01:45"), "page": "x".repeat(100_000)})).await;
    }
    let explanation = scene.0.read(WATERMARK).await["explanation"].take();
    assert!(
        explanation.as_str().unwrap().starts_with("None of the last 3 events"),
        "{explanation}"
    );
}

#[tokio::test]
async fn a_time_field_that_no_event_has() {
    let scene = Scene::with(json!({})).await;
    scene.post("clicks", json!({"id": 1_234_567_890, "meta": {"created": at("01:45")}})).await;
    let text = "The query reads its time from `ts`, which the latest events of stream `clicks` lack, \
                so it rejects them. They do have `meta.created`; if that is their time, set \
                time.field to it.";
    scene.says("unknown_field", text).await;
}

#[tokio::test]
async fn times_in_the_wrong_unit() {
    let cases = [
        ("epoch_ms", 1_704_073_500_i64, "reads as 1970-01-20 17:21:13.500. As seconds", "epoch_s"),
        ("epoch_s", 1_704_073_500_000, "cannot read. As milliseconds", "epoch_ms"),
    ];
    for (given, count, reading, meant) in cases {
        let scene = Scene::with(json!({"time": {"field": "ts", "format": given}})).await;
        scene.post("clicks", json!({"ts": count})).await;
        let text = format!(
            "The times seem to be in another unit: `ts` is {count} in the latest event, which \
             time.format {reading} it would be 2024-01-01 01:45; set time.format to `{meant}`."
        );
        scene.says("wrong_time_unit", &text).await;
        scene.register(half_hours(json!({"time": {"field": "ts", "format": meant}}))).await;
        assert_eq!(scene.0.read(WATERMARK).await["cause"], "waiting_for_events");
    }
}

#[tokio::test]
async fn waiting_for_a_trigger() {
    let scene = Scene::with(json!({"trigger": {"type": "interval", "every": "5m"}})).await;
    scene.send("a", &["01:00", "01:45"]).await;
    let text = "2 events wait for the trigger's next tick, at 01:50, in 4 minutes. Nothing shows \
                between ticks; shorten trigger.every, now 5m, to see results sooner.";
    scene.says("waiting_for_trigger", text).await;

    scene.register(half_hours(json!({"trigger": {"type": "available_now"}}))).await;
    scene.send("a", &["01:46"]).await;
    let text = "1 event waits for the next run: an available_now trigger reads what the log holds, \
                and then pauses. POST /v1/queries/q/resume starts one.";
    scene.says("waiting_for_trigger", text).await;

    let periodic = json!({"delay": "10m", "emit": "periodic", "interval": "5m"});
    scene.register(half_hours(json!({"watermark": periodic}))).await;
    let text = "[01:00, 01:30) closes at the next tick of watermark.interval or trigger.every: the \
                events have come far enough, but the watermark is recomputed only then.";
    scene.says("waiting_for_trigger", text).await;
}

#[tokio::test]
async fn a_trigger_hides_no_fault() {
    let trigger = json!({"type": "interval", "every": "5m"});
    let scene = Scene::with(json!({"trigger": trigger, "group_by": ["paeg"]})).await;
    scene.send("a", &["01:45"]).await;
    let report = scene.0.read(WATERMARK).await;
    assert_eq!(report["cause"], "unknown_field");
    assert!(report["explanation"].as_str().unwrap().contains("1 event waits for the trigger"));
}

#[tokio::test]
async fn a_backlog_that_a_trigger_rations() {
    for (cap, two_events) in [("max_events", 2), ("max_bytes", 100)] {
        let trigger = json!({"type": "interval", "every": "1m", cap: two_events});
        let scene = Scene::with(json!({"trigger": trigger})).await;
        scene.send("a", &["01:45"; 7]).await;
        scene.clock("01:47").await;
        let text = format!(
            "The query is working off a backlog of 5 events, taking what trigger.{cap} allows once \
             every 1m. Raise that, or shorten trigger.every, to catch up sooner."
        );
        scene.says("backfilling", &text).await;
    }
}

#[tokio::test]
async fn paused_and_finished() {
    let scene = Scene::with(json!({})).await;
    scene.send("a", &["01:00"]).await;
    scene.0.steer("q", "pause").await;
    scene.send("a", &["01:01", "01:45"]).await;
    let text = "The query is paused, and 2 events wait in the log. POST /v1/queries/q/resume goes \
                on from where it stopped.";
    scene.says("paused", text).await;
    let scene = Scene(scene.0.restart().await);
    assert_eq!(scene.says("paused", text).await["held_by"], "a");

    scene.0.steer("q", "drain").await;
    let text = "The query was drained, which closed every window, and it reads nothing more. To go \
                on, delete it and register it again.";
    scene.says("finished", text).await;
}

#[tokio::test]
async fn a_failed_query_keeps_its_watermark_across_a_restart() {
    let mut scene = Scene(TestApp::with_flags(&["--max-state-bytes", "64KiB"]).await);
    scene.clock("01:46").await;
    scene.register(half_hours(json!({"group_by": ["page"]}))).await;
    scene.send("a", &["01:40"]).await;
    let pages = (0..5000).map(|page| json!({"page": page, "ts": at("01:45")}));
    scene.post("clicks", pages.collect()).await;
    let text = "The query has failed: the query's state passed the limit of 65536 bytes; raise \
                --max-state-bytes and resume, or replace the query with one that holds less. Its \
                events wait in the log, and POST /v1/queries/q/resume tries again.";
    for _ in 0..2 {
        assert_eq!(scene.says("failed", text).await["watermark"], at("01:30"));
        let query = scene.0.read("/v1/queries/q").await;
        assert_eq!(
            (&query["watermark"], &query["counts"]["read"]),
            (&json!(at("01:30")), &json!(1))
        );
        assert_eq!(scene.0.read("/v1/queries/q/results").await["watermark"], at("01:30"));
        scene = Scene(scene.0.restart().await);
    }
}

#[tokio::test]
async fn watermarks_that_events_do_not_move() {
    let cases = [
        (
            json!({"strategy": "source"}),
            "waiting_for_heartbeat",
            "when stream `clicks` sends a heartbeat of 02:00 or later. Events do not move this \
             watermark; POST /v1/streams/clicks/heartbeats does.",
        ),
        (
            json!({"strategy": "punctuated", "when": "page = 'mark'"}),
            "waiting_for_marker",
            "when stream `clicks` sends an event that satisfies watermark.when and marks 02:00 or \
             later. No other event moves this watermark; check that such events are sent.",
        ),
        (
            json!({"strategy": "processing_time", "delay": "1m"}),
            "waiting_for_clock",
            "at 02:01, in 15 minutes, with no further event: the watermark follows the clock.",
        ),
        (
            json!({"strategy": "none"}),
            "no_watermark",
            "only at a drain, since the watermark of stream `clicks` never moves. POST \
             /v1/queries/q/drain, or replace the query with one that has a watermark.delay.",
        ),
    ];
    let scene = Scene::empty().await;
    scene.send("default", &["01:45"]).await;
    for (watermark, cause, text) in cases {
        scene.register(half_hours(json!({"watermark": watermark}))).await;
        scene.says(cause, &format!("[01:30, 02:00) closes {text}")).await;
    }
}

#[tokio::test]
async fn a_query_that_reads_another() {
    let scene = Scene::empty().await;
    scene.0.put("/v1/queries/halves", half_hours(json!({}))).await.expect(201);
    let days = json!({"type": "tumbling", "size": "1d"});
    scene
        .register(json!({"from": "queries.halves", "window": days, "select": {"n": "sum(n)"}}))
        .await;
    let text = "Query `halves`, which this one reads, has given it no row yet. GET \
                /v1/queries/halves/watermark says why.";
    scene.says("waiting_for_query", text).await;

    scene.send("a", &["01:00", "01:45"]).await;
    let text = "[00:00, 2024-01-02 00:00) closes when the watermark of query `halves`, which this \
                one reads, reaches 2024-01-02 00:00. GET /v1/queries/halves/watermark says what \
                that waits for.";
    scene.says("waiting_for_query", text).await;
}

#[tokio::test]
async fn queries_that_wait_for_no_watermark() {
    let cases = [
        (json!({}), "Nothing waits for the watermark: this query gives its rows as events come."),
        (
            json!({"window": {"type": "count", "size": 3}, "select": {"n": "count(*)"}}),
            "A count window waits for no watermark: it gives a row after every 3 events of one key.",
        ),
        (
            half_hours(json!({"output": "complete"})),
            "In complete mode nothing waits for the watermark: each micro-batch that counts an \
             event gives every row.",
        ),
    ];
    let scene = Scene::empty().await;
    scene.send("a", &["01:45"]).await;
    for (spec, text) in cases {
        scene.register(with(json!({"from": "clicks"}), spec)).await;
        scene.says("nothing_pending", text).await;
    }
}

#[tokio::test]
async fn partitions_are_paged_slowest_first() {
    let scene = Scene::with(json!({})).await;
    for (partition, time) in
        [("c", "01:43"), ("a", "01:45"), ("e", "01:41"), ("d", "01:43"), ("b", "01:44")]
    {
        scene.send(partition, &[time]).await;
    }
    let (mut pages, mut path) = (Vec::new(), format!("{WATERMARK}?limit=2"));
    loop {
        let page = scene.0.read(&path).await;
        assert_eq!((&page["held_by"], &page["partition_count"]), (&json!("e"), &json!(5)));
        pages.push(each(&page["partitions"], "/partition"));
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        path = format!("{WATERMARK}?limit=2&cursor={cursor}");
    }
    assert_eq!(json!(pages), json!([["e", "c"], ["d", "b"], ["a"]]));
    scene.0.get(&format!("{WATERMARK}?cursor=x")).await.refused(400, "bad_cursor", "next_cursor");
}
