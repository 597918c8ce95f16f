//! Seeds, and the scenarios that they stand for.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::scenario::*;

/// The clock at the first write of every scenario is this or a little later.
pub const START: i64 = 1000;

/// Runs `check` with each of `cases` seeds, and names the first that fails.
pub fn for_each_seed(cases: u64, check: impl Fn(&mut Rng)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match setting("TIDEGATE_TEST_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("TIDEGATE_TEST_CASES").unwrap_or(cases),
    };
    for seed in seeds {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "to run this case alone, set TIDEGATE_TEST_SEED={seed}");
    }
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn one_in(random: &mut Rng, times: u32) -> bool {
    random.u32(..times) == 0
}

pub fn scenario(random: &mut Rng) -> Scenario {
    let query = query(random);
    let log = log(random, &query);
    let end = log.last().map_or(START, |write| write.at) + random.i64(0..120);
    Scenario { query, log, end }
}

pub fn query(random: &mut Rng) -> Query {
    let (strategy, shape) = (strategy(random), shape(random));
    let output = match shape {
        Shape::Count { .. } | Shape::Plain => Output::Append,
        Shape::Running => pick(random, &[Output::Update, Output::Complete]),
        _ if strategy == Strategy::Never || one_in(random, 8) => Output::Complete,
        _ => pick(random, &[Output::Append, Output::Update]),
    };
    let has_partitions = strategy.has_partitions();
    let reads_events = has_partitions && strategy != Strategy::Source;
    let closes = shape.has_time_windows() && output != Output::Complete;
    let has_table = shape.has_time_windows() || shape == Shape::Running;
    let idle_timeout = (has_partitions && random.bool()).then(|| random.i64(1..30));
    let (interval, every) = (random.i64(1..15), random.i64(1..25));
    Query {
        declared: pick(random, &[&[][..], &[], &["p"], &["p", "q"]]),
        strategy,
        emit: match random.u8(..4) {
            0 if strategy != Strategy::Never => Emit::PerBatch,
            1 if strategy != Strategy::Never => Emit::Periodic(interval),
            _ => Emit::PerEvent,
        },
        idle_timeout,
        advances_when_idle: idle_timeout.is_some() && random.bool(),
        cap_at_clock: !(reads_events && one_in(random, 3)),
        max_future: one_in(random, 3).then(|| random.i64(1..30)),
        max_drift: (has_partitions && one_in(random, 4)).then(|| random.i64(1..20)),
        dropped_key: one_in(random, 4).then_some('c'),
        dedupe_within: (strategy != Strategy::Never && one_in(random, 4))
            .then(|| random.i64(0..20)),
        shape,
        allowed_lateness: if closes && random.bool() { random.i64(1..25) } else { 0 },
        max_total: (shape != Shape::Plain && one_in(random, 4)).then(|| random.i64(0..10)),
        top: (has_table && one_in(random, 4)).then(|| random.usize(1..3)),
        output,
        schedule: match random.u8(..6) {
            0 | 1 => Schedule::Interval(every),
            2 => Schedule::AvailableNow,
            _ => Schedule::Continuous,
        },
        max_events: one_in(random, 5).then(|| random.usize(1..6)),
        max_bytes: one_in(random, 10).then(|| random.usize(1..300)),
    }
}

fn strategy(random: &mut Rng) -> Strategy {
    match random.u8(..16) {
        0..7 => Strategy::Bounded { delay: random.i64(0..15) },
        7 => Strategy::Monotonous,
        8 | 9 => Strategy::Punctuated { has_at: random.bool() },
        10 | 11 => Strategy::Source,
        12 => Strategy::Adaptive {
            max_delay: random.i64(1..40),
            completeness: pick(random, &[0.5, 0.75, 0.99]),
        },
        13 | 14 => Strategy::ProcessingTime { delay: random.i64(0..15) },
        _ => Strategy::Never,
    }
}

fn shape(random: &mut Rng) -> Shape {
    let (size, part) = (random.i64(4..25), random.i64(2..12));
    let offset = if one_in(random, 3) { random.i64(0..part.min(size)) } else { 0 };
    match random.u8(..14) {
        0..3 => Shape::Tumbling { size, offset },
        3..6 => Shape::Sliding { size, slide: part, offset },
        6 | 7 => Shape::Cumulative { size: size.max(part), step: part, offset },
        8..11 => Shape::Session { gap: (!one_in(random, 3)).then_some(part) },
        11 => Shape::Count { size: random.usize(1..5), slide: random.usize(1..5) },
        12 => Shape::Running,
        _ => Shape::Plain,
    }
}

/// Requests from partitions whose clocks are off by different amounts, with pauses between them.
pub fn log(random: &mut Rng, query: &Query) -> Vec<Write> {
    let skews = ["p", "q", "r"].map(|name| (name, pick(random, &[0, 0, 0, -8, -30, 12])));
    let senders = &skews[..random.usize(1..=3)];
    // An adaptive delay changes only after 256 events of one partition.
    let is_long = matches!(query.strategy, Strategy::Adaptive { .. }) && one_in(random, 3);
    let heartbeat_share = if query.strategy == Strategy::Source { 2 } else { 7 };
    let (mut log, mut at) = (Vec::new(), START);
    for _ in 0..random.usize(1..30) {
        at += pick(random, &[0, 0, 1, 1, 2, 3, 5, 8, 13, 40]);
        let (mut partition, mut skew) = pick(random, senders);
        let action = if one_in(random, heartbeat_share) {
            Action::Heartbeat(random.bool().then_some(partition), at + skew + random.i64(-20..5))
        } else if query.schedule == Schedule::AvailableNow && one_in(random, 5) {
            Action::Run
        } else {
            let events = (0..random.usize(1..if is_long { 120 } else { 6 })).map(|_| {
                if one_in(random, 5) {
                    (partition, skew) = pick(random, senders);
                }
                event(random, partition, at + skew)
            });
            Action::Events(events.collect())
        };
        log.push(Write { at, action });
    }
    if query.schedule == Schedule::AvailableNow && random.bool() {
        at += random.i64(0..40);
        log.push(Write { at, action: Action::Run });
    }
    if random.bool() {
        log.push(Write { at: at + random.i64(0..40), action: Action::Drain });
    }
    log
}

pub fn event(random: &mut Rng, partition: &'static str, now: i64) -> Event {
    let time = now + if one_in(random, 5) { random.i64(-45..25) } else { random.i64(-8..=0) };
    Event {
        partition,
        time: (!one_in(random, 40)).then_some(time),
        id: (!one_in(random, 8)).then(|| random.u8(..12)),
        key: pick(random, &['a', 'a', 'b', 'b', 'c']),
        amount: (!one_in(random, 30)).then(|| random.i64(-5..10)),
        mark: one_in(random, 3).then(|| time + random.i64(-10..5)),
        gap: random.i64(0..15),
    }
}
