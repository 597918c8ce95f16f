//! The shipped service on a fake disk and clock, on one thread, with a seed for every choice.
//!
//! `TIDEGATE_SEEDS=5000` runs more seeds, and `TIDEGATE_SEED=17` replays one.

mod chains;
mod clocks;
mod cursors;
mod erasure;
mod faults;
mod maintenance;
mod migration;
mod outages;
mod paging;
mod release;
mod repairs;
mod replacing;
mod runaways;
mod runs;
mod scenario;
mod stored_plans;
mod upgrade;
mod world;

use std::ops::Range;

use parking_lot::Mutex;

use self::scenario::Scenario;

const DEFAULT_SEEDS: u64 = 200;

fn seeds() -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match number("TIDEGATE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("TIDEGATE_SEEDS").unwrap_or(DEFAULT_SEEDS),
    }
}

#[test]
fn no_faults_lose_double_or_change_anything() {
    let (seeds, failures) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = std::panic::catch_unwind(|| Scenario::new(seed).run());
            if let Err(failure) = outcome.unwrap_or_else(|_| Err("a panic".to_owned())) {
                eprintln!("TIDEGATE_SEED={seed}: {failure}");
                failures.lock().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert_eq!(failures.into_inner(), [0; 0]);
}

/// In it, a query replays while the one that it reads is back at a checkpoint after a fault.
#[test]
fn a_replay_does_not_end_before_its_source_has_caught_up_again() {
    assert_eq!(Scenario::new(327).run().err(), None);
}

/// In it, a replacement is refused and yet comes back after a crash.
#[test]
fn a_query_writes_nothing_while_its_replacement_is_in_doubt() {
    assert_eq!(Scenario::new(14621).run().err(), None);
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [3, 3].map(|seed| Scenario::new(seed).run());
    assert!(first.is_ok());
    assert_eq!(first, second);
}

#[test]
fn a_sync_that_is_taken_out_is_caught() {
    for log in ["stream-", "control"] {
        let is_caught = (0..40).any(|seed| {
            let scenario = Scenario::new(seed);
            scenario.disk().skip_syncs(log);
            scenario.run().is_err()
        });
        assert!(is_caught, "no seed needs the syncs of {log}");
    }
}
