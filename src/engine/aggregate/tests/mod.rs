mod large;

use super::*;
use crate::engine::chunk::{Change, ChunkBuilder};
use crate::engine::operator::Preparing;
use crate::engine::round::{Fates, Moment, Times};
use crate::engine::{Interrupt, Place};
use crate::expr::Number;
use crate::paged::Space;
use crate::plan::AggregateFunction::{self, *};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// A function over the first `arguments` columns.
fn call(function: AggregateFunction, arguments: usize) -> AggregateCall {
    AggregateCall::new(function, (0..arguments).map(Expr::Column).collect())
}

/// With a constant, in JSON, before the columns.
fn with_setting(setting: &str, mut call: AggregateCall) -> AggregateCall {
    call.arguments.insert(0, Expr::Literal(Value::from_json(setting).into_owned()));
    call
}

fn distinct(call: AggregateCall) -> AggregateCall {
    AggregateCall { is_distinct: true, ..call }
}

/// Groups of one call.
struct Pool {
    call: [AggregateCall; 1],
    groups: Groups,
}

impl Pool {
    fn new(call: AggregateCall, may_retract: bool) -> Self {
        let call = [call];
        Self {
            groups: Groups::new(
                &call,
                Intake { may_retract, ..Intake::default() },
                &Space::in_memory(u64::MAX),
            ),
            call,
        }
    }

    fn open<const N: usize>(&mut self) -> [GroupId; N] {
        [(); N].map(|()| self.groups.open())
    }

    /// Tells whether the row was sound.
    fn change(
        &mut self,
        group: GroupId,
        row: &[Value<'_>],
        (time, order): (i64, usize),
        takes_back: bool,
    ) -> bool {
        let mut chunk = ChunkBuilder::default();
        chunk.push(Moment::of_event(0), Change::Insert, row);
        let (now, watermarks) = (ClockTime(Timestamp::EPOCH), vec![Watermark::Unknown; 3]);
        let times = &Times {
            watermarks,
            appended: now,
            place: Place(1),
            clock: now,
            processing_time: now,
            settled: None,
            is_backfill: false,
            was_missed: Default::default(),
        };
        let (fates, lag, trace) = (&mut Fates::new(1), Duration::ZERO, &|bad| bad);
        let work = &mut Preparing {
            times,
            fates,
            lag,
            has_events: true,
            fault: None,
            is_alone: true,
            trace,
            spent_bytes: 0,
            interrupt: &Interrupt::default(),
        };
        let columns = evaluate_arguments(&self.call, &chunk.finish().unwrap(), work).unwrap();
        let times = Some(&Column::of_times(vec![Timestamp::from_millis(time).into()]));
        self.groups.update(
            &columns,
            &GroupedRows { rows: &[(0, group)], times, arrivals: order as u64, takes_back },
        );
        !fates.has_exclusions()
    }

    fn add(&mut self, group: GroupId, row: &[Value<'_>], time: i64, order: usize) {
        assert!(self.change(group, row, (time, order), false));
    }

    fn saved(&self, group: GroupId) -> Vec<u8> {
        let mut writer = Writer::default();
        self.groups.save(group, &mut writer);
        writer.finish().concat()
    }

    fn reloaded(&mut self, group: GroupId) -> GroupId {
        let saved = self.saved(group);
        let mut reader = Reader::new([saved.as_slice()]);
        let copy = self.groups.load(&mut reader).unwrap();
        reader.finish().unwrap();
        copy
    }

    fn result(&self, group: GroupId) -> String {
        let mut json = Vec::new();
        self.groups.finish(group).for_each(|value| value.write_json(&mut json));
        String::from_utf8(json).unwrap()
    }

    fn number(&self, group: GroupId) -> f64 {
        self.result(group).parse().unwrap()
    }

    /// Closes the group, and gives the bytes that it was counted with.
    fn free(&mut self, group: GroupId) -> usize {
        let before = self.groups.heap_bytes;
        self.groups.close(&[group]);
        before - self.groups.heap_bytes
    }
}

/// Rows are apart by spaces, and each is `column,column@time`. The time is 0 unless given.
fn parse_rows(text: &str) -> Vec<(Vec<Value<'_>>, i64)> {
    text.split_whitespace()
        .map(|row| row.split_once('@').unwrap_or((row, "0")))
        .map(|(row, time)| (row.split(',').map(Value::from_json).collect(), time.parse().unwrap()))
        .collect()
}

fn cases() -> Vec<(AggregateCall, &'static str, &'static str)> {
    let filtered = |call| AggregateCall { filter: Some(Expr::Column(1)), ..call };
    vec![
        (call(Count, 0), "1 null", "2"),
        (call(Count, 1), "1 null false", "2"),
        (call(Count, 1), "null", "0"),
        (filtered(call(Count, 0)), "1,true 1,false 1,null", "1"),
        (call(CountDistinct, 1), r#"1 1.0 "1" "01" true null 1"#, "3"),
        (call(CountDistinct, 2), "1,2 2,1 1,2 null,1 1,null", "2"),
        (call(CountDistinct, 1), "null", "0"),
        (call(Sum, 1), r#"0.1 null "0.2""#, "0.3"),
        (call(Sum, 1), "18446744073709551615 1 -3", "18446744073709551613"),
        (call(Sum, 1), "1e308 1e308 1", "null"),
        (call(Sum, 1), "null", "null"),
        (filtered(call(Sum, 1)), r#"1,true "bad",false 4,true"#, "5"),
        (call(Avg, 1), "1 2 null", "1.5"),
        (call(Min, 1), "3 -1.5 null 2", "-1.5"),
        (call(Min, 1), r#"1 "a" true"#, "true"),
        (call(Max, 1), r#"9.5 "10" "9" null"#, r#""10""#),
        (call(Max, 1), r#""NaN" 1 "-" "2""#, r#""2""#),
        (call(Min, 1), r#""" "7" "-""#, r#""7""#),
        (call(Max, 1), r#""NA" "DE" "-""#, r#""NA""#),
        (call(Max, 1), r#""NaN" "Abc" 5"#, r#""Abc""#),
        (call(Max, 1), r#"5 "Abc" "NaN""#, r#""Abc""#),
        (call(MaxBy, 2), r#"1,"NaN" 2,"Abc" 3,5"#, "2"),
        (call(Avg, 1), r#"1 "-" "n/a" "" 2"#, "1.5"),
        (
            call(Sum, 1),
            "99999999999999999999.000000000000000001 -1",
            "99999999999999999998.000000000000000001",
        ),
        (call(ApproxPercentile { fraction: 0.99 }, 1), "10 5000", "5000"),
        (call(ArrayAgg { limit: None }, 1), "3@3 1@1 2@2", "[1,2,3]"),
        (call(VarPop, 1), "1 3 5 7", "5"),
        (call(VarPop, 1), "4", "0"),
        (call(VarSamp, 1), "1 3 5", "4"),
        (call(VarSamp, 1), "4", "null"),
        (call(StddevPop, 1), "1 7", "3"),
        (call(StddevSamp, 1), "1000000000001 1000000000003 1000000000005", "2"),
        (call(FirstValue, 1), "1@5 null@1 2@3 3@3", "2"),
        (call(LastValue, 1), r#"1@5 "b"@5 3@3 null@9"#, r#""b""#),
        (call(MinBy, 2), "1,5 2,4@2 3,4@1 4,4@1 5,null", "3"),
        (call(MaxBy, 2), "1,5@1 2,5@1 3,4 4,null", "1"),
        (call(MaxBy, 2), "1,1 null,2", "null"),
        (
            call(ArrayAgg { limit: Some(3) }, 1),
            r#""x"@9 2@2 null "a"@1 [3]@2 4@2"#,
            r#"["a",2,[3]]"#,
        ),
        (call(ArrayAgg { limit: Some(3) }, 1), "null", "null"),
        (call(ApproxCountDistinct, 1), r#"1 1.0 "a" null 2"#, "3"),
        (call(ApproxCountDistinct, 1), "null", "0"),
        (call(ApproxPercentile { fraction: 1.0 }, 1), r#"1 "70" 5"#, "70"),
        (call(ApproxPercentile { fraction: 0.5 }, 1), "null", "null"),
        (distinct(call(ApproxPercentile { fraction: 0.5 }, 1)), "1 1 1 2 3", "2"),
        (distinct(call(Sum, 1)), r#"0.1 0.10 "0.1" null 0.2"#, "0.3"),
        (distinct(call(StddevPop, 1)), "1 7 7", "3"),
        (distinct(call(ArrayAgg { limit: None }, 1)), r#"2@3 1@2 "2"@1 1@4"#, r#"["2",1]"#),
        (with_setting("0.5", call(Percentile, 1)), r#"4 "1" 2 10 "-""#, "3"),
        (with_setting("[0,0.5]", call(Percentile, 2)), "0,1 3,2 1,9 -1,0 null,0", "[2,2]"),
        (with_setting(r#""""#, call(ListAgg, 1)), r#"2@2 "a"@1 null [3]@3"#, r#""a2[3]""#),
        (call(JsonArrayAgg { keeps_null: false }, 1), "null", "[]"),
        (call(JsonObjectAgg, 2), r#"1,"b"@2 2,"b"@1 null,10 4,null"#, r#"{"10":null,"b":1}"#),
        (call(Collect, 1), r#"1 "1" null true"#, r#"{"1":2,"true":1}"#),
        (call(CovarPop, 2), "1,2 3,6 null,1 1,null", "2"),
        (call(CovarSamp, 2), "1,2", "null"),
        (call(Corr, 2), "1000000000001,6 1000000000003,2", "-1"),
        (call(Corr, 2), "1,2 1,3", "null"),
    ]
}

#[test]
fn each_function_gives_its_value_however_it_is_split_merged_and_saved() {
    for (call, text, expected) in cases() {
        let (mut pool, rows) = (Pool::new(call.clone(), false), parse_rows(text));
        for split in 0..=rows.len() {
            let [mut resumed, early, late] = pool.open();
            for (order, (row, time)) in rows.iter().enumerate() {
                if order == split {
                    let copy = pool.reloaded(resumed);
                    pool.free(std::mem::replace(&mut resumed, copy));
                }
                pool.add(resumed, row, *time, order);
                pool.add(if order < split { early } else { late }, row, *time, order);
            }
            let backwards = pool.reloaded(late);
            pool.groups.merge(backwards, early);
            pool.groups.absorb(early, late);
            for group in [resumed, early, backwards] {
                assert_eq!(pool.result(group), expected, "{call:?} of {text}, split at {split}");
                let copy = pool.reloaded(group);
                assert_eq!(pool.free(copy), pool.free(group));
            }
            assert_eq!(pool.groups.size(), StateSize::default());
        }
    }
}

#[test]
fn a_row_that_is_taken_back_leaves_no_trace() {
    for (call, text, _) in cases() {
        let (mut pool, rows) = (Pool::new(call.clone(), true), parse_rows(text));
        for (gone, (gone_row, gone_time)) in rows.iter().enumerate() {
            let [all, others] = pool.open();
            for (order, (row, time)) in rows.iter().enumerate() {
                pool.add(all, row, *time, order);
                if order != gone {
                    pool.add(others, row, *time, order);
                }
            }
            let all = pool.reloaded(all);
            pool.change(all, gone_row, (*gone_time, rows.len()), true);
            assert_eq!(pool.result(all), pool.result(others), "{call:?} of {text} without {gone}");
            assert_eq!(pool.free(all), pool.free(others));
        }
    }
}

#[test]
fn a_sum_keeps_small_values_beside_a_huge_one_that_is_taken_back() {
    for huge in ["3.4028235e38", "-1e300", "99999999999999999999999999999999999999", "5e-324"] {
        for (small, expected) in [
            ("19.99 5", "24.99"),
            ("-7 1e-30", "-6.999999999999999999999999999999"),
            ("0.5 -0.5", "0"),
            ("1e50 1e50", "2e+50"),
        ] {
            let mut pool = Pool::new(call(Sum, 1), true);
            let [group] = pool.open();
            pool.add(group, &[Value::from_json(huge)], 0, 0);
            parse_rows(small).iter().for_each(|(row, _)| pool.add(group, row, 0, 0));
            let group = pool.reloaded(group);
            pool.change(group, &[Value::from_json(huge)], (0, 0), true);
            assert_eq!(pool.result(group), expected, "{small} beside {huge}");
        }
    }
}

#[test]
fn rows_that_may_change_give_the_same_values() {
    // Of rows with one time, these pick by arrival, which a row that is taken back does not have.
    let picks = |it| matches!(it, FirstValue | LastValue | MinBy | MaxBy | ArrayAgg { .. });
    for (call, text, expected) in cases().into_iter().filter(|(call, ..)| !picks(call.function)) {
        let mut pool = Pool::new(call.clone(), true);
        let [group] = pool.open();
        parse_rows(text).iter().for_each(|(row, time)| pool.add(group, row, *time, 0));
        assert_eq!(pool.result(group), expected, "{call:?} of {text}");
    }
}

#[test]
fn a_value_that_is_no_number_is_a_fault() {
    for function in [Sum, Avg, VarPop, StddevSamp, ApproxPercentile { fraction: 0.5 }] {
        let mut pool = Pool::new(call(function, 1), false);
        let [group] = pool.open();
        for (row, time) in parse_rows(r#""many" true [1] {}"#) {
            assert!(!pool.change(group, &row, (time, 0), false), "{function:?} of {row:?}");
        }
        assert_eq!(pool.result(group), "null");
    }
}

#[test]
fn damaged_bytes_are_refused_or_harmless() {
    for ((call, text, _), may_retract) in
        cases().into_iter().flat_map(|it| [(it.clone(), false), (it, true)])
    {
        let (mut pool, rows) = (Pool::new(call, may_retract), parse_rows(text));
        let [group] = pool.open();
        rows.iter().for_each(|(row, time)| pool.add(group, row, *time, 0));
        let saved = pool.saved(group);
        for position in 0..saved.len() {
            assert_eq!(pool.groups.load(&mut Reader::new([&saved[..position]])), Err(Unreadable));
            for byte in [0, 1, 2, 0x7f, 0x80, 0xff] {
                let mut damaged = saved.clone();
                damaged[position] = byte;
                if let Ok(loaded) = pool.groups.load(&mut Reader::new([damaged.as_slice()])) {
                    pool.groups.merge(loaded, group);
                    rows.iter().for_each(|(row, time)| pool.add(loaded, row, *time, 1));
                    assert!(!pool.result(loaded).is_empty());
                }
            }
        }
    }
}

/// The value and size of one group of all the values, checked against panes that are merged.
fn sketch(function: AggregateFunction, values: &[f64]) -> (f64, usize) {
    let mut pool = Pool::new(call(function, 1), false);
    let [whole, merged, panes @ ..] = pool.open::<5>();
    for (order, value) in values.iter().enumerate() {
        let row = [Value::Number(Number::from_f64(*value).unwrap())];
        pool.add(whole, &row, 0, order);
        pool.add(panes[order % 3], &row, 0, order);
    }
    for pane in panes.into_iter().rev() {
        let pane = pool.reloaded(pane);
        pool.groups.merge(merged, pane);
    }
    assert_eq!(pool.result(merged), pool.result(whole));
    (pool.number(whole), pool.free(whole))
}

#[test]
fn approx_count_distinct_keeps_to_its_documented_error_and_size() {
    let mut first = 0;
    for (count, error, most_bytes) in [
        (5, 0.0, 200),
        (300, 0.005, 2300),
        (500, 0.05, 4300),
        (3_000, 0.05, 4300),
        (12_000, 0.05, 4300),
        (60_000, 0.05, 4300),
    ] {
        let values: Vec<f64> = (first..first + count).map(f64::from).collect();
        first += count;
        let (estimate, bytes) = sketch(ApproxCountDistinct, &values);
        assert!((estimate / f64::from(count) - 1.0).abs() <= error, "{count}");
        assert!(bytes <= most_bytes, "{count} values take {bytes}");
    }
}

#[test]
fn an_inherited_sketch_counts_no_value_again_in_either_spelling() {
    let spelled =
        |n: i64, is_text| if is_text { Value::Text(n.to_string().into()) } else { n.into() };
    for (count, error) in [(100, 0.0), (2000, 0.05)] {
        for (was_text, is_text) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut pool = Pool::new(call(ApproxCountDistinct, 1), false);
            let mut old = datasketches::hll::HllUnion::new(12).unwrap();
            for n in 0..count {
                let mut key = Vec::new();
                spelled(n, was_text).write_key(&mut key);
                old.update_value(cardinality::Hashed(&key));
            }
            let mut saved = vec![function::HELD];
            cardinality::save_sketch(&old, &mut saved);
            let group = pool.groups.inherit(&mut Reader::new([saved.as_slice()])).unwrap();
            (count / 2..count * 3 / 2).for_each(|n| pool.add(group, &[spelled(n, is_text)], 0, 0));
            let group = pool.reloaded(group);
            let ratio = pool.number(group) / (count * 3 / 2) as f64;
            assert!((ratio - 1.0).abs() <= error, "{count} {was_text} {is_text}: {ratio}");
        }
    }
}

#[test]
fn approx_percentile_keeps_to_its_documented_error() {
    let mut random = fastrand::Rng::with_seed(7);
    let shapes: [fn(f64) -> f64; 3] =
        [|x| x * 1000.0, |x| (x - 0.5) * 1e6, |x| 10_f64.powf(x * 17.0 - 6.0)];
    for shape in shapes {
        let values: Vec<f64> = (0..4000).map(|_| shape(random.f64())).collect();
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        for fraction in [0.0, 0.01, 0.5, 0.99, 1.0] {
            let exact = sorted[(fraction * 3999.0) as usize];
            let (estimate, _) = sketch(ApproxPercentile { fraction }, &values);
            assert!((estimate / exact - 1.0).abs() <= 0.010_001, "{estimate} for {exact}");
        }
    }
}

#[test]
fn a_percentile_is_at_the_nearest_rank() {
    let values = Vec::from_iter((1..=100).map(|rank| 1.1_f64.powi(rank)));
    for (fraction, expected) in [(0.07, 7), (0.071, 8), (0.0, 1), (0.5, 50), (0.995, 100)] {
        let (estimate, _) = sketch(ApproxPercentile { fraction }, &values);
        assert_eq!(estimate.log(1.1).round(), f64::from(expected), "{fraction}");
    }
}

#[test]
fn an_array_with_no_limit_holds_every_value() {
    let mut pool = Pool::new(call(ArrayAgg { limit: None }, 1), false);
    let [group] = pool.open();
    (0..1200).for_each(|value| pool.add(group, &[value.into()], -value, 0));
    let group = pool.reloaded(group);
    assert_eq!(
        pool.result(group),
        serde_json::to_string(&Vec::from_iter((0..1200).rev())).unwrap()
    );
}
