//! Which queries can read rows that change, and what they take over from them.

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::plan::{Changelog, PlanLimits, compile_batch, read_query_spec};
use crate::time::{ClockTime, Duration, Timestamp};

const LATENESS: Duration = Duration::from_seconds(300);

fn world() -> World {
    let mut world = World::new();
    let minutes = json!({"from": "s", "window": {"type": "tumbling", "size": "1m"},
                         "group_by": ["k"], "select": {"n": "count(*)"}});
    world.add_query("late", with(minutes.clone(), &json!({"allowed_lateness": "5m"})));
    world.add_query("early", with(minutes.clone(), &json!({"output": "update"})));
    world.add_query("whole", with(minutes, &json!({"output": "complete"})));
    world
}

fn hourly(from: &str) -> Value {
    json!({"from": from, "window": {"type": "tumbling", "size": "1h"}, "select": {"n": "sum(n)"}})
}

#[test]
fn a_rollup_is_held_for_as_long_as_its_rows_can_change() {
    let world = world();
    for (own, held) in [("0s", LATENESS), ("1m", LATENESS), ("10m", LATENESS + LATENESS)] {
        let plan =
            world.accept(&with(hourly("queries.late"), &json!({"allowed_lateness": own}))).plan;
        assert_eq!(plan.last_aggregate().unwrap().allowed_lateness, held);
        assert!(!plan.has_final_rows());
    }
    assert!(world.accept(&hourly("queries.early")).plan.has_final_rows());
}

#[test]
fn early_rows_are_read_only_by_a_query_that_can_show_them() {
    let update = json!({"output": "update"});
    let cases = [
        (json!({"from": "queries.early"}), false),
        (with(json!({"from": "queries.early"}), &update), true),
        (with(json!({"from": "queries.early", "select": {"n": "sum(n)"}}), &update), true),
        (with(hourly("queries.early"), &update), false),
        (with(json!({"from": "queries.totals"}), &update), true),
    ];
    for (spec, keeps_early) in cases {
        let expected = Changelog { keeps_early, lateness: Duration::ZERO };
        assert_eq!(world().accept(&spec).plan.sources[0].changelog, Some(expected), "{spec}");
    }
}

#[test]
fn changing_rows_that_are_passed_on_keep_their_key() {
    let key = |from: &str| {
        let spec = json!({"from": from, "where": "n > 1", "select": {"twice": "n * 2"}});
        world().accept(&spec).plan.output.key.clone()
    };
    assert_eq!(key("queries.late"), Some(vec!["k".to_owned()]));
    assert_eq!(key("queries.early"), None);
}

#[test]
fn what_cannot_take_a_row_back_is_refused_by_name() {
    let counted =
        |window| json!({"from": "queries.late", "window": window, "select": {"n": "count(*)"}});
    let cases = [
        (json!({"from": "queries.totals"}), "a running aggregate has none: use `update`"),
        (json!({"from": "queries.whole"}), "`complete` output"),
        (counted(json!({"type": "session", "gap": "1h"})), "a session window cannot"),
        (counted(json!({"type": "count", "size": 5})), "a count window cannot"),
        (json!({"from": "queries.late", "dedupe": ["k"]}), "`dedupe` cannot"),
        (json!({"from": "queries.late", "order_by": ["n"], "limit": 1}), "a ranking of rows"),
        (json!({"from": "queries.totals", "limit": 1, "output": "update"}), "a ranking of rows"),
        (json!({"from": "queries.late", "where": "window_end < NOW()"}), "NOW()"),
        (json!({"from": "queries.late", "output": "complete"}), "use `update`"),
        (
            sql(
                "SELECT a.n FROM queries.late a JOIN queries.minutes b ON a.window_end = b.window_end",
            ),
            "a join cannot",
        ),
        (sql("SELECT n FROM queries.late UNION ALL SELECT v FROM s"), "no key"),
        (sql("SELECT x FROM queries.late, UNNEST(k) t (x)"), "no key"),
    ];
    for (spec, cause) in cases {
        let faults = world().refuse(&spec).to_string();
        assert!(faults.contains(cause), "{spec}: {faults}");
    }
}

#[test]
fn a_select_that_runs_once_reads_only_final_rows() {
    let faults = |name: &str| {
        let spec = read_query_spec(&sql(&format!("SELECT n FROM queries.{name}"))).unwrap();
        let now = ClockTime(Timestamp::EPOCH);
        compile_batch(&spec, &world(), &PlanLimits::default(), now).err().map(|it| it.to_string())
    };
    assert_eq!(faults("early"), None);
    for name in ["late", "totals"] {
        assert!(faults(name).is_some_and(|faults| faults.contains("runs once")), "{name}");
    }
}
