//! Numbers what plans compute, so that two of them can be compared wherever their columns lie.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::expr::Expr;
use crate::plan::{AggregateCall, SortKey};

/// The same number is the same computation. A term is higher than those that it rests on.
pub type Term = usize;

#[derive(Default)]
pub struct Terms {
    known: BTreeMap<(String, Vec<Term>), Term>,
    operands: Vec<Vec<Term>>,
}

impl Terms {
    pub fn of(&mut self, what: impl Serialize, operands: &[Term]) -> Term {
        let next = self.operands.len();
        // What cannot be written equals nothing else.
        let text = serde_json::to_string(&what).unwrap_or_else(|_| format!("#{next}"));
        let term = *self.known.entry((text, operands.to_vec())).or_insert(next);
        self.operands.extend((term == next).then(|| operands.to_vec()));
        term
    }

    /// For each term, whether it is one of these or rests on one.
    pub fn resting_on(&self, roots: &[Term]) -> Vec<bool> {
        let mut rests = Vec::with_capacity(self.operands.len());
        for (term, operands) in self.operands.iter().enumerate() {
            let has_root = operands.iter().any(|it| rests.get(*it) == Some(&true));
            rests.push(has_root || roots.contains(&term));
        }
        rests
    }

    pub fn over<'a>(&'a mut self, row: &'a [Term]) -> Namer<'a> {
        Namer { terms: self, row }
    }
}

/// Puts terms in the place of what reads one row.
pub struct Namer<'a> {
    pub terms: &'a mut Terms,
    row: &'a [Term],
}

impl Namer<'_> {
    pub fn column(&self, column: &mut usize) -> Term {
        *column = self.row.get(*column).copied().unwrap_or(Term::MAX);
        *column
    }

    pub fn columns<'c>(&self, columns: impl IntoIterator<Item = &'c mut usize>) -> Vec<Term> {
        columns.into_iter().map(|column| self.column(column)).collect()
    }

    pub fn expr(&mut self, expr: &mut Expr) -> Term {
        if let Expr::Column(column) = expr {
            return self.column(column);
        }
        let mut operands = Vec::new();
        expr.for_each_operand_mut(&mut |operand| operands.push(self.expr(operand)));
        let term = self.terms.of(&*expr, &operands);
        *expr = Expr::Column(term);
        term
    }

    pub fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Vec<Term> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn order(&mut self, keys: &mut [SortKey]) -> Vec<Term> {
        self.exprs(keys.iter_mut().map(|key| &mut key.value))
    }

    pub fn call(&mut self, call: &mut AggregateCall) -> Term {
        call.is_added = false;
        let operands = self.exprs(call.arguments.iter_mut().chain(&mut call.filter));
        self.terms.of(&*call, &operands)
    }
}
