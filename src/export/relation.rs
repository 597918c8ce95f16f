//! The rows of a step, as a `WITH` query.

use super::term::{Term, Type};
use super::{Written, refuse, time};
use crate::plan::{WindowColumns, Windows};
use crate::time::{Duration, Zone};

#[derive(Clone)]
pub struct Relation {
    pub name: String,
    /// All that it selects. A step passes on what the plan has dropped too, and Flink prunes it.
    pub selected: Vec<String>,
    /// The columns of the plan's rows, in terms of what is selected.
    pub columns: Vec<Column>,
    /// The windows that Flink knows its rows to have. After an inner join they are two.
    pub windows: Vec<WindowSql>,
}

#[derive(Clone)]
pub struct Column {
    pub value: Term,
    pub anchor: Option<Anchor>,
}

/// The selected name by which Flink knows a time for an event time or for a window's bound. Any
/// expression of it is a plain timestamp. It is the value itself, unless it is in local time.
#[derive(Clone, PartialEq, Eq)]
pub struct Anchor {
    pub name: String,
    pub is_event_time: bool,
}

#[derive(Clone)]
pub struct WindowSql {
    /// The selected names of its start, end and time.
    pub bounds: [String; 3],
    pub shape: Windows,
    /// The keys of sessions, while they are still selected. Flink forgets the window without them.
    pub session_keys: Option<Vec<Term>>,
}

impl Column {
    pub fn plain(value: Term) -> Self {
        Self { value, anchor: None }
    }

    pub fn at(columns: &[Self], position: usize) -> Written<&Self> {
        columns.get(position).map_or_else(|| refuse("the plan names a column that it lacks"), Ok)
    }

    pub fn event_time(&self) -> Option<&String> {
        self.anchor.as_ref().filter(|anchor| anchor.is_event_time).map(|anchor| &anchor.name)
    }
}

impl WindowSql {
    /// Its start, end and time. With a `zone`, Flink's bounds are in that zone's local time.
    pub fn columns(&self, zone: Option<&Zone>) -> [Column; 3] {
        let instant =
            |bound: &String| zone.map_or(bound.clone(), |zone| time::from_local(bound, zone));
        let [start, end, time] = &self.bounds;
        let last = zone.map(|_| time::shift(&instant(end), Duration::from_millis(-1)));
        let values = [instant(start), instant(end), last.unwrap_or(time.clone())];
        std::array::from_fn(|index| Column {
            value: Term::new(&values[index], Type::Timestamp),
            anchor: Some(Anchor { name: self.bounds[index].clone(), is_event_time: index == 2 }),
        })
    }
}

impl Relation {
    pub fn column(&self, position: usize) -> Written<&Column> {
        Column::at(&self.columns, position)
    }

    /// The name of an event time, for `user`.
    pub fn event_time(&self, position: Option<usize>, user: &str) -> Written<&String> {
        match position.and_then(|position| self.columns.get(position)?.event_time()) {
            Some(name) => Ok(name),
            None => refuse(format_args!(
                "{user} needs an event time, and there is none after a full join, nor any but \
                 `window_time` after a window"
            )),
        }
    }

    pub fn find_window(&self, bounds: WindowColumns) -> Option<&WindowSql> {
        let start = &self.columns.get(bounds.start)?.anchor.as_ref()?.name;
        self.windows.iter().find(|window| window.bounds[0] == *start)
    }

    /// The window with these bounds, for `user`. Flink can neither group nor join by a session.
    pub fn window(&self, bounds: WindowColumns, user: &str) -> Written<&WindowSql> {
        match self.find_window(bounds) {
            Some(WindowSql { shape: Windows::Session { .. }, .. }) => refuse(format_args!(
                "{user} cannot use these sessions: they can only be grouped by just their \
                 PARTITION BY, or ranked, in the query that makes them"
            )),
            Some(window) => Ok(window),
            None => refuse(format_args!(
                "{user} needs the rows' window, which is lost after a full join and after a union \
                 of different windows"
            )),
        }
    }
}
