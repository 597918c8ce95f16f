//! Random events, repairs and restarts. Lookups are held against the results and the table, and so
//! are the copies of feeds that began with a snapshot at any moment.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Feed, TestApp, count_per_page, with};

fn specs() -> Vec<Value> {
    let by_two = with(count_per_page(), json!({"group_by": ["tenant", "user"]}));
    let sessions = json!({"type": "session", "gap": "4s"});
    let sliding = json!({"type": "sliding", "size": "10s", "slide": "5s"});
    let by_key = json!({"delay": "1s", "scope": "key"});
    let changes = [
        json!({}),
        json!({"allowed_lateness": "10s", "window": sliding}),
        json!({"window": sessions, "output": "update", "allowed_lateness": "10s"}),
        json!({"window": sessions}),
        json!({"output": "update", "having": "n % 3 > 0"}),
        json!({"output": "update", "order_by": ["n desc"], "limit": 2}),
        json!({"order_by": ["n desc"], "limit": 2}),
        json!({"output": "complete"}),
        json!({"watermark": by_key}),
        json!({"output": "update", "window": null, "watermark": null, "having": "n % 4 > 0"}),
        json!({"group_by": null, "select": null, "order_by": ["ts desc"], "limit": 2}),
        json!({"group_by": null, "select": null, "window": null}),
    ];
    changes.map(|changes| with(by_two.clone(), changes)).into()
}

/// The rows that a consumer holds: each with its count, by window and key, or by value if it has none.
#[derive(Debug, Default, PartialEq)]
struct Replica(BTreeMap<String, (Value, u32)>);

impl Replica {
    fn apply(&mut self, result: &Value) {
        let row = json!({"window": result["window"], "key": result["key"], "row": result["row"]});
        let has_key = !row["key"].is_null();
        let name = format!("{}{}", row["window"], row[if has_key { "key" } else { "row" }]);
        let copies = self.0.remove(&name).filter(|_| !has_key).map_or(0, |(_, copies)| copies);
        match result["kind"].as_str() {
            Some("reset") => self.0.clear(),
            Some("retract") => self.0.extend((copies > 1).then(|| (name, (row, copies - 1)))),
            _ => drop(self.0.insert(name, (row, copies + 1))),
        }
    }

    fn of<'a>(results: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut copy = Self::default();
        results.into_iter().for_each(|result| copy.apply(result));
        copy
    }
}

async fn items(app: &TestApp, path: &str, member: &str) -> Vec<Value> {
    app.read(&format!("/v1/queries/q/{path}?limit=100000")).await[member]
        .as_array()
        .unwrap()
        .clone()
}

async fn check_lookup(app: &TestApp, spec: &Value, random: &mut Rng) {
    let mut expected = Replica::of(&items(app, "results", "results").await);
    let has_key = !spec["group_by"].is_null();
    items(app, "table", "rows")
        .await
        .iter()
        .filter(|_| has_key)
        .for_each(|row| expected.apply(row));
    let mut path = format!("/v1/queries/q/rows?limit={}", random.u8(3..40));
    for field in ["tenant", "user"].into_iter().filter(|_| has_key) {
        let values = Vec::from_iter((0..random.u8(..3)).map(|_| random.u8(..3).to_string()));
        path.extend(values.iter().map(|value| format!("&key={field}:{value}")));
        let text = |row: &Value| row["key"][field].to_string().replace('"', "");
        expected.0.retain(|_, (row, _)| values.is_empty() || values.contains(&text(row)));
    }
    let start = |row: &Value| row["window"]["start"].as_str().map(str::to_owned);
    if !spec["window"].is_null() && random.bool() {
        let from = format!("1970-01-01T00:00:{:02}.000Z", random.u8(..60));
        path += &format!("&from={from}");
        expected.0.retain(|_, (row, _)| start(row).as_ref() >= Some(&from));
    }
    let is_descending = random.bool();
    path += if is_descending { "&order=desc" } else { "" };
    let (mut found, mut page) = (Vec::new(), app.read(&path).await);
    loop {
        found.extend(page["rows"].as_array().unwrap().clone());
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        page = app.read(&format!("{path}&cursor={cursor}")).await;
    }
    if is_descending {
        found.reverse();
    }
    assert!(found.is_sorted_by_key(start), "{spec} {path}");
    assert_eq!(
        found.len() as u32,
        expected.0.values().map(|(_, copies)| copies).sum::<u32>(),
        "{spec} {path}"
    );
    assert_eq!(Replica::of(&found), expected, "{spec} {path}");
}

/// A client that keeps a copy, and comes back as `EventSource` does.
#[derive(Default)]
struct Follower {
    feed: Option<Feed>,
    id: Option<String>,
    copy: Replica,
}

impl Follower {
    async fn connect(&mut self, app: &TestApp) {
        let request = app.request("GET", "/v1/queries/q/results/stream?snapshot=true");
        let request = self.id.iter().fold(request, |it, id| it.header("last-event-id", id));
        self.feed = Some(Feed::open(request).await);
    }

    /// Takes up to so many results, and none after that seq.
    async fn read(&mut self, most: usize, seq: u64) {
        for _ in 0..most {
            if self.id == Some(seq.to_string()) {
                return;
            }
            let event = self.feed.as_mut().unwrap().next().await.unwrap();
            self.copy.apply(&event["data"]);
            self.id = event["id"].as_str().map(str::to_owned).or(self.id.take());
        }
    }
}

async fn last_seq(app: &TestApp) -> u64 {
    app.read("/v1/queries/q").await["last_seq"].as_u64().unwrap()
}

async fn run(seed: u64, spec: &Value) {
    let mut random = Rng::with_seed(seed);
    let mut app = TestApp::start().await;
    app.put("/v1/queries/q", spec.clone()).await.expect(201);
    let mut followers: Vec<Follower> = Vec::new();
    for step in 0..24_i64 {
        let event = |_| {
            let ts = (3 * step - if random.u8(..4) == 0 { random.i64(0..25) } else { 0 }).max(0);
            json!({"tenant": random.u8(..3).to_string(), "user": random.u8(..3), "ts": ts})
        };
        let events = Value::from_iter((0..6).map(event));
        let (mut follower, joins) = (Follower::default(), random.u8(..3) == 0);
        let (appended, ()) = tokio::join!(app.post("/v1/streams/clicks/events", events), async {
            if joins {
                follower.connect(&app).await;
            }
        });
        appended.expect(200);
        followers.extend(joins.then_some(follower));
        let chance = random.u8(..12);
        if chance < 3 {
            // Some of the queries cannot be repaired.
            app.post_raw("/v1/queries/q/repair", "").await;
        }
        let seq = last_seq(&app).await;
        for follower in &mut followers {
            follower.read(random.usize(..8), seq).await;
        }
        if chance == 0 || chance == 11 {
            followers.iter_mut().for_each(|follower| follower.feed = None);
            app = app.restart().await;
            for follower in &mut followers {
                follower.connect(&app).await;
            }
        }
        check_lookup(&app, spec, &mut random).await;
        if spec["output"].is_string() {
            let rows = Replica::of(&items(&app, "rows", "rows").await);
            for follower in followers.iter_mut().filter(|_| chance.is_multiple_of(2)) {
                follower.read(usize::MAX, seq).await;
                assert_eq!(follower.copy, rows, "seed {seed}: {spec}");
            }
        }
    }
    app.steer("q", "drain").await;
    let (all, seq) = (Replica::of(&items(&app, "results", "results").await), last_seq(&app).await);
    assert_eq!(Replica::of(&items(&app, "rows", "rows").await), all, "seed {seed}: {spec}");
    for mut follower in followers {
        follower.read(usize::MAX, seq).await;
        assert_eq!(follower.copy, all, "seed {seed}: {spec}");
    }
}

#[tokio::test]
async fn lookups_and_snapshots_equal_the_table_at_any_moment() {
    let rounds = std::env::var("ROWS_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    for (seed, spec) in (0..).zip(specs().iter().cycle().take(rounds * specs().len())) {
        run(seed, spec).await;
    }
}
