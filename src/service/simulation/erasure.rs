//! Erasures beside traffic and crashes. The model is an undisturbed server with no erasure, to which
//! the erased user's events came under another name.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::world::{START_MILLIS, Silence, World, feed, post, put_query, put_stream};
use crate::base::Error;
use crate::feed::FeedKind;
use crate::maintenance::verify::verify;
use crate::service::{Erasure, ErasurePhase, Service};
use crate::store::{LogOptions, Seek};

/// No other name begins or ends alike, so no run stores a part of it in place of the whole.
const SECRET: &str = "~secret-person";
const STAND_IN: &str = "stand-in";
const STREAMS: [&str; 2] = ["a", "b"];

/// Each has a column `who`. The first five can be erased though retention has cut their logs.
fn queries() -> Vec<Value> {
    let grouped = |window: Value| json!({"from": "a", "window": window, "group_by": ["who"], "select": {"n": "count(*)", "last": "max(note)"}});
    let with = |mut spec: Value, name: &str, value: Value| {
        spec[name] = value;
        spec
    };
    let tumbling = grouped(json!({"type": "tumbling", "size": "2s"}));
    let sliding = grouped(json!({"type": "sliding", "size": "3s", "slide": "1s"}));
    let sql = |text: &str| json!({"sql": text});
    let changing = |text: &str| json!({"sql": text, "output": "update"});
    vec![
        tumbling.clone(),
        with(sliding.clone(), "output", json!("update")),
        json!({"from": "a"}),
        changing(
            "SELECT LOWER(who) AS who, COUNT(DISTINCT note) AS n FROM a GROUP BY LOWER(who) HAVING COUNT(*) > 1",
        ),
        sql("SELECT a.who, a.id, b.note FROM a LEFT JOIN b ON a.who = b.who \
             AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND"),
        with(sliding, "allowed_lateness", json!("2s")),
        with(tumbling.clone(), "dedupe", json!(["note"])),
        with(tumbling, "watermark", json!({"scope": "key", "delay": "1s"})),
        grouped(json!({"type": "session", "gap": "2s"})),
        grouped(json!({"type": "count", "size": 3})),
        changing(
            "SELECT b.who, a.id, b.id AS other FROM a JOIN b ON a.who = b.who AND a.id % 7 = b.id % 7",
        ),
        changing(
            "SELECT who, note FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY who ORDER BY id DESC) \
                  AS place FROM a) WHERE place <= 2",
        ),
        sql("SELECT who, LAG(note) OVER (PARTITION BY who ORDER BY ts) AS earlier FROM a"),
        sql(
            "SELECT * FROM a MATCH_RECOGNIZE (PARTITION BY who ORDER BY ts MEASURES X.note AS note \
             PATTERN (X Y) DEFINE Y AS Y.id % 2 = 0) AS m",
        ),
    ]
}

struct Server {
    world: World,
    /// All that has been read, by query, feed and seq.
    seen: BTreeMap<(String, bool, u64), String>,
}

impl Server {
    fn start(seed: u64, memory: u64, is_cut: bool, queries: &[(String, Value)]) -> Self {
        let mut world = World::new(seed);
        world.limits.memory = memory;
        world.start().unwrap();
        let mut settings =
            json!({"time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "1s"}});
        settings["retention"] = if is_cut { json!({"max_age": "12s"}) } else { Value::Null };
        for stream in STREAMS {
            world.ask(async |it| put_stream(it, stream, &settings).await).unwrap();
        }
        for (name, spec) in queries {
            world.ask(async |it| put_query(it, name, spec).await).unwrap();
        }
        Self { world, seen: BTreeMap::new() }
    }

    /// Asks until it is answered.
    fn insist<T>(&mut self, request: impl AsyncFn(&Service) -> Result<T, Error>) -> T {
        for _ in 0..20 {
            match self.world.attempt(async |it| request(it).await) {
                Ok(Ok(answer)) => return answer,
                Ok(Err(error)) => assert!(self.world.disk.has_crashed(), "{error}"),
                Err(silence) => assert_eq!(silence, Silence::Crashed),
            }
            self.crash();
        }
        panic!("no attempt was answered");
    }

    fn crash(&mut self) {
        if self.world.random.bool() {
            self.world.kill()
        } else {
            self.world.power_cut()
        }
        self.world.start().unwrap();
    }

    fn send(&mut self, (number, stream, lines): &Request) {
        self.world.pass(500);
        self.insist(async |it| post(it, stream, Some(&number.to_string()), lines).await);
    }

    /// Also checks that a seq has the meaning that it had, or is erased.
    fn read(&mut self, query: &str, kind: FeedKind) -> Vec<Value> {
        let items = self.insist(async |it| feed(it, query, kind).await);
        for (seq, item) in &items {
            let known =
                self.seen.insert((query.to_owned(), kind == FeedKind::Results, *seq), item.clone());
            let is_erased =
                |known: &String| known.contains(SECRET) && item.contains(r#":"erased""#);
            assert!(
                known.as_ref().is_none_or(|it| it == item || is_erased(it)),
                "{known:?} became {item}"
            );
        }
        items.iter().map(|(_, item)| serde_json::from_str(item).unwrap()).collect()
    }

    fn erase(&mut self, name: &str, is_query: bool, traffic: Option<&Request>) {
        let erasure = || match is_query {
            true => {
                Erasure::Rows { key: Some(json!({"who": SECRET}).to_string()), accepts_loss: true }
            }
            false => Erasure::Events(format!("who = '{SECRET}'")),
        };
        if self.world.random.u8(..3) > 0 {
            let changes = self.world.random.u64(..80);
            self.world.disk.crash_after(changes);
        }
        self.insist(async |it| match it.erase(name, erasure(), (false, Duration::ZERO)).await {
            Err(Error::ErasureRunning(_)) => Ok(()),
            begun => begun.map(drop),
        });
        traffic.into_iter().for_each(|request| self.send(request));
        let report = self
            .insist(async |it| it.latest_erasure(name, is_query, Duration::from_secs(60)).await);
        assert_eq!((report.phase, report.error), (Some(ErasurePhase::Ended), None));
    }

    /// Cuts the power, and names what has the secret then.
    fn holders(&mut self) -> Vec<String> {
        self.world.power_cut();
        let disk = &self.world.disk;
        let has_it = |bytes: &[u8]| memchr::memmem::find(bytes, &SECRET.as_bytes()[1..]).is_some();
        let files =
            disk.files("").into_iter().filter(|it| disk.edit_file(it, |bytes| has_it(bytes)));
        let mut holders = Vec::from_iter(files.map(|path| path.display().to_string()));
        let in_sled = disk.edit_checkpoint_values(|all| all.values().any(|value| has_it(value)));
        holders.extend(in_sled.then(|| "sled".to_owned()));
        let store = disk.open().unwrap();
        for id in store.logs().unwrap() {
            let mut reader = store.log(id, LogOptions::SYNCED).unwrap().reader(Seek::Start);
            let mut frames = std::iter::from_fn(|| reader.next_frame().unwrap());
            holders.extend(frames.any(|frame| has_it(&frame.payload)).then(|| id.to_string()));
        }
        assert_eq!(verify(store).unwrap().problems, [""; 0]);
        self.world.kill();
        self.world.start().unwrap();
        holders
    }
}

/// Its number, its stream and its events.
type Request = (usize, &'static str, String);

fn request(number: usize, users: &[&str], random: &mut Rng) -> Request {
    let events = (0..random.usize(1..8)).map(|event| {
        let (who, id) = (users[random.usize(..users.len())], 10 * number + event);
        let behind = if random.u8(..6) == 0 { random.i64(..4000) } else { random.i64(..500) };
        let ts = START_MILLIS + 500 * number as i64 - behind;
        json!({"who": who, "id": id, "ts": ts, "note": format!("{who} {}", id / 2)}).to_string()
    });
    (number, STREAMS[number % 2], Vec::from_iter(events).join("\n"))
}

/// The items that are about neither erased events nor their stand-ins, without their numbers.
fn others(items: Vec<Value>) -> Vec<Value> {
    let fields = ["kind", "window", "key", "row", "final", "reason", "offset"];
    let kept = items.into_iter().filter(|item| {
        !item.to_string().contains(STAND_IN)
            && item["kind"] != "erased"
            && item["reason"] != "erased"
    });
    kept.map(|item| fields.iter().map(|field| item[field].clone()).collect()).collect()
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (is_cut, memory) = (seed % 4 == 3, [0, 16 << 10, 1 << 30][(seed % 3) as usize]);
    let mut specs = queries();
    specs.truncate(if is_cut { 5 } else { usize::MAX });
    random.shuffle(&mut specs);
    let mut queries = Vec::from_iter(["q", "r", "s"].map(str::to_owned).into_iter().zip(specs));
    if !is_cut {
        let chained = json!({"from": "queries.q", "group_by": ["who"], "select": {"n": "count(*)"}, "output": "update"});
        queries.push(("chained".to_owned(), chained));
    }
    let mut erased = Server::start(seed, memory, is_cut, &queries);
    let mut model = Server::start(seed, 1 << 30, false, &queries);
    let mut number = 0;
    let mut next = |users: &[&str], stand_in: &str, model: &mut Server| {
        number += 1;
        let (number, stream, lines) = request(number, users, &mut random);
        model.send(&(number, stream, lines.replace(SECRET, stand_in)));
        (number, stream, lines)
    };
    for _ in 0..if is_cut { 50 } else { 20 } {
        erased.send(&next(&["ann", "bob", SECRET], STAND_IN, &mut model));
        if erased.world.random.u8(..8) == 0 {
            erased.world.idle(0);
        }
    }
    for (name, _) in &queries {
        erased.read(name, FeedKind::Results);
        erased.read(name, FeedKind::Rejects);
    }
    assert!(!erased.holders().is_empty());

    let mut targets = Vec::from_iter(queries.iter().map(|(name, _)| (name.as_str(), true)));
    let erases_streams = !seed.is_multiple_of(5);
    targets.extend(STREAMS.iter().filter(|_| erases_streams).map(|name| (*name, false)));
    erased.world.random.shuffle(&mut targets);
    // A query gives rows to its reader until it is erased itself.
    targets.sort_by_key(|(name, _)| *name == "chained");
    for (name, is_query) in targets {
        let traffic =
            erased.world.random.bool().then(|| next(&["ann", "bob"], STAND_IN, &mut model));
        erased.erase(name, is_query, traffic.as_ref());
        queries.iter().for_each(|(name, _)| drop(erased.read(name, FeedKind::Results)));
    }
    let mut holders = erased.holders();
    holders.retain(|holder| erases_streams || !holder.contains("stream-"));
    assert_eq!(holders, [""; 0]);

    if !is_cut && erased.world.random.bool() {
        erased.world.kill();
        erased.world.disk.edit_checkpoint_values(|all| all.clear());
        erased.world.start().unwrap();
    }
    // The same user begins anew.
    for _ in 0..10 {
        erased.send(&next(&["ann", "bob", SECRET], SECRET, &mut model));
    }
    for (name, spec) in &queries {
        for kind in [FeedKind::Results, FeedKind::Rejects] {
            let [found, expected] = [&mut erased, &mut model].map(|it| others(it.read(name, kind)));
            let first = (0..=found.len()).find(|at| found.get(*at) != expected.get(*at));
            let difference = first.map(|at| (found.get(at), expected.get(at)));
            assert_eq!(difference, None, "{kind:?} of {spec}");
        }
    }
    erased.holders();
}

#[test]
fn an_erasure_leaves_no_byte_of_its_key_and_changes_no_other() {
    let seeds = super::seeds();
    let seeds = seeds.clone().take(seeds.count().div_ceil(10));
    let failed =
        Vec::from_iter(seeds.filter(|seed| std::panic::catch_unwind(|| run(*seed)).is_err()));
    assert_eq!(failed, [0; 0], "replay one with TIDEGATE_SEED");
}
