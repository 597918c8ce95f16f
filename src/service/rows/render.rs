//! Present rows as they are served: as JSON, as the results of a snapshot, and as CSV.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Listing;
use crate::base::{Error, csv, json};
use crate::expr::json::members;
use crate::rows::Row;
use crate::runtime::table::render_row;
use crate::service::Service;
use crate::time::ClockTime;

const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];
/// Rows that are whole events can have any number of names between them.
const MOST_COLUMNS: usize = 10_000;

pub fn write_row(row: &Row, out: &mut Vec<u8>) {
    render_row(row.window, row.key.as_deref(), &row.row, out);
    out.pop();
    out.extend_from_slice(if row.is_final { br#","final":true}"# } else { br#","final":false}"# });
}

/// A `snapshot` result, or with no row the `reset` that comes before those.
pub fn write_snapshot_result(
    row: Option<&Row>,
    (listing, now): (&Listing, ClockTime),
    is_last: bool,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(br#"{"seq":"#);
    json::number(listing.seq, out);
    if let Some(row) = row {
        out.extend_from_slice(br#","kind":"snapshot""#);
        let brace = out.len();
        write_row(row, out);
        out[brace] = b',';
        out.pop();
    } else {
        out.extend_from_slice(
            br#","kind":"reset","window":null,"key":null,"row":null,"final":false"#,
        );
    }
    out.extend_from_slice(br#","watermark":"#);
    json::time(listing.watermark, out);
    out.extend_from_slice(br#","processing_time":"#);
    json::time(Some(now.0), out);
    out.extend_from_slice(br#","last_in_batch":"#);
    out.extend_from_slice(if is_last { b"true}" } else { b"false}" });
}

#[derive(Default)]
pub struct CsvColumns {
    names: Vec<String>,
    places: BTreeMap<String, usize>,
    /// Whether rows have members that the plan does not name.
    pub are_open: bool,
}

impl Service {
    /// Those that the query's plan names.
    pub fn csv_columns(&self, name: &str) -> Result<CsvColumns, Error> {
        let query = self.parts()?.catalog.query(name)?;
        let mut columns = CsvColumns { are_open: true, ..CsvColumns::default() };
        if let Ok(checked) = query.checked() {
            let window = WINDOW_COLUMNS.into_iter().filter(|_| checked.has_window);
            window
                .chain(checked.columns.iter().map(|it| &*it.name))
                .try_for_each(|it| columns.add(it))?;
            columns.are_open = checked.has_other_columns;
        }
        Ok(columns)
    }
}

impl CsvColumns {
    fn add(&mut self, name: &str) -> Result<(), Error> {
        if self.places.contains_key(name) {
            return Ok(());
        } else if self.names.len() == MOST_COLUMNS {
            return Err(Error::TooManyColumns(MOST_COLUMNS));
        }
        self.places.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        Ok(())
    }

    pub fn add_those_of(&mut self, rows: &[Row]) -> Result<(), Error> {
        rows.iter().flat_map(|row| members(row.text())).try_for_each(|(name, _)| self.add(&name))
    }

    pub fn write_header(&self, out: &mut Vec<u8>) {
        write_line(self.names.iter().map(|name| csv::text_cell(name).into()), out);
    }

    pub fn write_row(&self, row: &Row, out: &mut Vec<u8>) {
        let mut cells = vec![Cow::Borrowed(""); self.names.len()];
        let bounds = row.window.iter().flat_map(|it| [it.start, it.end]);
        let bounds = WINDOW_COLUMNS.into_iter().zip(bounds);
        let bounds = bounds.map(|(name, time)| (Cow::from(name), Cow::from(time.to_string())));
        for (name, cell) in
            bounds.chain(members(row.text()).map(|(name, it)| (name, csv::cell(it))))
        {
            if let Some(place) = self.places.get(&*name) {
                cells[*place] = cell;
            }
        }
        write_line(cells.into_iter(), out);
    }
}

fn write_line<'a>(cells: impl Iterator<Item = Cow<'a, str>>, out: &mut Vec<u8>) {
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(cell.as_bytes());
    }
    out.push(b'\n');
}
