use super::*;
use crate::expr::{Expr, Number};
use crate::plan::AggregateFunction::*;
use crate::time::{ClockTime, Timestamp, Watermark};

const SCOPE: Scope =
    Scope { watermark: Watermark::Unknown, now: ClockTime(Timestamp::EPOCH), bad_is_null: false };

/// A function over the first `arguments` columns.
fn call(function: AggregateFunction, arguments: usize) -> AggregateCall {
    AggregateCall { function, arguments: (0..arguments).map(Expr::Column).collect(), filter: None }
}

/// A group that checks the reported changes in size against its real size.
struct Group<'a> {
    aggregates: &'a Aggregates,
    state: Vec<Accumulator>,
}

impl<'a> Group<'a> {
    fn new(aggregates: &'a Aggregates) -> Self {
        Self { aggregates, state: aggregates.empty().collect() }
    }

    fn bytes(&self) -> isize {
        self.state.iter().map(Accumulator::heap_bytes).sum::<usize>().cast_signed()
    }

    fn add(&mut self, row: &[Value<'_>], time: i64, order: usize) -> Result<(), BadValue> {
        let mut inputs = Inputs::default();
        self.aggregates.inputs(row, &SCOPE, &mut inputs)?;
        let arrival = Arrival::new(Some(Timestamp::from_millis(time).into()), order as u64);
        let before = self.bytes();
        let growth = self.aggregates.add(&mut self.state, &inputs, arrival);
        assert_eq!(before + growth, self.bytes());
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        let before = self.bytes();
        let growth = self.aggregates.merge(&mut self.state, &other.state);
        assert_eq!(before + growth, self.bytes());
    }

    fn saved(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.aggregates.save(&self.state, &mut bytes);
        bytes
    }

    fn reloaded(&self) -> Self {
        let saved = self.saved();
        let (mut input, mut state) = (saved.as_slice(), Vec::new());
        self.aggregates.load(&mut input, &mut state).unwrap();
        assert!(input.is_empty());
        let copy = Self { aggregates: self.aggregates, state };
        assert_eq!(copy.bytes(), self.bytes());
        copy
    }

    fn result(&self) -> String {
        let mut json = Vec::new();
        self.aggregates.finish(&self.state).for_each(|value| value.write_json(&mut json));
        String::from_utf8(json).unwrap()
    }

    fn number(&self) -> f64 {
        self.result().parse().unwrap()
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
    ]
}

#[test]
fn each_function_gives_its_value_however_it_is_split_merged_and_saved() {
    for (call, text, expected) in cases() {
        let aggregates = Aggregates::new(std::slice::from_ref(&call));
        let rows = parse_rows(text);
        for split in 0..=rows.len() {
            let [mut resumed, mut early, mut late] = [(); 3].map(|()| Group::new(&aggregates));
            for (order, (row, time)) in rows.iter().enumerate() {
                if order == split {
                    resumed = resumed.reloaded();
                }
                resumed.add(row, *time, order).unwrap();
                if order < split { &mut early } else { &mut late }.add(row, *time, order).unwrap();
            }
            let mut backwards = late.reloaded();
            backwards.merge(&early);
            early.merge(&late);
            for group in [resumed, early, backwards] {
                assert_eq!(group.result(), expected, "{call:?} of {text}, split at {split}");
            }
        }
    }
}

#[test]
fn a_value_that_is_no_number_is_refused_before_any_call_takes_it() {
    for function in [Sum, Avg, VarPop, StddevSamp, ApproxPercentile { fraction: 0.5 }] {
        let aggregates = Aggregates::new(&[call(Count, 0), call(function, 1)]);
        let mut group = Group::new(&aggregates);
        for (row, time) in parse_rows(r#""many" true [1] {}"#) {
            assert!(group.add(&row, time, 0).is_err(), "{function:?} of {row:?}");
        }
        assert_eq!(group.result(), "0null");
    }
}

#[test]
fn damaged_bytes_are_refused_or_harmless() {
    for (call, text, _) in cases() {
        let aggregates = Aggregates::new(&[call]);
        let rows = parse_rows(text);
        let mut group = Group::new(&aggregates);
        rows.iter().for_each(|(row, time)| group.add(row, *time, 0).unwrap());
        let saved = group.saved();
        for position in 0..saved.len() {
            assert_eq!(aggregates.load(&mut &saved[..position], &mut Vec::new()), None);
            for byte in [0, 1, 2, 0x7f, 0x80, 0xff] {
                let mut damaged = saved.clone();
                damaged[position] = byte;
                let mut loaded = Group { aggregates: &aggregates, state: Vec::new() };
                if aggregates.load(&mut damaged.as_slice(), &mut loaded.state).is_some() {
                    loaded.merge(&group);
                    rows.iter().for_each(|(row, time)| loaded.add(row, *time, 1).unwrap());
                    assert!(!loaded.result().is_empty());
                }
            }
        }
    }
}

/// One group of all the values, checked against the same values dealt to panes and merged.
fn sketch<'a>(aggregates: &'a Aggregates, values: &[f64]) -> Group<'a> {
    let [mut whole, mut merged] = [(); 2].map(|()| Group::new(aggregates));
    let mut panes = [(); 3].map(|()| Group::new(aggregates));
    for (order, value) in values.iter().enumerate() {
        let row = [Value::Number(Number::from_f64(*value).unwrap())];
        whole.add(&row, 0, order).unwrap();
        panes[order % 3].add(&row, 0, order).unwrap();
    }
    panes.iter().rev().for_each(|pane| merged.merge(&pane.reloaded()));
    assert_eq!(merged.result(), whole.result());
    whole
}

#[test]
fn approx_count_distinct_keeps_to_its_documented_error_and_size() {
    let aggregates = Aggregates::new(&[call(ApproxCountDistinct, 1)]);
    let mut first = 0;
    for (count, error, bytes) in [
        (5, 0.0, 200),
        (300, 0.005, 2300),
        (500, 0.05, 4300),
        (3_000, 0.05, 4300),
        (12_000, 0.05, 4300),
        (60_000, 0.05, 4300),
    ] {
        let values: Vec<f64> = (first..first + count).map(f64::from).collect();
        first += count;
        let group = sketch(&aggregates, &values);
        assert!((group.number() / f64::from(count) - 1.0).abs() <= error, "{count}");
        assert!(group.bytes() <= bytes, "{count} values take {}", group.bytes());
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
            let aggregates = Aggregates::new(&[call(ApproxPercentile { fraction }, 1)]);
            let exact = sorted[(fraction * 3999.0) as usize];
            let estimate = sketch(&aggregates, &values).number();
            assert!((estimate / exact - 1.0).abs() <= 0.010_001, "{estimate} for {exact}");
        }
    }
}

#[test]
fn a_percentile_is_at_the_nearest_rank() {
    for (fraction, expected) in [(0.07, 7), (0.071, 8), (0.0, 1), (0.5, 50), (0.995, 100)] {
        let aggregates = Aggregates::new(&[call(ApproxPercentile { fraction }, 1)]);
        let mut group = Group::new(&aggregates);
        for rank in 1..=100 {
            let value = Number::from_f64(1.1_f64.powi(rank)).unwrap();
            group.add(&[Value::Number(value)], 0, 0).unwrap();
        }
        assert_eq!(group.number().log(1.1).round(), f64::from(expected), "{fraction}");
    }
}

#[test]
fn an_array_with_no_limit_holds_every_value() {
    let aggregates = Aggregates::new(&[call(ArrayAgg { limit: None }, 1)]);
    let mut group = Group::new(&aggregates);
    (0..1200).for_each(|value| group.add(&[value.into()], -value, 0).unwrap());
    assert_eq!(
        group.reloaded().result(),
        serde_json::to_string(&Vec::from_iter((0..1200).rev())).unwrap()
    );
}
