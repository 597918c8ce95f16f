//! Replays a table's log: the newest checkpoint that serves, then the commits after it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader};

use percent_encoding::percent_decode_str;

use super::actions::{Action, Add, Metadata, Protocol};
use super::batches::{Batches, Unread};
use super::rows::RowWriter;
use super::schema::{Field, Type};
use super::table::{FileIdentity, Table};
use crate::connectors::driver::AttemptError;

/// The table's data files, by their decoded paths.
pub type Files = BTreeMap<String, Add>;

/// What the names in the log's folder tell.
#[derive(Default)]
pub struct Listing {
    pub latest: Option<u64>,
    /// By version and count of parts, the names of those parts that are there.
    checkpoints: BTreeMap<(u64, usize), BTreeSet<String>>,
    has_v2_checkpoint: bool,
}

/// A table as of one version, without its files.
#[derive(Default)]
pub struct Head {
    pub version: u64,
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// The version that each application has recorded last.
    pub transactions: BTreeMap<String, i64>,
    /// Of the version's commit, unless only its checkpoint is left.
    pub stamp: Option<FileIdentity>,
}

pub struct Commit {
    pub version: u64,
    pub actions: Vec<Action>,
    stamp: FileIdentity,
}

impl Listing {
    pub fn of(table: &Table<'_>) -> Result<Self, AttemptError> {
        let mut listing = Self::default();
        let failed = |error: io::Error| table.trouble("list the Delta log of", error);
        for name in table.log_names().map_err(failed)? {
            listing.note(&name.map_err(failed)?);
        }
        listing.checkpoints.retain(|(_, count), parts| parts.len() == *count);
        Ok(listing)
    }

    fn note(&mut self, name: &str) {
        let steps: Vec<&str> = name.split('.').collect();
        let Some(version) = steps.first().and_then(|digits| number(digits, 20)) else { return };
        let count = match steps[1..] {
            ["json"] => None,
            ["checkpoint", "parquet"] => Some(1),
            ["checkpoint", part, count, "parquet"] => number(part, 10).and(number(count, 10)),
            ["checkpoint", _, "json" | "parquet"] => {
                self.has_v2_checkpoint = true;
                None
            }
            _ => return,
        };
        self.latest = self.latest.max(Some(version));
        if let Some(count) = count {
            self.checkpoints.entry((version, count as usize)).or_default().insert(name.to_owned());
        }
    }
}

impl Head {
    /// `None` if the log no longer tells. The version's files are put in `files`, if it is given.
    pub fn replay(
        table: &Table<'_>,
        listing: &Listing,
        version: u64,
        mut files: Option<&mut Files>,
    ) -> Result<Option<Self>, AttemptError> {
        let (mut head, mut next) = (Self::default(), 0);
        if let Some(((at, _), parts)) =
            listing.checkpoints.range(..=(version, usize::MAX)).next_back()
        {
            for name in parts {
                head.read_checkpoint(table, name, files.as_deref_mut())?;
            }
            (head.version, head.stamp, next) = (*at, stamp(table, *at)?, at + 1);
        }
        for version in next..=version {
            let Some(commit) = Commit::read(table, version)? else {
                return if listing.has_v2_checkpoint { Err(v2_checkpoint()) } else { Ok(None) };
            };
            head.apply(&commit);
            if let Some(files) = &mut files {
                apply_files(files, commit.actions);
            }
        }
        if head.protocol.min_reader_version == 0 || head.metadata.schema_string.is_empty() {
            let cause = format!("the log has no protocol or no schema for version {version}");
            return Err(AttemptError::Stop(cause));
        }
        Ok(Some(head))
    }

    pub fn apply(&mut self, commit: &Commit) {
        commit.actions.iter().for_each(|action| self.note(action));
        (self.version, self.stamp) = (commit.version, Some(commit.stamp));
    }

    /// Whether the log goes on from here: it has been neither cleaned past this nor replaced.
    pub fn is_in(&self, table: &Table<'_>) -> Result<bool, AttemptError> {
        Ok(self.stamp.is_some() && self.stamp == stamp(table, self.version)?)
    }

    fn note(&mut self, action: &Action) {
        if let Some(protocol) = &action.protocol {
            self.protocol = protocol.clone();
        }
        if let Some(metadata) = &action.meta_data {
            self.metadata = metadata.clone();
        }
        if let Some(transaction) = &action.txn {
            self.transactions.insert(transaction.app_id.clone(), transaction.version);
        }
    }

    /// Each row is spelled as JSON, which makes it a line of a commit.
    fn read_checkpoint(
        &mut self,
        table: &Table<'_>,
        name: &str,
        mut files: Option<&mut Files>,
    ) -> Result<(), AttemptError> {
        let failed = |cause: String| unreadable(table, name, io::Error::other(cause));
        let unread = |unread: Unread| failed(unread.into_cause());
        let file = table.log_file(name).map_err(|error| unreadable(table, name, error))?;
        let file = file.ok_or_else(|| failed("it has just been removed".to_owned()))?;
        let fields = checkpoint_fields(files.is_some());
        let mut batches = Batches::open(file, Some(&fields), 0).map_err(unread)?;
        let mut line = Vec::new();
        while let Some(batch) = batches.read().map_err(unread)? {
            let writer = RowWriter::new(&fields, &batch, &BTreeMap::new()).map_err(failed)?;
            for row in 0..batch.num_rows() {
                line.clear();
                writer.write(row, &mut line).map_err(failed)?;
                let action: Action =
                    serde_json::from_slice(&line).map_err(|error| failed(error.to_string()))?;
                if action.sidecar.is_some() {
                    return Err(v2_checkpoint());
                }
                self.note(&action);
                if let (Some(files), Some(add)) = (&mut files, action.add) {
                    files.insert(decoded(&add.path), add);
                }
            }
        }
        Ok(())
    }
}

impl Commit {
    /// One that cannot be parsed is tried again, as it may be on its way in by a plain copy.
    pub fn read(table: &Table<'_>, version: u64) -> Result<Option<Self>, AttemptError> {
        let name = commit_name(version);
        let read = || -> io::Result<Option<Self>> {
            let Some(file) = table.log_file(&name)? else { return Ok(None) };
            let stamp = FileIdentity::of(&file)?;
            let lines = serde_json::Deserializer::from_reader(BufReader::new(file));
            let actions = lines.into_iter().collect::<Result<Vec<Action>, _>>()?;
            if actions.is_empty() {
                return Err(io::Error::other("it is empty"));
            }
            Ok(Some(Self { version, actions, stamp }))
        };
        read().map_err(|error| unreadable(table, &name, error))
    }
}

pub fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// `None` if the log has no commit of that version.
pub fn stamp(table: &Table<'_>, version: u64) -> Result<Option<FileIdentity>, AttemptError> {
    let name = commit_name(version);
    let stamp =
        table.log_file(&name).and_then(|file| file.as_ref().map(FileIdentity::of).transpose());
    stamp.map_err(|error| unreadable(table, &name, error))
}

/// A commit's lines have no order, and a file that it both removes and adds stays.
fn apply_files(files: &mut Files, actions: Vec<Action>) {
    for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
        files.remove(&decoded(&remove.path));
    }
    let added = actions.into_iter().filter_map(|action| action.add);
    files.extend(added.map(|add| (decoded(&add.path), add)));
}

fn decoded(uri: &str) -> String {
    percent_decode_str(uri).decode_utf8_lossy().into_owned()
}

/// Versions are signed in the protocol, which leaves room to count on from any of them.
fn number(digits: &str, length: usize) -> Option<u64> {
    let is_plain = digits.len() == length && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse::<i64>().ok().filter(|_| is_plain).map(i64::unsigned_abs)
}

fn unreadable(table: &Table<'_>, name: &str, error: io::Error) -> AttemptError {
    table.trouble(&format!("read `_delta_log/{name}` in"), error)
}

fn v2_checkpoint() -> AttemptError {
    AttemptError::Stop(
        "the table cannot be read: it uses the table feature `v2Checkpoint`".to_owned(),
    )
}

/// The columns of a checkpoint that make up an [`Action`].
fn checkpoint_fields(has_files: bool) -> Vec<Field> {
    use Type::{Integer, Long, String as Text};
    let record = |fields: &[(&str, Type)]| {
        let fields = fields.iter().map(|(name, kind)| Field::new(name, kind.clone(), true));
        Type::Struct(fields.collect())
    };
    let (list, map) = (|| Type::array(Text, true), || Type::map(Text, Text, true));
    let protocol = record(&[
        ("minReaderVersion", Integer),
        ("minWriterVersion", Integer),
        ("readerFeatures", list()),
        ("writerFeatures", list()),
    ]);
    let metadata = record(&[
        ("id", Text),
        ("schemaString", Text),
        ("partitionColumns", list()),
        ("configuration", map()),
    ]);
    let add = record(&[
        ("path", Text),
        ("partitionValues", map()),
        ("size", Long),
        ("modificationTime", Long),
        ("deletionVector", record(&[("storageType", Text)])),
    ]);
    let mut fields = vec![
        Field::new("protocol", protocol, true),
        Field::new("metaData", metadata, true),
        Field::new("txn", record(&[("appId", Text), ("version", Long)]), true),
        Field::new("sidecar", record(&[("path", Text)]), true),
    ];
    fields.extend(has_files.then(|| Field::new("add", add, true)));
    fields
}
