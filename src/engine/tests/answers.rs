//! Ordinary but untidy input, as scripts of events and the rows that they must give.

use serde_json::{Value, json};

use super::harness::{Log, Run};
use crate::engine::{CommandKind, Forecast, Reject, ResultRow, Sink, Stamp};
use crate::plan::spec::StreamSettings;
use crate::plan::{self, Catalog, Checked, PlanLimits};
use crate::time::Timestamp;

const NOW: &str = "2024-06-01T00:00:00Z";

/// Results as they are written, and each reject's detail after `!`.
#[derive(Default)]
struct Lines(Vec<String>);

impl Sink for Lines {
    fn result(&mut self, result: &ResultRow<'_>) {
        self.0.push(String::from_utf8(result.row.unwrap_or_default().to_vec()).unwrap());
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        self.0.push(format!("!{:?} {}", reject.reason, reject.detail));
    }

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}

struct Declared(Value);

impl Catalog for Declared {
    fn stream(&self, _: &str) -> Option<StreamSettings> {
        serde_json::from_value(json!({"columns": self.0})).ok()
    }

    fn query(&self, _: &str) -> Option<std::sync::Arc<Checked>> {
        None
    }
}

/// Each line of `events` is a request to `s`, or after `name:` to that stream. An event with no `ts`
/// is given one. The engine is restored from a checkpoint after each request, and then drained.
fn run(columns: Value, mut spec: Value, events: &str) -> Vec<String> {
    let mut defaults = json!({"time": {"field": "ts"}, "watermark": {"delay": "0s"}});
    if spec.get("sql").is_none() {
        defaults["from"] = json!("s");
    }
    for (name, value) in defaults.as_object().unwrap() {
        spec.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    let spec = plan::read_query_spec(&spec).unwrap();
    let plan = plan::compile(&spec, &Declared(columns), &PlanLimits::default()).unwrap().plan;
    let (mut log, now) = (Log::default(), Timestamp::parse_rfc3339(NOW).unwrap().millis());
    for line in events.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (stream, event) = line.split_at(line.find('{').unwrap());
        let timed = event.replacen('{', r#"{"ts": "2024-01-01T00:00:00Z", "#, 1);
        let event = if event.contains(r#""ts""#) { event.to_owned() } else { timed };
        log.append(stream.strip_suffix(": ").unwrap_or("s"), now, [("p", event)]);
    }
    log.command(now, CommandKind::Drain);
    let mut run: Run<Lines> = Run::new(&plan);
    for stamp in log.stamps() {
        run.catch_up(&log, *stamp).unwrap();
        run.restore();
    }
    run.sink.0
}

#[track_caller]
pub fn check_declared(columns: Value, spec: Value, events: &str, expected: &[&str]) {
    let lines = run(columns, spec, events);
    let is_alike = |(line, start): (&String, &&str)| line.starts_with(start);
    assert!(
        lines.len() == expected.len() && lines.iter().zip(expected).all(is_alike),
        "{lines:#?}"
    );
}

#[track_caller]
pub fn check(spec: Value, events: &str, expected: &[&str]) {
    check_declared(Value::Null, spec, events, expected);
}

fn daily(select: Value) -> Value {
    json!({"window": {"type": "tumbling", "size": "1d"}, "select": select})
}

fn with(mut spec: Value, more: Value) -> Value {
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

#[test]
fn a_key_keeps_its_first_spelling_in_every_window() {
    let events = r#"{"k": "42"}
        {"k": 42}
        {"k": 42.0}"#;
    for window in [
        json!({"type": "tumbling", "size": "1m"}),
        json!({"type": "sliding", "size": "1m", "slide": "2m"}),
        json!({"type": "cumulative", "size": "1m", "step": "1m"}),
        json!({"type": "session", "gap": "1m"}),
        json!({"type": "count", "size": 3}),
    ] {
        let select =
            json!({"n": "count(*)", "x": "count(distinct k)", "y": "approx_count_distinct(k)"});
        let spec = json!({"window": window, "group_by": ["k"], "select": select});
        check(spec, events, &[r#"{"k":"42","n":3,"x":1,"y":1}"#]);
    }
    let running = json!({"group_by": ["k"], "select": {"n": "count(*)"}, "output": "update", "having": "n < 3"});
    check(running, events, &[r#"{"k":"42","n":1}"#, r#"{"k":"42","n":2}"#, r#"{"k":"42","n":2}"#]);
}

#[test]
fn text_that_no_number_prints_is_a_key_of_its_own() {
    let events = r#"{"k": 1.5}
        {"k": "1.5"}
        {"k": "1.50"}
        {"k": "01.5"}
        {"k": "+1.5"}
        {"k": " 1.5"}"#;
    check(daily(json!({"n": "count(distinct k)"})), events, &[r#"{"n":5}"#]);
}

const PRICES: &str = r#"{"id": 1, "p": "99.50"}
    {"id": 2, "p": "100.00"}
    {"id": 3, "p": "N/A"}
    {"id": 4, "p": "20"}"#;

#[test]
fn numbers_in_quotes_order_as_numbers() {
    let select = json!({
        "a": "min(p)", "b": "max(p)", "c": "max_by(id, p)", "d": "count(*) FILTER (WHERE p > '50')",
        "e": "max(GREATEST(p, '60'))", "f": "max(CAST(p AS STRING))"
    });
    check(
        daily(select),
        PRICES,
        &[r#"{"a":"20","b":"100.00","c":2,"d":2,"e":"100.00","f":"N/A"}"#],
    );
    let top = with(daily(json!({"id": "id", "p": "p"})), json!({"order_by": ["p desc"]}));
    check(top, PRICES, &[r#"{"id":2"#, r#"{"id":1"#, r#"{"id":4"#, r#"{"id":3"#]);
}

#[test]
fn declared_text_is_read_as_written_and_orders_as_text() {
    let columns = json!([{"name": "p", "type": "STRING"}]);
    let select = json!({
        "a": "min(p)", "b": "count(*) FILTER (WHERE p > '50')", "c": "min(TRIM(p))", "d": "'10' < '9'"
    });
    check_declared(
        columns.clone(),
        daily(select),
        PRICES,
        &[r#"{"a":"100.00","b":2,"c":"100.00","d":true}"#],
    );
    let versions = "{\"p\": 1.1}\n{\"p\": 1.10}";
    check_declared(
        columns,
        daily(json!({"all": "array_agg(p)"})),
        versions,
        &[r#"{"all":["1.1","1.10"]}"#],
    );
}

#[test]
fn missing_markers_are_null_where_a_number_is_needed() {
    for marker in ["", "-", "na", "N/A", "#n/a", "NaN", "NULL"] {
        let select = json!({
            "a": "v + 1", "b": "ABS(v)", "c": "CAST(v AS INT)", "d": "v < 5", "e": "ROUND(1.5, v)",
            "f": "TO_TIMESTAMP_LTZ(v)"
        });
        let expected = r#"{"a":null,"b":null,"c":null,"d":null,"e":null,"f":null}"#;
        check(json!({"select": select}), &json!({"v": marker}).to_string(), &[expected]);
    }
    let countries = "{\"c\": \"DE\"}\n{\"c\": \"NA\"}";
    check(daily(json!({"last": "max(c)"})), countries, &[r#"{"last":"NA"}"#]);
}

#[test]
fn a_bad_value_names_its_field() {
    let event = r#"{"a": "x", "b": "x", "cart": {"total": "lots"}}"#;
    for (expression, start) in [
        ("sum(b)", "!BadValue b: \"x\" is not a number"),
        ("sum(cart.total)", "!BadValue cart.total: \"lots\""),
        ("max(CONCAT(a, ROUND(b)))", "!BadValue b: ROUND: \"x\""),
        ("count(*) FILTER (WHERE b > 1)", "!BadValue b: \"x\" cannot be compared"),
    ] {
        check(daily(json!({"n": "min(a)", "v": expression})), event, &[start]);
    }
    let nested = json!({"sql": "SELECT v + 1 AS w FROM (SELECT a, UPPER(b) AS v FROM s)"});
    check(nested, event, &["!BadValue b: \"X\""]);
    let columns = json!([{"name": "b", "type": "INT"}]);
    check_declared(columns, json!({}), event, &["!BadValue b: \"x\" is not a valid INT"]);
}

#[test]
fn a_path_reads_names_that_hold_its_dots() {
    let events = r#"{"a": {"b": {"c": 1}}, "a.b.c": 9}
        {"a.b.c": 2}
        {"a": {"b.c": 3}}
        {"a.b": {"c": 4}, "a": "other"}"#;
    check(daily(json!({"all": "array_agg(a.b.c)"})), events, &[r#"{"all":[1,2,3,4]}"#]);
    let sql = "SELECT l.a.b AS b, r.a.c AS c FROM l JOIN r ON l.a.k = r.a.k AND l.ts = r.ts";
    let events = "l: {\"a.k\": 1, \"a.b\": 2}\nr: {\"a\": {\"k\": 1}, \"a.c\": 3}";
    check(json!({"sql": sql}), events, &[r#"{"b":2,"c":3}"#]);
    let flat_time = with(daily(json!({"n": "count(*)"})), json!({"time": {"field": "meta.at"}}));
    check(flat_time, r#"{"meta.at": "2024-01-01"}"#, &[r#"{"n":1}"#]);
}

#[test]
fn a_star_over_a_join_loses_no_field() {
    let events = r#"l: {"id": 1, "v": 10, "v0": 11}
        r: {"id": 7, "v": 8, "v": 9}"#;
    let time = r#""2024-01-01T00:00:00.000Z""#;
    for (columns, row) in [
        ("*", format!(r#"{{"ts":{time},"ts0":{time},"id":1,"v":10,"v0":11,"id0":7,"v1":9}}"#)),
        ("l.id, r.*", format!(r#"{{"id":1,"ts":{time},"id0":7,"v":9}}"#)),
    ] {
        let sql = format!("SELECT {columns} FROM l JOIN r ON l.ts = r.ts");
        check(json!({"sql": sql}), events, &[&row]);
    }
}

#[test]
fn the_time_field_orders_as_a_time_and_prints_as_it_came() {
    let events = r#"{"id": 1, "ts": "31/01/2024 09:00"}
        {"id": 2, "ts": "01/02/2024 08:00"}"#;
    let spec = json!({
        "time": {"field": "ts", "format": "%d/%m/%Y %H:%M"}, "window": {"type": "tumbling", "size": "1 year"},
        "select": {
            "a": "max(ts)", "b": "max_by(id, ts)", "c": "count(*) FILTER (WHERE ts >= '2024-02-01')",
            "d": "max(ts) > min(ts)", "e": "MONTH(max(ts))"
        }
    });
    check(spec, events, &[r#"{"a":"01/02/2024 08:00","b":2,"c":1,"d":true,"e":2}"#]);
}

#[test]
fn digits_below_the_millisecond_count() {
    let events = r#"{"ts": "2024-01-01T00:00:00.000000002Z"}
        {"ts": "2024-01-01T00:00:00.000001Z"}
        {"ts": "2024-01-01T00:00:00.000000002Z"}"#;
    let spec = json!({"sql": "SELECT ts FROM s", "dedupe": ["ts"]});
    let rows =
        [r#"{"ts":"2024-01-01T00:00:00.000000002Z"}"#, r#"{"ts":"2024-01-01T00:00:00.000001Z"}"#];
    check(spec, events, &rows);
    let sql = "SELECT r.id FROM l JOIN r ON r.ts > l.ts AND r.ts <= l.ts + INTERVAL '1' SECOND";
    let events = r#"l: {"ts": "2024-01-01T00:00:00.0005Z"}
        r: {"id": 1, "ts": "2024-01-01T00:00:00.0005Z"}
        r: {"id": 2, "ts": "2024-01-01T00:00:00.0006Z"}
        r: {"id": 3, "ts": "2024-01-01T00:00:01.0005Z"}
        r: {"id": 4, "ts": "2024-01-01T00:00:01.0006Z"}"#;
    check(json!({"sql": sql}), events, &[r#"{"id":2}"#, r#"{"id":3}"#]);
}

#[test]
fn every_time_of_a_source_is_in_its_zone() {
    let time = json!({"field": "ts", "timezone": "Europe/Berlin"});
    let select = json!({
        "a": "TIMESTAMPDIFF(MINUTE, ts, done)", "b": "CAST(done AS TIMESTAMP)", "c": "_event_time < done",
        "d": "TO_TIMESTAMP(odd, 'dd.MM.yyyy HH:mm')", "e": "DAY(born)", "f": "CAST(born AS DATE)",
        "g": "HOUR(CONVERT_TZ(done, 'Europe/Berlin', 'UTC'))", "h": "done + INTERVAL '1' HOUR"
    });
    let event = r#"{"ts": "2024-01-01 08:00", "done": "2024-01-01 08:10", "odd": "01.01.2024 08:10", "born": "2000-03-01"}"#;
    let row = r#"{"a":10,"b":"2024-01-01T07:10:00.000Z","c":true,"d":"2024-01-01T07:10:00.000Z","e":1,"f":"2000-03-01T00:00:00.000Z","g":7,"h":"2024-01-01T08:10:00.000Z"}"#;
    check(json!({"time": time, "select": select}), event, &[row]);
    let columns = json!([{"name": "done", "type": "TIMESTAMP(3)"}]);
    check_declared(
        columns,
        json!({"time": time}),
        event,
        &[r#"{"done":"2024-01-01T07:10:00.000Z"}"#],
    );
}

#[test]
fn the_repeated_hour_is_told_by_what_came_before() {
    let events = r#"{"ts": "2023-10-29 02:10", "done": "2023-10-29 02:20"}
        {"ts": "2023-10-29 02:55", "done": "2023-10-29 02:05"}
        {"ts": "2023-10-29 02:10", "done": "2023-10-29 02:20"}"#;
    let rows = [r#"{"hour":0,"took":10}"#, r#"{"hour":0,"took":10}"#, r#"{"hour":1,"took":10}"#];
    let select = json!({"hour": "HOUR(ts)", "took": "TIMESTAMPDIFF(MINUTE, ts, done)"});
    for watermark in [json!({"strategy": "none"}), json!({"delay": "0s", "max_drift": "1m"})] {
        let time = json!({"field": "ts", "timezone": "Europe/Berlin"});
        let spec =
            json!({"time": time, "watermark": watermark, "dedupe": ["ts"], "select": select});
        check(spec, events, &rows);
    }
}

#[test]
fn a_late_pair_that_no_window_takes_is_rejected() {
    let sql = "WITH pairs AS (SELECT r.ts FROM l JOIN r ON r.ts BETWEEN l.ts - INTERVAL '1' MINUTE
            AND l.ts + INTERVAL '1' MINUTE)
        SELECT count(*) AS n FROM TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_end";
    let events = r#"l: {"ts": "2024-01-01T00:01:10Z"}
        l: {"ts": "2024-01-01T00:02:20Z"}
        l: {"ts": "2024-01-01T00:10:00Z"}
        r: {"ts": "2024-01-01T00:03:10Z"}
        r: {"ts": "2024-01-01T00:01:30Z"}"#;
    check(json!({"sql": sql}), events, &["!Late", r#"{"n":1}"#]);
}

#[test]
fn a_retry_that_touches_a_later_session_is_late() {
    let events = r#"{"id": 1, "ts": "2024-01-01T00:00:00Z"}
        {"id": 2, "ts": "2024-01-01T00:01:30Z"}
        {"id": 3, "ts": "2024-01-01T00:00:50Z"}
        {"id": 1, "ts": "2024-01-01T00:00:00Z"}"#;
    let window = json!({"type": "session", "gap": "1m"});
    let spec = json!({"window": window, "dedupe": ["id"], "select": {"n": "count(*)"}});
    check(spec, events, &[r#"{"n":1}"#, "!Late", r#"{"n":2}"#]);
}

#[test]
fn windows_that_an_aggregate_reads_allow_its_lateness() {
    let events = r#"{"ts": "2024-01-01T10:00:00Z"}
        {"ts": "2024-01-02T00:10:00Z"}
        {"ts": "2024-01-01T11:00:00Z"}"#;
    let spec = daily(json!({"n": "count(*) FILTER (WHERE _event_time < window_end)"}));
    let spec = with(spec, json!({"allowed_lateness": "1h"}));
    check(spec, events, &[r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":1}"#]);
}

#[test]
fn a_date_has_no_time_of_day_as_text() {
    let sql = "SELECT CAST(day AS STRING) AS a, 'by ' || (MAX(due) + INTERVAL '1' DAY) AS b, \
               CAST(DATE '2024-05-17' AS VARCHAR(7)) AS c, CAST(day + INTERVAL '1' HOUR AS STRING) AS d \
               FROM (SELECT ts, due, CAST(ts AS DATE) AS day FROM s) \
               GROUP BY TUMBLE(ts, INTERVAL '1' DAY), day";
    let row =
        r#"{"a":"2024-01-01","b":"by 2024-03-01","c":"2024-05","d":"2024-01-01T01:00:00.000Z"}"#;
    let columns = json!([{"name": "due", "type": "DATE"}]);
    check_declared(columns, json!({"sql": sql}), r#"{"due": "2024-02-29"}"#, &[row]);
}

#[test]
fn a_month_with_the_day_of_the_year_is_objected_to_and_still_compiles() {
    for (spec, path) in [
        (json!({"from": "s", "time": {"field": "t", "format": "%Y-%m-%j"}}), "time.format"),
        (json!({"from": "s", "select": {"x": "to_date(t, 'yyyy-MM-DD')"}}), "select.x"),
        (json!({"sql": "SELECT MAX(DATE_FORMAT(t, 'MM-DD')) FROM s", "output": "update"}), "sql"),
    ] {
        let spec = plan::read_query_spec(&spec).unwrap();
        let checked = plan::compile(&spec, &Declared(Value::Null), &PlanLimits::default()).unwrap();
        let paths = Vec::from_iter(checked.objections.0.iter().map(|fault| fault.path.as_str()));
        assert_eq!(paths, [path]);
    }
    let settings = json!({"time": {"field": "t", "format": "%F %j"}});
    assert!(plan::read_stream_settings(&settings).unwrap_err().to_string().contains("`%d`"));
}
