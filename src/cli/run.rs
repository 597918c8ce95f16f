//! `tidegate run`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use indicatif::ProgressBar;

use super::Failure;
use super::definition::{PartitionFlags, QueryFlags, Text};
use super::input::{InputFile, InputFlags, Skips, progress_bar};
use super::output::{Output, Printer, counted, tell, unless_closed, warn};
use super::serve::allow_all_open_files;
use crate::base::machine::default_memory;
use crate::event::DecodeLimits;
use crate::event::file::{FileBatch, FileError, FileOptions};
use crate::offline::{
    OfflineFile, OfflineOptions, OfflineOutput, OfflineQuery, QueryDefinition, Summary, Timing,
};
use crate::plan::PlanLimits;
use crate::server::units;
use crate::service::FeedKind;
use crate::time::{TimeFormat, Zone};

#[derive(Args)]
#[command(after_help = "Examples:\n  \
    tidegate run 'SELECT page, count(*) AS n FROM clicks GROUP BY page' clicks.csv\n  \
    tidegate run unpaid.json orders=monday.ndjson payments=bank.csv --arrival-field received")]
pub struct RunCommand {
    /// A JSON spec or SQL: the text itself, or a file
    query: String,

    /// Events. Where the query reads several streams, STREAM=FILE, or a file named as its stream
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,

    /// Let watermarks move as they would on a server that got the files in this order, so that events can be late
    #[arg(long)]
    replay_arrival: bool,

    /// Take a pipe as a file: no event is late, and windows close when it ends
    #[arg(long, conflicts_with_all = ["replay_arrival", "arrival_field"])]
    backfill: bool,

    /// Replay arrival by this field, which says when each event arrived
    #[arg(long, value_name = "FIELD")]
    arrival_field: Option<String>,

    /// How that field is written, as for `time.format`
    #[arg(long, value_name = "FORMAT", default_value = "auto", requires = "arrival_field")]
    arrival_format: String,

    /// Write the rejected events to this file, as NDJSON
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,

    #[command(flatten)]
    flags: QueryFlags,

    #[command(flatten)]
    partitions: PartitionFlags,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    limits: RunLimits,
}

/// With a server's defaults.
#[derive(Args)]
#[command(next_help_heading = "Limits", about = None, long_about = None)]
struct RunLimits {
    /// Memory. State beyond it pages to the temporary folder [default: half of the machine's or the container's]
    #[arg(long, env = "TIDEGATE_MEMORY", value_name = "SIZE", value_parser = units::bytes::<u64>)]
    memory: Option<u64>,

    /// The query's state, in memory and on disk [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes::<u64>)]
    max_state_bytes: Option<u64>,

    /// One event
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = units::bytes::<usize>)]
    max_event_bytes: usize,

    /// Objects and arrays within each other
    #[arg(long, value_name = "N", default_value = "64", value_parser = value_parser!(u16).range(1..=256))]
    max_nesting: u16,

    /// A window's size over its slide
    #[arg(long, value_name = "N", default_value_t = PlanLimits::default().max_windows_per_event)]
    max_windows_per_event: u64,
}

impl RunLimits {
    fn on_events(&self) -> DecodeLimits {
        let (max_event_bytes, max_nesting) = (self.max_event_bytes, self.max_nesting.into());
        DecodeLimits { max_event_bytes, max_nesting, ..DecodeLimits::default() }
    }
}

struct Terminal {
    printer: Printer,
    rejects: Option<(PathBuf, BufWriter<File>)>,
    skips: Skips,
    bar: ProgressBar,
}

impl RunCommand {
    pub fn run(self) -> Result<(), Failure> {
        allow_all_open_files();
        let query = self.compile()?;
        query.warnings.iter().for_each(warn);
        let inputs = self.open_files(&query.stream_names())?;
        let options = self.options(inputs.iter().any(|(_, file)| file.bytes.is_none()))?;
        // A bar would run through results that go to the same screen.
        let bar = match io::stdout().is_terminal() {
            true => ProgressBar::hidden(),
            false => progress_bar("Reading", inputs.iter().map(|(_, file)| file)),
        };
        let files = inputs.iter().map(|(stream, file)| {
            let options =
                FileOptions { limits: self.limits.on_events(), ..self.input.options_for(file) };
            let reader = file.reader(query.options_for(*stream, options), &bar)?;
            Ok(OfflineFile { stream: *stream, reader })
        });
        let files = files.collect::<Result<_, FileError>>()?;
        let rejects =
            self.rejects.as_deref().map(|path| create(path, &self.query, &inputs)).transpose()?;
        let mut terminal =
            Terminal { printer: self.output.printer(), rejects, skips: Skips::default(), bar };
        let outcome = query.run(files, &options, &mut terminal);
        terminal.bar.finish_and_clear();
        unless_closed(outcome.map_err(Failure::from).and_then(|summary| {
            terminal.flush()?;
            summarize(&summary, &terminal.skips);
            if summary.counts.late > 0 && !self.replay_arrival && self.arrival_field.is_none() {
                tell("A pipe is read as live traffic. With --backfill, no event is late.");
            }
            Ok(())
        }))
    }

    fn compile(&self) -> Result<OfflineQuery, Failure> {
        if self.query == "-" && self.files.iter().any(|file| file == Path::new("-")) {
            return Err("the query and the events cannot both come from standard input".into());
        }
        let text = Text::read(&self.query)?;
        let mut definition = QueryDefinition {
            spec: text.query_spec()?,
            is_script: !text.is_json(),
            partitions: self.partitions.partitions.clone(),
            partition_field: self.partitions.partition_field.clone(),
        };
        self.flags.apply(&mut definition.spec);
        let limits = PlanLimits { max_windows_per_event: self.limits.max_windows_per_event };
        Ok(OfflineQuery::compile(&definition, &limits)?)
    }

    /// Each with its stream's place among `streams`.
    fn open_files(&self, streams: &[String]) -> Result<Vec<(usize, InputFile)>, Failure> {
        let mut files = Vec::new();
        for argument in &self.files {
            let (stream, path) = assign(argument, streams).ok_or_else(|| {
                let (argument, streams) = (argument.display(), streams.join("`, `"));
                format!(
                    "`{argument}` names none of the streams `{streams}`; give it as STREAM=FILE"
                )
            })?;
            files.push((stream, InputFile::open(path)?));
        }
        match (0..streams.len()).find(|stream| files.iter().all(|(other, _)| other != stream)) {
            Some(stream) => {
                Err(format!("no file holds the stream `{0}`; add {0}=FILE", streams[stream]).into())
            }
            None => Ok(files),
        }
    }

    fn options(&self, has_pipe: bool) -> Result<OfflineOptions, Failure> {
        let timing = match &self.arrival_field {
            Some(name) => {
                let format = TimeFormat::new(&self.arrival_format, Zone::utc())
                    .map_err(|cause| format!("--arrival-format: {cause}"))?;
                Timing::Field { name: name.clone(), format }
            }
            None if has_pipe => Timing::Running,
            None => Timing::Still,
        };
        let is_unordered = matches!(timing, Timing::Still) && !self.replay_arrival;
        Ok(OfflineOptions {
            is_backfill: self.backfill || is_unordered,
            timing,
            batch_bytes: self.input.batch_bytes,
            memory: self.limits.memory.unwrap_or_else(default_memory),
            max_state_bytes: self.limits.max_state_bytes.unwrap_or(u64::MAX),
        })
    }
}

/// The stream that an argument is for, and its file.
fn assign<'a>(argument: &'a Path, streams: &[String]) -> Option<(usize, &'a Path)> {
    let place = |name: &str| streams.iter().position(|stream| stream == name);
    if let Some((name, path)) = argument.to_str().and_then(|text| text.split_once('='))
        && !argument.exists()
        && !name.contains('/')
    {
        return Some((place(name)?, Path::new(path)));
    }
    if streams.len() == 1 {
        return Some((0, argument));
    }
    let name = argument.file_name()?.to_str()?;
    let mut stems = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
    Some((place(name).or_else(|| stems.find_map(place))?, argument))
}

fn create(
    path: &Path,
    query: &str,
    inputs: &[(usize, InputFile)],
) -> Result<(PathBuf, BufWriter<File>), Failure> {
    if inputs.iter().any(|(_, input)| input.is_at(path)) {
        return Err(format!("--rejects would overwrite the events in {}", path.display()).into());
    }
    // A named pipe would block if it were opened again.
    let may_be_file = (query == "-" && !io::stdin().is_terminal()) || Path::new(query).is_file();
    if may_be_file && InputFile::open(Path::new(query)).is_ok_and(|file| file.is_at(path)) {
        return Err(format!("--rejects would overwrite the query in {}", path.display()).into());
    }
    let file = File::create(path).map_err(|cause| cannot_write(path, &cause))?;
    Ok((path.to_owned(), BufWriter::new(file)))
}

fn cannot_write(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("cannot write {}: {cause}", path.display()))
}

impl OfflineOutput for Terminal {
    fn item(&mut self, kind: FeedKind, json: &[u8]) -> io::Result<()> {
        let json = str::from_utf8(json).map_err(io::Error::other)?;
        match (kind, &mut self.rejects) {
            (FeedKind::Results, _) => self.printer.result(json),
            (FeedKind::Rejects, Some((path, file))) => {
                writeln!(file, "{json}").map_err(|cause| cannot_write(path, &cause))
            }
            (FeedKind::Rejects, None) => Ok(()),
        }
    }

    fn batch(&mut self, batch: &FileBatch) -> io::Result<()> {
        self.skips.note(batch, &self.bar);
        Ok(())
    }

    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.bar.suspend(|| warn(text));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some((path, file)) = &mut self.rejects {
            file.flush().map_err(|cause| cannot_write(path, &cause))?;
        }
        self.printer.flush()
    }
}

fn summarize(Summary { counts, examples }: &Summary, skips: &Skips) {
    let reasons = [
        (counts.late, "late"),
        (counts.future, "future"),
        (counts.bad_time, "bad_time"),
        (counts.bad_value, "bad_value"),
    ];
    let reasons = reasons.iter().filter(|(count, _)| *count > 0);
    let reasons = Vec::from_iter(reasons.map(|(count, reason)| format!("{count} {reason}")));
    examples.iter().for_each(|example| warn(format_args!("rejected {example}")));
    tell(format_args!(
        "Read {}: {} counted, {} filtered, {}, {} rejected{}.{}",
        counted(counts.read, "event"),
        counts.counted,
        counts.filtered,
        counted(counts.duplicates, "duplicate"),
        counts.rejected,
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        skips.summary(),
    ));
}
