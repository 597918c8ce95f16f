//! A whole service on one thread, over a fake disk and a clock that the test moves.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::clock::timeline::Clock;
use crate::event::{DecodeLimits, Envelope, EventsBuilder};
use crate::plan::{Faults, read_query_spec, read_stream_settings};
use crate::service::*;
use crate::store::Store;
use crate::store::fake::FakeDisk;
use crate::time::{ClockTime, Timestamp};

/// The time of day, if the clock is not manual, and the uptime.
#[derive(Clone, Default)]
pub struct TestClock(Arc<Mutex<(Option<i64>, Duration)>>);

impl TestClock {
    /// Time that goes forward passes in uptime too, or it would be a leap.
    pub fn set(&self, millis: i64) {
        let (time, uptime) = &mut *self.0.lock();
        let passed = time.replace(millis).map_or(0, |before| millis - before);
        *uptime += Duration::from_millis(passed.try_into().unwrap_or(0));
    }

    pub fn pass(&self, uptime: Duration) {
        self.0.lock().1 += uptime;
    }
}

impl Clock for TestClock {
    fn read(&self) -> Option<ClockTime> {
        self.0.lock().0.map(|millis| ClockTime(Timestamp::from_millis(millis)))
    }

    fn uptime(&self) -> Duration {
        self.0.lock().1
    }

    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }
}

pub struct Harness {
    pub disk: FakeDisk,
    pub clock: TestClock,
    pub service: Service,
    pub store: Store,
    limits: Limits,
    workers: Workers,
}

impl Harness {
    pub fn new() -> Self {
        Self::open(FakeDisk::new(1), TestClock::default(), Limits::default())
    }

    pub fn open(disk: FakeDisk, clock: TestClock, limits: Limits) -> Self {
        let store = disk.open().unwrap();
        let (service, workers) =
            Service::assemble(store.clone(), Box::new(clock.clone()), limits.clone()).unwrap();
        Self { disk, clock, service, store, limits, workers }
    }

    pub fn cut_power(&mut self) {
        self.disk.power_cut();
        *self = Self::open(self.disk.clone(), self.clock.clone(), self.limits.clone());
    }

    /// Gives every worker one turn.
    pub fn turn(&mut self) {
        self.workers.committer.turn();
        let pool = &self.workers.pool;
        self.service.parts().unwrap().runtime.launch(pool);
        pool.ready(self.clock.uptime()).into_iter().for_each(|runner| pool.turn_of(runner));
        self.workers.checkpointer.turn();
        self.workers.cleaner.turn();
    }

    pub fn run<T>(&mut self, call: impl AsyncFnOnce(&Service) -> T) -> T {
        let service = self.service.clone();
        let mut future = pin!(call(&service));
        for _ in 0..10_000 {
            if let Poll::Ready(outcome) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return outcome;
            }
            self.turn();
        }
        panic!("the request never ends");
    }

    pub fn set_clock(&mut self, millis: i64) {
        self.run(async |service| service.set_clock(Timestamp::from_millis(millis)).await).unwrap();
    }

    pub fn put_stream(&mut self, name: &str, settings: &Value) {
        let settings = read_stream_settings(settings).unwrap();
        self.run(async |service| service.put_stream(name, settings).await).unwrap();
    }

    pub fn put_query(&mut self, name: &str, spec: &Value) -> Result<QueryStatus, Error> {
        let (spec, options) = (
            read_query_spec(spec)?,
            PutQuery { replace: true, accept_loss: true, ..PutQuery::default() },
        );
        Ok(self.run(async |service| service.put_query(name, spec, options).await)?.1)
    }

    /// Appends one event to the stream `s` for each time.
    pub fn post(&mut self, times: &[i64], key: Option<&str>) -> Result<Appended, Error> {
        let mut events = EventsBuilder::new();
        for time in times {
            events.push(&json!({"ts": time}).to_string(), Envelope::default()).unwrap();
        }
        let request = Append {
            body: format!("{times:?}").into(),
            idempotency_key: key.map(str::to_owned),
            ..Append::default()
        };
        let decode = move |_, _: Option<&str>| Ok((events.finish(), String::new()));
        self.run(async |service| service.append("s", request, decode).await)
    }

    pub fn status(&mut self, query: &str) -> QueryStatus {
        self.run(async |service| service.query(query).await).unwrap()
    }

    pub fn poll(&mut self, query: &str, from: ReadFrom) -> Result<Page, Error> {
        let kind = FeedKind::Results;
        self.run(async |service| service.poll(query, kind, from, usize::MAX, Duration::ZERO).await)
    }

    pub fn results(&mut self, query: &str) -> Vec<Value> {
        let items = self.poll(query, ReadFrom::Earliest).unwrap().items;
        items.iter().map(|(_, json)| serde_json::from_slice(json).unwrap()).collect()
    }

    /// What a JSON pointer finds in each result.
    pub fn column(&mut self, query: &str, pointer: &str) -> Value {
        self.results(query).iter().map(|result| result.pointer(pointer).cloned()).collect()
    }
}

/// For scripts that make no source or sink.
pub struct NoConnectors;

impl ConnectorHost for NoConnectors {
    fn define(&self, _: Role, _: &str, _: &Value) -> Result<ConnectorDefinition, Faults> {
        unreachable!()
    }

    fn limits(&self) -> DecodeLimits {
        DecodeLimits::default()
    }

    fn start(&self, _: ConnectorDefinition) -> BoxFuture<'_, Result<(Change, Link), Error>> {
        unreachable!()
    }

    fn await_reading<'a>(&'a self, _: &'a Link) -> BoxFuture<'a, bool> {
        unreachable!()
    }
}
