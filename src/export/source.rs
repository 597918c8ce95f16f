//! What a query reads: a table for a stream, or the results of another query.

use super::output::Results;
use super::relation::{Anchor, Column, Relation};
use super::schema::Schema;
use super::script::Script;
use super::term::{Term, Type, find_named};
use super::{Written, refuse, time};
use crate::expr::{Expr, Scope, Value, json};
use crate::plan::{Origin, Source, SourceColumn, Start, Strategy};
use crate::time::{ClockTime, Timestamp, Watermark};

impl Script<'_> {
    pub fn source(&mut self, source: &Source, start: Start) -> Written<Relation> {
        match &source.origin {
            Origin::Stream(stream) => self.stream(stream, source, start),
            Origin::Query(query) if source.changelog.is_some() => refuse(format_args!(
                "the rows of `{query}` can change, and the script reads only final rows"
            )),
            Origin::Query(query) => {
                if start != Start::Earliest {
                    self.notes.differs(format!("`start` is not applied to the rows of `{query}`."));
                }
                match self.upstream.get(query) {
                    Some(results) => read_results(results, source),
                    None => refuse(format_args!("the query `{query}` is not part of the script")),
                }
            }
        }
    }

    fn stream(&mut self, stream: &str, source: &Source, start: Start) -> Written<Relation> {
        self.notes.differs(
            "Flink has no rejects. It drops a late event and one whose time it cannot read, and \
             takes a bad value for NULL, so that the rest of that event still counts.",
        );
        let events = self.events.get(stream).map_or(&[][..], Vec::as_slice);
        let has_envelopes = self.inputs.get(stream).is_some_and(|input| input.has_envelopes);
        let mut schema = Schema::new(stream, events, has_envelopes, &self.notes);
        let mut columns = schema.columns(source)?;
        let (mut definitions, mut names) = schema.definitions();

        check_spelling(&source.time, &source.time_label, source, events)?;
        if let Strategy::Punctuated { at: Some(at), .. } = &source.watermark.strategy
            && self.waits
        {
            check_spelling(at, "watermark.at", source, events)?;
        }
        let spelled = self.over(&columns).term(&source.time)?;
        let instant = time::read(&spelled, &source.time_format)?;
        // A NULL event time would end the job, so such an event gets one by which it is dropped.
        let never = time::literal(Timestamp::MIN);
        let mut define = |stem: &str, value: &str| {
            let name = names.fresh(stem);
            definitions.push(format!("{name} AS CAST(COALESCE({value}, {never}) AS TIMESTAMP(3))"));
            name
        };
        let event_time = define("event_time", &instant.sql);
        let local = self
            .zone
            .as_ref()
            .map(|zone| define("local_time", &time::to_local(&instant.sql, zone)));
        let anchor = Anchor { name: local.unwrap_or(event_time.clone()), is_event_time: true };
        for (column, _) in columns
            .iter_mut()
            .zip(&source.columns)
            .filter(|(_, read)| **read == SourceColumn::EventTime)
        {
            let anchor = self.waits.then(|| anchor.clone());
            *column = Column { value: Term::new(&event_time, Type::Timestamp), anchor };
        }
        if self.waits {
            let watermark = self.watermark(stream, source, &event_time, &columns)?;
            definitions.push(format!("WATERMARK FOR {} AS {watermark}", anchor.name));
        }
        let options = self.source_options(stream, &source.watermark, start)?;
        let name = self.table(stream, &definitions, &options)?;
        let mut rows = Relation { name, selected: Vec::new(), columns, windows: Vec::new() };
        let near = self.not_from_the_future(&source.watermark, &event_time);
        let near = near.map(|near| format!(" AND {near}")).unwrap_or_default();
        self.keep(&mut rows, &format!("{event_time} > {never}{near}"))?;
        Ok(rows)
    }
}

/// `auto` and `iso8601` read more spellings than the script does, which would drop those events.
fn check_spelling(expr: &Expr, label: &str, source: &Source, events: &[&str]) -> Written<()> {
    let mut needed = Vec::new();
    expr.visit_columns(&mut |column| needed.push(column));
    let scope = Scope {
        watermark: Watermark::Unknown,
        now: ClockTime(Timestamp::EPOCH),
        bad_is_null: true,
    };
    for event in events {
        let row = source.columns.iter().enumerate().map(|(index, column)| match column {
            SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. }
                if needed.contains(&index) =>
            {
                json::member(event, name).map_or(Value::Null, Value::from_json)
            }
            _ => Value::Null,
        });
        let row: Vec<_> = row.collect();
        if let Ok(spelled) = expr.eval(&row, &scope)
            && time::is_unread(&spelled, &source.time_format)
        {
            return refuse(format_args!(
                "a time such as {} in `{label}` needs a pattern: set `time.format` to one",
                spelled.excerpt(),
            ));
        }
    }
    Ok(())
}

fn read_results(results: &Results, source: &Source) -> Written<Relation> {
    let named = || results.members.iter().map(|(name, column)| (name.as_str(), column));
    let columns = source.columns.iter().map(|column| match (column, &results.time) {
        (SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. }, _) => {
            Ok(find_named(named(), name)
                .map_or(Column::plain(Term::null()), |(_, found)| found.clone()))
        }
        (SourceColumn::EventTime | SourceColumn::Timestamp, Some(time)) => Ok(time.clone()),
        (SourceColumn::WholeEvent, _) => {
            let members =
                named().map(|(name, column)| Ok((name.to_owned(), column.value.to_json()?)));
            Ok(Column::plain(Term::row(&members.collect::<Written<Vec<_>>>()?)))
        }
        _ => {
            refuse("the rows of a query have no `_key`, `_partition`, `_offset` or `_append_time`")
        }
    });
    Ok(Relation { columns: columns.collect::<Written<_>>()?, ..results.rows.clone() })
}
