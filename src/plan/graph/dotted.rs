//! Flat fields such as `service.name`, which are read where the path of that name leads nowhere.

use super::{Graph, Node, Variable};
use crate::expr::{DataType, Expr};
use crate::plan::SourceColumn;

/// The type that a source declares for a field.
pub type Declared<'a> = &'a dyn Fn(usize, &str) -> Option<DataType>;

impl Graph {
    /// The value at `members` within a variable.
    pub fn path(&mut self, variable: Variable, members: &[&str], declared: Declared) -> Expr {
        let within = |variable, members: &[&str]| {
            members.iter().fold(Expr::Column(variable), |of, name| of.member(name))
        };
        let mut forms = vec![within(variable, members)];
        for used in 1..=members.len() {
            let flat = self.dotted(variable, &members[..used].join("."), declared);
            forms.extend(flat.map(|flat| within(flat, &members[used..])));
        }
        if forms.len() == 1 { forms.remove(0) } else { Expr::Coalesce(forms) }
    }

    /// The flat field whose name is that of a variable's field, a dot, and `rest`.
    fn dotted(&mut self, variable: Variable, rest: &str, declared: Declared) -> Option<Variable> {
        let owner = self.variables[variable].owner;
        match &self.nodes[owner] {
            Node::Scan { .. } => {
                let (source, field) = self.fields_behind(variable).pop()?;
                let name = format!("{field}.{rest}");
                let declared = declared(source, &name);
                Some(self.scan_column(owner, SourceColumn::Dotted { name, declared }))
            }
            Node::Union { columns, .. } => {
                let parts = columns.iter().find(|(known, _)| *known == variable)?.1.clone();
                let parts = parts.into_iter().map(|part| self.dotted(part, rest, declared));
                let parts = parts.collect::<Option<_>>()?;
                Some(self.union_column(owner, parts))
            }
            _ => None,
        }
    }

    pub(super) fn is_dotted(&self, variable: Variable) -> bool {
        match &self.nodes[self.variables[variable].owner] {
            Node::Scan { columns, .. } => columns.iter().any(|(known, read)| {
                *known == variable && matches!(read, SourceColumn::Dotted { .. })
            }),
            Node::Union { columns, .. } => columns.iter().any(|(known, parts)| {
                *known == variable && parts.iter().all(|part| self.is_dotted(*part))
            }),
            _ => false,
        }
    }
}
