use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use super::Pool;
use super::schedule::{OVERRUN, Schedule};
use crate::base::signal::{Signal, Turn};
use crate::clock::timeline::{BEGINNING, MachineClock, Timeline};

const MILLISECOND: Duration = Duration::from_millis(1);

fn schedule(cores: usize, tasks: u64) -> Schedule {
    let mut schedule = Schedule::new(cores);
    (0..tasks).for_each(|id| schedule.add(id));
    schedule
}

/// Gives so many turns on one core, and says whose they were. `turn` gives a length in milliseconds.
fn turns(
    schedule: &mut Schedule,
    now: &mut Duration,
    count: usize,
    turn: impl Fn(u64) -> (u32, Turn),
) -> Vec<u64> {
    let one = || {
        let id = schedule.next(*now)?;
        let (length, turn) = turn(id);
        *now += MILLISECOND * length;
        schedule.end(id, turn, *now);
        Some(id)
    };
    std::iter::from_fn(one).take(count).collect()
}

#[test]
fn busy_tasks_get_equal_time_however_long_their_turns() {
    let (mut schedule, mut now) = (schedule(1, 2), Duration::ZERO);
    let given = turns(&mut schedule, &mut now, 110, |id| ([50, 5][id as usize], Turn::Again));
    assert_eq!(given.iter().filter(|id| **id == 0).count(), 10);
}

#[test]
fn a_task_that_gives_way_comes_after_all_others_however_short_its_turns() {
    let (mut schedule, mut now) = (schedule(1, 3), Duration::ZERO);
    let first_gives_way = |id| if id == 0 { (1, Turn::GiveWay) } else { (10, Turn::Again) };
    turns(&mut schedule, &mut now, 3, first_gives_way);
    let given = turns(&mut schedule, &mut now, 30, first_gives_way);
    assert!(given.windows(2).all(|pair| pair != [0, 0]), "{given:?}");
    assert!((10..=15).contains(&given.iter().filter(|id| **id == 0).count()), "{given:?}");
}

#[test]
fn a_task_that_wakes_goes_ahead_of_busy_ones_and_has_saved_no_time_up() {
    let (mut schedule, mut now) = (schedule(1, 101), Duration::ZERO);
    let first_sleeps = |id| if id == 0 { (1, Turn::Wait(None)) } else { (5, Turn::Again) };
    turns(&mut schedule, &mut now, 1001, first_sleeps);
    schedule.wake(0);
    let given = turns(&mut schedule, &mut now, 101, |_| (5, Turn::Again));
    assert_eq!((given[0], given.iter().filter(|id| **id == 0).count()), (0, 1));
}

#[test]
fn a_turn_that_overruns_gives_up_its_core() {
    let mut schedule = schedule(2, 4);
    let next = [Duration::ZERO, MILLISECOND, 2 * MILLISECOND].map(|now| schedule.next(now));
    assert_eq!((next, schedule.due()), ([Some(0), Some(1), None], Some(OVERRUN)));
    assert_eq!([OVERRUN; 2].map(|now| schedule.next(now)), [Some(2), None]);
}

#[test]
fn tasks_that_wait_are_due_at_their_limit_or_never() {
    let (mut schedule, mut now) = (schedule(1, 2), Duration::ZERO);
    let limit = |id| (0, Turn::Wait((id == 1).then_some(7 * MILLISECOND)));
    assert_eq!(turns(&mut schedule, &mut now, 9, limit), [0, 1]);
    now = schedule.due().unwrap();
    assert_eq!(now, 7 * MILLISECOND);
    assert_eq!(turns(&mut schedule, &mut now, 9, |_| (0, Turn::Wait(None))), [1]);
    assert_eq!(schedule.due(), None);
}

#[test]
fn a_wake_during_a_turn_gives_another() {
    let mut schedule = schedule(1, 1);
    schedule.next(Duration::ZERO);
    schedule.wake(0);
    schedule.end(0, Turn::Wait(None), Duration::ZERO);
    assert_eq!(schedule.next(Duration::ZERO), Some(0));
}

#[test]
fn blocked_turns_do_not_hold_up_the_others_and_the_pool_ends_with_its_tasks() {
    let clock = Box::new(MachineClock { is_manual: true, started: Instant::now() });
    let pool = Pool::new(Arc::new(Timeline::new(clock, BEGINNING, None)), 1);
    pool.start().unwrap();
    let disk = Arc::new(Barrier::new(4));
    for id in 0..3 {
        let disk = Arc::clone(&disk);
        pool.add(id, Arc::default(), move || {
            disk.wait();
            Turn::Done
        });
    }
    let (signal, (ran, runs)) = (Arc::<Signal>::default(), channel());
    let mut turns = [Turn::Wait(None), Turn::Done].into_iter();
    pool.add(3, Arc::clone(&signal), move || {
        ran.send(()).unwrap();
        turns.next().unwrap()
    });
    runs.recv().unwrap();
    signal.raise();
    runs.recv().unwrap();
    disk.wait();
    pool.join();
    assert!(runs.recv().is_err());
}
