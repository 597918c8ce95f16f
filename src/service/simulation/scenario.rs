//! Clients that retry until they are answered, while everything under the server goes wrong. In the
//! end the same writes and outages, at the same times, go to a server that nothing disturbs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::clocks::{DAY, DECADES};
use super::world::{Silence, World, feed, post, put_query, put_stream};
use crate::base::{Error, ErrorKind};
use crate::engine::{Notice, Place, Stamp};
use crate::feed::FeedKind;
use crate::ingest::Append;
use crate::maintenance::verify::verify;
use crate::service::{QueryState, QueryStatus, Service};
use crate::store::Seek;
use crate::store::fake::FakeDisk;

const ROUNDS: usize = 10;
const ATTEMPTS: usize = 300;
const STREAMS: [&str; 2] = ["left", "right"];
const FEEDS: [FeedKind; 2] = [FeedKind::Results, FeedKind::Rejects];
/// A query that is replaced and deleted. Where its resets fall depends on the timing.
const CHANGING: &str = "changing";

type Checked<T = ()> = Result<T, String>;
/// By query, whether it is a reject, and seq.
type Items = BTreeMap<(&'static str, bool, u64), String>;

/// Each comes after those that it reads.
fn queries() -> [(&'static str, Value); 5] {
    let (time, select) = (json!({"field": "t"}), json!({"n": "count(*)", "total": "sum(id)"}));
    let watermark = json!({"delay": "2s", "idle_timeout": "3s", "on_idle": "advance"});
    let join = "SELECT l.id AS a, r.id AS b FROM `left` l JOIN `right` r ON l.k = r.k \
                AND r.t BETWEEN l.t AND l.t + INTERVAL '2' SECOND";
    [
        (
            "windows",
            json!({"from": "left", "time": time, "watermark": watermark, "group_by": ["k"],
            "window": {"type": "tumbling", "size": "3s"}, "select": select}),
        ),
        (
            "chained",
            json!({"from": "queries.windows", "select": {"n": "sum(n)"},
            "window": {"type": "tumbling", "size": "6s"}}),
        ),
        (
            "sessions",
            json!({"from": "right", "time": time, "watermark": {"delay": "1s"},
            "window": {"type": "session", "gap": "2s"}, "group_by": ["k"], "select": select,
            "output": "update", "trigger": {"type": "interval", "every": "2s"}}),
        ),
        ("joined", json!({"sql": join, "time": time, "watermark": watermark})),
        ("copied", json!({"from": "right", "select": {"id": "id", "at": "_offset"}})),
    ]
}

/// A write that is part of the queries' input.
enum Write {
    Post { stream: &'static str, lines: String },
    Drain(&'static str),
    Notice { stream: String, notice: Notice },
}

pub struct Scenario {
    world: World,
    queries: Vec<(&'static str, Value)>,
    /// With it the log may be cut, so the checkpoint store must keep what it has synced.
    has_retention: bool,
    /// Then the latest that is left may name files that have been removed since.
    has_lost_checkpoints: bool,
    is_stormy: bool,
    /// How far the machine's clock is wrong until the next round.
    false_leap: i64,
    writes: BTreeMap<Stamp, Write>,
    acknowledged: BTreeMap<&'static str, u64>,
    seen: Items,
    events: u64,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let mut queries = Vec::from(queries());
        let has_chain = world.random.bool();
        queries.retain(|(name, _)| match *name {
            "windows" | "chained" => has_chain,
            _ => world.random.bool(),
        });
        world.limits.memory = [0, 16 << 10, 1 << 30][world.random.usize(..3)];
        world.time.lock().drift = Duration::from_millis([0, 1, 15][world.random.usize(..3)]);
        Self {
            has_retention: world.random.bool(),
            world,
            queries,
            has_lost_checkpoints: false,
            is_stormy: true,
            false_leap: 0,
            writes: BTreeMap::new(),
            acknowledged: BTreeMap::new(),
            seen: Items::new(),
            events: 0,
        }
    }

    pub fn disk(&self) -> &FakeDisk {
        &self.world.disk
    }

    /// Gives every result and reject, or the guarantee that was broken.
    pub fn run(mut self) -> Checked<Items> {
        let settings =
            json!({"retention": {"max_age": if self.has_retention { "8s" } else { "7d" }}});
        for stream in STREAMS {
            self.insist(async |service| put_stream(service, stream, &settings).await)?;
        }
        for (name, spec) in self.queries.clone() {
            self.insist(async |service| put_query(service, name, &spec).await)?;
        }
        for _ in 0..ROUNDS {
            self.let_time_pass()?;
            self.post_together()?;
            self.meddle()?;
        }
        for (name, _) in self.queries.clone() {
            self.insist(async |service| service.drain(name).await)?;
            let drained = self.world.parts().catalog.query(name).unwrap().record().drained;
            self.writes.insert(drained.ok_or("an acknowledged drain is lost")?, Write::Drain(name));
        }
        let items = self.finish()?;
        self.world.collect_notices().map_err(|error| error.to_string())?;
        for (stamp, (stream, notice)) in std::mem::take(&mut self.world.notices) {
            self.writes.insert(stamp, Write::Notice { stream, notice });
        }
        let expected = self.undisturbed();
        if let Some(key) =
            expected.keys().chain(items.keys()).find(|key| items.get(key) != expected.get(key))
        {
            let (found, expected) = (items.get(key), expected.get(key));
            return Err(format!("{key:?} is {found:?}, and undisturbed {expected:?}"));
        }
        Ok(items)
    }

    fn disturb(&mut self) {
        let World { disk, random, .. } = &mut self.world;
        disk.set_failure_rate(0.0);
        disk.set_read_failure_rate(0.0);
        disk.set_free_bytes(None);
        match random.u8(..12) {
            _ if !self.is_stormy => {}
            0 | 1 => disk.crash_after(random.u64(..25)),
            2 | 3 => disk.set_failure_rate(0.25),
            4 => disk.set_free_bytes(Some(random.u64(..600))),
            5 => disk.set_read_failure_rate(0.2),
            _ => {}
        }
    }

    fn crash(&mut self) {
        if self.world.random.bool() {
            self.world.kill()
        } else {
            self.world.power_cut()
        }
        if !self.has_retention && self.world.random.u8(..4) == 0 {
            self.world.disk.lose_checkpoint_writes();
            self.has_lost_checkpoints = true;
        }
        let longest = if self.world.random.u8(..8) == 0 { 20_000 } else { 200 };
        let downtime = self.world.random.i64(-1500..longest);
        self.world.leap(downtime);
    }

    /// Repeats a request until it is answered, restarting the server when need be.
    fn insist<T>(&mut self, request: impl AsyncFn(&Service) -> Result<T, Error>) -> Checked<T> {
        let mut last = None;
        for _ in 0..ATTEMPTS {
            self.disturb();
            if !self.world.is_running()
                && let Err(error) = self.world.start()
            {
                last = Some(error);
                self.crash();
                continue;
            }
            match self.world.attempt(&request) {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error))
                    if matches!(error.kind(), ErrorKind::Internal | ErrorKind::DiskFull) =>
                {
                    last = Some(error);
                    self.world.time.lock().uptime += Duration::from_secs(1);
                    self.world.turn();
                }
                Ok(Err(error)) => return Err(format!("refused: {error}")),
                Err(Silence::Crashed) => self.crash(),
                Err(Silence::Hung) => return Err("a request hangs".to_owned()),
            }
        }
        Err(format!("the server does not recover: {last:?}"))
    }

    fn let_time_pass(&mut self) -> Checked {
        self.disturb();
        let millis = self.world.random.u64(..4000);
        self.world.pass(millis);
        self.world.leap(-std::mem::take(&mut self.false_leap));
        match self.world.random.u8(..64) {
            0..8 => self.world.leap(-3000),
            8..10 => self.world.leap(30_000),
            10..14 => self.false_leap = DECADES,
            14 => self.false_leap = 2 * DAY,
            _ => {}
        }
        self.world.leap(self.false_leap);
        if self.world.random.u8(..3) == 0 {
            self.world.time.lock().uptime += Duration::from_secs(60);
        }
        for _ in 0..self.world.random.usize(..30) {
            if self.world.disk.has_crashed() || !self.world.turn() {
                break;
            }
        }
        self.check_streams()
    }

    fn check_streams(&mut self) -> Checked {
        for stream in STREAMS {
            let stored = self.insist(async |service| service.stream(stream))?.next_offset;
            let acknowledged = self.acknowledged.get(stream).copied().unwrap_or(0);
            if stored != acknowledged {
                return Err(format!(
                    "{stream} holds {stored} events of {acknowledged} acknowledged"
                ));
            }
        }
        Ok(())
    }

    fn batch(&mut self) -> (&'static str, String, String) {
        let (now, random) = (self.world.time.lock().millis, &mut self.world.random);
        let first = self.events;
        self.events += random.u64(1..4);
        let lines = (first..self.events).map(|id| {
            let lag = if random.u8(..6) == 0 { 9000 } else { 0 };
            format!(
                "{}\n",
                json!({"id": id, "k": random.u8(..2), "t": now - lag - random.i64(0..2000)})
            )
        });
        let lines = lines.collect();
        (STREAMS[random.usize(..2)], format!("key-{first}"), lines)
    }

    fn post_together(&mut self) -> Checked {
        let batches: Vec<_> = (0..self.world.random.usize(1..4)).map(|_| self.batch()).collect();
        let answers = self.insist(async |service| {
            let posts =
                batches.iter().map(|(stream, key, lines)| post(service, stream, Some(key), lines));
            join_all(posts).await.into_iter().collect::<Result<Vec<_>, _>>()
        })?;
        for ((stream, _, lines), answer) in batches.into_iter().zip(answers) {
            *self.acknowledged.entry(stream).or_default() += answer.accepted;
            let header = self.insist(async |service| {
                let log = service.parts()?.catalog.stream(stream)?.events()?.log.clone();
                Ok(log.reader(Seek::Item(answer.first_offset.unwrap())).next_header()?)
            })?;
            let header = header.ok_or("an acknowledged event is lost")?;
            let stamp = Stamp { time: header.time, place: Place(header.place) };
            if self.writes.insert(stamp, Write::Post { stream, lines }).is_some() {
                return Err(format!("two writes have the stamp {stamp:?}"));
            }
        }
        Ok(())
    }

    /// Does what must change no result: reads, pauses, and changes to another query.
    fn meddle(&mut self) -> Checked {
        let name = self.world.random.choice(&self.queries).map(|(name, _)| *name);
        match (self.world.random.u8(..10), name) {
            (0, Some(name)) => self.insist(async |service| service.pause(name).await).map(drop),
            (1 | 2, Some(name)) => {
                self.insist(async |service| service.resume(name).await).map(drop)
            }
            (3, _) => self.insist(async |service| match service.delete_query(CHANGING).await {
                Err(Error::QueryNotFound(_)) => Ok(()),
                other => other,
            }),
            (4 | 5, _) | (_, None) => {
                let spec =
                    json!({"from": "left", "select": {"v": format!("id + {}", self.events)}});
                self.insist(async |service| put_query(service, CHANGING, &spec).await)?;
                self.read(CHANGING).map(drop)
            }
            (_, Some(name)) => self.read(name).map(drop),
        }
    }

    /// A row of crashes can meet the guard against crash loops, and an operator then resumes the query.
    fn status(&mut self, query: &'static str) -> Checked<QueryStatus> {
        self.insist(async |service| {
            let status = service.query(query).await?;
            if !status.error.as_ref().is_some_and(|cause| cause.starts_with("the server died")) {
                return Ok(status);
            }
            service.resume(query).await?;
            service.query(query).await
        })
    }

    fn read(&mut self, query: &'static str) -> Checked<Items> {
        // The next restart would hide it.
        let status = self.status(query)?;
        if status.state == QueryState::Failed {
            return Err(format!("{query} has failed: {:?}", status.error));
        }
        let mut items = Items::new();
        for kind in FEEDS {
            for (seq, json) in self.insist(async |service| feed(service, query, kind).await)? {
                let key = (query, kind == FeedKind::Rejects, seq);
                if let Some(before) =
                    self.seen.insert(key, json.clone()).filter(|before| *before != json)
                {
                    return Err(format!("{key:?} was {before} and is now {json}"));
                }
                items.insert(key, json);
            }
        }
        Ok(items)
    }

    /// Ends the faults with a last crash, and reads everything.
    fn finish(&mut self) -> Checked<Items> {
        self.is_stormy = false;
        self.crash();
        self.disturb();
        let found = self.world.disk.open().map_err(Error::from).and_then(verify);
        let mut problems = found.map_err(|error| error.to_string())?.problems;
        problems.retain(|it| !(self.has_lost_checkpoints && it.ends_with("checkpoint is damaged")));
        if !problems.is_empty() {
            return Err(format!("verify finds {problems:?}"));
        }
        self.check_streams()?;
        let mut items = Items::new();
        for (name, _) in self.queries.clone() {
            let status = self.status(name)?;
            if status.state != QueryState::Finished {
                return Err(format!("{name} is {:?}: {:?}", status.state, status.error));
            }
            items.append(&mut self.read(name)?);
        }
        match self.seen.keys().find(|key| key.0 != CHANGING && !items.contains_key(key)) {
            Some(key) => Err(format!("{key:?} was seen and is gone")),
            None => Ok(items),
        }
    }

    fn undisturbed(&self) -> Items {
        let mut world = World::new(0);
        world.time.lock().millis = 0;
        world.start().unwrap();
        for stream in STREAMS {
            world.ask(async |service| put_stream(service, stream, &json!({})).await).unwrap();
        }
        for (name, spec) in &self.queries {
            world.ask(async |service| put_query(service, name, spec).await).unwrap();
        }
        for (stamp, write) in &self.writes {
            let now = world.time.lock().millis;
            world.pass((stamp.time.0.millis() - now).unsigned_abs());
            let written = world.ask(async |service| match write {
                Write::Post { stream, lines } => post(service, stream, None, lines).await.map(drop),
                Write::Drain(name) => service.drain(name).await.map(drop),
                Write::Notice { stream, notice } => {
                    let (parts, (reply, answer)) = (service.parts()?, oneshot::channel());
                    let append =
                        Append::notice(&parts.catalog.stream(stream)?, notice.clone(), reply)?;
                    parts.writes.append(append);
                    answer.await.unwrap().map(drop)
                }
            });
            written.unwrap();
        }
        let mut items = Items::new();
        for ((name, _), kind) in
            self.queries.iter().flat_map(|query| FEEDS.map(|kind| (query, kind)))
        {
            let found = world.ask(async |service| feed(service, name, kind).await).unwrap();
            let is_reject = kind == FeedKind::Rejects;
            items.extend(found.into_iter().map(|(seq, json)| ((*name, is_reject, seq), json)));
        }
        items
    }
}
