//! The files of events that `send` and `run` read.

mod pipe;

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::pipe::Pipe;
use super::output::{tell, warn};
use crate::event::file::{
    BatchReader, FileBatch, FileError, FileOptions, Flow, LONGEST_EVENT, Regular, Supply,
    label_of_file,
};
use crate::event::{Caller, DecimalMark, Shape};
use crate::server::units;

const MOST_WARNINGS: u64 = 100;
const NDJSON: &str = "application/x-ndjson";
/// More than any server takes.
const DEEPEST_EVENT: usize = 1024;

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// By default, what the file's name or else its content shows
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,

    /// The encoding of files that have no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    charset: Option<String>,

    /// A table's decimal mark. By default, the one that its numbers show
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,

    /// What a CSV cell holds for NULL, besides nothing
    #[arg(long = "null", value_name = "TEXT,...", allow_hyphen_values = true)]
    nulls: Vec<String>,

    /// Leave out the events that cannot be read, with a warning, and go on
    #[arg(long)]
    pub skip_invalid: bool,

    /// The partition of the events that name none
    #[arg(long, value_name = "NAME")]
    pub partition: Option<String>,

    /// About how much JSON makes one request
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = batch_bytes)]
    pub batch_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum InputFormat {
    Json,
    Csv,
    Tsv,
    Records,
    Cloudevents,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

fn batch_bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = units::bytes(text)?;
    (1..=32 << 20).contains(&bytes).then_some(bytes).ok_or("it must be between 1 and 32MiB")
}

impl InputFlags {
    /// How the JSON of a batch is to be read: its shape, and its content type.
    pub fn label(&self) -> (Shape, &'static str) {
        match self.input_format {
            Some(InputFormat::Records) => (Shape::Records, NDJSON),
            Some(InputFormat::Cloudevents) => (Shape::Events, "application/cloudevents-batch+json"),
            _ => (Shape::Events, NDJSON),
        }
    }

    /// All but what a stream's settings and the limits add.
    pub fn options_for(&self, file: &InputFile) -> FileOptions {
        let (shape, of_json) = self.label();
        let label = match self.input_format {
            None => label_of_file(&file.name),
            Some(InputFormat::Csv) => "text/csv",
            Some(InputFormat::Tsv) => "text/tab-separated-values",
            Some(_) => of_json,
        };
        FileOptions {
            shape,
            content_type: self.with_charset(label),
            partition: self.partition.clone(),
            skip_invalid: self.skip_invalid,
            nulls: (!self.nulls.is_empty()).then(|| self.nulls.join(",")),
            decimal: self.decimal.map(|mark| match mark {
                Decimal::Point => DecimalMark::Point,
                Decimal::Comma => DecimalMark::Comma,
            }),
            caller: Caller::Command,
            piece_bytes: self.batch_bytes,
            ..FileOptions::default()
        }
    }

    /// To pass events on as they are, in any envelopes, to a server that has its own limits.
    pub fn options_to_send(&self, file: &InputFile, text_columns: &[String]) -> FileOptions {
        let mut options = self.options_for(file);
        if matches!(self.input_format, Some(InputFormat::Records | InputFormat::Cloudevents)) {
            (options.shape, options.content_type) = (Shape::Events, self.with_charset(NDJSON));
        }
        (options.limits.max_event_bytes, options.limits.max_nesting) =
            (LONGEST_EVENT, DEEPEST_EVENT);
        FileOptions { text_columns: text_columns.to_vec(), ..options }
    }

    /// Whether neither its name nor a flag says that it is JSON.
    pub fn may_be_table(&self, file: &InputFile) -> bool {
        self.options_for(file).content_type.starts_with("text/")
    }

    fn with_charset(&self, label: &str) -> String {
        let charset = self.charset.as_ref().map(|name| format!("; charset={name}"));
        format!("{label}{}", charset.unwrap_or_default())
    }
}

pub struct InputFile {
    pub name: String,
    file: Arc<File>,
    offset: u64,
    /// `None` for a pipe or a terminal, which can be read only once.
    pub bytes: Option<u64>,
}

impl InputFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let opened = || {
            let mut file = match is_stdin {
                true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
                false => File::open(path)?,
            };
            let facts = file.metadata()?;
            if facts.is_dir() {
                return Err(io::Error::other("it is a folder; name the files in it"));
            }
            if file.is_terminal() {
                tell("Reading events from the terminal. End them with Ctrl-D.");
            }
            let offset = if facts.is_file() { file.stream_position()? } else { 0 };
            let bytes = facts.is_file().then(|| facts.len().saturating_sub(offset));
            Ok((Arc::new(file), offset, bytes))
        };
        let (file, offset, bytes) =
            opened().map_err(|cause: io::Error| FileError::new(&name, None, &cause.to_string()))?;
        Ok(Self { name, file, offset, bytes })
    }

    /// Whether `path` leads to this same regular file.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |facts: Metadata| (facts.dev(), facts.ino());
        let own = self.file.metadata().ok().filter(Metadata::is_file).map(identity);
        own.is_some() && own == path.metadata().ok().map(identity)
    }

    /// It moves `bar` by the bytes that it reads.
    pub fn reader(
        &self,
        options: FileOptions,
        bar: &ProgressBar,
    ) -> Result<BatchReader, FileError> {
        let (file, bar) = (Arc::clone(&self.file), bar.clone());
        let supply: Box<dyn Supply> = match self.bytes {
            Some(_) => {
                let regular = Regular::new(file, self.offset..u64::MAX, Flow::Ended);
                Box::new(regular.watched(move |bytes| bar.inc(bytes)))
            }
            None => Box::new(Pipe::new(bar.wrap_read(file))),
        };
        BatchReader::new(&self.name, supply, options)
    }
}

/// It is drawn only if stderr is a terminal, and not over someone's typing.
pub fn progress_bar<'a>(
    activity: &'static str,
    files: impl Iterator<Item = &'a InputFile> + Clone,
) -> ProgressBar {
    if files.clone().any(|input| input.file.is_terminal()) {
        return ProgressBar::hidden();
    }
    let (bar, template) = match files.map(|file| file.bytes).sum() {
        Some(total) => {
            (ProgressBar::new(total), "{prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left{msg}")
        }
        None => (ProgressBar::no_length(), "{prefix} {spinner} {bytes}{msg}"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_prefix(activity).with_finish(ProgressFinish::AndClear)
}

/// Counts the events that were left out, and warns of the first.
#[derive(Default)]
pub struct Skips {
    count: u64,
}

impl Skips {
    pub fn note(&mut self, batch: &FileBatch, bar: &ProgressBar) {
        let room = MOST_WARNINGS.saturating_sub(self.count) as usize;
        for skipped in batch.skipped.iter().take(room) {
            bar.suspend(|| warn(format_args!("skipped {skipped}")));
        }
        self.count += batch.skipped_count;
    }

    /// A sentence to end a summary with, if there is cause.
    pub fn summary(&self) -> String {
        match self.count {
            0 => String::new(),
            count => format!(" Skipped {count} that could not be read."),
        }
    }
}
