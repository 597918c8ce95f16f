//! `window_start` and its kin in clauses that are computed for each event.

use sqlparser::ast::{self, Ident};

use super::Lowering;
use super::names::{Table, find_column, find_table};
use crate::expr::Expr;
use crate::expr::syntax::{self, Defined, Resolver, SqlError};
use crate::plan::graph::{Bounds, Rows, Variable};
use crate::plan::sql::error_at;

const BOUNDS: [&str; 3] = ["start", "end", "time"];

/// The window that the query itself makes, as such a clause sees it.
#[derive(Clone, Copy)]
pub struct EventWindow {
    /// Or why the clause cannot have them.
    pub bounds: Result<Bounds, &'static str>,
    /// The column by which Spark's syntax names the window.
    pub name: Option<&'static str>,
}

impl EventWindow {
    /// For rows that were just put into windows.
    pub fn of(rows: &Rows, name: Option<&'static str>) -> Self {
        Self { bounds: rows.window.as_ref().map(|it| it.bounds).ok_or("there is no window"), name }
    }

    pub fn unavailable(reason: &'static str) -> Self {
        Self { bounds: Err(reason), name: None }
    }
}

/// Which of [`Bounds::all`] the path is spelled as, and how many of its parts that takes.
pub fn spelled_bound(path: &[Ident], window_name: Option<&str>) -> Option<(usize, usize)> {
    let (bound, used) = match path {
        [window, bound] if window_name.is_some_and(|it| it.eq_ignore_ascii_case(&window.value)) => {
            (bound.value.to_ascii_lowercase(), 2)
        }
        _ => (path.first()?.value.to_ascii_lowercase().strip_prefix("window_")?.to_owned(), 1),
    };
    Some((BOUNDS.iter().position(|known| *known == bound)?, used))
}

impl Lowering<'_> {
    /// The bound that `path` begins with, if it does, and how many parts that took.
    pub(super) fn event_bound(
        &self,
        path: &[Ident],
        tables: &[Table],
        window: EventWindow,
    ) -> Result<Option<(Variable, usize)>, SqlError> {
        let Some((bound, used)) = self.named_bound(path, tables, window.name) else {
            return Ok(None);
        };
        let bounds = window.bounds.map_err(|reason| {
            let name = &path[0].value;
            let message = format!(
                "{name} cannot be used here, since {reason}: for a field of that name, write \
                 `{name}` in backticks"
            );
            error_at(path[0].span, message)
        })?;
        Ok(Some((bounds.all()[bound], used)))
    }

    /// A name in backticks is the event's own field, and so is one that the input is known to have.
    fn named_bound(
        &self,
        path: &[Ident],
        tables: &[Table],
        window_name: Option<&str>,
    ) -> Option<(usize, usize)> {
        let found = spelled_bound(path, window_name)?;
        let Ident { value: name, quote_style, .. } = &path[0];
        let is_own = *quote_style == Some('`')
            || tables.iter().any(|table| find_column(name, &table.columns).is_some())
            || (path.len() > 1 && find_table(name, tables).is_some())
            || self.inputs.iter().any(|it| it.draft.source.time_label.eq_ignore_ascii_case(name));
        (!is_own).then_some(found)
    }

    /// Whether the expression names a bound, and so can be bound only once there are windows.
    pub(super) fn names_bound(
        &self,
        expr: &ast::Expr,
        tables: &[Table],
        window_name: Option<&str>,
    ) -> bool {
        let mut is_named = false;
        let mut probe = Probe(|path: &[Ident]| {
            is_named |= self.named_bound(path, tables, window_name).is_some();
        });
        // Its faults are found when it is bound in earnest.
        let _ = syntax::bind(expr, &mut probe);
        is_named
    }

    /// What the keys of `dedupe` see of the query's windows.
    pub(super) fn window_in_dedupe(&self, rows: &Rows) -> Option<EventWindow> {
        let has_window = self.context.spec.window.is_some() || rows.window.is_some();
        has_window.then(|| EventWindow::unavailable("repeats are dropped before windows are made"))
    }
}

struct Probe<F>(F);

impl<F: FnMut(&[Ident])> Resolver for Probe<F> {
    fn defined(&mut self, _: &str) -> Defined {
        Defined::Perhaps
    }

    fn intercept(&mut self, _: &ast::Expr) -> Result<Option<Expr>, SqlError> {
        Ok(None)
    }

    fn column(&mut self, path: &[Ident]) -> Result<(Expr, usize), SqlError> {
        self.0(path);
        Ok((Expr::Column(0), 1))
    }
}
