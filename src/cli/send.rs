//! `tidegate send`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::Failure;
use super::connection::{Connection, describe};
use super::input::{InputFile, InputFlags, Skips, progress_bar};
use super::output::{counted, tell, warn};
use super::rejected::{Baseline, Offsets};
use super::repair::repair;
use super::serve::allow_all_open_files;
use crate::client::{AppendBody, Client, ClientError};
use crate::event::Shape;
use crate::event::file::{BatchReader, FileBatch, FileError};
use crate::outbound::Backoff;
use crate::server::units;
use crate::wire::{Appended, RepairRequest, TextColumns};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
/// It leaves room for a batch's number in what a server takes.
const LONGEST_KEY: usize = 200;

#[derive(Args)]
#[command(after_help = "Examples:\n  tidegate send clicks monday.csv tuesday.ndjson.gz\n  \
                        tail -f app.log | tidegate send logs --skip-invalid")]
pub struct Send {
    /// It is created if it is new
    stream: String,

    /// JSON, NDJSON, CSV or TSV, plain or compressed. `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,

    /// The events are history: they neither move nor hold any watermark
    #[arg(long)]
    backfill: bool,

    /// Then repair each query that found some of them late, and wait for that
    #[arg(long)]
    repair: bool,

    /// With the same key, the same command stores nothing twice for 24 hours
    #[arg(long, value_name = "KEY", value_parser = idempotency_key)]
    idempotency_key: Option<String>,

    /// How long to keep trying one batch while the server is away or busy
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = units::timeout)]
    retry_for: Duration,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    input: InputFlags,
}

/// It travels in a header.
fn idempotency_key(text: &str) -> Result<String, String> {
    let is_printable = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if is_printable && (1..=LONGEST_KEY).contains(&text.len()) {
        return Ok(text.to_owned());
    }
    Err(format!("give 1 to {LONGEST_KEY} printable ASCII characters"))
}

/// What has been stored so far.
#[derive(Default)]
struct Sent {
    events: u64,
    /// The file and line of the last event.
    last: Option<String>,
    skips: Skips,
    offsets: Offsets,
    /// Whether a batch may have been stored without an answer.
    is_in_doubt: bool,
}

impl Send {
    pub fn run(self) -> Result<(), Failure> {
        allow_all_open_files();
        let files: Vec<_> =
            self.files.iter().map(|path| InputFile::open(path)).collect::<Result<_, _>>()?;
        let key = self.key_for(&files)?;
        self.connection.run(async |client| {
            let mut tally = Sent::default();
            let outcome = async {
                let texts = self.text_columns(client, &files).await.map_err(|it| describe(&it))?;
                self.check(&files, &texts)?;
                // Under a key of the user's, the events may have been stored long ago.
                let baseline = match self.idempotency_key {
                    None => Baseline::take(client).await,
                    Some(_) => Baseline::default(),
                };
                self.send_files(client, &files, &texts, &key, &mut tally).await.map(|()| baseline)
            };
            let outcome = outcome.await;
            let sent = format!("Sent {} to `{}`", counted(tally.events, "event"), self.stream);
            let failure = match outcome {
                Ok(baseline) => {
                    tell(format_args!("{sent}.{}", tally.skips.summary()));
                    return self.follow_up(client, &baseline, &tally).await;
                }
                Err(failure) => failure,
            };
            let last = tally.last.map(|last| format!(", the last from {last}")).unwrap_or_default();
            let doubt =
                if tally.is_in_doubt { " The next batch may also have been stored." } else { "" };
            Err(format!("{failure}\n{sent}{last}.{doubt}").into())
        })
    }

    /// Tells what each query rejected, and how to bring in the events that were late.
    async fn follow_up(
        &self,
        client: &Client,
        baseline: &Baseline,
        sent: &Sent,
    ) -> Result<(), Failure> {
        if sent.events == 0 {
            return Ok(());
        }
        for query in baseline.report(client, (&self.stream, &sent.offsets), self.retry_for).await {
            if self.repair {
                repair(client, &query, &RepairRequest::default()).await?;
            } else {
                tell(format_args!("To count the late ones, run: tidegate repair {query}"));
            }
        }
        Ok(())
    }

    fn key_for(&self, files: &[InputFile]) -> Result<String, Failure> {
        let pipe = files.iter().find(|file| file.bytes.is_none());
        match (&self.idempotency_key, pipe) {
            (Some(_), Some(pipe)) => Err(format!(
                "--idempotency-key needs regular files, since {} may be cut into other batches \
                 next time; save it as a file",
                pipe.name
            )
            .into()),
            (Some(key), None) => Ok(key.clone()),
            (None, _) => Ok(Uuid::new_v4().simple().to_string()),
        }
    }

    /// Tables become JSON here, so it takes the stream's word on which cells are text.
    async fn text_columns(
        &self,
        client: &Client,
        files: &[InputFile],
    ) -> Result<Vec<String>, ClientError> {
        if !files.iter().any(|file| self.input.may_be_table(file)) {
            return Ok(Vec::new());
        }
        let path = ["streams", &self.stream, "text-columns"];
        let ask = async || client.get::<TextColumns>(&path).await;
        Ok(self.persist(ask, &ProgressBar::hidden()).await?.text_columns)
    }

    /// Reads the regular files through, so that one with a bad line can be mended and sent again.
    fn check(&self, files: &[InputFile], text_columns: &[String]) -> Result<(), FileError> {
        let regular = files.iter().filter(|file| file.bytes.is_some());
        let bar = progress_bar("Checking", regular.clone());
        for file in regular {
            let mut reader = file.reader(self.input.options_to_send(file, text_columns), &bar)?;
            while reader.next_batch()?.is_some() {}
        }
        Ok(())
    }

    /// One request at a time, since the order of events decides which are late.
    async fn send_files(
        &self,
        client: &Client,
        files: &[InputFile],
        text_columns: &[String],
        key: &str,
        tally: &mut Sent,
    ) -> Result<(), Failure> {
        let bar = progress_bar("Sending", files.iter());
        let readers = files
            .iter()
            .map(|file| file.reader(self.input.options_to_send(file, text_columns), &bar));
        let mut batches = read_ahead(readers.collect::<Result<_, _>>()?);
        let sending = async {
            let mut number = 0_u64;
            while let Some(batch) = batches.recv().await {
                number += 1;
                self.send_batch(client, batch?, format!("{key}:{number}"), tally, &bar).await?;
                bar.set_message(format!(", {}", counted(tally.events, "event")));
            }
            if tally.last.is_none() {
                // Even with no events the stream is created, and a wrong address or token is told.
                let none = FileBatch { body: b"[]".into(), ..FileBatch::default() };
                self.post(client, &none, &format!("{key}:0"), tally, &bar)
                    .await
                    .map_err(|it| describe(&it))?;
            }
            Ok(())
        };
        let outcome = sending.await;
        bar.finish_and_clear();
        outcome
    }

    /// A batch that is too large for the server goes in halves.
    async fn send_batch(
        &self,
        client: &Client,
        batch: FileBatch,
        key: String,
        tally: &mut Sent,
        bar: &ProgressBar,
    ) -> Result<(), Failure> {
        let mut parts = vec![(batch, key)];
        while let Some((mut batch, key)) = parts.pop() {
            if let Some(&line) = batch.lines.last() {
                let appended = match self.post(client, &batch, &key, tally, bar).await {
                    Ok(appended) => appended,
                    Err(error) => {
                        let is_large =
                            error.problem().is_some_and(|it| it.code == "body_too_large");
                        let rest = is_large.then(|| batch.split()).flatten();
                        let rest = rest.ok_or_else(|| locate(&error, &batch))?;
                        parts.extend([(rest, format!("{key}b")), (batch, format!("{key}a"))]);
                        continue;
                    }
                };
                tally.events += appended.accepted;
                tally.offsets.add(&appended);
                tally.last = Some(format!("{}, line {line}", batch.file));
                let skipped = appended.skipped.iter().map(|it| (it.line, it.detail.as_str()));
                batch.note_skipped(skipped, appended.skipped_count.unwrap_or(0));
            }
            tally.skips.note(&batch, bar);
        }
        Ok(())
    }

    async fn post(
        &self,
        client: &Client,
        batch: &FileBatch,
        key: &str,
        tally: &mut Sent,
        bar: &ProgressBar,
    ) -> Result<Appended, ClientError> {
        let (shape, content_type) = self.input.label();
        let how = AppendBody {
            route: if shape == Shape::Records { "records" } else { "events" },
            content_type,
            partition: self.input.partition.as_deref(),
            skip_invalid: self.input.skip_invalid,
            is_backfill: self.backfill,
        };
        let append = async || {
            let outcome = client.append_body(&self.stream, batch.body.clone(), how, key).await;
            tally.is_in_doubt = outcome.as_ref().is_err_and(|error| {
                tally.is_in_doubt || (error.is_transient() && error.may_have_been_served())
            });
            outcome
        };
        self.persist(append, bar).await
    }

    /// Tries again while the server is away or busy.
    async fn persist<T>(
        &self,
        mut request: impl AsyncFnMut() -> Result<T, ClientError>,
        bar: &ProgressBar,
    ) -> Result<T, ClientError> {
        let (mut deadline, mut failures) = (None, 0);
        loop {
            let error = match request().await {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            let deadline = *deadline.get_or_insert_with(|| {
                bar.suspend(|| warn(format_args!("trying again: {}", describe(&error))));
                Instant::now() + self.retry_for
            });
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(error);
            };
            tokio::time::sleep(left.min(BACKOFF.after(failures))).await;
            failures += 1;
        }
    }
}

/// Reads the next batch while one is under way.
fn read_ahead(readers: Vec<BatchReader>) -> mpsc::Receiver<Result<FileBatch, FileError>> {
    let (sender, batches) = mpsc::channel(1);
    std::thread::spawn(move || {
        for mut reader in readers {
            while let Some(batch) = reader.next_batch().transpose() {
                let batch = batch.map(|(events, mut batch)| {
                    batch.fill(&events);
                    batch
                });
                let is_empty =
                    batch.as_ref().is_ok_and(|it| it.lines.is_empty() && it.skipped_count == 0);
                if !is_empty && sender.blocking_send(batch).is_err() {
                    return;
                }
            }
        }
    });
    batches
}

/// Names the file and the line, if it is an event that the server refused.
fn locate(error: &ClientError, batch: &FileBatch) -> Failure {
    match error.problem().map(|problem| problem.code.as_str()) {
        Some("idempotency_key_reused") => {
            "this --idempotency-key was used for other events or flags; choose another".into()
        }
        Some("body_too_large") => batch.locate(&format!("line 1: {error}")).into(),
        Some(
            "bad_event"
            | "event_too_large"
            | "event_too_deep"
            | "column_type"
            | "timestamp_out_of_bounds",
        ) => batch.locate(&error.to_string()).into(),
        _ => describe(error).into(),
    }
}
