//! Which fields some events have, and what they have in place of one that a query reads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::words::quoted;
use crate::event::Events;
use crate::expr::json::members;
use crate::expr::syntax::nearest;
use crate::plan::FieldPath;
use crate::runtime::excerpt::Amount;

/// Beyond these, only the names that the query reads are noted.
const MOST_NAMES: usize = 2000;
/// A longer path is neither noted nor missed.
const LONGEST_PATH: usize = 1024;
const DEEPEST: usize = 16;
/// Each costs a comparison with every name that was noted.
const MOST_ABSENT: usize = 100;

/// Names count in any letter case, and a path as one name with dots, which a flat field may have.
pub struct Census {
    /// By their dotted names in lower case, as are `held`.
    read: BTreeMap<String, FieldPath>,
    held: BTreeMap<String, FoundField>,
    pub events: u64,
    /// The events whose objects were looked into, which costs a pass over their text.
    walked: Amount,
    budget: Amount,
}

struct FoundField {
    spelling: String,
    is_top_level: bool,
}

/// A field that the query reads and no event has.
pub struct Absent {
    pub name: String,
    pub nearest: Option<String>,
    /// How many events were searched for it.
    pub events: u64,
    /// The longest start of its path that the events have, and the names within that.
    pub parent: String,
    pub siblings: BTreeSet<String>,
}

impl Census {
    pub fn new(read: &BTreeSet<FieldPath>, budget: Amount) -> Self {
        let read = read.iter().map(|path| (path.join(".").to_lowercase(), path.clone()));
        let read = read.filter(|(name, path)| name.len() <= LONGEST_PATH && path.len() <= DEEPEST);
        let walked = Amount::default();
        Self { read: read.collect(), held: BTreeMap::new(), events: 0, walked, budget }
    }

    pub fn add(&mut self, events: &Events) {
        self.events += events.len() as u64;
        events.field_names().for_each(|name| self.note(name, true));
        for event in (0..events.len()).rev() {
            if self.is_full() {
                break;
            }
            let json = events.json(event);
            self.walked = self.walked.plus(Amount { events: 1, bytes: json.len() });
            self.walk(json, &mut String::new(), 0);
        }
    }

    /// Whether it looks into no more objects.
    pub fn is_full(&self) -> bool {
        self.walked.fills(self.budget)
    }

    fn walk(&mut self, object: &str, path: &mut String, depth: usize) {
        let length = path.len();
        for (name, value) in members(object).filter(|(name, _)| length + name.len() <= LONGEST_PATH)
        {
            path.push_str(&name);
            if depth > 0 {
                self.note(path, false);
            }
            if value.starts_with('{') && depth + 1 < DEEPEST {
                path.push('.');
                self.walk(value, path, depth + 1);
            }
            path.truncate(length);
        }
    }

    fn note(&mut self, name: &str, is_top_level: bool) {
        let folded = name.to_lowercase();
        let has_room = self.held.len() < MOST_NAMES && name.len() <= LONGEST_PATH;
        if let Some(held) = self.held.get_mut(&folded) {
            held.is_top_level |= is_top_level;
        } else if has_room || self.read.contains_key(&folded) {
            self.held.insert(folded, FoundField { spelling: name.to_owned(), is_top_level });
        }
    }

    /// Whether an event has this top-level field, which must be one that the query reads.
    pub fn has_field(&self, name: &str) -> bool {
        self.held.get(&name.to_lowercase()).is_some_and(|held| held.is_top_level)
    }

    /// The names of top-level fields, or with the path of an object, of its members.
    pub fn names_in(&self, parent: &str) -> BTreeSet<String> {
        let depth = if parent.is_empty() { 0 } else { parent.split('.').count() };
        let start = if depth == 0 { String::new() } else { format!("{}.", parent.to_lowercase()) };
        let within = self.held.range::<str, _>((Bound::Included(&*start), Bound::Unbounded));
        let within = within.take_while(|(name, _)| name.starts_with(&start));
        within
            .filter_map(|(_, held)| Some(held.spelling.split('.').nth(depth)?.to_owned()))
            .collect()
    }

    /// None if there were no events. An object is left out where a member of it is named.
    pub fn absent(&self) -> Vec<Absent> {
        let is_held = |name: &str, path: &FieldPath| {
            self.held.get(name).is_some_and(|held| held.is_top_level || path.len() > 1)
        };
        let has_members_read = |name: &str| {
            let start = format!("{name}.");
            self.read.range(start.clone()..).next().is_some_and(|(it, _)| it.starts_with(&start))
        };
        let absent = self.read.iter().filter(|(name, path)| {
            self.events > 0 && !is_held(name, path) && !has_members_read(name)
        });
        absent.take(MOST_ABSENT).map(|(_, path)| self.describe(path)).collect()
    }

    fn describe(&self, path: &FieldPath) -> Absent {
        let name = path.join(".");
        let parts: Vec<_> = name.split('.').collect();
        let is_known = |length: &usize| {
            let part = parts[*length].to_lowercase();
            self.names_in(&parts[..*length].join(".")).iter().any(|it| it.to_lowercase() == part)
        };
        let known = (0..(parts.len() - 1).min(DEEPEST)).take_while(is_known).count();
        let parent = parts[..known].join(".");
        Absent {
            nearest: self.respelt(&parts).or_else(|| self.elsewhere(&name)),
            events: if path.len() > 1 { self.walked.events } else { self.events },
            siblings: self.names_in(&parent),
            parent,
            name,
        }
    }

    /// The field that the path leads to once each of its names is put right.
    fn respelt(&self, parts: &[&str]) -> Option<String> {
        let found = parts.iter().try_fold(String::new(), |parent, part| {
            let within = |name: &str| match parent.is_empty() {
                true => name.to_owned(),
                false => format!("{parent}.{name}"),
            };
            let is_read = |name: &str| self.read.contains_key(&within(name).to_lowercase());
            nearest_among(&self.names_in(&parent), part, is_read).map(within)
        })?;
        self.held.get(&found.to_lowercase()).map(|held| held.spelling.clone())
    }

    /// A field with that last name at another depth, or a flat one whose name goes on from it.
    fn elsewhere(&self, name: &str) -> Option<String> {
        let name = name.to_lowercase();
        let is_kin = |other: &str| {
            other.rsplit('.').next() == name.rsplit('.').next()
                || other.strip_prefix(&name).is_some_and(|rest| rest.starts_with('.'))
        };
        self.held.iter().find(|(other, _)| is_kin(other)).map(|(_, held)| held.spelling.clone())
    }
}

impl Absent {
    /// `which` says what was searched, as in "recent event of `orders`".
    pub fn warning(&self, which: &str) -> String {
        let remedy = match &self.nearest {
            Some(nearest) if nearest.eq_ignore_ascii_case(&self.name) => {
                "; the events nest it, so write it without quotes".to_owned()
            }
            Some(nearest) => format!("; did you mean {}?", quoted(nearest)),
            None => format!("; {}", self.in_its_place()),
        };
        format!("no {which} has the field {}, so it reads as NULL{remedy}", quoted(&self.name))
    }

    pub fn in_its_place(&self) -> String {
        let holders = match self.parent.as_str() {
            "" => "the events".to_owned(),
            parent => format!("the objects in {}", quoted(parent)),
        };
        super::words::fields_held(&holders, &self.siblings)
    }
}

/// The name itself, one that is a slip of the keyboard away, or else one that the query does not
/// read and that is `field` made longer or shorter.
pub fn nearest_among<'a>(
    names: &'a BTreeSet<String>,
    field: &str,
    is_read: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    let held = || names.iter().map(String::as_str).filter(|name| name.len() <= 128);
    let holds = |long: &str, short: &str| short.len() > 2 && long.contains(short);
    let field = field.to_lowercase();
    // Any name of a letter or two is a slip away from many others.
    let is_telling =
        |name: &&str| name.len() > 2 || field.len() > 2 || name.to_lowercase() == field;
    nearest(&field, held().filter(is_telling)).or_else(|| {
        held().filter(|name| !is_read(name)).find(|name| {
            let name = name.to_lowercase();
            holds(&name, &field) || holds(&field, &name)
        })
    })
}
