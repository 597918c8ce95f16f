//! Specs go in, and plans or faults come out.

mod changes;
mod columns;
mod docs;
mod equal_forms;
mod joins;
mod json_faults;
mod scripts;
mod separation;
mod settings;
mod shapes;
mod slips;
mod sql_faults;
mod stored;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::spec::StreamSettings;
use super::{
    Catalog, Checked, Faults, PlanLimits, StoredPlan, compile, read_query_spec,
    read_stream_settings,
};

/// Streams that are not listed have their time in `ts`, and a watermark.
#[derive(Default)]
struct World {
    streams: BTreeMap<String, StreamSettings>,
    queries: BTreeMap<String, Arc<Checked>>,
}

impl Catalog for World {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        let usual = json!({"time": {"field": "ts"}, "watermark": {"delay": "5s"}});
        Some(
            self.streams
                .get(name)
                .cloned()
                .unwrap_or_else(|| read_stream_settings(&usual).unwrap()),
        )
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        self.queries.get(name).cloned()
    }
}

impl World {
    fn new() -> Self {
        let mut world = Self::default();
        world.add_stream("bare", json!({}));
        world.add_query(
            "minutes",
            json!({"from": "s", "window": {"type": "tumbling", "size": "1m"}, "group_by": ["k"],
                   "select": {"total": "sum(v)", "latest": "max(_event_time)"}}),
        );
        world.add_query(
            "totals",
            json!({"from": "s", "select": {"n": "count(*)"}, "output": "update"}),
        );
        world
    }

    fn add_stream(&mut self, name: &str, settings: Value) {
        self.streams.insert(name.to_owned(), read_stream_settings(&settings).unwrap());
    }

    fn add_query(&mut self, name: &str, spec: Value) {
        let checked = self.accept(&spec);
        self.queries.insert(name.to_owned(), Arc::new(checked));
    }

    fn compile(&self, spec: &Value) -> Result<Checked, Faults> {
        let checked = compile(&read_query_spec(spec)?, self, &PlanLimits::default())?;
        let loaded = StoredPlan::of(&checked).unwrap().load().unwrap();
        assert_eq!(loaded.plan, checked.plan, "{spec}");
        Ok(checked)
    }

    fn accept(&self, spec: &Value) -> Checked {
        self.compile(spec).unwrap_or_else(|faults| panic!("{spec} is refused: {faults}"))
    }

    fn refuse(&self, spec: &Value) -> Faults {
        self.compile(spec).err().unwrap_or_else(|| panic!("{spec} is accepted"))
    }
}

/// A spec of this SQL, in which `TUMBLE[t]` and `HOP[t]` stand for windows over `t`, and
/// `[window]` for its two bounds.
fn sql(text: &str) -> Value {
    let mut text = text.replace("[window]", "window_start, window_end");
    for table in ["s", "a", "b"] {
        let data = format!("TABLE {table}, DESCRIPTOR(ts), INTERVAL '1' MINUTE");
        text = text.replace(&format!("TUMBLE[{table}]"), &format!("TABLE(TUMBLE({data}))"));
        text = text
            .replace(&format!("HOP[{table}]"), &format!("TABLE(HOP({data}, INTERVAL '5' MINUTE))"));
    }
    json!({"sql": text})
}

/// `spec` with the members of `more`.
fn with(mut spec: Value, more: &Value) -> Value {
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}
