//! Prints items as they come: as lines of JSON, as CSV or as a table.

use std::io::{self, BufWriter, Stdout, Write};

use comfy_table::presets::NOTHING;
use comfy_table::{Cell, CellAlignment, ColumnConstraint, Table, Width};

use super::fields::{self, Fields};
use super::{Format, cell};
use crate::base::csv;
use crate::expr::json::{member, members, write_string};

/// Rows wait, up to this many, so that the columns and their widths suit them all.
const MOST_WAITING: usize = 1000;
const GAP: u16 = 2;

pub struct Printer {
    pub format: Format,
    out: BufWriter<Stdout>,
    columns: Vec<String>,
    /// The JSON of each cell, by column. A row may stop short.
    waiting: Vec<Vec<String>>,
    /// One for each column of the header that was printed last.
    widths: Vec<u16>,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let out = BufWriter::with_capacity(64 << 10, io::stdout());
        Self { format, out, columns: Vec::new(), waiting: Vec::new(), widths: Vec::new() }
    }

    /// `json` is on one line.
    pub fn item<'a>(
        &mut self,
        json: &'a str,
        fields: impl FnOnce(&'a str) -> Fields<'a>,
    ) -> io::Result<()> {
        if self.format == Format::Ndjson {
            return self.line(json);
        }
        let mut row = Vec::new();
        for (name, value) in fields(json) {
            let column = self.column(&name, row.len())?;
            row.resize(row.len().max(column + 1), String::new());
            row[column] = value.to_owned();
        }
        self.waiting.push(row);
        if self.waiting.len() >= MOST_WAITING { self.flush() } else { Ok(()) }
    }

    /// An object with a column for each of its fields.
    pub fn row(&mut self, row: &impl serde::Serialize) -> io::Result<()> {
        self.item(&serde_json::to_string(row)?, |row| members(row).collect())
    }

    pub fn result(&mut self, json: &str) -> io::Result<()> {
        // A reset has no columns to head the CSV with, and at the start nothing to undo.
        let is_first = self.format == Format::Csv && self.columns.is_empty();
        if is_first && member(json, "row") == Some("null") {
            return Ok(());
        }
        self.item(json, fields::of_result)
    }

    /// One item by itself. A table has a line for each of its values.
    pub fn details(&mut self, json: &str) -> io::Result<()> {
        if self.format != Format::Table {
            return self.item(json, fields::flattened);
        }
        let rows = fields::flattened(json).into_iter();
        let mut table = plain_table();
        table.add_rows(rows.map(|(name, value)| [cell::printable(&name), cell::for_table(value)]));
        self.write_table(table, 0)
    }

    /// A line of prose, which only a table has.
    pub fn remark(&mut self, text: &str) -> io::Result<()> {
        if self.format != Format::Table {
            return Ok(());
        }
        self.write_waiting()?;
        self.line(&cell::printable(text))
    }

    /// Has the header name a column that the first rows may lack.
    pub fn declare(&mut self, name: &str) -> io::Result<()> {
        self.column(name, 0).map(drop)
    }

    /// What follows gets a header of its own.
    pub fn end_table(&mut self) -> io::Result<()> {
        self.flush()?;
        self.columns.clear();
        self.widths.clear();
        Ok(())
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        self.out.write_all(text.as_bytes())?;
        self.out.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.write_waiting()?;
        self.out.flush()
    }

    /// `likely` is where it is if the row is like those before.
    fn column(&mut self, name: &str, likely: usize) -> io::Result<usize> {
        if self.columns.get(likely).is_some_and(|column| column == name) {
            return Ok(likely);
        }
        if let Some(column) = self.columns.iter().position(|column| column == name) {
            return Ok(column);
        }
        if self.format == Format::Csv && !self.widths.is_empty() {
            let mut quoted = Vec::new();
            write_string(name, &mut quoted);
            return Err(io::Error::other(format!(
                "a row has the field {}, which the CSV header above lacks; have the query select \
                 its columns, or use --format ndjson",
                String::from_utf8_lossy(&quoted)
            )));
        }
        self.columns.push(name.to_owned());
        Ok(self.columns.len() - 1)
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        let mut rows = std::mem::take(&mut self.waiting);
        rows.iter_mut().for_each(|row| row.resize(self.columns.len(), String::new()));
        match self.format {
            _ if rows.is_empty() => Ok(()),
            Format::Csv => self.write_csv(&rows),
            _ => self.write_rows(&rows),
        }
    }

    fn write_csv(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        if self.widths.is_empty() {
            self.widths = vec![0; self.columns.len()];
            let names = Vec::from_iter(self.columns.iter().map(|name| csv::text_cell(name)));
            self.line(&names.join(","))?;
        }
        rows.iter().try_for_each(|row| {
            self.line(&Vec::from_iter(row.iter().map(|json| csv::cell(json))).join(","))
        })
    }

    /// Columns never get narrower. The header is printed again when one is added or widened.
    fn write_rows(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        let aligned = |text: String, json: &str| {
            let side =
                if cell::is_number(json) { CellAlignment::Right } else { CellAlignment::Left };
            Cell::new_owned(text).set_alignment(side)
        };
        let mut table = plain_table();
        let names = self.columns.iter().zip(&rows[0]);
        table.set_header(Vec::from_iter(
            names.map(|(name, json)| aligned(cell::printable(name), json)),
        ));
        for row in rows {
            table.add_row(Vec::from_iter(
                row.iter().map(|json| aligned(cell::for_table(json), json)),
            ));
        }
        let mut widths = table.column_max_content_widths();
        widths.iter_mut().zip(&self.widths).for_each(|(new, old)| *new = (*new).max(*old));
        let at_least =
            |width: &u16| ColumnConstraint::LowerBoundary(Width::Fixed(width.saturating_add(GAP)));
        table.set_constraints(widths.iter().map(at_least));
        let has_header_above = std::mem::replace(&mut self.widths, widths) == self.widths;
        self.write_table(table, has_header_above.into())
    }

    fn write_table(&mut self, mut table: Table, skipped_lines: usize) -> io::Result<()> {
        for column in table.column_iter_mut() {
            column.set_padding((0, GAP));
        }
        table.lines().skip(skipped_lines).try_for_each(|line| self.line(line.trim_end()))
    }
}

/// What was given before an error is still printed.
impl Drop for Printer {
    fn drop(&mut self) {
        self.flush().ok();
    }
}

fn plain_table() -> Table {
    let mut table = Table::new();
    table.load_style(NOTHING);
    table
}
