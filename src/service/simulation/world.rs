//! One server on a fake machine. Its workers take turns in a seeded order, and only when the
//! threads that they stand for would wake, so a lost wake-up shows as a request that hangs.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;

use crate::base::signal::{Signal, Turn};
use crate::base::{Error, Limits};
use crate::clock::timeline::Clock;
use crate::engine::{Content, Notice, Stamp};
use crate::event::{Envelope, EventsBuilder};
use crate::feed::FeedKind;
use crate::plan::{read_query_spec, read_stream_settings};
use crate::runtime::pool::Pool;
use crate::service::{Append, Appended, Parts, PutQuery, QueryStatus, ReadFrom, Service, Workers};
use crate::store::Seek;
use crate::store::fake::FakeDisk;
use crate::stream::frame::{self, Meta};
use crate::time::{ClockTime, Timestamp};

/// Some time in 2024.
pub const START_MILLIS: i64 = 1_704_067_200_000;
const TURNS_PER_REQUEST: usize = 20_000;

#[derive(Default)]
pub struct Time {
    pub millis: i64,
    pub uptime: Duration,
    /// Added to the uptime at each reading, so that runners' turns end in the middle of their work.
    pub drift: Duration,
    /// Whether the next reading of the time of day panics.
    pub is_broken: bool,
    /// Whether the time of day moves only when it is set. A change takes a restart.
    pub is_manual: bool,
    /// Whether requests give up waiting for a query. That would hide a lost wake-up.
    pub has_timeouts: bool,
}

struct FakeClock(Arc<Mutex<Time>>);

impl Clock for FakeClock {
    fn read(&self) -> Option<ClockTime> {
        let mut time = self.0.lock();
        assert!(!std::mem::take(&mut time.is_broken), "the clock broke");
        (!time.is_manual).then(|| ClockTime(Timestamp::from_millis(time.millis)))
    }

    fn uptime(&self) -> Duration {
        let time = &mut *self.0.lock();
        time.uptime += time.drift;
        time.uptime
    }

    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()> {
        let (time, until) = (Arc::clone(&self.0), self.0.lock().uptime + length);
        Box::pin(std::future::poll_fn(move |_| {
            let time = time.lock();
            if time.has_timeouts && time.uptime >= until { Poll::Ready(()) } else { Poll::Pending }
        }))
    }
}

/// A worker, as its thread would hold it.
struct Thread {
    turn: Box<dyn FnMut() -> Turn>,
    signal: Box<dyn Fn() -> bool>,
    /// The uptime at which it wakes by itself.
    wakes: Option<Duration>,
    removes_frames: bool,
}

struct Process {
    service: Service,
    parts: Arc<Parts>,
    threads: Vec<Thread>,
    pool: Arc<Pool>,
}

pub struct World {
    /// Only the other threads get turns.
    pub are_runners_stalled: bool,
    pub disk: FakeDisk,
    pub time: Arc<Mutex<Time>>,
    pub random: Rng,
    pub limits: Limits,
    /// What the server wrote to its streams by itself, with each stream's name.
    pub notices: BTreeMap<Stamp, (String, Notice)>,
    /// By stream, how many frames were searched for those.
    searched: BTreeMap<u64, u64>,
    process: Option<Process>,
}

/// Why a request got no answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Silence {
    Crashed,
    Hung,
}

impl Thread {
    fn new<T: 'static>(
        owner: &Arc<T>,
        signal: fn(&T) -> &Signal,
        turn: impl FnMut() -> Turn + 'static,
    ) -> Self {
        let owner = Arc::clone(owner);
        let signal = Box::new(move || signal(&owner).lower());
        Self { turn: Box::new(turn), signal, wakes: Some(Duration::ZERO), removes_frames: false }
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            disk: FakeDisk::new(random.u64(..)),
            time: Arc::new(Mutex::new(Time { millis: START_MILLIS, ..Time::default() })),
            random,
            limits: Limits { memory: 1 << 30, min_free_disk_bytes: 100, ..Limits::default() },
            notices: BTreeMap::new(),
            searched: BTreeMap::new(),
            process: None,
            are_runners_stalled: false,
        }
    }

    pub fn started() -> Self {
        let mut world = Self::new(0);
        world.start().unwrap();
        world
    }

    pub fn start(&mut self) -> Result<(), Error> {
        let clock = Box::new(FakeClock(Arc::clone(&self.time)));
        let (service, workers) = Service::assemble(self.disk.open()?, clock, self.limits.clone())?;
        let Workers { mut committer, mut checkpointer, mut cleaner, mut eraser, pool } = workers;
        let parts = service.parts()?;
        let runtime = Arc::clone(&parts.runtime);
        let threads = vec![
            Thread::new(&parts, |parts| &parts.runtime.pager, move || runtime.page()),
            Thread::new(&parts, |parts| parts.writes.signal(), move || committer.turn()),
            Thread::new(
                &parts,
                |parts| &parts.runtime.checkpoints.signal,
                move || checkpointer.turn(),
            ),
            Thread {
                removes_frames: true,
                ..Thread::new(&parts, |parts| &parts.runtime.cleaner, move || cleaner.turn())
            },
            Thread {
                wakes: parts.catalog.erasures.borrow().values().next().map(|_| Duration::ZERO),
                ..Thread::new(&parts, |parts| &parts.runtime.gate.eraser, move || eraser.turn())
            },
        ];
        self.process = Some(Process { service, parts, threads, pool });
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn kill(&mut self) {
        self.disk.kill();
        if let Some(Process { parts, .. }) = self.process.take() {
            // What waits in them refers back to `parts`.
            parts.writes.close();
            drop(parts.runtime.checkpoints.close());
        }
    }

    pub fn power_cut(&mut self) {
        self.kill();
        self.disk.power_cut();
    }

    pub fn service(&self) -> Service {
        self.process.as_ref().unwrap().service.clone()
    }

    pub(in crate::service) fn parts(&self) -> Arc<Parts> {
        Arc::clone(&self.process.as_ref().unwrap().parts)
    }

    /// Gives one turn to a thread that is awake or a runner that has work, and says whether there was one.
    pub fn turn(&mut self) -> bool {
        let awake = self.awake();
        let ready = if self.are_runners_stalled { Vec::new() } else { self.ready() };
        let Some(choice) = self.random.choice(0..awake.len() + ready.len()) else { return false };
        match awake.get(choice) {
            Some(&thread) => self.run(thread),
            None => self.process.as_ref().unwrap().pool.turn_of(ready[choice - awake.len()]),
        }
        true
    }

    pub fn turn_of(&mut self, query: &str) {
        let Process { parts, pool, .. } = self.process.as_ref().unwrap();
        parts.runtime.launch(pool);
        pool.turn_of(parts.catalog.query(query).unwrap().id);
    }

    /// The ids of the queries that have work, in the order in which the pool would give them turns.
    pub fn ready(&self) -> Vec<u64> {
        let Process { parts, pool, .. } = self.process.as_ref().unwrap();
        parts.runtime.launch(pool);
        let uptime = self.time.lock().uptime;
        pool.ready(uptime)
    }

    fn awake(&mut self) -> Vec<usize> {
        let threads = &mut self.process.as_mut().unwrap().threads;
        let uptime = self.time.lock().uptime;
        for thread in threads.iter_mut().filter(|thread| (thread.signal)()) {
            thread.wakes = Some(uptime);
        }
        let is_awake = |index: &usize| threads[*index].wakes.is_some_and(|wakes| wakes <= uptime);
        (0..threads.len()).filter(is_awake).collect()
    }

    pub fn collect_notices(&mut self) -> Result<(), Error> {
        for stream in self.parts().catalog.streams() {
            let log = &stream.events()?.log;
            let next = self.searched.entry(stream.id).or_default();
            *next = log.start().frame.max(*next);
            while *next < log.end().frame
                && let Some(stored) = log.reader(Seek::Frame(*next)).next_frame()?
            {
                if Meta::of(&stored.header)?.is_notice
                    && let (entry, _) = frame::decode(stored)?
                    && let Content::Notice(notice) = entry.content
                {
                    self.notices.insert(entry.stamp, (stream.name.clone(), notice));
                }
                *next += 1;
            }
        }
        Ok(())
    }

    fn run(&mut self, index: usize) {
        if self.process.as_ref().unwrap().threads[index].removes_frames
            && self.collect_notices().is_err_and(|error| error.may_pass())
        {
            return;
        }
        let threads = &mut self.process.as_mut().unwrap().threads;
        let turn = (threads[index].turn)();
        let uptime = self.time.lock().uptime;
        match turn {
            Turn::Again | Turn::GiveWay => threads[index].wakes = Some(uptime),
            Turn::Wait(limit) => threads[index].wakes = limit.map(|limit| uptime + limit),
            Turn::Done => drop(threads.remove(index)),
        }
    }

    /// Moves both clocks, and lets no thread run.
    pub fn pass(&self, millis: u64) {
        let mut time = self.time.lock();
        time.millis += millis as i64;
        time.uptime += Duration::from_millis(millis);
    }

    /// Moves the time of day alone.
    pub fn leap(&self, millis: i64) {
        self.time.lock().millis += millis;
    }

    /// Lets time pass, and then every thread run until it waits.
    pub fn idle(&mut self, millis: u64) {
        self.pass(millis);
        assert!((0..TURNS_PER_REQUEST).any(|_| !self.turn()), "the workers never rest");
    }

    pub fn attempt<T>(&mut self, request: impl AsyncFnOnce(&Service) -> T) -> Result<T, Silence> {
        let service = self.service();
        let mut answer = pin!(request(&service));
        for _ in 0..TURNS_PER_REQUEST {
            if self.disk.has_crashed() {
                return Err(Silence::Crashed);
            }
            if let Poll::Ready(answer) =
                answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return Ok(answer);
            }
            if !self.turn() {
                self.time.lock().uptime += Duration::from_millis(250);
            }
        }
        Err(Silence::Hung)
    }

    pub fn ask<T>(&mut self, request: impl AsyncFnOnce(&Service) -> T) -> T {
        self.attempt(request).unwrap()
    }
}

pub async fn put_stream(service: &Service, name: &str, settings: &Value) -> Result<(), Error> {
    service.put_stream(name, read_stream_settings(settings)?).await.map(drop)
}

pub async fn put_query(service: &Service, name: &str, spec: &Value) -> Result<QueryStatus, Error> {
    let options = PutQuery { replace: true, accept_loss: true, ..PutQuery::default() };
    Ok(service.put_query(name, read_query_spec(spec)?, options).await?.1)
}

/// `lines` is NDJSON.
pub async fn post(
    service: &Service,
    stream: &str,
    key: Option<&str>,
    lines: &str,
) -> Result<Appended, Error> {
    let request = Append {
        body: lines.to_owned().into(),
        idempotency_key: key.map(str::to_owned),
        ..Append::default()
    };
    let decode = |body: bytes::Bytes, _: Option<&str>| {
        let mut events = EventsBuilder::new();
        for line in str::from_utf8(&body).unwrap().lines() {
            events.push(line, Envelope::default()).unwrap();
        }
        Ok((events.finish(), String::new()))
    };
    service.append(stream, request, decode).await
}

/// All that a feed holds, by seq.
pub async fn feed(
    service: &Service,
    query: &str,
    kind: FeedKind,
) -> Result<Vec<(u64, String)>, Error> {
    let page = service.poll(query, kind, ReadFrom::Earliest, usize::MAX, Duration::ZERO).await?;
    Ok(page.items.iter().map(|(seq, json)| (seq, String::from_utf8_lossy(json).into())).collect())
}
