//! Which rows a reader wants, and where in which index they lie.

use std::ops::Range;

use serde::Serialize;

use super::entry::{END, put_group_value, put_time};
use crate::expr::Search;

/// A lookup reads no more stretches of an index than this, and tests the rows for the rest.
const MOST_GROUPS: usize = 1024;

/// The default is all rows, the earliest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Lookup {
    pub search: Search,
    pub is_descending: bool,
    /// Only the newest row of each key.
    pub is_latest: bool,
    /// A feed goes on from the rows, so none may be among them that it would leave standing wrongly.
    pub is_followed: bool,
}

impl Lookup {
    /// Those of the index to read, given the names of the key's fields: the first ones, as far as
    /// it tests them all, or else one that it tests. So a query has fewer than two indexes for each.
    pub fn fields(&self, key: &[String]) -> Vec<String> {
        let values = |field: &String| self.search.keys.get(field).map(|values| values.len());
        let mut groups = 1;
        let fits = |field: &&String| {
            groups *= values(field).unwrap_or(MOST_GROUPS + 1).max(1);
            groups <= MOST_GROUPS
        };
        let first = Vec::from_iter(key.iter().take_while(fits).cloned());
        let other = key.iter().find(|field| values(field).is_some_and(|it| it <= MOST_GROUPS));
        if first.is_empty() { other.into_iter().cloned().collect() } else { first }
    }

    /// Those that it reads in the index by these fields.
    pub(super) fn groups(&self, fields: &[String]) -> Vec<Vec<u8>> {
        fields.iter().fold(vec![Vec::new()], |groups, field| {
            let values = self.search.keys.get(field).into_iter().flatten();
            let pairs = values.flat_map(|value| groups.iter().cloned().map(move |it| (it, value)));
            let longer = |(mut group, value): (Vec<u8>, &String)| {
                put_group_value(value, &mut group);
                group
            };
            pairs.map(longer).collect()
        })
    }

    /// The positions that it has yet to read, after that one.
    pub(super) fn positions(&self, after: Option<&[u8]>, is_descending: bool) -> Range<Vec<u8>> {
        let [from, to] = [self.search.from, self.search.to].map(|time| {
            let mut bound = Vec::new();
            time.map(|time| put_time(time, &mut bound)).map(|()| bound)
        });
        let (start, end) = (from.unwrap_or_default(), to.unwrap_or_else(|| vec![END]));
        match after {
            None => start..end,
            Some(after) if is_descending => start..end.min(after.to_vec()),
            Some(after) => start.max([after, &[0]].concat())..end,
        }
    }
}
