//! Turns one data file of a table into pieces of events.

use std::io;

use bytes::Bytes;

use super::actions::Add;
use super::batches::{Batches, Unread};
use super::rows::{Constants, RowWriter};
use super::scalars::partition_value;
use super::schema::Field;
use super::table::{Table, relative_path};
use crate::connectors::driver::AttemptError;
use crate::event::{DecodeLimits, DecodeOptions, Events, decode_request};
use crate::expr::json::equal_ignoring_case;
use crate::service::BadRecord;

const PIECE_BYTES: usize = 1 << 20;
const MOST_UNREADABLE_ROWS: usize = 4096;

/// How the rows of a version's files are read.
pub struct Layout {
    pub fields: Vec<Field>,
    pub partition_columns: Vec<String>,
}

pub struct DataFile<'a> {
    table: &'a Table<'a>,
    path: String,
    fields: &'a [Field],
    constants: Constants,
    batches: Result<Batches, Option<Unread>>,
    /// Whether what is missing of it is set aside rather than waited for.
    is_given_up: bool,
    /// Counted from 0.
    pub next_row: u64,
}

#[derive(Default)]
pub struct FilePiece {
    pub events: Events,
    /// The row of each event.
    pub rows: Vec<u64>,
    pub unreadable: Vec<BadRecord>,
    pub is_last: bool,
}

impl<'a> DataFile<'a> {
    pub fn open(
        table: &'a Table<'a>,
        add: &Add,
        layout: &'a Layout,
        next_row: u64,
        skipped_files: &[String],
    ) -> Result<Self, AttemptError> {
        let path = relative_path(&add.path)
            .ok_or_else(|| refusal(&add.path, "it is not a path within the table's folder"))?;
        if add.deletion_vector.is_some() {
            return Err(refusal(&path, "it uses the table feature `deletionVectors`"));
        }
        let constants = constants(add, layout).map_err(|why| refusal(&path, &why))?;
        let failed = |error: io::Error| table.trouble(&format!("read `{path}` in"), error);
        let batches = match table.data_file(&path).map_err(failed)? {
            None => {
                Err(Unread::Damaged("it is missing, as before a copy or after a VACUUM".into()))
            }
            Some(file) => match file.metadata().map_err(failed)?.len() {
                size if size < add.size => {
                    Err(Unread::Damaged(format!("it has {size} of {} bytes", add.size)))
                }
                _ => Batches::open(file, None, next_row),
            },
        };
        let (batches, is_given_up) = (batches.map_err(Some), skipped_files.contains(&path));
        Ok(Self { table, path, fields: &layout.fields, constants, batches, is_given_up, next_row })
    }

    pub fn place_of(&self, row: u64) -> String {
        format!("{}, row {}", self.path, row + 1)
    }

    pub fn next_piece(&mut self, options: DecodeOptions<'_>) -> Result<FilePiece, AttemptError> {
        let (mut piece, mut text) = (FilePiece::default(), Vec::new());
        while !piece.is_last
            && text.len() < PIECE_BYTES
            && piece.unreadable.len() < MOST_UNREADABLE_ROWS
        {
            self.read_batch(&mut piece, &mut text, options.limits.max_event_bytes)?;
        }
        if !text.is_empty() {
            // The limit on a request's body is not one on a table.
            let limits = DecodeLimits { max_body_bytes: text.len(), ..options.limits };
            let content_type = Some("application/json; charset=utf-8");
            let (text, options) =
                (Bytes::from(text), DecodeOptions { limits, content_type, ..options });
            piece.events = match decode_request(text.clone(), &options) {
                Ok(decoded) => decoded.events,
                Err(_) => self.decode_each(&text, &options, &mut piece)?,
            };
        }
        Ok(piece)
    }

    /// Sets aside the rows that no event may be, such as one that nests too deep.
    fn decode_each(
        &self,
        text: &[u8],
        options: &DecodeOptions<'_>,
        piece: &mut FilePiece,
    ) -> Result<Events, AttemptError> {
        let (mut kept, rows) = (Vec::new(), std::mem::take(&mut piece.rows));
        for (line, row) in text.split_inclusive(|byte| *byte == b'\n').zip(rows) {
            let Err(error) = decode_request(line.to_vec(), options) else {
                kept.extend_from_slice(line);
                piece.rows.push(row);
                continue;
            };
            let (place, detail) = (self.place_of(row), error.without_line());
            piece.unreadable.push(BadRecord { place, detail, record: Some(excerpt(line)) });
        }
        if kept.is_empty() {
            return Ok(Events::default());
        }
        let decoded = decode_request(kept, options);
        Ok(decoded.map_err(|error| refusal(&self.path, &error.to_string()))?.events)
    }

    fn read_batch(
        &mut self,
        piece: &mut FilePiece,
        text: &mut Vec<u8>,
        most_bytes: usize,
    ) -> Result<(), AttemptError> {
        let batch = match &mut self.batches {
            Ok(batches) => batches.read(),
            Err(unread) => unread.take().map_or(Ok(None), Err),
        };
        let batch = match batch {
            Ok(Some(batch)) => batch,
            ending => return self.end(piece, ending.err()),
        };
        let writer = RowWriter::new(self.fields, &batch, &self.constants)
            .map_err(|why| refusal(&self.path, &why))?;
        for (index, row) in (0..batch.num_rows()).zip(self.next_row..) {
            let start = text.len();
            let (detail, record) = match writer.write(index, text) {
                Ok(()) if text.len() - start <= most_bytes => {
                    text.push(b'\n');
                    piece.rows.push(row);
                    continue;
                }
                Ok(()) => (
                    format!(
                        "the row is over the limit of {most_bytes} bytes; raise --max-event-bytes"
                    ),
                    Some(excerpt(&text[start..])),
                ),
                Err(why) => (why, None),
            };
            text.truncate(start);
            piece.unreadable.push(BadRecord { place: self.place_of(row), detail, record });
        }
        self.next_row += batch.num_rows() as u64;
        Ok(())
    }

    fn end(&self, piece: &mut FilePiece, unread: Option<Unread>) -> Result<(), AttemptError> {
        piece.is_last = true;
        match unread {
            None => Ok(()),
            Some(Unread::Unsupported(why)) => Err(refusal(&self.path, &why)),
            Some(Unread::Disk(cause)) => Err(self
                .table
                .trouble(&format!("read `{}` in", self.path), io::Error::other(cause))),
            // A copy can have its full size before it has its bytes, and then looks damaged.
            Some(Unread::Damaged(cause)) if !self.is_given_up => Err(AttemptError::retry(format!(
                "the table's file `{}` is waited for, since it is not whole: {cause}. If it will \
                 not be put right, list it in `skip_files`",
                self.path
            ))),
            Some(Unread::Damaged(cause)) => {
                let place = format!("{}, from row {} on", self.path, self.next_row + 1);
                let detail = format!("the file is in `skip_files`, and is not whole: {cause}");
                piece.unreadable.push(BadRecord { place, detail, record: None });
                Ok(())
            }
        }
    }
}

fn excerpt(row: &[u8]) -> String {
    BadRecord::excerpt(&String::from_utf8_lossy(row.trim_ascii_end()), 1)
}

fn constants(add: &Add, layout: &Layout) -> Result<Constants, String> {
    let constant = |column: &String| -> Result<(String, Vec<u8>), String> {
        let field = layout.fields.iter().find(|field| equal_ignoring_case(&field.name, column));
        let Field { name, kind, .. } =
            field.ok_or_else(|| format!("the partition column `{column}` is not in the schema"))?;
        let mut values = add.partition_values.iter().flatten();
        let text = values.find(|(key, _)| equal_ignoring_case(key, column));
        let text = text.and_then(|(_, text)| text.as_deref()).unwrap_or_default();
        let value = partition_value(text, kind).ok_or_else(|| {
            format!("the partition value {text:?} of `{name}` cannot be read as {kind}")
        })?;
        Ok((name.clone(), value))
    };
    layout.partition_columns.iter().map(constant).collect()
}

fn refusal(path: &str, why: &str) -> AttemptError {
    AttemptError::Stop(format!("the table's file `{path}` cannot be read: {why}"))
}
