//! A checkpoint: named tables, each with a version, and the plan that they belong to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::{Reader, Unreadable, Writer, require};
use crate::paged::{Frozen, Table};
use crate::plan::StepId;

/// A smaller table lies in the list of tables, and has no part of its own.
const SMALL_TABLE_BYTES: usize = 1024;

/// A change to what a table holds needs a new version, and a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableName {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Owner {
    Query,
    Source(usize),
    Step(StepId),
    /// One paged table of a state that a repair has kept, by the numbers of both.
    Base(usize, usize),
}

/// Reads all of one table.
pub type Load<'a> = &'a mut dyn FnMut(&mut Reader) -> Result<(), Unreadable>;

/// Where tables are loaded from.
pub trait Tables {
    /// For a table that only some states have.
    fn has(&self, _: Owner, _: TableName) -> bool {
        false
    }

    fn load(&mut self, owner: Owner, table: TableName, load: Load) -> Result<(), Unreadable>;

    fn load_paged(
        &mut self,
        owner: Owner,
        name: TableName,
        table: &mut Table,
    ) -> Result<(), Unreadable>;
}

/// One owner's way to its tables.
pub struct Loader<'a> {
    pub tables: &'a mut dyn Tables,
    pub owner: Owner,
}

impl Loader<'_> {
    /// Into a blank one.
    pub fn paged(&mut self, name: TableName, table: &mut Table) -> Result<(), Unreadable> {
        self.tables.load_paged(self.owner, name, table)
    }

    pub fn table(
        &mut self,
        table: TableName,
        mut load: impl FnMut(&mut Reader) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        self.tables.load(self.owner, table, &mut load)
    }
}

#[derive(Default)]
pub struct Saver {
    tables: BTreeMap<(Owner, &'static str), (u32, Writer, Option<Frozen>)>,
    /// Whether paged tables let go of their memory.
    flushes: bool,
}

impl Saver {
    pub fn flushing() -> Self {
        Self { flushes: true, ..Self::default() }
    }

    pub fn of(&mut self, owner: Owner) -> OwnSaver<'_> {
        OwnSaver { saver: self, owner }
    }

    /// The first part lists the tables, and the parts of the large ones follow in that order.
    /// A paged table holds the number of its view, unless it is blank.
    pub fn finish(self, plan: u128) -> (Vec<Vec<u8>>, Vec<Frozen>) {
        let (mut list, mut parts, mut views) = (Writer::default(), Vec::new(), Vec::new());
        list.put(&(plan, self.tables.len()));
        for ((owner, name), (version, mut writer, view)) in self.tables {
            if let Some(view) = view {
                writer.put(&views.len());
                views.push(view);
            }
            let mut own = writer.finish();
            let small = own.pop_if(|last| last.len() < SMALL_TABLE_BYTES).unwrap_or_default();
            list.put(&(owner, name, version, own.len()));
            list.put_bytes(&small);
            parts.append(&mut own);
        }
        (list.finish().into_iter().chain(parts).collect(), views)
    }
}

pub struct OwnSaver<'a> {
    saver: &'a mut Saver,
    owner: Owner,
}

impl OwnSaver<'_> {
    /// It copies no entry.
    pub fn paged(&mut self, name: TableName, table: &mut Table) {
        if self.saver.flushes {
            table.flush();
        }
        self.begin(name, (!table.is_blank()).then(|| table.freeze()));
    }

    /// It is loaded as a paged table.
    pub fn view(&mut self, name: TableName, view: &Frozen) {
        self.begin(name, Some(view.clone()));
    }

    /// Begins the table anew.
    pub fn table(&mut self, name: TableName) -> &mut Writer {
        self.begin(name, None)
    }

    fn begin(
        &mut self,
        TableName { name, version }: TableName,
        view: Option<Frozen>,
    ) -> &mut Writer {
        let entry = self.saver.tables.entry((self.owner, name));
        &mut entry.insert_entry((version, Writer::default(), view)).into_mut().1
    }
}

/// The tables of a checkpoint that have yet to be loaded.
pub struct Stored<'a> {
    pub plan: u128,
    tables: BTreeMap<(Owner, &'a str), (u32, Parts<'a>)>,
    views: &'a [Frozen],
}

type Parts<'a> = Vec<&'a [u8]>;

impl<'a> Stored<'a> {
    pub fn new(parts: &'a [Vec<u8>], views: &'a [Frozen]) -> Result<Self, Unreadable> {
        let (list, mut rest) = parts.split_first().ok_or(Unreadable)?;
        let mut list = Reader::new([list.as_slice()]);
        let (plan, count): (_, usize) = list.take()?;
        let mut tables = BTreeMap::new();
        for _ in 0..count {
            let (owner, name, version, length): (_, _, _, usize) = list.take()?;
            let own = rest.split_off(..length).ok_or(Unreadable)?.iter().map(Vec::as_slice);
            tables.insert((owner, name), (version, own.chain([list.take_bytes()?]).collect()));
        }
        require(rest.is_empty()).and(list.finish()).map(|()| Self { plan, tables, views })
    }

    /// A table that nothing asked for holds state that would be lost.
    pub fn finish(self) -> Result<(), Unreadable> {
        require(self.tables.is_empty())
    }
}

impl Tables for Stored<'_> {
    fn has(&self, owner: Owner, table: TableName) -> bool {
        self.tables.contains_key(&(owner, table.name))
    }

    fn load(&mut self, owner: Owner, table: TableName, load: Load) -> Result<(), Unreadable> {
        let (version, parts) = self.tables.remove(&(owner, table.name)).ok_or(Unreadable)?;
        require(version == table.version)?;
        let mut reader = Reader::new(parts);
        load(&mut reader)?;
        reader.finish()
    }

    fn load_paged(
        &mut self,
        owner: Owner,
        name: TableName,
        table: &mut Table,
    ) -> Result<(), Unreadable> {
        let views = self.views;
        self.load(owner, name, &mut |reader| {
            if !reader.buffer().is_empty() {
                table.restore(views.get(reader.take_count()?).ok_or(Unreadable)?);
            }
            Ok(())
        })
    }
}
