//! Hands the operators' state on to those of a plan that takes their place.

use super::Graph;
use crate::engine::codec::Unreadable;
use crate::engine::operator::Operator;
use crate::engine::state::{Load, Owner, Saver, Stored, TableName, Tables};
use crate::paged::Table;
use crate::plan::StepId;

impl Graph {
    pub fn operator(&mut self, step: StepId) -> Option<&mut dyn Operator> {
        let node = self.nodes.iter_mut().find(|node| node.owner == Owner::Step(step))?;
        Some(node.operator.as_mut())
    }

    /// For one that has taken no row. `steps` pairs each of its own with one of `old`, which
    /// should have paged out: only what is resident is copied.
    pub fn take_over(
        &mut self,
        mut old: Self,
        steps: &[(StepId, StepId)],
    ) -> Result<(), Unreadable> {
        let mut saver = Saver::default();
        old.save(&mut saver);
        let _ = old.go_on_saving(&mut saver, &mut 0, &mut { isize::MAX });
        let (parts, views) = saver.finish(0);
        self.load(&mut Inherited { stored: Stored::new(&parts, &views)?, steps })
    }
}

/// A table that the earlier operator did not have stays empty.
struct Inherited<'a> {
    stored: Stored<'a>,
    steps: &'a [(StepId, StepId)],
}

impl Inherited<'_> {
    fn former(&self, owner: Owner, table: TableName) -> Option<Owner> {
        let (_, old) = self.steps.iter().find(|(new, _)| Owner::Step(*new) == owner)?;
        Some(Owner::Step(*old)).filter(|old| self.stored.has(*old, table))
    }
}

impl Tables for Inherited<'_> {
    fn load(&mut self, owner: Owner, table: TableName, load: Load) -> Result<(), Unreadable> {
        self.former(owner, table).map_or(Ok(()), |owner| self.stored.load(owner, table, load))
    }

    fn load_paged(
        &mut self,
        owner: Owner,
        name: TableName,
        table: &mut Table,
    ) -> Result<(), Unreadable> {
        self.former(owner, name).map_or(Ok(()), |owner| self.stored.load_paged(owner, name, table))
    }
}
