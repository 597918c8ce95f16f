//! Finds the groups of a search, with little work for the others.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::engine::Window;
use crate::engine::keying::{decode_values, key_of, spelling};
use crate::expr::{Expr, Search, Value};
use crate::plan::Plan;
use crate::time::{Instant, Timestamp};

/// With more keys than this, all groups are gone through.
const MOST_KEYS: usize = 4096;

/// A search in terms of the groups of a plan's last aggregate. It may let other rows through.
pub struct Sieve {
    starts: Range<Timestamp>,
    /// For each part of a group's key, how it may be spelled. `None` if in any way.
    parts: Vec<Option<BTreeSet<Vec<u8>>>>,
    /// All the keys that pass, if they are few.
    pub keys: Option<Vec<Vec<u8>>>,
}

impl Sieve {
    pub fn new(search: &Search, plan: &Plan) -> Self {
        let Window { start, end } = Window::ALL_TIME;
        let starts = search.from.unwrap_or(start)..search.to.unwrap_or(end);
        let grouped = plan.result_aggregate().map(|(_, it)| &it.keys).zip(plan.output.key.as_ref());
        let Some((exprs, names)) = grouped.filter(|(exprs, names)| exprs.len() == names.len())
        else {
            return Self { starts, parts: Vec::new(), keys: None };
        };
        let spellings_of = |name: &String| {
            Some(search.keys.get(name)?.iter().flat_map(|it| spellings(it)).collect())
        };
        let parts = Vec::from_iter(names.iter().map(spellings_of));
        Self { starts, keys: whole_keys(exprs, &parts), parts }
    }

    pub fn passes_window(&self, window: Window) -> bool {
        self.starts.contains(&window.start)
    }

    pub fn passes_key(&self, key: &[u8], spelled: &mut Vec<u8>) -> bool {
        self.parts.iter().zip(decode_values(spelling(key))).all(|(allowed, value)| {
            allowed.as_ref().is_none_or(|allowed| {
                spelled.clear();
                value.write_key(spelled);
                allowed.contains(spelled)
            })
        })
    }
}

/// Of each value that a key can show as this text.
fn spellings(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let others = [
        is_json.then(|| Value::from_json(text)),
        Instant::parse_rfc3339(text).ok().map(Value::Time),
    ];
    others.into_iter().flatten().chain([Value::Text(text.into())]).map(|value| {
        let mut spelled = Vec::new();
        value.write_key(&mut spelled);
        spelled
    })
}

fn whole_keys(exprs: &[Expr], parts: &[Option<BTreeSet<Vec<u8>>>]) -> Option<Vec<Vec<u8>>> {
    let mut spelled = vec![Vec::new()];
    for part in parts {
        let part = part.as_ref().filter(|part| spelled.len() * part.len() <= MOST_KEYS)?;
        let longer = |head: &Vec<u8>| Vec::from_iter(part.iter().map(|it| [&**head, it].concat()));
        spelled = spelled.iter().flat_map(longer).collect();
    }
    Some(spelled.iter().map(|spelling| key_of(exprs, spelling)).collect())
}
