//! Which queries keep the tenants of the field `k` apart.

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::plan::{Catalog, Origin, Plan, Separation};

fn separation(world: &World, plan: &Plan) -> Separation {
    let sources = plan.sources.iter().map(|source| match &source.origin {
        Origin::Stream(name) => Separation::of_stream(&world.stream(name).unwrap(), "k"),
        Origin::Query(name) => separation(world, &world.queries[name].plan),
    });
    plan.separation("k", &Vec::from_iter(sources))
}

fn per_minute(more: Value) -> Value {
    let window = json!({"type": "tumbling", "size": "1m"});
    with(
        json!({"from": "s", "window": window, "group_by": ["k"], "select": {"n": "count(*)"}}),
        &more,
    )
}

fn changing(text: &str) -> Value {
    with(sql(text), &json!({"output": "update"}))
}

fn world() -> World {
    let mut world = World::new();
    let columns = |names: [&str; 2]| names.map(|name| json!({"name": name, "type": "STRING"}));
    world.add_stream("prices", json!({"primary_key": ["id"], "columns": columns(["id", "price"])}));
    world.add_stream("owners", json!({"primary_key": ["id"], "columns": columns(["id", "k"])}));
    world.add_query("copy", json!({"from": "s", "where": "v > 0"}));
    world.add_query("top", per_minute(json!({"order_by": ["n desc"], "limit": 3})));
    world.add_query("live", per_minute(json!({"output": "update"})));
    world.add_query("posing", sql("SELECT page AS k, ts FROM s"));
    world
}

/// What mixes the tenants, or nothing if the key merely does not name them.
fn verdict(world: &World, spec: &Value) -> Result<(), String> {
    let found = separation(world, &world.compile(spec).map_err(|it| it.to_string())?.plan);
    if found.is_in_key { Ok(()) } else { Err(found.mixed_by.unwrap_or_default().to_owned()) }
}

#[test]
fn a_key_that_every_step_heeds_names_the_owner() {
    let specs = [
        per_minute(json!({})),
        per_minute(json!({"group_by": ["page", "k"], "having": "n > 1"})),
        per_minute(json!({"window": {"type": "session", "gap": "1m"}})),
        per_minute(json!({"dedupe": ["id"]})),
        per_minute(json!({"from": "queries.copy"})),
        per_minute(
            json!({"from": "queries.minutes", "window": {"type": "tumbling", "size": "1h"}}),
        ),
        json!({"from": "queries.live", "where": "n > 1", "output": "update"}),
        json!({"from": "s", "group_by": ["k"], "alert": {"when": "v > 1", "for": "1m"}}),
        json!({"from": "queries.minutes", "alert": {"when": "total > 1"}}),
        per_minute(
            json!({"window": {"type": "tumbling", "size": "1m", "fill": {"with": "linear", "for": "1h"}}}),
        ),
        json!({"from": "owners", "group_by": ["k"], "select": {"n": "count(*)"}, "output": "update"}),
        changing("SELECT k, count(*) AS n FROM owners GROUP BY k"),
        changing("SELECT k, page, count(*) AS n FROM s GROUP BY ROLLUP (k, page)"),
        changing(
            "SELECT k, count(*) AS n FROM (SELECT k FROM a UNION ALL SELECT k FROM b) GROUP BY k",
        ),
        changing(
            "SELECT a.k, sum(b.v) AS n FROM a JOIN b ON a.id = b.id AND a.k = b.k GROUP BY a.k",
        ),
        changing("SELECT k, count(*) AS n FROM a FULL JOIN b USING (k) GROUP BY k"),
        changing("SELECT s.k, sum(p.price) AS n FROM s JOIN prices p ON s.id = p.id GROUP BY s.k"),
        changing(
            "SELECT k, page, n FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) AS r \
             FROM (SELECT k, page, count(*) AS n FROM s GROUP BY k, page)) WHERE r <= 3",
        ),
        changing(
            "SELECT k, sum(d) AS n FROM (SELECT k, v - LAG(v) OVER (PARTITION BY k, id ORDER BY ts) AS d \
             FROM s) GROUP BY k",
        ),
    ];
    let world = world();
    let refused = specs.iter().filter_map(|it| Some((it.to_string(), verdict(&world, it).err()?)));
    let refused = Vec::from_iter(refused);
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn a_step_that_mixes_tenants_is_named() {
    let cases = [
        (json!({"from": "s"}), ""),
        (per_minute(json!({"group_by": ["page"], "select": {"k": "max(k)"}})), "a grouping"),
        (per_minute(json!({"order_by": ["n desc"], "limit": 3})), "a ranking"),
        (
            per_minute(json!({"from": "queries.top", "window": null, "output": "update"})),
            "a ranking",
        ),
        (changing("SELECT k, count(*) AS n FROM `queries.posing` GROUP BY k"), "a grouping"),
        (changing("SELECT page AS k, count(*) AS n FROM s GROUP BY page"), "a grouping"),
        (changing("SELECT page AS k, k AS t, count(*) AS n FROM s GROUP BY page, k"), ""),
        (changing("SELECT lower(k) AS k, count(*) AS n FROM s GROUP BY lower(k)"), "a grouping"),
        (changing("SELECT a.k, sum(b.v) AS n FROM a JOIN b ON a.id = b.id GROUP BY a.k"), "a join"),
        (
            changing("SELECT a.k, count(*) AS n FROM a JOIN b ON a.k = b.page GROUP BY a.k"),
            "a join",
        ),
        (
            changing("SELECT k, count(*) AS n FROM a WHERE id IN (SELECT id FROM b) GROUP BY k"),
            "a join",
        ),
        (
            changing(
                "SELECT k, n, (SELECT count(*) FROM s) AS total \
                 FROM (SELECT k, count(*) AS n FROM s GROUP BY k)",
            ),
            "a grouping",
        ),
        (
            changing(
                "SELECT k, sum(d) AS n FROM (SELECT k, LAG(v) OVER (PARTITION BY id ORDER BY ts) AS d \
                 FROM s) GROUP BY k",
            ),
            "an `OVER`",
        ),
        (
            changing(
                "SELECT k, count(*) AS n FROM (SELECT k FROM a UNION ALL SELECT page FROM b) GROUP BY k",
            ),
            "a grouping",
        ),
        (
            changing(
                "SELECT k, count(*) AS n FROM TABLE(SESSION(TABLE s, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) \
                 GROUP BY [window], k",
            ),
            "a session",
        ),
    ];
    let world = world();
    let found = cases.iter().map(|(spec, _)| (spec.to_string(), verdict(&world, spec)));
    let wrong =
        found.zip(&cases).filter(|((_, verdict), (_, cause))| *verdict != Err((*cause).to_owned()));
    let wrong = Vec::from_iter(wrong.map(|(found, _)| found));
    assert!(wrong.is_empty(), "{wrong:#?}");
}
