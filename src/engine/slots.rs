//! A value for each key. It is in a numbered slot while it is *resident*, and otherwise in a table.

use smallvec::SmallVec;

use super::StateSize;
use super::codec::{Reader, Unreadable, Writer};
use super::key_index::{KeyHash, KeyIndex};
use super::keying::identity;
use super::keys::{CACHED_KEYS, Guesses, INDEX_BYTES_PER_KEY, Key, guess, is_same};
use super::operator::Flow;
use super::size::BYTES_PER_PAGED_ENTRY;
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

/// With the entry that its step keeps to find it by time.
fn paged_bytes(key: &[u8], entry_bytes: usize) -> usize {
    entry_bytes + 2 * (key.len() + BYTES_PER_PAGED_ENTRY)
}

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
    image: Option<Box<Image>>,
    /// The slots before this one have been offered to [`Self::next_to_page_out`].
    swept: usize,
}

/// The resident entries as they were when a save began. Each is written in its turn, or before it changes.
struct Image {
    writer: Writer,
    next: usize,
    is_settled: Vec<bool>,
}

impl Image {
    /// Gives about how much work that was.
    #[inline]
    fn settle<T: Pageable>(&mut self, pool: &T::Pool, slots: &[Slot<T>], number: usize) -> isize {
        let was_due =
            self.is_settled.get_mut(number).is_some_and(|it| !std::mem::replace(it, true));
        let Some(slot) = slots.get(number).filter(|slot| was_due && slot.born != 0) else {
            return 0;
        };
        slot.write(pool, &mut self.writer);
        self.writer.cut_if_large();
        slot.value.rows().cast_signed()
    }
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
        Self {
            index,
            slots,
            free,
            births: 0,
            resident_bytes: 0,
            table,
            paged,
            names,
            image: None,
            swept: 0,
        }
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
        self.paged.remove(slot.value.rows(), paged_bytes(&slot.key, entry.len()));
        Some(self.place(KeyHash::of(key), slot))
    }

    /// What [`Pageable::write`] gave for a key that is paged out.
    pub fn paged_value(&self, key: &[u8]) -> Option<bytes::Bytes> {
        let entry = self.table.get(identity(key))?;
        let (_, value) = postcard::take_from_bytes::<(&[u8], u64)>(&entry).ok()?;
        Some(entry.slice_ref(value))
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
        if let Some(is_settled) = self.image.as_mut().and_then(|it| it.is_settled.get_mut(number)) {
            *is_settled = true;
        }
        number
    }

    /// Call before a slot's value changes or goes, if [`Self::begin_save`] is used.
    #[inline(always)]
    pub fn before_change(&mut self, pool: &T::Pool, number: usize) {
        if let Some(image) = &mut self.image {
            image.settle(pool, &self.slots, number);
        }
    }

    pub fn remove(&mut self, number: usize) -> Slot<T> {
        let slot = std::mem::take(&mut self.slots[number]);
        self.resident_bytes -= Self::bytes_for(&slot.key);
        self.index.remove(KeyHash::of(&slot.key), number);
        self.free.push(number);
        if self.free.len() == self.slots.len() && self.slots.len() > KEPT_SLOTS {
            (self.index, self.slots, self.free) = Default::default();
        }
        slot
    }

    /// Frees every slot.
    pub fn page_out(&mut self, pool: &mut T::Pool) {
        let _ = self.write_image(pool, &mut { isize::MAX }, |_| {});
        (self.index, self.free, self.resident_bytes, self.swept) = Default::default();
        let mut writer = Writer::default();
        for slot in std::mem::take(&mut self.slots).into_iter().filter(|slot| slot.born != 0) {
            self.put_in_table(pool, slot, &mut writer);
        }
    }

    /// Gives each slot in use once, and then `None`.
    pub fn next_to_page_out(&mut self) -> Option<usize> {
        let next = (self.swept..self.slots.len()).find(|number| self.slots[*number].born != 0);
        self.swept = next.map_or(0, |number| number + 1);
        next
    }

    /// Has [`Self::next_to_page_out`] give its last slot once more.
    pub fn offer_again(&mut self, number: usize) {
        self.swept = number;
    }

    pub fn page_out_one(&mut self, pool: &mut T::Pool, number: usize) {
        self.before_change(pool, number);
        let slot = self.remove(number);
        self.put_in_table(pool, slot, &mut Writer::default());
    }

    fn put_in_table(&mut self, pool: &mut T::Pool, slot: Slot<T>, scratch: &mut Writer) {
        slot.write(pool, scratch);
        self.table.put_in_bulk(identity(&slot.key), scratch.buffer());
        self.paged.add(slot.value.rows(), paged_bytes(&slot.key, scratch.buffer().drain(..).len()));
        slot.value.release(pool);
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

    /// The least identity from this one on that is paged out.
    pub fn first_paged_from(&self, from: &[u8]) -> Option<bytes::Bytes> {
        self.table.first_from(from).map(|(identity, _)| identity)
    }

    /// How many keys are resident.
    pub fn resident(&self) -> usize {
        self.slots.len() - self.free.len()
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

    pub fn save(&mut self, pool: &T::Pool, tables: &mut OwnSaver) {
        self.begin_save(tables);
        let _ = self.go_on_saving(pool, tables, &mut { isize::MAX }, |_| {});
    }

    pub fn begin_save(&mut self, tables: &mut OwnSaver) {
        tables.paged(self.names.paged, &mut self.table);
        let (mut writer, is_settled) = (Writer::default(), vec![false; self.slots.len()]);
        writer.put(&(self.births, self.paged, self.resident()));
        self.image = Some(Box::new(Image { writer, next: 0, is_settled }));
    }

    /// `soon` is given each value a little before it is written.
    pub fn go_on_saving(
        &mut self,
        pool: &T::Pool,
        tables: &mut OwnSaver,
        budget: &mut isize,
        soon: impl Fn(&T),
    ) -> Flow {
        let flow = self.write_image(pool, budget, soon);
        if let Some(image) = self.image.take_if(|_| flow == Flow::Done) {
            *tables.table(self.names.resident) = image.writer;
        }
        flow
    }

    fn write_image(&mut self, pool: &T::Pool, budget: &mut isize, soon: impl Fn(&T)) -> Flow {
        const AT_ONCE: usize = if cfg!(test) { 2 } else { 32 };
        let Some(image) = &mut self.image else { return Flow::Done };
        while image.next < image.is_settled.len() {
            if *budget <= 0 {
                return Flow::Paused;
            }
            let numbers = image.next..image.next + AT_ONCE;
            self.slots.iter().skip(image.next).take(AT_ONCE).for_each(|slot| soon(&slot.value));
            image.next = numbers.end;
            *budget -= numbers.map(|number| image.settle(pool, &self.slots, number)).sum::<isize>();
        }
        Flow::Done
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
