//! A JSON spec and the SQL that says the same give equal plans.

use serde_json::json;

use super::{World, sql, with};
use crate::expr::Expr;
use crate::plan::{self, Grouping, SourceColumn, Step};

#[test]
fn both_forms_give_equal_plans() {
    let minute = json!({"type": "tumbling", "size": "1m"});
    let counts = |window| json!({"window": window, "group_by": ["k"], "select": {"n": "count(*)"}});
    let cases = [
        (counts(minute.clone()), "SELECT k, COUNT(*) AS n FROM TUMBLE[s] GROUP BY [window], k"),
        (counts(minute.clone()), "SELECT k, COUNT(1) n FROM TUMBLE[s] AS T GROUP BY T.k, window_start"),
        (counts(minute.clone()), "SELECT k, COUNT(*) n FROM s GROUP BY TUMBLE(ts, INTERVAL '60' SECOND), k"),
        (counts(minute.clone()), "SELECT k, COUNT(*) n FROM s GROUP BY window(ts, '1 minute'), k"),
        (
            counts(minute.clone()),
            "WITH w AS (SELECT * FROM TUMBLE[s]) SELECT k, COUNT(*) n FROM (SELECT * FROM w) GROUP BY [window], k",
        ),
        (
            counts(json!({"type": "sliding", "size": "5m", "slide": "1m"})),
            "SELECT k, COUNT(*) n FROM s GROUP BY k, window(ts, '5 minutes', '1 minute')",
        ),
        (
            counts(json!({"type": "sliding", "size": "5m", "slide": "1m", "offset": "-10s"})),
            "SELECT k, COUNT(*) n FROM HOP(DATA => TABLE s, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '5' MINUTES,
             SLIDE => INTERVAL '1' MINUTE, `OFFSET` => INTERVAL '-10' SECOND) GROUP BY [window], k",
        ),
        (
            counts(json!({"type": "cumulative", "size": "1 day", "step": "1h"})),
            "SELECT k, COUNT(*) n FROM CUMULATE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' HOUR, INTERVAL '1' DAY)
             GROUP BY [window], k",
        ),
        (
            counts(json!({"type": "tumbling", "size": "1 month"})),
            "SELECT k, COUNT(*) n FROM TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' MONTH) GROUP BY [window], k",
        ),
        (
            counts(json!({"type": "session", "gap": "30s"})),
            "SELECT k, COUNT(*) n FROM SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), INTERVAL '30' SECOND)
             GROUP BY k, [window]",
        ),
        (
            counts(json!({"type": "session", "gap": "30s"})),
            "SELECT k, COUNT(*) n FROM s GROUP BY session_window(ts, '30 seconds'), k",
        ),
        (
            json!({"where": "v > 0 and k <> 'x'", "window": minute, "group_by": ["k"],
                   "select": {"total": "sum(v)", "mean": "sum(v) / count(*)"},
                   "having": "total > 5", "order_by": ["total desc"], "limit": 3}),
            "SELECT k, SUM(v) / COUNT(*) AS mean, SUM(v) AS total FROM TUMBLE[s] WHERE v > 0 AND k <> 'x'
             GROUP BY [window], k HAVING SUM(v) > 5 ORDER BY 3 DESC LIMIT 3",
        ),
        (
            json!({"window": minute, "select": {"opens": "window_start", "n": "count(*)"}}),
            "SELECT COUNT(*) n, window.start AS opens FROM s GROUP BY window(ts, '1m')",
        ),
        (
            json!({"window": minute, "select": {"id": "id"}, "order_by": ["v desc"], "limit": 1}),
            "SELECT id FROM TUMBLE[s] ORDER BY v DESC FETCH FIRST 1 ROWS ONLY",
        ),
        (json!({"where": "v > 1", "select": {"id": "id", "w": "v * 2"}}), "SELECT id, v * 2 AS w FROM s WHERE v > 1"),
    ];
    let world = World::new();
    for (spec, text) in cases {
        for shared in [json!({}), json!({"dedupe": ["id"], "trigger": {"type": "available_now"}})] {
            let from_json = world.accept(&with(with(json!({"from": "s"}), &spec), &shared));
            assert_eq!(from_json, world.accept(&with(sql(text), &shared)), "{text}");
        }
    }
}

#[test]
fn a_window_aggregate_reads_its_source_with_no_step_between() {
    let text =
        "SELECT [window], k, SUM(v) AS total FROM TUMBLE[s] WHERE v > 0 GROUP BY [window], k";
    let plan = World::new().accept(&sql(text)).plan;
    let field = |name: &str| SourceColumn::Field { name: name.to_owned(), declared: None };
    assert_eq!(
        plan.sources[0].columns,
        [field("ts"), SourceColumn::EventTime, field("v"), field("k")]
    );
    assert_eq!(plan.sources[0].time, Expr::Column(0));
    let [
        Step::Scan(plan::Scan { source: 0 }),
        Step::Filter(plan::Filter { input: 0, .. }),
        Step::Aggregate(aggregate),
    ] = &plan.steps[..]
    else {
        panic!("{:?}", plan.steps);
    };
    assert!(matches!(aggregate.grouping, Grouping::Windows(_)) && aggregate.stages.is_empty());
    assert_eq!((aggregate.time, &aggregate.keys[..]), (Some(1), &[Expr::Column(3)][..]));
    let columns: Vec<_> =
        plan.output.columns.iter().map(|(name, column)| (name.as_str(), *column)).collect();
    assert_eq!(columns, [("window_start", 2), ("window_end", 3), ("k", 0), ("total", 1)]);
}
