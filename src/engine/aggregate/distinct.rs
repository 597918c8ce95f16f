//! The exact `count(distinct …)`.

use std::cell::RefCell;

use foldhash::fast::RandomState;
use hashbrown::HashSet;

use super::function::{Function, RestOfRow, load_held, put, save_held, take};
use crate::engine::keying::{decode_values, write_identity};
use crate::expr::{Expr, Value};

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

pub struct CountDistinct(pub Identities);

/// Nothing that leaves this type depends on the order of the table.
#[derive(Clone, Default)]
pub struct Distinct {
    keys: HashSet<Box<[u8]>, RandomState>,
    key_bytes: usize,
}

impl Distinct {
    fn add(&mut self, key: &[u8]) {
        let before = self.keys.len();
        self.keys.get_or_insert_with(key, |key| key.into());
        if self.keys.len() > before {
            self.key_bytes += key.len();
        }
    }
}

impl Function for CountDistinct {
    type State = Option<Box<Distinct>>;

    fn add(&self, state: &mut Self::State, _: &Value<'_>, row: RestOfRow<'_>) {
        self.0.with(row.arguments(), |key| state.get_or_insert_default().add(key));
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        match (into, from) {
            (Some(into), Some(from)) => from.keys.iter().for_each(|key| into.add(key)),
            (into @ None, _) => into.clone_from(from),
            (_, None) => {}
        }
    }

    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a> {
        Value::Number(state.as_ref().map_or(0, |it| it.keys.len() as u64).into())
    }

    fn heap_bytes(state: &Self::State) -> usize {
        let bytes = |it: &Distinct| it.keys.len() * BYTES_PER_KEY + it.key_bytes;
        state.as_deref().map_or(0, |distinct| size_of::<Distinct>() + bytes(distinct))
    }

    fn save(state: &Self::State, out: &mut Vec<u8>) {
        save_held(state.as_ref(), out, |distinct, out| {
            let mut keys: Vec<&[u8]> = distinct.keys.iter().map(AsRef::as_ref).collect();
            keys.sort_unstable();
            put(&keys, out);
        });
    }

    fn load(&self, input: &mut &[u8]) -> Option<Self::State> {
        load_held(input, |input| {
            let mut distinct = Box::<Distinct>::default();
            for _ in 0..take::<usize>(input)? {
                self.0.with(decode_values(take(input)?), |key| distinct.add(key));
            }
            Some(Some(distinct))
        })
    }
}
