//! A query with more work than it will ever finish, and what its user can still do.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use serde_json::{Value, json};

use super::faults::counting;
use super::world::{START_MILLIS, World, put_query};
use crate::base::Error;
use crate::feed::FeedKind;
use crate::ingest::{Amendment, Committer};
use crate::runtime::admission::Admission;
use crate::service::{QueryState, Service};

const SECOND: Duration = Duration::from_secs(1);
const ENDLESS: usize = 20_000;

/// Compares every two events of a group, and gives a row for each event and its successor.
fn pairs() -> Value {
    let sql = "SELECT a.k AS n FROM s a JOIN s b ON a.g = b.g AND b.k - a.k = 1 \
               AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MINUTE";
    json!({"sql": sql, "time": {"field": "ts"}, "watermark": {"delay": "1s"}})
}

fn group(name: &str, size: usize) -> String {
    (0..size).map(|k| format!("{}\n", json!({"g": name, "k": k, "ts": START_MILLIS}))).collect()
}

impl World {
    /// Time passes quickly there: a turn is one step.
    fn hurried(is_manual: bool) -> Self {
        let mut world = Self::new(0);
        let mut time = world.time.lock();
        (time.drift, time.has_timeouts, time.is_manual) = (SECOND / 200, true, is_manual);
        drop(time);
        world.start().unwrap();
        world
    }

    /// `q` has given one row and saved that, and is in the midst of a micro-batch of `size` events.
    fn with_hot_key(size: usize) -> Self {
        let mut world = Self::hurried(false);
        world.register("q", &pairs());
        world.send("s", &group("cold", 2)).unwrap();
        world.rest();
        world.send("s", &group("hot", size)).unwrap();
        world.work("q", 3);
        assert!(world.parts().catalog.query("q").unwrap().busy_since().is_some());
        world
    }

    fn work(&mut self, query: &str, turns: usize) {
        (0..turns).for_each(|_| self.turn_of(query));
    }

    /// Asserts that the answer comes before that much of the fake uptime has passed.
    fn ask_within<T>(&mut self, limit: Duration, request: impl AsyncFnOnce(&Service) -> T) -> T {
        let asked = self.time.lock().uptime;
        let answer = self.ask(request);
        let took = self.time.lock().uptime - asked;
        assert!(took < limit, "it took {took:?}");
        answer
    }

    fn comes_to_rest(&mut self) -> bool {
        (0..100).any(|_| !self.turn())
    }
}

#[test]
fn it_is_deleted_replaced_or_paused_within_a_second_also_while_it_replays() {
    for (request, is_replaying) in (0..3).flat_map(|request| [(request, false), (request, true)]) {
        let mut world = World::with_hot_key(ENDLESS);
        if is_replaying {
            world.restart();
            world.work("q", 3);
        }
        let successor = json!({"from": "s", "start": "latest"});
        let answer = world.ask_within(SECOND, async |service| match request {
            0 => service.delete_query("q").await,
            1 => put_query(service, "q", &successor).await.map(drop),
            _ => service.pause("q").await.map(drop),
        });
        answer.unwrap();
        assert!(world.comes_to_rest(), "request {request}");
    }
}

#[test]
fn the_numbers_jump_only_if_it_is_replaced_while_it_replays() {
    for is_replaying in [false, true] {
        let mut world = World::with_hot_key(ENDLESS);
        if is_replaying {
            world.restart();
        }
        world.register("q", &json!({"from": "s", "start": "latest"}));
        let results = world.items("q", FeedKind::Results);
        let reset = results.last().unwrap();
        assert_eq!((&results[0]["seq"], &reset["kind"]), (&json!(1), &json!("reset")));
        assert_eq!(reset["seq"].as_u64() > Some(results.len() as u64), is_replaying);
    }
}

#[test]
fn a_pause_in_the_midst_of_a_micro_batch_changes_no_result_and_outlasts_a_restart() {
    let expected = Vec::from_iter([0].into_iter().chain(0..599));
    for is_restarted in [false, true] {
        let mut world = World::with_hot_key(600);
        world.time.lock().drift = SECOND / 20;
        world.ask(async |service| service.pause("q").await).unwrap();
        if is_restarted {
            world.restart();
        }
        world.rest();
        assert!(world.parts().catalog.query("q").unwrap().busy_since().is_some());
        assert_eq!(world.status("q").state, QueryState::Paused);
        world.ask(async |service| service.resume("q").await).unwrap();
        world.rest();
        assert_eq!(world.counts("q"), expected);
    }
}

#[test]
fn a_drain_that_is_under_way_can_be_paused_and_then_goes_on() {
    for next in [Amendment::Resume, Amendment::Drain] {
        let mut world = World::with_hot_key(600);
        world.time.lock().drift = SECOND / 20;
        let amend = |world: &mut World, amendment| {
            let amend = move |committer: &mut Committer| committer.amend("q", amendment);
            world.are_runners_stalled = true;
            world.ask(async |service| service.parts()?.writes.commit(amend).await).unwrap();
            world.are_runners_stalled = false;
        };
        amend(&mut world, Amendment::Drain);
        amend(&mut world, Amendment::Pause);
        world.rest();
        assert_eq!(world.status("q").state, QueryState::Paused);
        amend(&mut world, next);
        world.rest();
        assert_eq!(world.status("q").state, QueryState::Finished);
        assert_eq!(world.counts("q"), Vec::from_iter([0].into_iter().chain(0..599)));
    }
}

#[test]
fn a_pause_stops_it_among_the_expressions_of_one_event() {
    let mut world = World::hurried(false);
    world.register("q", &json!({"sql": "SELECT x + 1 AS n FROM s, UNNEST(xs) AS e (x)"}));
    world.rest();
    let event = json!({"xs": Vec::from_iter(0..500)}).to_string();
    world.are_runners_stalled = true;
    world.send("s", &event).unwrap();
    let pause = |committer: &mut Committer| committer.amend("q", Amendment::Pause);
    world.ask(async |service| service.parts()?.writes.commit(pause).await).unwrap();
    world.are_runners_stalled = false;
    // Each row that a paused query evaluates takes some of the fake uptime.
    let paused = world.time.lock().uptime;
    world.work("q", 3);
    assert!(world.time.lock().uptime < paused + SECOND);
    assert!(world.comes_to_rest());
    assert_eq!(world.counts("q"), [0; 0]);
    world.ask(async |service| service.resume("q").await).unwrap();
    world.rest();
    assert_eq!(world.counts("q"), Vec::from_iter(1..=500));
}

#[test]
fn a_stop_drops_it_and_the_next_start_loses_nothing() {
    let mut world = World::with_hot_key(600);
    let parts = world.parts();
    let began = world.time.lock().uptime;
    parts.runtime.stop(&parts.catalog.queries());
    drop(parts);
    assert!(world.comes_to_rest());
    assert!(world.time.lock().uptime < began + SECOND / 2);
    world.restart();
    world.rest();
    assert_eq!(world.counts("q").len(), 600);
}

#[test]
fn reads_of_it_and_of_its_readers_answer_with_what_there_is() {
    let mut world = World::with_hot_key(ENDLESS);
    world.register("reader", &json!({"from": "queries.q"}));
    let limit = 2 * SECOND;
    let all = world.ask_within(limit, async |service| service.queries().await);
    assert!(all.len() == 2 && all.iter().all(|status| !status.caught_up));
    let table = world.ask_within(limit, async |service| service.table("q", None, 10).await);
    assert_eq!(table.map(|table| (table.seq, table.caught_up)).unwrap(), (1, false));
    let found = world
        .ask_within(limit, async |service| service.diagnose("q", (0..9, None), |_| true).await);
    let found = found.unwrap();
    assert_eq!(found.explanation.cause, "backfilling");
    assert_eq!(found.situation.inspection.partition_count, 1);
}

#[test]
fn on_a_manual_clock_a_read_waits_for_a_backlog_but_not_for_a_stalled_micro_batch() {
    let mut world = World::hurried(true);
    let now = crate::time::Timestamp::from_millis(START_MILLIS);
    world.ask(async |service| service.set_clock(now).await).unwrap();
    (0..600).for_each(|k| world.send("s", &group(&k.to_string(), 2)).unwrap());
    let began = world.time.lock().uptime;
    assert!(world.ask(async |service| put_query(service, "q", &pairs()).await).unwrap().caught_up);
    assert!(world.time.lock().uptime > began + 12 * SECOND);
    world.time.lock().drift = SECOND / 20;
    world.send("s", &group("hot", ENDLESS)).unwrap();
    let status = world.ask_within(13 * SECOND, async |service| service.query("q").await);
    assert!(!status.unwrap().caught_up);
}

#[test]
fn the_micro_batches_before_it_are_published_though_they_share_its_turn() {
    let mut world = World::hurried(false);
    world.register("q", &pairs());
    world.register("undisturbed", &pairs());
    world.ask(async |service| service.pause("q").await).unwrap();
    world.send("s", &group("cold", 2)).unwrap();
    world.send("s", &group("hot", 600)).unwrap();
    world.rest();
    world.time.lock().drift = SECOND / 2000;
    let resume = |committer: &mut Committer| committer.amend("q", Amendment::Resume);
    world.ask(async |service| service.parts()?.writes.commit(resume).await).unwrap();
    world.work("q", 1);
    let query = world.parts().catalog.query("q").unwrap();
    assert_eq!((query.busy_since().is_some(), query.feeds.results.last_seq()), (true, 1));
    world.rest();
    assert_eq!(world.items("q", FeedKind::Results), world.items("undisturbed", FeedKind::Results));
}

#[test]
fn a_light_query_gets_its_turn_before_it() {
    let mut world = World::with_hot_key(ENDLESS);
    world.register("light", &counting("other"));
    world.work("q", 2);
    let light = world.parts().catalog.query("light").unwrap();
    world.work("light", 1);
    world.work("q", 20);
    light.chain.wake();
    assert_eq!(world.ready().first(), Some(&light.id));
    world.send("other", r#"{"k":1}"#).unwrap();
    assert_eq!(world.counts("light"), [1]);
}

#[test]
fn a_query_during_whose_replay_the_server_keeps_dying_is_failed_until_it_is_resumed() {
    let mut world = World::with_hot_key(ENDLESS);
    world.register("bystander", &counting("other"));
    world.register("reader", &json!({"from": "queries.q"}));
    let die_in_replay = |world: &mut World| {
        world.restart();
        ["q", "bystander", "reader"].iter().for_each(|query| world.work(query, 5));
        world.parts().catalog.query("q").unwrap().report.borrow().trouble.is_none()
    };
    assert_eq!((0..12).take_while(|_| die_in_replay(&mut world)).count(), 9);
    for _ in 0..2 {
        assert!(world.comes_to_rest());
        let states = ["q", "bystander", "reader"].map(|query| world.status(query).state);
        assert_eq!(states, [QueryState::Failed, QueryState::Running, QueryState::Running]);
        assert!(world.status("q").error.unwrap().contains("died several times"));
        let table = world.ask(async |service| service.table("q", None, 10).await);
        assert!(matches!(table, Err(Error::QueryNotReadable { .. })));
        world.restart();
    }
    let status = world.ask(async |service| service.resume("q").await).unwrap();
    assert_eq!(status.state, QueryState::Running);
    assert!(!die_in_replay(&mut world));
    for query in ["reader", "q"] {
        world.ask(async |service| service.delete_query(query).await).unwrap();
    }
}

#[test]
fn three_deaths_are_enough_with_a_large_state_and_a_stop_is_none() {
    let mut world = World::hurried(false);
    world.register("q", &pairs());
    for name in 'a'..='l' {
        world.send("s", &group(&name.to_string().repeat(900_000), 1)).unwrap();
    }
    world.rest();
    world.send("s", &group("hot", ENDLESS)).unwrap();
    let mut lives = 0;
    for is_stopped in [true, true, true, false, false, false, false] {
        world.restart();
        world.work("q", 3);
        if world.parts().catalog.query("q").unwrap().report.borrow().trouble.is_some() {
            break;
        }
        lives += 1;
        if is_stopped {
            world.parts().runtime.stop(&[]);
        }
    }
    assert_eq!(lives, 6);
}

#[test]
fn a_replay_for_a_request_waits_for_a_place_and_ends_with_the_request() {
    let (admission, context) = (Admission::new(1), &mut Context::from_waker(Waker::noop()));
    let (interest, cancellation) = World::started().ask(async |_| admission.admit().await);
    let mut next = pin!(admission.admit());
    assert!(cancellation.check().is_ok());
    drop(interest);
    assert!(cancellation.check().is_err() && next.as_mut().poll(context).is_pending());
    drop(cancellation);
    assert!(next.poll(context).is_ready());
}
