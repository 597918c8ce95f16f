//! A query's results, and the script that inserts them into a table.

use super::relation::{Column, Relation};
use super::script::{Script, select};
use super::term::{Term, Type, joined};
use super::text::{WINDOW_NAMES, column_name, comment, string};
use super::{Export, Input, Medium, Written, conversion, refuse, time};
use crate::plan::{OutputMode, Plan, Step};
use crate::time::{Duration, Zone};

pub struct Results {
    pub rows: Relation,
    /// The members of `row`, then the bounds of its window unless it has their names.
    pub members: Vec<(String, Column)>,
    /// How many of them are written. `window_time` is there only for a query that reads these.
    written: usize,
    pub time: Option<Column>,
    is_changelog: bool,
}

impl Results {
    pub fn of(plan: &Plan, rows: Relation, zone: Option<&Zone>) -> Written<Self> {
        let output = &plan.output;
        let mut members = Vec::new();
        let add = |members: &mut Vec<(String, Column)>, name: &str, column: Column| {
            if members.iter().all(|(known, _)| known != name) {
                members.push((name.to_owned(), column));
            }
        };
        for (name, column) in &output.columns {
            add(&mut members, name, rows.column(*column)?.clone());
        }
        let mut spreads = Vec::new();
        for spread in &output.spreads {
            let event = &rows.column(*spread)?.value;
            let Type::Row(fields) = &event.kind else { return event.misused("a whole event") };
            let fields =
                fields.iter().filter_map(|(name, _)| Some((name.into(), event.member(name)?)));
            spreads.push(fields.collect());
        }
        for (name, value) in output.spread_members(spreads.into_iter()) {
            add(&mut members, &name, Column::plain(value));
        }
        let mut time = output.time.map(|time| rows.column(time).cloned()).transpose()?;
        let mut written = members.len();
        if let Some([start, end, last]) = window_of(plan, &rows, zone)? {
            if output.mode != OutputMode::Append {
                return refuse("a window gives its rows only when it closes: use `output: append`");
            }
            add(&mut members, WINDOW_NAMES[0], start);
            add(&mut members, WINDOW_NAMES[1], end);
            written = members.len();
            add(&mut members, WINDOW_NAMES[2], last.clone());
            time = Some(last);
        }
        Ok(Self { rows, members, written, time, is_changelog: output.mode != OutputMode::Append })
    }
}

fn window_of(plan: &Plan, rows: &Relation, zone: Option<&Zone>) -> Written<Option<[Column; 3]>> {
    let Some(bounds) = plan.output.window else {
        let is_grouped = matches!(plan.steps.last(), Some(Step::Aggregate(_)));
        return Ok(rows.windows.first().filter(|_| is_grouped).map(|window| window.columns(zone)));
    };
    if let Some(window) = rows.find_window(bounds) {
        return Ok(Some(window.columns(zone)));
    }
    let (start, end) = (rows.column(bounds.start)?, rows.column(bounds.end)?);
    let last = Term::new(time::shift(&end.value.sql, Duration::from_millis(-1)), Type::Timestamp);
    Ok(Some([start.clone(), end.clone(), Column::plain(last)]))
}

impl Script<'_> {
    pub fn finish(mut self, query: &str, results: &Results) -> Written<Export> {
        let (mut definitions, mut items) = (Vec::new(), Vec::new());
        for (name, column) in results.members.iter().take(results.written) {
            let (name, value) = (column_name(name)?, column.value.to_json()?.typed());
            definitions.push(format!("{name} {}", value.kind));
            items.push(if value.sql == name { name } else { format!("{value} AS {name}") });
        }
        if results.is_changelog {
            self.notes.differs(
                "Rows that change are written as Debezium JSON, after every event: `op` is `c` \
                 for a row that now holds, in `after`, and `d` for one that no longer does, in \
                 `before`.",
            );
        }
        let name = format!("queries.{query}");
        let options = self.sink_options(&name, results.is_changelog)?;
        let sink = self.table(&name, &definitions, &options)?;
        for sql in self.tables.iter().chain(&self.views) {
            conversion::note(sql, &self.notes);
        }
        self.settings.insert("pipeline.name", query.to_owned());
        self.settings.insert("execution.runtime-mode", "streaming".to_owned());
        self.settings.insert("table.local-time-zone", "UTC".to_owned());

        let (output, inputs) = (self.wiring.location(&name)?, self.inputs.into_values().collect());
        let mut export = Export {
            script: String::new(),
            inputs,
            output,
            differences: self.notes.into_differences(),
        };
        let settings =
            self.settings.iter().map(|(key, value)| format!("SET '{key}' = {};", string(value)));
        let (views, items, last) = (self.views.join(",\n"), select(&items), &results.rows.name);
        let parts = [
            preamble(query, &export, &self.wiring.medium),
            joined(settings, "\n"),
            self.tables.join("\n\n"),
            format!("INSERT INTO {sink}\nWITH {views}\n{items}\nFROM {last};\n"),
        ];
        export.script = parts.join("\n\n");
        Ok(export)
    }
}

/// The rest of the export as a comment, for those who have only the script.
fn preamble(query: &str, export: &Export, medium: &Medium) -> String {
    let kind = if matches!(medium, Medium::Kafka { .. }) { "topic" } else { "folder" };
    let mut lines = vec![comment(&format!("The tidegate query `{query}`, for Flink 2.3."), 0)];
    for input @ Input { stream, location, .. } in &export.inputs {
        let sinks = format!("sinks with the format `{}`", input.format());
        lines.push(comment(
            &format!("It expects `{stream}` in the {kind} `{location}`, from {sinks}."),
            0,
        ));
    }
    lines.push("--\n-- Where its rows can differ:".to_owned());
    lines.extend(export.differences.iter().map(|it| comment(&format!("* {it}"), 2)));
    lines.join("\n")
}
