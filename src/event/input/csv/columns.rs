//! A table's columns, and the JSON object that a row becomes.

use std::borrow::Cow;
use std::collections::HashSet;

use super::cell::{self, Notation};
use super::filled_width;
use super::marks::{Marks, Meaning};
use crate::event::input::cursor::Cause;
use crate::expr::json::write_string;

#[derive(Clone, Debug)]
pub struct Columns {
    columns: Vec<Column>,
    /// Up to the last column that has a name. Spreadsheets pad rows beyond it.
    width: usize,
    notation: Notation,
    nulls: Vec<String>,
}

#[derive(Clone, Debug)]
struct Column {
    /// As the header has it.
    cell: String,
    name: String,
    /// `"name":`
    json_name: Vec<u8>,
    is_named: bool,
    is_text: bool,
}

pub enum BadRow {
    Unreadable(Cause),
    /// The decimal mark of the cell in this column is not known.
    Ambiguous(usize),
}

impl Columns {
    /// `text_columns` find their columns as a query finds its fields.
    pub fn new(
        header: &[Cow<'_, str>],
        notation: Notation,
        nulls: Option<&str>,
        text_columns: &[String],
    ) -> Self {
        let columns = header.iter().zip(distinct_names(header)).map(|(cell, name)| {
            let is_named = !cell.trim().is_empty();
            let mut json_name = Vec::new();
            write_string(&name, &mut json_name);
            json_name.push(b':');
            Column { cell: cell.to_string(), name, json_name, is_named, is_text: false }
        });
        let mut columns = Vec::from_iter(columns);
        for declared in text_columns {
            let (folded, is_exact) =
                (declared.to_lowercase(), columns.iter().any(|column| column.name == *declared));
            for Column { name, is_text, .. } in &mut columns {
                *is_text |= if is_exact { name == declared } else { name.to_lowercase() == folded };
            }
        }
        let nulls = nulls.into_iter().flat_map(|list| list.split(',')).map(|it| it.trim().into());
        Self { columns, width: filled_width(header), notation, nulls: nulls.collect() }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn name(&self, column: usize) -> &str {
        self.columns.get(column).map_or("", |column| &column.name)
    }

    /// Whether a cell further on can change what an earlier one means.
    pub fn judge_marks(&self) -> bool {
        self.notation == Notation::Either
    }

    pub fn is_header(&self, cells: &[Cow<'_, str>]) -> bool {
        cells.iter().map(|cell| &**cell).eq(self.columns.iter().map(|column| &*column.cell))
    }

    pub fn note_marks(&self, cells: &[Cow<'_, str>], marks: &mut Marks) {
        for (position, (cell, column)) in cells.iter().zip(&self.columns).enumerate() {
            if !column.is_text
                && let Some(mark) = cell::shown_mark(cell)
            {
                marks.note_shown(position, mark);
            }
        }
    }

    pub fn write_event(
        &self,
        cells: &[Cow<'_, str>],
        marks: &mut Marks,
        json: &mut Vec<u8>,
    ) -> Result<(), BadRow> {
        if cells.len() < self.width || filled_width(cells) > self.columns.len() {
            return Err(BadRow::Unreadable(Cause::Other(format!(
                "the row has {} cells but the header has {}; give each row every cell, and put \
                 double quotes around a cell that holds the delimiter",
                cells.len(),
                self.width
            ))));
        }
        json.push(b'{');
        for (position, (cell, column)) in cells.iter().zip(&self.columns).enumerate() {
            let is_null = cell.is_empty() || self.nulls.iter().any(|null| null == cell);
            if is_null && !column.is_named {
                continue;
            }
            if json.len() > 1 {
                json.push(b',');
            }
            json.extend_from_slice(&column.json_name);
            if is_null {
                json.extend_from_slice(b"null");
            } else if column.is_text {
                write_string(cell, json);
            } else {
                let doubt = self.judge_marks().then(|| cell::doubtful_mark(cell)).flatten();
                match doubt.map(|mark| marks.read(position, mark)) {
                    None | Some(Meaning::Fraction) => cell::write_json(cell, self.notation, json),
                    Some(Meaning::Text) => write_string(cell, json),
                    Some(Meaning::Ambiguous) => return Err(BadRow::Ambiguous(position)),
                }
            }
        }
        json.push(b'}');
        Ok(())
    }
}

/// A repeated name would hide a column. The last keeps it, as the last of a JSON object's fields does.
fn distinct_names(header: &[Cow<'_, str>]) -> Vec<String> {
    let written: HashSet<_> = header.iter().map(|cell| cell.trim()).collect();
    let mut seen = HashSet::new();
    let names = header.iter().map(|cell| cell.trim()).enumerate().rev().map(|(position, name)| {
        if !name.is_empty() && seen.insert(name) {
            return name.to_owned();
        }
        let stem = if name.is_empty() { "column" } else { name };
        let mut numbered = format!("{stem}_{}", position + 1);
        while written.contains(numbered.as_str()) {
            numbered.push('_');
        }
        numbered
    });
    let mut names = Vec::from_iter(names);
    names.reverse();
    names
}
