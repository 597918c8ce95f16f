//! The examples of the manual compile.

use super::World;
use crate::plan::sql::{Statement, Table, parse_script};

fn examples<'a>(page: &'a str, fence: &'a str) -> Vec<&'a str> {
    let examples: Vec<_> =
        page.split(fence).skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    examples
}

#[test]
fn the_json_examples_compile() {
    for example in examples(include_str!("../../../docs/queries.md"), "```json") {
        let checked = World::new().accept(&serde_json::from_str(example).unwrap());
        assert_eq!(checked.warnings, [""; 0]);
    }
}

#[test]
fn the_examples_of_fills_and_alerts_compile() {
    let pages = [include_str!("../../../docs/filling.md"), include_str!("../../../docs/alerts.md")];
    for example in pages.into_iter().flat_map(|page| examples(page, "```json")) {
        assert_eq!(World::new().accept(&serde_json::from_str(example).unwrap()).warnings, [""; 0]);
    }
}

#[test]
fn the_sql_examples_compile() {
    let mut world = World::new();
    for example in examples(include_str!("../../../docs/sql.md"), "```sql") {
        for statement in parse_script(example).unwrap() {
            match statement {
                Statement::CreateTable(create) => {
                    let (table, _) = create.table(Table::default()).unwrap();
                    world.streams.insert(create.name, table.settings);
                }
                Statement::CreateView { name, query, .. } => {
                    world.add_query(&name, super::sql(&query.sql))
                }
                Statement::Select(query) => {
                    assert_eq!(world.accept(&super::sql(&query.sql)).warnings, [""; 0])
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn the_examples_of_rankings_and_joins_compile() {
    let (world, changing) = (World::new(), include_str!("../../../docs/changing-results.md"));
    for example in examples(changing, "```json") {
        assert_eq!(world.accept(&serde_json::from_str(example).unwrap()).warnings, [""; 0]);
    }
    let pages = [
        include_str!("../../../docs/rankings.md"),
        include_str!("../../../docs/joins.md"),
        changing,
    ];
    for example in pages.into_iter().flat_map(|page| examples(page, "```sql")) {
        for statement in parse_script(example).unwrap() {
            let Statement::Select(query) = statement else { panic!("{statement:?}") };
            let limits = crate::plan::PlanLimits::default();
            let compiled = crate::plan::compile(&query.view_spec(&world, &limits), &world, &limits);
            assert_eq!(compiled.err(), None, "{}", query.sql);
        }
    }
}

#[test]
fn the_examples_of_statements_compile() {
    let (mut world, limits) = (World::new(), crate::plan::PlanLimits::default());
    let page = include_str!("../../../docs/statements.md");
    for statement in examples(page, "```sql").into_iter().flat_map(|it| parse_script(it).unwrap()) {
        match statement {
            Statement::CreateTable(create) => {
                let (table, _) = create.table(Table::default()).unwrap();
                world.streams.insert(create.name, table.settings);
            }
            Statement::Insert(inserts) => {
                let settings = world.streams[&inserts[0].table].clone();
                let planned =
                    inserts[0].plan(&Table { settings, connector: None }, &world, &limits);
                assert_eq!(planned.err(), None);
            }
            Statement::Select(query) => assert_eq!(query.compile(&world, &limits).err(), None),
            other => assert!(matches!(other, Statement::Set { .. }), "{other:?}"),
        }
    }
}

#[test]
fn the_examples_of_tables_compile() {
    let (mut world, page) = (World::new(), include_str!("../../../docs/tables.md"));
    let keys = [("prices", "sku"), ("rates", "currency"), ("accounts", "id"), ("blocked", "card")];
    for (name, key) in keys {
        world.add_stream(name, serde_json::json!({"primary_key": [key]}));
    }
    for example in examples(page, "```sql") {
        let spec =
            serde_json::json!({"sql": example.trim().trim_end_matches(';'), "output": "update"});
        world.accept(&spec);
    }
    for example in examples(page, "```json").iter().filter(|it| it.contains("\"from\"")) {
        world.accept(&serde_json::from_str(example).unwrap());
    }
}
