//! Which queries can read rows that change, and what they take over from them.

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::plan::sql::explain;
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
        let is_running = spec["from"] == "queries.totals";
        let expected = Changelog {
            keeps_early,
            lateness: Duration::ZERO,
            is_running,
            is_bounded: is_running,
            is_provisional: false,
        };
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
        (json!({"from": "queries.late", "where": "window_end < NOW()"}), "NOW()"),
        (json!({"from": "queries.late", "output": "complete"}), "use `update`"),
        (
            sql(
                "SELECT a.n FROM queries.late a JOIN queries.minutes b ON a.window_end = b.window_end",
            ),
            "use `update`",
        ),
        (sql("SELECT n FROM queries.late UNION ALL SELECT v FROM s"), "use `update`"),
        (sql("SELECT x FROM queries.late, UNNEST(k) t (x)"), "use `update`"),
    ];
    for (spec, cause) in cases {
        let faults = world().refuse(&spec).to_string();
        assert!(faults.contains(cause), "{spec}: {faults}");
    }
}

#[test]
fn a_select_that_runs_once_gives_final_rows_of_those_that_change() {
    for name in ["early", "late", "totals"] {
        let spec = read_query_spec(&sql(&format!("SELECT n FROM queries.{name}"))).unwrap();
        let now = ClockTime(Timestamp::EPOCH);
        let checked = compile_batch(&spec, &world(), &PlanLimits::default(), now).unwrap();
        assert!(checked.plan.has_final_rows(), "{name}");
    }
}

#[test]
fn the_key_of_changing_results_is_what_tells_their_rows_apart() {
    let counts = "(SELECT k, COUNT(*) AS n FROM s GROUP BY k)";
    let cases = [
        (
            format!("SELECT k AS j, n FROM {counts} UNION ALL SELECT * FROM {counts}"),
            "_part j _copy",
        ),
        (format!("SELECT n AS k FROM {counts} UNION ALL SELECT n FROM totals"), "_row _copy"),
        (
            format!("SELECT n AS k FROM {counts} UNION ALL SELECT n FROM queries.totals"),
            "_part k0 _copy",
        ),
        (format!("SELECT x FROM {counts}, UNNEST(k) t (x)"), "_row _copy"),
    ];
    for (text, key) in cases {
        let plan = world().accept(&with(sql(&text), &json!({"output": "update"}))).plan;
        assert_eq!(plan.output.key.clone().unwrap().join(" "), key, "{text}");
    }
}

#[test]
fn state_that_only_grows_is_said_so_until_it_has_a_time_to_live() {
    let totals = json!({"from": "s", "group_by": ["k"], "output": "update"});
    let (ttl, world) = (json!({"state_ttl": "1h"}), world());
    let growing = world.accept(&totals);
    assert!(
        growing.warnings[0].contains("only grows") && growing.warnings[0].contains("state_ttl")
    );
    assert!(explain(&growing).state[0].contains("only grows"));
    let bounded = world.accept(&with(totals, &ttl));
    assert_eq!(bounded.warnings, [""; 0]);
    assert!(explain(&bounded).state[0].contains("until unchanged for 1h"));
    assert_eq!(world.refuse(&with(hourly("s"), &ttl)).0[0].path, "state_ttl");
}

#[test]
fn a_step_that_cannot_take_a_row_back_is_refused_at_its_own_select() {
    let text = "SELECT n + 1 AS m FROM (\n  SELECT COUNT(*) AS n\n  FROM queries.late GROUP BY SESSION(window_time, INTERVAL '1' HOUR))";
    let spec = read_query_spec(&sql(text)).unwrap();
    let faults = crate::plan::compile(&spec, &world(), &PlanLimits::default()).err().unwrap();
    assert!(faults.to_string().contains("line 2, column 3: a session window cannot"), "{faults}");
}
