//! Gives a row once for each element of an array, with the parts of the element appended.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Preparing, TooLarge, Transform};
use crate::engine::Reason;
use crate::engine::chunk::{Chunk, Column};
use crate::engine::round::Fault;
use crate::expr::{BadValue, Value, json};
use crate::plan::{self, ElementPart, Operator as _};
use crate::time::Instant;

/// A row costs at least this many values. So one event gives at most about a million rows, and the
/// steps after this one are soon done with them.
const LEAST_VALUES_PER_ROW: usize = 16;

pub struct Unnest(pub plan::Unnest);

struct Element<'a> {
    /// From 1.
    ordinal: i64,
    name: Cow<'a, str>,
    raw: &'a str,
}

/// The rows that have been made so far.
struct Made<'a> {
    /// The row of the input that each comes from.
    rows: Vec<usize>,
    parts: Vec<Column>,
    /// Of each part, if it has one.
    paths: Vec<Vec<&'a str>>,
}

impl Transform for Unnest {
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Chunk, TooLarge> {
        let plan::Unnest { array, is_outer, kept, parts, .. } = &self.0;
        let arrays = work.evaluate(array, chunk)?;
        let kept = chunk.with_columns(kept.iter().map(|column| chunk.column(*column)).collect());
        let values = LEAST_VALUES_PER_ROW.max(kept.columns.len() + parts.len());
        let mut made = Made {
            rows: Vec::new(),
            parts: vec![Column::sharing(arrays.shared(), 0); parts.len()],
            paths: parts
                .iter()
                .map(|part| part.path().iter().map(String::as_str).collect())
                .collect(),
        };
        for row in 0..chunk.len() {
            let (value, before) = (arrays.get(row), made.rows.len());
            // Each copy of a text is cheap here, and is written out or held in full later.
            let bytes = kept.values(row).map(|value| value.heap_bytes()).sum();
            let text = self.text_of(&value).unwrap_or_else(|bad| {
                work.fail(chunk.moment(row), bad.blaming(array));
                ""
            });
            let members = json::sorted_members(text).into_iter();
            let elements = json::elements(text).map(|raw| (Cow::Borrowed(""), raw)).chain(members);
            for (ordinal, (name, raw)) in (1..).zip(elements) {
                work.spend(values, bytes)?;
                self.push(&Element { ordinal, name, raw }, chunk, row, &mut made, work)?;
            }
            if *is_outer && made.rows.len() == before {
                made.rows.push(row);
                made.parts.iter_mut().for_each(|part| part.push(&Value::Null));
            }
        }
        let mut unnested = kept.take(&made.rows);
        unnested.columns.extend(made.parts.into_iter().map(Arc::new));
        Ok(unnested)
    }

    fn trace(&self, bad: BadValue) -> BadValue {
        bad.traced_through(&self.0.projection().unwrap_or_default())
    }
}

impl Unnest {
    /// The JSON of an array, or of a map if that is what it reads. NULL has none.
    fn text_of<'v>(&self, value: &'v Value<'_>) -> Result<&'v str, BadValue> {
        let (opening, wanted) = if self.0.is_map { ('{', "a map") } else { ('[', "an array") };
        match value {
            Value::Null => Ok(""),
            Value::Json(text) if text.starts_with(opening) => Ok(text),
            other => Err(BadValue::expected(wanted, other)),
        }
    }

    fn push(
        &self,
        element: &Element,
        chunk: &Chunk,
        row: usize,
        made: &mut Made,
        work: &mut Preparing,
    ) -> Result<(), TooLarge> {
        made.rows.push(row);
        for ((part, path), column) in self.0.parts.iter().zip(&made.paths).zip(&mut made.parts) {
            let field = || match path.as_slice() {
                [] => Value::from_json(element.raw),
                path => json::at_path(element.raw, path).map_or(Value::Null, Value::from_json),
            };
            let before = column.own_bytes();
            column.push(&match part {
                ElementPart::Field(_) => field(),
                ElementPart::Name => Value::Text(Cow::Borrowed(&element.name)),
                ElementPart::Ordinal => element.ordinal.into(),
                ElementPart::Time { format, label, event_time, .. } => {
                    let near = chunk.instant(*event_time, row).map(Instant::timestamp);
                    let time = field().to_instant(format).map(|time| time.nearest_to(near));
                    let event = chunk.moment(row).event().filter(|_| work.has_events);
                    match (event, &time) {
                        (Some(event), Ok(time)) => work.fates.note_element(event, time.timestamp()),
                        (Some(event), Err(bad)) if !work.fates.excludes(chunk.moment(row)) => {
                            let detail = format!("{label}, element {}: {bad}", element.ordinal);
                            let reason = Reason::BadTime;
                            work.fates.fail(event, Fault::Refused { reason, detail, time: None });
                        }
                        (None, Err(bad)) => {
                            let bad = BadValue::new(format!("{label}: {bad}"));
                            work.fail(chunk.moment(row), bad);
                        }
                        _ => {}
                    }
                    time.map_or(Value::Null, Value::Time)
                }
            });
            work.spend(0, column.own_bytes() - before)?;
        }
        Ok(())
    }
}
