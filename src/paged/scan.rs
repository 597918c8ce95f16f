//! The entries of a table from some key on.

use super::cursor::Merged;
use super::tree::{Position, Tree};
use super::{Fault, Table};

/// Passing so many tombstones is remembered. A jump counts as several.
const GAP_TOMBSTONES: usize = 8;
const TOMBSTONES_PER_JUMP: usize = 5;

type KeyBuffer = smallvec::SmallVec<[u8; 64]>;

pub struct Scan<'a>(Source<'a>);

enum Source<'a> {
    /// The table is all in its tree, which has no tombstone.
    Tree(&'a Tree, Position),
    Layered(Box<Layered<'a>>),
}

struct Layered<'a> {
    table: &'a Table,
    entries: Merged<'a>,
    has_begun: bool,
}

impl<'a> Scan<'a> {
    #[inline]
    pub(super) fn of_tree(tree: &'a Tree, from: &[u8]) -> Self {
        Self(Source::Tree(tree, tree.seek(from)))
    }

    pub(super) fn of_layers(table: &'a Table, from: &[u8]) -> Self {
        let mut scan = Box::new(Layered { table, entries: Merged::default(), has_begun: false });
        let begun = scan.begin(from);
        scan.end_on_fault(begun);
        Self(Source::Layered(scan))
    }

    /// A key and its value.
    #[inline]
    pub fn next_entry(&mut self) -> Option<(&[u8], &[u8])> {
        let (key, value) = match &mut self.0 {
            Source::Tree(tree, next) => tree.entry(std::mem::replace(next, tree.after(*next)))?,
            Source::Layered(scan) => {
                if std::mem::replace(&mut scan.has_begun, true) {
                    let advanced = scan.advance();
                    scan.end_on_fault(advanced);
                }
                scan.entries.entry()?
            }
        };
        Some((key, value?))
    }
}

impl Layered<'_> {
    fn begin(&mut self, from: &[u8]) -> Result<(), Fault> {
        let has_jumped = self.jump(from)?;
        if !has_jumped {
            self.entries = self.table.seek(from)?;
        }
        self.pass_tombstones(Some(from), usize::from(has_jumped) * TOMBSTONES_PER_JUMP)
    }

    #[inline]
    fn advance(&mut self) -> Result<(), Fault> {
        self.entries.advance()?;
        self.pass_tombstones(None, 0)
    }

    /// Past the gap that the key is in, if there is one.
    fn jump(&mut self, key: &[u8]) -> Result<bool, Fault> {
        let gaps = self.table.gaps.borrow();
        let Some((_, end)) = gaps.around(key) else { return Ok(false) };
        self.entries = self.table.seek(end)?;
        Ok(true)
    }

    /// No key from `start` up to the present one has a value.
    #[inline]
    fn pass_tombstones(&mut self, start: Option<&[u8]>, mut passed: usize) -> Result<(), Fault> {
        let Some((first, None)) = self.entries.entry() else { return Ok(()) };
        let (start, mut last) = (KeyBuffer::from_slice(start.unwrap_or(first)), KeyBuffer::new());
        let mut effort = 0;
        while let Some((key, None)) = self.entries.entry() {
            last.clear();
            last.extend_from_slice(key);
            effort += 1;
            if self.jump(&last)? {
                passed += TOMBSTONES_PER_JUMP;
            } else {
                self.entries.advance()?;
            }
        }
        if passed + effort >= GAP_TOMBSTONES {
            last.push(0);
            self.table.note_gap(&start, &last);
        }
        Ok(())
    }

    fn end_on_fault(&mut self, outcome: Result<(), Fault>) {
        if self.table.space().note(outcome).is_err() {
            self.entries = Merged::default();
        }
    }
}
