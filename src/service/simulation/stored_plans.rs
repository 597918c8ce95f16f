//! A restart runs each query's stored plan.

use std::sync::Arc;

use serde_json::{Value, json};

use super::faults::counting;
use super::world::World;
use crate::control::{ControlLog, QueryRecord};
use crate::plan::spec::StreamSettings;
use crate::plan::{Catalog, Checked, PlanLimits, StoredPlan, compile, read_query_spec};

/// For a spec over streams that have no settings.
pub fn plan_of(spec: &Value) -> StoredPlan {
    struct Empty;

    impl Catalog for Empty {
        fn stream(&self, _: &str) -> Option<StreamSettings> {
            None
        }

        fn query(&self, _: &str) -> Option<Arc<Checked>> {
            None
        }
    }

    let checked = compile(&read_query_spec(spec).unwrap(), &Empty, &PlanLimits::default());
    StoredPlan::of(&checked.unwrap()).unwrap()
}

/// Has `q` and `other` count one event, edits the record of `q` in a restart, and sends another.
fn restarted_with(edit: impl FnOnce(&mut QueryRecord)) -> World {
    let mut world = World::started();
    ["q", "other"].iter().for_each(|name| world.register(name, &counting("s")));
    world.send("s", r#"{"k":1}"#).unwrap();
    world.rest();
    world.kill();
    let store = world.disk.open().unwrap();
    let mut control = ControlLog::open(&store).unwrap();
    let mut definitions = control.definitions.clone();
    edit(Arc::make_mut(definitions.queries.get_mut("q").unwrap()));
    control.replace(definitions).unwrap();
    drop((control, store));
    world.start().unwrap();
    world.send("s", r#"{"k":1}"#).unwrap();
    assert_eq!(world.counts("other"), [1, 2]);
    world
}

#[test]
fn a_spec_that_no_longer_compiles_does_not_stop_its_query() {
    let spec = read_query_spec(&json!({"sql": "SELECT NO_SUCH(k) FROM s"})).unwrap();
    assert_eq!(restarted_with(|record| record.spec = spec).counts("q"), [1, 2]);
}

#[test]
fn a_bad_plan_fails_its_own_query_alone() {
    let shapeless = serde_json::from_str(r#"{"compiled": {"plan": []}}"#).unwrap();
    for plan in [shapeless, plan_of(&counting("elsewhere"))] {
        let error = restarted_with(|record| record.plan = plan).status("q").error;
        assert!(format!("{error:?}").contains("its stored plan cannot be run"), "{error:?}");
    }
}
