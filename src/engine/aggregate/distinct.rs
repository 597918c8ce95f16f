//! The exact `count(distinct …)`.

use std::cell::RefCell;

use foldhash::fast::RandomState;
use hashbrown::HashSet;

use super::function::{EMPTY, Function, HELD, OUTLYING, RestOfRow, load_held, put, take};
use super::outlying::{MOST_INLINE_BYTES, Outlying, Set, Shared};
use crate::engine::keying::{decode_values, write_identity};
use crate::expr::{Collation, Expr, Value};

/// A pointer and length, spare room in the table, and the allocator's header.
const BYTES_PER_KEY: usize = 40;

/// Makes one key of a call's arguments.
pub struct Identities {
    arguments: Vec<Expr>,
    /// So that a repeat allocates nothing.
    scratch: RefCell<Vec<u8>>,
}

impl Identities {
    pub fn new(arguments: &[Expr]) -> Self {
        Self { arguments: arguments.to_vec(), scratch: RefCell::default() }
    }

    /// The value of a call's last argument, if that is an integer and is all of the key.
    #[inline]
    fn lone_integer(&self, value: &Value<'_>) -> Option<i64> {
        let ([only], Value::Number(number)) = (&self.arguments[..], value) else { return None };
        number.plain_integer().filter(|_| !matches!(only.collation(), Collation::Time(_)))
    }

    /// Values with a NULL among them have none.
    pub fn with<'a>(&self, values: impl Iterator<Item = Value<'a>>, then: impl FnOnce(&[u8])) {
        let (key, mut has_null) = (&mut *self.scratch.borrow_mut(), false);
        key.clear();
        write_identity(&self.arguments, values.inspect(|it| has_null |= it.is_null()), key);
        if !has_null {
            then(key);
        }
    }
}

pub struct CountDistinct {
    pub identities: Identities,
    pub outlying: Shared,
}

pub enum Distinct {
    /// Nothing that leaves this type depends on the order of the table.
    Inline {
        keys: HashSet<Box<[u8]>, RandomState>,
        bytes: usize,
    },
    Outlying(Set),
    /// The values were counted elsewhere.
    Counted(u64),
}

impl Default for Distinct {
    fn default() -> Self {
        Self::Inline { keys: HashSet::default(), bytes: 0 }
    }
}

impl Distinct {
    /// Tells whether it is inline, and small enough to stay so.
    #[inline]
    fn add_inline(&mut self, key: &[u8]) -> bool {
        let Self::Inline { keys, bytes } = self else { return false };
        let before = keys.len();
        keys.get_or_insert_with(key, |key| key.into());
        if keys.len() > before {
            *bytes += BYTES_PER_KEY + key.len();
        }
        *bytes <= MOST_INLINE_BYTES
    }

    fn add_outlying(&mut self, outlying: &mut Outlying, key: &[u8]) {
        if let Self::Inline { keys, .. } = self {
            let mut set = outlying.open();
            sorted(keys).into_iter().for_each(|key| outlying.include(&mut set, key));
            *self = Self::Outlying(set);
        }
        if let Self::Outlying(set) = self {
            outlying.include(set, key);
        }
    }
}

fn sorted(keys: &HashSet<Box<[u8]>, RandomState>) -> Vec<&[u8]> {
    let mut keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
    keys.sort_unstable();
    keys
}

impl CountDistinct {
    #[inline]
    fn insert(&self, distinct: &mut Distinct, key: &[u8]) {
        if !distinct.add_inline(key) {
            distinct.add_outlying(&mut self.outlying.lock(), key);
        }
    }
}

impl Function for CountDistinct {
    type State = Option<Box<Distinct>>;

    #[inline]
    fn add(&self, state: &mut Self::State, value: &Value<'_>, row: RestOfRow<'_>) {
        let Some(integer) = self.identities.lone_integer(value) else {
            let insert = |key: &[u8]| self.insert(state.get_or_insert_default(), key);
            return self.identities.with(row.arguments(), insert);
        };
        let key = &mut *self.identities.scratch.borrow_mut();
        match &mut **state.get_or_insert_default() {
            Distinct::Outlying(set) => self.outlying.lock().include_integer(set, integer, key),
            distinct => {
                key.clear();
                value.write_key(key);
                self.insert(distinct, key);
            }
        }
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        let Some(from) = from.as_deref() else { return };
        let into = into.get_or_insert_default();
        match from {
            Distinct::Inline { keys, .. } => keys.iter().for_each(|key| self.insert(into, key)),
            Distinct::Outlying(set) => {
                self.outlying
                    .lock()
                    .each_included(set, |outlying, key| into.add_outlying(outlying, key));
            }
            Distinct::Counted(_) => {}
        }
    }

    fn weight(state: &Self::State) -> u64 {
        match state.as_deref() {
            None => 0,
            Some(Distinct::Inline { keys, .. }) => keys.len() as u64,
            Some(Distinct::Outlying(set)) => set.len(),
            Some(Distinct::Counted(count)) => *count,
        }
    }

    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a> {
        Value::Number(Self::weight(state).into())
    }

    fn each_key(&self, state: &Self::State, then: &mut dyn FnMut(&[u8])) {
        match state.as_deref() {
            Some(Distinct::Inline { keys, .. }) => keys.iter().for_each(|key| then(key)),
            Some(Distinct::Outlying(set)) => {
                self.outlying.lock().each_included(set, |_, key| then(key))
            }
            None | Some(Distinct::Counted(_)) => {}
        }
    }

    fn counted(count: u64) -> Self::State {
        (count > 0).then(|| Box::new(Distinct::Counted(count)))
    }

    fn free(&self, state: &Self::State) {
        if let Some(Distinct::Outlying(set)) = state.as_deref() {
            self.outlying.lock().free(set);
        }
    }

    fn heap_bytes(state: &Self::State) -> usize {
        match state.as_deref() {
            None => 0,
            Some(Distinct::Inline { bytes, .. }) => size_of::<Distinct>() + bytes,
            Some(Distinct::Outlying(_) | Distinct::Counted(_)) => size_of::<Distinct>(),
        }
    }

    fn save(state: &Self::State, out: &mut Vec<u8>) {
        match state.as_deref() {
            None | Some(Distinct::Counted(_)) => out.push(EMPTY),
            Some(Distinct::Inline { keys, .. }) => put(&(HELD, sorted(keys)), out),
            Some(Distinct::Outlying(set)) => put(&(OUTLYING, set), out),
        }
    }

    /// It changes no table, so a large set that was stored inline moves out with its next value.
    fn load(&self, input: &mut &[u8]) -> Option<Self::State> {
        if let Some(rest) = input.strip_prefix(&[OUTLYING]) {
            *input = rest;
            return Some(Some(Box::new(Distinct::Outlying(take(input)?))));
        }
        load_held(input, |input| {
            let mut distinct = Box::<Distinct>::default();
            for _ in 0..take::<usize>(input)? {
                let values = decode_values(take(input)?);
                self.identities.with(values, |key| _ = distinct.add_inline(key));
            }
            Some(Some(distinct))
        })
    }
}
