//! Makes a Parquet file of the rows of a batch.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::arrays::{Cell, Misfit, column};
use super::scalars::read_value;
use super::schema::Field;
use crate::connectors::driver::AttemptError;
use crate::connectors::sink::Batch;
use crate::expr::{Value, json};

pub struct Output {
    pub bytes: Vec<u8>,
    pub rows: usize,
}

/// A result or a record.
#[derive(Deserialize)]
struct Item<'a> {
    #[serde(alias = "offset")]
    seq: u64,
    kind: Option<&'a str>,
    #[serde(borrow)]
    window: Option<&'a RawValue>,
    #[serde(borrow, alias = "value")]
    row: Option<&'a RawValue>,
}

impl<'a> Item<'a> {
    fn cell(&self, name: &str) -> Cell<'a> {
        let of_row = self.row.and_then(|row| json::member(row.get(), name));
        let of_window = || json::member(self.window?.get(), name.strip_prefix("window_")?);
        let value = of_row.or_else(of_window).map_or(Value::Null, read_value);
        Cell { item: self.seq, value: Some(value) }
    }
}

/// `None` if the batch has no row.
pub fn encode(batch: &Batch, fields: &[Field]) -> Result<Option<Output>, AttemptError> {
    let mut items: Vec<Item<'_>> = batch.items()?;
    if let Some(Item { seq, .. }) = items.iter().find(|item| item.kind == Some("retract")) {
        return Err(AttemptError::Stop(format!(
            "result {seq} retracts a row, and the sink only appends: use a query whose output is \
             `append`"
        )));
    }
    items.retain(|item| item.row.is_some());
    if items.is_empty() {
        return Ok(None);
    }
    let columns = fields.iter().map(|field| {
        column(field, &items.iter().map(|item| item.cell(&field.name)).collect::<Vec<_>>())
    });
    let (fields, arrays): (Vec<_>, Vec<_>) =
        columns.collect::<Result<_, _>>().map_err(|misfit| refusal(batch, misfit))?;
    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays);
    let bytes = rows.map_err(ParquetError::from).and_then(|rows| write(&rows));
    let bytes =
        bytes.map_err(|error| AttemptError::Stop(format!("no Parquet can be made: {error}")))?;
    Ok(Some(Output { bytes, rows: items.len() }))
}

fn write(rows: &RecordBatch) -> Result<Vec<u8>, ParquetError> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options)?;
    writer.write(rows)?;
    writer.into_inner()
}

fn refusal(batch: &Batch, Misfit { item, why }: Misfit) -> AttemptError {
    let place = match item {
        Some(seq) if batch.has_results => format!("result {seq}"),
        Some(offset) => format!("the record at offset {offset}"),
        None => "a row".to_owned(),
    };
    AttemptError::Stop(format!("{place} does not fit the table: {why}"))
}
