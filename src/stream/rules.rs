//! What a stream's settings ask of its events.

use super::keyed::{check_keys, read_changes};
use crate::base::Error;
use crate::event::{Cells, Events, FieldReader};
use crate::expr::{Number, Value};
use crate::plan::{DeclaredColumn, StreamRules};
use crate::time::ClockTime;

/// The text of so many events stays in the processor's cache from one column to the next.
const CHECKED_AT_ONCE: usize = 256;

/// For a request that is refused whole, after `before` events of it that have passed.
pub fn require_rules(
    events: &mut Events,
    rules: &StreamRules,
    now: ClockTime,
    before: usize,
) -> Result<(), Error> {
    check_rules(events, rules, now, |_, mut error| {
        if let Error::TimestampOutOfBounds { record, .. } | Error::ColumnType { record, .. } =
            &mut error
        {
            *record += before;
        }
        Err(error)
    })
}

/// Holds the events against the stream's settings. `refuse` gets the index of each that breaks
/// them, perhaps twice, and ends the check by failing.
pub fn check_rules(
    events: &mut Events,
    rules: &StreamRules,
    now: ClockTime,
    mut refuse: impl FnMut(usize, Error) -> Result<(), Error>,
) -> Result<(), Error> {
    read_changes(events, rules, &mut refuse)?;
    check_keys(events, &rules.primary_key, &mut refuse)?;
    if rules.uses_append_time {
        events.clear_timestamps();
    }
    check_timestamps(events, rules, now, &mut refuse)?;
    check_columns(events, rules, &mut refuse)
}

fn check_timestamps(
    events: &Events,
    rules: &StreamRules,
    now: ClockTime,
    mut refuse: impl FnMut(usize, Error) -> Result<(), Error>,
) -> Result<(), Error> {
    if rules.max_timestamp_before.is_none() && rules.max_timestamp_after.is_none() {
        return Ok(());
    }
    for index in 0..events.len() {
        let Some(timestamp) = events.timestamp(index).map(|it| it.timestamp()) else { continue };
        let (setting, bound, distance) = if timestamp < now.0 {
            ("max_timestamp_before", rules.max_timestamp_before, now.0 - timestamp)
        } else {
            ("max_timestamp_after", rules.max_timestamp_after, timestamp - now.0)
        };
        if let Some(bound) = bound.filter(|bound| distance > *bound) {
            let record = index + 1;
            refuse(index, Error::TimestampOutOfBounds { record, timestamp, now, setting, bound })?;
        }
    }
    Ok(())
}

/// Going through a column at a time is far quicker, but does not tell which event is at fault.
struct Check<'a> {
    column: &'a DeclaredColumn,
    is_sound: bool,
}

impl Cells<'_> for Check<'_> {
    #[inline(always)]
    fn push(&mut self, value: &Value<'_>) {
        self.is_sound = self.is_sound && self.column.takes(value);
    }

    #[inline(always)]
    fn push_number(&mut self, number: Number) {
        self.push(&Value::Number(number));
    }
}

fn check_columns(
    events: &Events,
    StreamRules { columns, .. }: &StreamRules,
    mut refuse: impl FnMut(usize, Error) -> Result<(), Error>,
) -> Result<(), Error> {
    if columns.is_empty() {
        return Ok(());
    }
    let reader =
        FieldReader::new(columns.iter().map(|column| column.name.clone()).zip(0..).collect());
    let fields = reader.bind(events);
    let mut checks = Vec::from_iter(columns.iter().map(|column| Check { column, is_sound: true }));
    for first in (0..events.len()).step_by(CHECKED_AT_ONCE) {
        fields.read_columns(first..events.len().min(first + CHECKED_AT_ONCE), &mut checks);
    }
    if checks.iter().all(|check| check.is_sound) {
        return Ok(());
    }
    let mut row = vec![Value::Null; columns.len()];
    for index in 0..events.len() {
        fields.read(index, &mut row);
        // A delete needs no value but those of its key.
        let mut values =
            columns.iter().zip(&row).filter(|(_, it)| !it.is_null() || !events.is_delete(index));
        let objection = values.find_map(|(column, value)| column.objection(value));
        if let Some(objection) = objection {
            refuse(index, Error::ColumnType { record: index + 1, objection })?;
        }
    }
    Ok(())
}
