//! Reads the files that a table has at first, and then those that each commit appends.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Add, Effect, operation};
use super::data_file::{DataFile, FilePiece, Layout};
use super::history;
use super::log::{self, Commit, Files, Head, Listing};
use super::protocol::check_reading;
use super::table::Table;
use crate::connectors::Environment;
use crate::connectors::driver::{Attempt, AttemptError};
use crate::connectors::kinds::SourceKind;
use crate::connectors::root::RootedPath;
use crate::connectors::source::{OpenSource, Outcome, Source};
use crate::event::DecodeOptions;
use crate::plan::Options;
use crate::service::{Appender, SourceBatch};
use crate::wire::SourceSettings;

pub const SOURCE: SourceKind = SourceKind {
    fields: &[
        "path",
        "max_files_per_trigger",
        "max_bytes_per_trigger",
        "partition",
        "starting_version",
        "ignore_deletes",
        "skip_change_commits",
        "skip_files",
    ],
    configure,
};

const DEFAULT_FILES_PER_TRIGGER: u64 = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The position's only key.
const KEY: &str = "next";
const START_ANEW: &str = "delete the source and create it anew";

/// The next row to read. It is stored, so the order of a version's files must never change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct NextRow {
    /// The id in the table's metadata.
    table: String,
    version: u64,
    /// Whether the files are all that the version has, rather than those that its commit adds.
    snapshot: bool,
    index: usize,
    row: u64,
}

struct DeltaSource {
    path: RootedPath,
    rules: Rules,
    /// `None` until the table has been found.
    place: Option<NextRow>,
    reader: Option<Reader>,
    lag: Option<u64>,
}

struct Rules {
    files_per_trigger: u64,
    bytes_per_trigger: u64,
    partition: Option<String>,
    starting_version: Option<u64>,
    ignores_deletes: bool,
    skips_changes: bool,
    skipped_files: Vec<String>,
}

/// What is known of the log at the source's place.
struct Reader {
    place: NextRow,
    head: Head,
    layout: Layout,
    /// The newest version that has been seen.
    latest: u64,
    /// Those of the place's version, once they are known.
    files: Option<Vec<Add>>,
}

/// One trigger.
struct Read<'a> {
    table: &'a Table<'a>,
    rules: &'a Rules,
    attempt: &'a Attempt<'a>,
    stream: &'a mut Appender,
    files: u64,
    bytes: u64,
}

fn configure(
    settings: &SourceSettings,
    environment: &Environment,
    options: &mut Options<'_>,
) -> Option<OpenSource> {
    let files = options.positive("max_files_per_trigger", settings.max_files_per_trigger);
    let bytes = options.positive("max_bytes_per_trigger", settings.max_bytes_per_trigger);
    let skips_changes = settings.skip_change_commits == Some(true);
    let rules = Rules {
        files_per_trigger: files.unwrap_or(DEFAULT_FILES_PER_TRIGGER),
        bytes_per_trigger: bytes.unwrap_or(u64::MAX),
        partition: settings.partition.clone(),
        starting_version: settings.starting_version,
        ignores_deletes: settings.ignore_deletes.unwrap_or(skips_changes),
        skips_changes,
        skipped_files: settings.skip_files.clone().unwrap_or_default(),
    };
    let path = RootedPath::check(&settings.path, environment, options)?;
    Some(Box::new(move |_, position| {
        let place = position.get(KEY).map(|text| serde_json::from_str(text)).transpose();
        let place =
            place.map_err(|_| AttemptError::Stop("its position cannot be read".to_owned()))?;
        Ok(Box::new(DeltaSource { path, rules, place, reader: None, lag: None }))
    }))
}

impl Source for DeltaSource {
    fn read(
        &mut self,
        attempt: &Attempt<'_>,
        stream: &mut Appender,
    ) -> Result<Outcome, AttemptError> {
        let table = Table::open(&self.path, false)?;
        let mut reader = match self.reader.take() {
            Some(reader) if reader.head.is_in(&table)? => reader,
            _ => Reader::locate(&table, self.place.as_ref(), self.rules.starting_version)?,
        };
        let start = reader.place.clone();
        let mut read =
            Read { table: &table, rules: &self.rules, attempt, stream, files: 0, bytes: 0 };
        let outcome = read.run(&mut reader);
        self.lag = Some(reader.count_unread_commits(&table)?);
        let outcome = match outcome {
            Err(trouble @ AttemptError::Retry { .. }) => return Err(trouble),
            outcome => outcome,
        };
        let end = self.place.insert(reader.place.clone());
        if *end != start {
            // What was read is reported first. The next trigger stops at the same place.
            self.reader = outcome.is_ok().then_some(reader);
            let Read { files, bytes, .. } = read;
            return Ok(Outcome::Read { start: start.shown(), end: end.shown(), files, bytes });
        }
        outcome?;
        // A commit after a missing one is a race or a hole in the log, and `locate` tells which.
        let is_caught_up = log::stamp(&table, end.version + 1)?.is_none();
        self.reader = is_caught_up.then_some(reader);
        Ok(Outcome::Nothing { is_caught_up, look_again_in: POLL_INTERVAL })
    }

    fn lag(&self) -> Option<u64> {
        self.lag
    }
}

impl NextRow {
    fn shown(&self) -> Value {
        json!({"version": self.version, "index": self.index, "snapshot": self.snapshot})
    }

    /// The start of the file after this one, of the `count` that its version has.
    fn after_file(&self, count: usize) -> Self {
        if self.index + 1 < count {
            return Self { index: self.index + 1, row: 0, ..self.clone() };
        }
        Self { table: self.table.clone(), version: self.version + 1, ..Self::default() }
    }
}

impl Reader {
    fn locate(
        table: &Table<'_>,
        stored: Option<&NextRow>,
        starting_version: Option<u64>,
    ) -> Result<Self, AttemptError> {
        let listing = Listing::of(table)?;
        let latest =
            listing.latest.ok_or_else(|| AttemptError::retry("the table has no commit yet"))?;
        let mut place = stored.cloned().unwrap_or_else(|| NextRow {
            version: starting_version.unwrap_or(latest),
            snapshot: starting_version.is_none(),
            ..NextRow::default()
        });
        let version = place.version;
        let has_begun = place.snapshot || place.index > 0 || place.row > 0;
        if version > latest + u64::from(!has_begun) {
            let cause = format!("the table ends at version {latest}, before version {version}");
            return Err(match stored {
                None => AttemptError::retry(format!("{cause}, which is the `starting_version`")),
                Some(_) => AttemptError::Stop(format!("{cause}, which is next: {START_ANEW}")),
            });
        }
        let mut files = place.snapshot.then(Files::new);
        let head = Head::replay(table, &listing, version.min(latest), files.as_mut())?;
        let needs_commit = !place.snapshot && version <= latest;
        let head = head.filter(|head| head.stamp.is_some() || !needs_commit).ok_or_else(|| {
            AttemptError::Stop(format!(
                "the table's log no longer has version {version}: {START_ANEW}, with a later \
                 `starting_version` or with none"
            ))
        })?;
        if stored.is_none() {
            if place.snapshot && history::undoes_compaction(table, &head)? {
                return Self::locate(table, None, Some(0));
            }
            place.table.clone_from(&head.metadata.id);
        }
        let files = files.map(|files| {
            let mut files: Vec<Add> = files.into_values().collect();
            files.sort_by_key(|add| add.modification_time);
            files
        });
        Ok(Self { layout: layout(&head, &place)?, place, head, latest, files })
    }

    fn count_unread_commits(&mut self, table: &Table<'_>) -> Result<u64, AttemptError> {
        self.latest = self.latest.max(self.head.version);
        while log::stamp(table, self.latest + 1)?.is_some() {
            self.latest += 1;
        }
        Ok((self.latest + 1).saturating_sub(self.place.version))
    }

    /// Takes in the commit at the place, and gives the files to read. `None` if it is yet to come.
    fn follow(
        &mut self,
        table: &Table<'_>,
        rules: &Rules,
    ) -> Result<Option<Vec<Add>>, AttemptError> {
        let Some(commit) = Commit::read(table, self.place.version)? else { return Ok(None) };
        self.head.apply(&commit);
        self.layout = layout(&self.head, &self.place)?;
        let (verb, setting, is_ignored) = match Effect::of(&commit.actions) {
            Effect::Append => {
                let added = commit.actions.into_iter().filter_map(|action| action.add);
                return Ok(Some(added.filter(Add::changes_rows).collect()));
            }
            Effect::Delete => ("deletes", "ignore_deletes", rules.ignores_deletes),
            Effect::Change => ("changes", "skip_change_commits", rules.skips_changes),
        };
        if is_ignored {
            return Ok(Some(Vec::new()));
        }
        let name = operation(&commit.actions).map(|name| format!(" ({name})")).unwrap_or_default();
        Err(AttemptError::Stop(format!(
            "version {}{name} of the table {verb} rows, and a stream only appends: \
             set \"{setting}\": true to pass over such commits",
            commit.version
        )))
    }
}

fn layout(head: &Head, place: &NextRow) -> Result<Layout, AttemptError> {
    if head.metadata.id != place.table {
        return Err(AttemptError::Stop(format!("another table has taken its place: {START_ANEW}")));
    }
    let fields = check_reading(&head.protocol, &head.metadata).map_err(|why| {
        AttemptError::Stop(format!("version {} of the table cannot be read: {why}", head.version))
    })?;
    Ok(Layout { fields, partition_columns: head.metadata.partition_columns.clone() })
}

impl Read<'_> {
    fn run(&mut self, reader: &mut Reader) -> Result<(), AttemptError> {
        while self.files < self.rules.files_per_trigger
            && self.bytes < self.rules.bytes_per_trigger
            && !self.attempt.is_over()
        {
            if reader.files.is_none() {
                reader.files = reader.follow(self.table, self.rules)?;
            }
            let Reader { place, layout, files: Some(files), .. } = reader else { break };
            let (version, after) = (place.version, place.after_file(files.len()));
            match files.get(place.index) {
                Some(add) => self.read_file(add, layout, place, after)?,
                None => self.store(FilePiece::default(), place, after, &|_| String::new())?,
            }
            if place.version != version {
                reader.files = None;
            }
        }
        Ok(())
    }

    fn read_file(
        &mut self,
        add: &Add,
        layout: &Layout,
        place: &mut NextRow,
        after: NextRow,
    ) -> Result<(), AttemptError> {
        let mut file =
            DataFile::open(self.table, add, layout, place.row, &self.rules.skipped_files)?;
        let field = self.stream.partition_field();
        let options = DecodeOptions {
            partition: self.rules.partition.as_deref(),
            partition_field: field.as_deref(),
            limits: self.attempt.environment.limits,
            ..DecodeOptions::default()
        };
        while !self.attempt.is_over() {
            let piece = file.next_piece(options)?;
            if piece.is_last {
                self.store(piece, place, after, &|row| file.place_of(row))?;
                (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(add.size));
                break;
            }
            let next = NextRow { row: file.next_row, ..place.clone() };
            self.store(piece, place, next, &|row| file.place_of(row))?;
        }
        Ok(())
    }

    fn store(
        &mut self,
        FilePiece { events, rows, unreadable, .. }: FilePiece,
        place: &mut NextRow,
        next: NextRow,
        place_of_row: &dyn Fn(u64) -> String,
    ) -> Result<(), AttemptError> {
        let position = vec![(KEY.to_owned(), Some(json!(next).to_string()))];
        let piece = SourceBatch { events, position, unreadable };
        self.stream.append(piece, &|index| place_of_row(rows[index]))?;
        *place = next;
        Ok(())
    }
}
