//! The rows that one side of a regular join holds.

use bytes::Bytes;

use crate::engine::StateSize;
use crate::engine::codec::Unreadable;
use crate::engine::keys::KeySet;
use crate::engine::operator::class_cache::ClassCache;
use crate::engine::operator::expiry::Expiry;
use crate::engine::operator::join::JoinKey;
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::TableKey;
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::write_unsigned;
use crate::paged::{Space, Table};
use crate::time::Duration;

/// For each side: its `rows`, its `classes`, and its `arrivals` with its `size`.
const TABLES: [[&str; 3]; 2] =
    [["left rows", "left classes", "left totals"], ["right rows", "right classes", "right totals"]];
const EXPIRY_TABLES: [[&str; 3]; 2] = [
    ["left writes", "left expiry queue", "left expiry size"],
    ["right writes", "right expiry queue", "right expiry size"],
];

/// Of the classes that are known to be noted. Noting one again does no harm.
const MOST_NOTED_BYTES: usize = 256 << 10;

/// How a side finds a row that it holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Filing {
    /// Nothing is looked up, and nothing ever goes.
    ForGood,
    /// Nothing is looked up.
    ByArrival,
    /// Equal rows are one entry.
    ByValues,
}

/// An entry, without its class.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub copies: u64,
    /// How many entries of the other side it matches, if that is of use. If none of those is ever
    /// taken back, it need not count past 1.
    pub matches: u64,
    /// The values of its key after their length, and then its own.
    pub body: &'a [u8],
}

impl<'a> Held<'a> {
    pub fn key_and_row(self) -> (&'a [u8], &'a [u8]) {
        postcard::take_from_bytes(self.body).unwrap_or_default()
    }
}

pub struct Side {
    filing: Filing,
    /// By class and then arrival or body: the counts, and the body unless that is in the key.
    rows: Table,
    /// The classes of rows that stay for good. Its Bloom filters tell quickly that one has no row.
    classes: Table,
    noted: KeySet,
    noted_bytes: usize,
    cache: ClassCache,
    expiry: Expiry,
    arrivals: u64,
    size: StateSize,
    scratch: Vec<u8>,
    names: [TableName; 3],
}

impl Filing {
    fn read<'a>(self, place: &'a [u8], value: &'a [u8]) -> Option<Held<'a>> {
        let ((copies, matches), rest) = postcard::take_from_bytes(value).ok()?;
        Some(Held { copies, matches, body: if self == Self::ByValues { place } else { rest } })
    }

    fn bytes_of(self, class: &[u8], body: &[u8]) -> usize {
        let arrival = if self == Self::ByValues { 0 } else { size_of::<u64>() };
        BYTES_PER_PAGED_ENTRY + class.len() + arrival + body.len()
    }
}

impl Side {
    pub fn new(side: usize, filing: Filing, ttl: Option<Duration>, space: &Space) -> Self {
        let (noted, noted_bytes, arrivals, size, scratch) = Default::default();
        Self {
            filing,
            rows: space.table(),
            classes: space.table(),
            noted,
            noted_bytes,
            cache: ClassCache::new(space),
            expiry: Expiry::named(ttl, EXPIRY_TABLES[side], space),
            arrivals,
            size,
            scratch,
            names: TABLES[side].map(|name| TableName { name, version: 1 }),
        }
    }

    /// The entry of the rows that are equal to this one, if it has such.
    pub fn find<'a>(&self, class: &[u8], body: &'a [u8]) -> Option<Held<'a>> {
        let get = || self.rows.get(&TableKey::default().rest(class).rest(body));
        let value: Bytes = (self.filing == Filing::ByValues).then(get)??;
        self.filing.read(body, &value).map(|Held { copies, matches, .. }| Held {
            copies,
            matches,
            body,
        })
    }

    /// Holds a row that has just come, or lets go of one. `is_new` unless [`Self::find`] gave its entry.
    pub fn keep(&mut self, class: &[u8], held: Held, is_new: bool, context: &Context) {
        self.arrivals = self.arrivals.wrapping_add(1);
        let arrival = self.arrivals.to_be_bytes();
        let place = if self.filing == Filing::ByValues { held.body } else { &arrival };
        let key = TableKey::default().rest(class).rest(place);
        if is_new {
            self.size.add(1, self.filing.bytes_of(class, held.body));
        }
        if self.filing == Filing::ForGood {
            self.note_class(class);
        }
        if held.copies > 0 {
            self.expiry.touch(&key, context);
        }
        self.write(&key, held);
    }

    /// Changes an entry that is there. One with no copies goes.
    pub fn write(&mut self, key: &[u8], held: Held) {
        let class = JoinKey::of(key).class;
        self.cache.note_change(class);
        if held.copies == 0 {
            self.size.remove(1, self.filing.bytes_of(class, held.body));
            self.expiry.forget(key);
            return self.rows.delete(key);
        }
        self.scratch.clear();
        write_unsigned(held.copies.into(), &mut self.scratch);
        write_unsigned(held.matches.into(), &mut self.scratch);
        if self.filing != Filing::ByValues {
            self.scratch.extend_from_slice(held.body);
        }
        self.rows.put(key, &self.scratch);
    }

    fn note_class(&mut self, class: &[u8]) {
        if self.noted.insert(class).1 {
            self.classes.put(class, &[]);
            self.noted_bytes += KeySet::bytes_for(class);
        }
        if self.noted_bytes > MOST_NOTED_BYTES {
            (self.noted, self.noted_bytes) = Default::default();
        }
    }

    /// Gives `meet` the entries of a class from a place on, each with its place, while it wants more.
    pub fn meet(&mut self, class: &[u8], from: &[u8], mut meet: impl FnMut(&[u8], Held) -> bool) {
        let filing = self.filing;
        let meet =
            |place: &[u8], value: &[u8]| filing.read(place, value).is_none_or(|it| meet(place, it));
        let may_be_there = || filing != Filing::ForGood || self.classes.get(class).is_some();
        self.cache.meet((class, from), &self.rows, may_be_there, meet);
    }

    pub fn expires(&self) -> bool {
        self.expiry.is_on()
    }

    pub fn expire(&mut self, context: &mut Context) -> Flow {
        self.expiry.sweep(context, |key, _| {
            let JoinKey { class, values: place } = JoinKey::of(key);
            let value = self.rows.get(key).unwrap_or_default();
            if let Some(held) = self.filing.read(place, &value) {
                self.size.remove(1, self.filing.bytes_of(class, held.body));
                self.cache.note_change(class);
                self.rows.delete(key);
            }
            Flow::Done
        })
    }

    pub fn page_out(&mut self) {
        (self.noted, self.noted_bytes) = Default::default();
        self.cache.clear();
    }

    pub fn size(&self) -> StateSize {
        self.size + self.expiry.size()
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(self.names[0], &mut self.rows);
        tables.paged(self.names[1], &mut self.classes);
        tables.table(self.names[2]).put(&(self.arrivals, self.size));
        self.expiry.save(tables);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        let [rows, classes, totals] = self.names;
        tables.paged(rows, &mut self.rows)?;
        tables.paged(classes, &mut self.classes)?;
        tables.table(totals, |reader| reader.take().map(|it| (self.arrivals, self.size) = it))?;
        self.expiry.load(tables)
    }
}
