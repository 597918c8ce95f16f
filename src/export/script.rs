//! The script as it is being written, and what holds for all of it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::expression::Translator;
use super::output::Results;
use super::relation::{Column, Relation};
use super::term::{Term, Type, joined, list};
use super::text::{Names, WINDOW_NAMES};
use super::{Input, Wiring, Written, refuse, schema, window};
use crate::expr::Collation;
use crate::plan::{Checked, Origin, Step};
use crate::time::Zone;

pub struct Script<'a> {
    pub wiring: &'a Wiring,
    pub events: &'a BTreeMap<String, Vec<&'a str>>,
    /// Whether any step waits for the watermark. If not, Flink needs none.
    pub waits: bool,
    /// The zone whose days the windows are. Event time is then what its clocks show.
    pub zone: Option<Zone>,
    pub inputs: BTreeMap<String, Input>,
    /// The results of the queries that are read.
    pub upstream: BTreeMap<String, Results>,
    pub settings: BTreeMap<&'static str, String>,
    /// The CREATE TABLE statements.
    pub tables: Vec<String>,
    /// The WITH queries.
    pub views: Vec<String>,
    pub table_names: Names,
    pub column_names: Names,
    pub notes: Notes,
}

/// What is learnt along the way.
#[derive(Default)]
pub struct Notes {
    differences: RefCell<(Vec<String>, BTreeSet<String>)>,
    spent_bytes: Cell<usize>,
}

impl Notes {
    /// Of SQL written, with each expression counted again in each that holds it.
    const MOST_BYTES: usize = 32 << 20;

    pub fn differs(&self, sentence: impl Into<String>) {
        let (sentence, (in_order, known)) = (sentence.into(), &mut *self.differences.borrow_mut());
        if known.insert(sentence.clone()) {
            in_order.push(sentence);
        }
    }

    pub fn spend(&self, bytes: usize) -> Written<()> {
        self.spent_bytes.set(self.spent_bytes.get().saturating_add(bytes));
        Self::check_length(self.spent_bytes.get())
    }

    pub fn check_length(bytes: usize) -> Written<()> {
        if bytes > Self::MOST_BYTES {
            return refuse(
                "the script would be too long: use fewer expressions, or nest them less",
            );
        }
        Ok(())
    }

    pub fn into_differences(self) -> Vec<String> {
        self.differences.into_inner().0
    }
}

impl<'a> Script<'a> {
    pub fn new(
        queries: &[(String, Arc<Checked>)],
        events: &'a BTreeMap<String, Vec<&'a str>>,
        wiring: &'a Wiring,
    ) -> Written<Self> {
        let plans = || queries.iter().map(|(_, checked)| &*checked.plan);
        let mut inputs = BTreeMap::new();
        for source in plans().flat_map(|plan| &plan.sources) {
            let Origin::Stream(stream) = &source.origin else { continue };
            let location = wiring.location(stream)?;
            let input = Input { stream: stream.clone(), location, has_envelopes: false };
            inputs.entry(stream.clone()).or_insert(input).has_envelopes |=
                source.columns.iter().any(|column| schema::envelope_member(column).is_some());
        }
        let steps = || plans().flat_map(|plan| &plan.steps);
        Ok(Self {
            wiring,
            events,
            waits: steps().any(waits),
            zone: window::common_zone(steps())?,
            inputs,
            upstream: BTreeMap::new(),
            settings: BTreeMap::new(),
            tables: Vec::new(),
            views: Vec::new(),
            table_names: Names::besides([]),
            column_names: Names::besides(WINDOW_NAMES),
            notes: Notes::default(),
        })
    }

    pub fn over<'s>(&'s self, columns: &'s [Column]) -> Translator<'s> {
        Translator { columns, notes: &self.notes }
    }

    /// Adds a WITH query of these lines, and gives its name.
    pub fn view(&mut self, stem: &str, lines: &[String]) -> Written<String> {
        let name = self.table_names.fresh(stem);
        let view = format!("{name} AS (\n  {}\n)", joined(lines, "\n  "));
        self.notes.spend(view.len())?;
        self.views.push(view);
        Ok(name)
    }

    /// Selects those of `values` that are more than a name, and gives a name for each.
    pub fn compute(
        &mut self,
        rows: &mut Relation,
        stem: &str,
        values: &[Term],
    ) -> Written<Vec<Term>> {
        let (mut items, mut names) = (vec!["*".to_owned()], Vec::new());
        for value in values {
            if matches!(value.collation, Collation::Time(_)) && value.kind != Type::Timestamp {
                self.notes.differs("As a key, two spellings of one time are two values in Flink.");
            }
            if rows.selected.contains(&value.sql) {
                names.push(value.clone());
                continue;
            }
            let name = self.column_names.fresh(stem);
            items.push(format!("{} AS {name}", value.typed()));
            rows.selected.push(name.clone());
            names.push(Term::new(name, value.kind.clone()));
        }
        if items.len() > 1 {
            rows.name = self.view("computed", &[select(&items), format!("FROM {}", rows.name)])?;
        }
        Ok(names)
    }

    pub fn keep(&mut self, rows: &mut Relation, condition: &str) -> Written<()> {
        let lines = [format!("SELECT * FROM {}", rows.name), format!("WHERE {condition}")];
        rows.name = self.view("filtered", &lines)?;
        Ok(())
    }
}

fn waits(step: &Step) -> bool {
    step.windows().is_some() || matches!(step, Step::IntervalJoin(_))
}

/// On one line if they fit it.
pub fn select(items: &[String]) -> String {
    match list(items) {
        line if line.len() <= 90 => format!("SELECT {line}"),
        _ => format!("SELECT\n    {}", items.join(",\n    ")),
    }
}
