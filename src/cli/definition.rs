//! Specs and SQL, from a file, from standard input or from the command line itself.

use std::io::{self, Read};
use std::path::Path;

use clap::Args;
use encoding_rs::{Encoding, UTF_8};
use serde_json::{Value, json};

use super::Failure;
use crate::base::wording::json_slip;

/// Far more than a server takes. It stops a file of events that was named by mistake.
const MOST_BYTES: u64 = 16 << 20;

pub struct Text {
    /// For messages.
    origin: String,
    pub text: String,
}

impl Text {
    /// `given` is `-`, a file's name, or the text itself.
    pub fn read(given: &str) -> Result<Self, Failure> {
        let is_text = given.starts_with('{') || given.contains(char::is_whitespace);
        let is_file_name = [".json", ".sql"].iter().any(|ending| given.ends_with(ending));
        if is_text && !is_file_name && !Path::new(given).exists() {
            return Ok(Self { origin: "the argument".to_owned(), text: given.to_owned() });
        }
        match given {
            "-" => Self::decode("standard input", Ok(io::stdin())),
            path => Self::of_file(Path::new(path)),
        }
    }

    pub fn of_file(path: &Path) -> Result<Self, Failure> {
        Self::decode(&path.display().to_string(), std::fs::File::open(path))
    }

    fn decode(origin: &str, file: io::Result<impl Read>) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        let outcome = file.and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if outcome.map_err(|cause| format!("cannot read {origin}: {cause}"))? as u64 > MOST_BYTES {
            return Err(format!("{origin} is too large to be a spec or SQL").into());
        }
        let (encoding, mark_bytes) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let text = (encoding
            .decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..]))
        .ok_or_else(|| format!("{origin} is not {} text; save it as UTF-8", encoding.name()))?;
        Ok(Self { origin: origin.to_owned(), text: text.into_owned() })
    }

    pub fn is_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
    }

    pub fn object(&self) -> Result<Value, Failure> {
        let members = serde_json::from_str(&self.text).map_err(|error| {
            let slip = json_slip(self.text.as_bytes(), &error);
            format!("{} is not one JSON object: {slip}", self.origin)
        })?;
        Ok(Value::Object(members))
    }

    /// Anything but JSON is taken for SQL.
    pub fn query_spec(&self) -> Result<Value, Failure> {
        if self.is_json() { self.object() } else { Ok(json!({"sql": self.text})) }
    }
}

#[derive(Args)]
pub struct TimeFlags {
    /// Sets `time.field`, the field with each event's time
    #[arg(long, value_name = "FIELD")]
    time_field: Option<String>,

    /// Sets `watermark.delay`, such as 10s: how long to wait for events that come out of order
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
}

impl TimeFlags {
    pub fn apply(&self, spec: &mut Value) {
        for (object, name, value) in
            [("time", "field", &self.time_field), ("watermark", "delay", &self.delay)]
        {
            // One of another type stays, to be refused by name.
            if let Some(value) = value
                && let object @ (Value::Null | Value::Object(_)) = &mut spec[object]
            {
                object[name] = value.as_str().into();
            }
        }
    }
}

#[derive(Args)]
pub struct QueryFlags {
    #[command(flatten)]
    time: TimeFlags,

    /// Sets `output`, which rows are emitted
    #[arg(long, value_name = "MODE", value_parser = ["append", "update", "complete"])]
    output: Option<String>,
}

impl QueryFlags {
    pub fn apply(&self, spec: &mut Value) {
        self.time.apply(spec);
        if let Some(output) = &self.output {
            spec["output"] = output.as_str().into();
        }
    }
}

#[derive(Args)]
pub struct PartitionFlags {
    /// The field that names each event's partition
    #[arg(long, value_name = "FIELD")]
    pub partition_field: Option<String>,

    /// The partitions that watermarks wait for from the start
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub partitions: Option<Vec<String>>,
}
