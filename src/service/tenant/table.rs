//! A bound caller's rows of a query's table.
//!
//! The table's own pages and cursors count everybody's rows. So pages are read until the caller's is
//! full, and its cursor is sealed.

use std::sync::LazyLock;

use super::Binding;
use crate::base::seal::{random_bytes, seal, unseal};
use crate::base::{Error, json};
use crate::expr::json::{elements, member};
use crate::runtime::table::TablePage;
use crate::service::Service;

const SEARCHED_AT_ONCE: usize = 10_000;
const PAGE_BYTES: usize = 8 << 20;
/// Every cursor is filled up to this, since its length would show how large its numbers are.
const CURSOR_BYTES: usize = 128;

/// A table's cursor ends with the process anyway.
static SECRET: LazyLock<Result<[u8; 32], Error>> = LazyLock::new(random_bytes);

/// A page of the whole table, and how many of the caller's rows in it were given.
#[derive(Clone, Default)]
struct Place {
    page: Option<String>,
    given: usize,
}

impl Place {
    fn read(cursor: &str, binding: &Binding) -> Result<Self, Error> {
        let content = unseal(&SECRET.clone()?, &binding.label(), cursor).unwrap_or_default();
        let read = || {
            let (given, page) = str::from_utf8(&content).ok()?.trim_end().split_once(',')?;
            Some(Self { page: Some(page.to_owned()), given: given.parse().ok()? })
        };
        let is_of_earlier_process = cursor.len() > CURSOR_BYTES;
        read().ok_or(if is_of_earlier_process { Error::TableExpired } else { Error::BadCursor })
    }
}

fn write_cursor(page: &str, given: usize, binding: &Binding) -> Result<String, Error> {
    let content = format!("{:CURSOR_BYTES$}", format!("{given},{page}"));
    seal(&SECRET.clone()?, &binding.label(), content.as_bytes())
}

impl Service {
    /// As `table`, with only the rows of that binding.
    pub async fn table_for(
        &self,
        binding: &Binding,
        name: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<TablePage, Error> {
        let from = cursor.map(|it| Place::read(it, binding)).transpose()?.unwrap_or_default();
        // A table that fits its first page is not copied, which is far cheaper for its query.
        let mut first_rows = SEARCHED_AT_ONCE;
        loop {
            match self.search_table(binding, name, from.clone(), first_rows, limit).await? {
                Some(page) => return Ok(page),
                None => first_rows = first_rows.min(limit),
            }
        }
    }

    /// `None` if the query was replaced meanwhile, or the page would end within the table's first, to
    /// which no cursor leads.
    async fn search_table(
        &self,
        binding: &Binding,
        name: &str,
        mut at: Place,
        first_rows: usize,
        limit: usize,
    ) -> Result<Option<TablePage>, Error> {
        let id = self.separated_query(name, binding)?.id;
        let (mut rows, mut count) = (json::Array::new(), 0);
        loop {
            let size = if at.page.is_some() { SEARCHED_AT_ONCE } else { first_rows };
            let page = self.table(name, at.page.as_deref(), size).await.map_err(without_cause)?;
            if self.separated_query(name, binding)?.id != id {
                return Ok(None);
            }
            let all = elements(str::from_utf8(&page.rows).unwrap_or_default());
            let own = all.filter(|row| member(row, "key").is_some_and(|key| binding.owns_key(key)));
            for (given, row) in own.enumerate().skip(at.given) {
                if count == limit || (at.page.is_some() && rows.bytes() >= PAGE_BYTES) {
                    let Some(within) = &at.page else { return Ok(None) };
                    let next_cursor = Some(write_cursor(within, given, binding)?);
                    return Ok(Some(TablePage {
                        rows: rows.finish(),
                        next_cursor,
                        ..page.clone()
                    }));
                }
                rows.element().extend_from_slice(row.as_bytes());
                count += 1;
            }
            if page.next_cursor.is_none() {
                return Ok(Some(TablePage { rows: rows.finish(), ..page }));
            }
            at = Place { page: page.next_cursor, given: 0 };
        }
    }
}

/// Why a query failed may quote anybody's event.
fn without_cause(error: Error) -> Error {
    match error {
        Error::QueryNotReadable { name, .. } => {
            Error::QueryNotReadable { name, cause: "it has failed".to_owned() }
        }
        other => other,
    }
}
