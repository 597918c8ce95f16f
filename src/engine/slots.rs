//! A value for each key. It is in a numbered slot while it is *resident*, and otherwise in a table.

use smallvec::SmallVec;

use super::StateSize;
use super::codec::{Reader, Unreadable, Writer};
use super::key_index::{KeyHash, KeyIndex};
use super::keying::identity;
use super::keys::{CACHED_KEYS, Guesses, INDEX_BYTES_PER_KEY, Key, guess, is_same};
use super::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::unchecked::prefetch;

/// Where the slots are saved.
#[derive(Clone, Copy)]
pub struct SlotTables {
    /// The count of keys so far and the size of those paged out, then the resident entries.
    pub resident: TableName,
    /// By its key's identity, an entry: the key, when it was born, and the value.
    pub paged: TableName,
}

/// Those of a step's own keys.
pub const KEYS: SlotTables = SlotTables {
    resident: TableName { name: "resident keys", version: 1 },
    paged: TableName { name: "keys", version: 1 },
};

/// With more slots than this, their memory is given back once all are free.
const KEPT_SLOTS: usize = 1024;

/// A value that can leave memory and come back.
pub trait Pageable: Default {
    /// Where it keeps what it points to.
    type Pool;

    fn write(&self, pool: &Self::Pool, writer: &mut Writer);

    fn read(pool: &mut Self::Pool, reader: &mut Reader) -> Result<Self, Unreadable>;

    /// Frees its memory in the pool, once it is written.
    fn release(self, _: &mut Self::Pool) {}

    /// How many rows of state it counts as.
    fn rows(&self) -> usize {
        1
    }
}

impl Pageable for () {
    type Pool = ();

    fn write(&self, (): &(), _: &mut Writer) {}

    fn read((): &mut (), _: &mut Reader) -> Result<Self, Unreadable> {
        Ok(())
    }
}

pub struct PagedSlots<T> {
    index: KeyIndex,
    slots: Vec<Slot<T>>,
    free: Vec<usize>,
    births: u64,
    resident_bytes: usize,
    table: Table,
    paged: StateSize,
    names: SlotTables,
}

#[derive(Default)]
pub struct Slot<T> {
    pub key: SmallVec<[u8; 16]>,
    /// Orders the keys by when they came, from 1. Unlike a slot's number, it stays with its key.
    pub born: u64,
    pub value: T,
}

impl<T: Pageable> Slot<T> {
    fn write(&self, pool: &T::Pool, writer: &mut Writer) {
        writer.put_bytes(&self.key);
        writer.put(&self.born);
        self.value.write(pool, writer);
    }

    fn read(pool: &mut T::Pool, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (key, born) = (SmallVec::from_slice(reader.take_bytes()?), reader.take::<u64>()?);
        Ok(Self { key, born: born.max(1), value: T::read(pool, reader)? })
    }
}

impl<T: Pageable> PagedSlots<T> {
    pub fn new(space: &Space) -> Self {
        Self::named(KEYS, space)
    }

    pub fn named(names: SlotTables, space: &Space) -> Self {
        let ((index, slots, free, paged), table) = (Default::default(), space.table());
        Self { index, slots, free, births: 0, resident_bytes: 0, table, paged, names }
    }

    /// The slot of a resident key.
    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<usize> {
        self.index.find(key.hash, |number| is_same(&self.slots[number].key, key.bytes))
    }

    /// Gives a slot to a key that is not resident, if the table has it.
    #[inline(always)]
    pub fn page_in(&mut self, pool: &mut T::Pool, key: &[u8]) -> Option<usize> {
        if self.has_paged() { self.take_from_table(pool, key) } else { None }
    }

    fn take_from_table(&mut self, pool: &mut T::Pool, key: &[u8]) -> Option<usize> {
        let entry = self.table.get(identity(key))?;
        self.table.delete(identity(key));
        let slot = Slot::<T>::read(pool, &mut Reader::new([&*entry])).ok()?;
        self.paged.remove(slot.value.rows(), entry.len());
        Some(self.place(KeyHash::of(key), slot))
    }

    /// For a key that is neither resident nor paged out.
    pub fn add(&mut self, key: Key) -> usize {
        self.births = self.births.saturating_add(1);
        let (bytes, born) = (SmallVec::from_slice(key.bytes), self.births);
        self.place(key.hash, Slot { key: bytes, born, value: T::default() })
    }

    #[inline(always)]
    fn place(&mut self, hash: KeyHash, slot: Slot<T>) -> usize {
        self.resident_bytes += Self::bytes_for(&slot.key);
        let number = self.free.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(number) {
            Some(freed) => *freed = slot,
            None => self.slots.push(slot),
        }
        self.index.insert(hash, number);
        number
    }

    pub fn remove(&mut self, number: usize) {
        let slot = std::mem::take(&mut self.slots[number]);
        self.resident_bytes -= Self::bytes_for(&slot.key);
        self.index.remove(KeyHash::of(&slot.key), number);
        self.free.push(number);
        if self.free.len() == self.slots.len() && self.slots.len() > KEPT_SLOTS {
            (self.index, self.slots, self.free) = Default::default();
        }
    }

    /// Frees every slot. `each` sees them first.
    pub fn page_out(&mut self, pool: &mut T::Pool, mut each: impl FnMut(&Slot<T>)) {
        (self.index, self.free, self.resident_bytes) = Default::default();
        let mut writer = Writer::default();
        for slot in std::mem::take(&mut self.slots).into_iter().filter(|slot| slot.born != 0) {
            each(&slot);
            slot.write(pool, &mut writer);
            self.table.put_in_bulk(identity(&slot.key), writer.buffer());
            self.paged.add(slot.value.rows(), writer.buffer().len());
            writer.buffer().clear();
            slot.value.release(pool);
        }
    }

    /// A slot that may have been freed since.
    pub fn get(&self, number: usize) -> Option<&Slot<T>> {
        self.slots.get(number)
    }

    /// The resident keys' slots.
    pub fn in_use(&self) -> Vec<usize> {
        (0..self.slots.len()).filter(|number| self.slots[*number].born != 0).collect()
    }

    /// Asks for the memory that finding these keys will read.
    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone) -> Guesses {
        if self.slots.len() <= CACHED_KEYS {
            return Guesses::new();
        }
        let numbers = guess(&self.index, keys);
        for &number in &numbers {
            prefetch(&self.slots[number]);
        }
        numbers
    }

    pub fn prefetch_removal(&self, number: usize) {
        self.index.prefetch(KeyHash::of(&self.slots[number].key));
    }

    #[inline(always)]
    pub fn has_paged(&self) -> bool {
        self.paged.bytes > 0
    }

    pub fn paged_size(&self) -> StateSize {
        self.paged
    }

    /// The memory of the keys and slots in use, without what the values point to.
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes
    }

    fn bytes_for(key: &[u8]) -> usize {
        key.len() + size_of::<Slot<T>>() + INDEX_BYTES_PER_KEY
    }

    /// `soon` is given each value a little before it is written.
    pub fn save(&mut self, pool: &T::Pool, tables: &mut OwnSaver, soon: impl Fn(&T)) {
        tables.paged(self.names.paged, &mut self.table);
        let writer = tables.table(self.names.resident);
        writer.put(&(self.births, self.paged, self.slots.len() - self.free.len()));
        for some in self.slots.chunks(32) {
            some.iter().for_each(|slot| soon(&slot.value));
            for slot in some.iter().filter(|slot| slot.born != 0) {
                slot.write(pool, writer);
                writer.cut_if_large();
            }
        }
    }

    pub fn load(&mut self, pool: &mut T::Pool, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(self.names.paged, &mut self.table)?;
        tables.table(self.names.resident, |reader| {
            (self.births, self.paged) = reader.take()?;
            for _ in 0..reader.take_count()? {
                let slot = Slot::read(pool, reader)?;
                self.place(KeyHash::of(&slot.key), slot);
            }
            Ok(())
        })
    }
}

impl<T> std::ops::Index<usize> for PagedSlots<T> {
    type Output = Slot<T>;

    fn index(&self, number: usize) -> &Slot<T> {
        &self.slots[number]
    }
}

impl<T> std::ops::IndexMut<usize> for PagedSlots<T> {
    fn index_mut(&mut self, number: usize) -> &mut Slot<T> {
        &mut self.slots[number]
    }
}
