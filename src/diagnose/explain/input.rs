//! Input that is absent, or that the query cannot use.

use std::ops::Range;

use super::Explanation;
use super::census::nearest_among;
use super::facts::{Facts, RUN_OF_REJECTS, SourceFacts, StoredReject};
use super::words::{count, fields_held, quoted, time};
use crate::engine::Counts;
use crate::expr::Value;
use crate::plan::{Origin, SourceColumn, Step};
use crate::time::{TimeFormat, Timestamp, Zone};

/// From 1980 to 2100. A count since 1970 that is read in the wrong unit falls far outside.
const PLAUSIBLE: Range<i64> = 315_532_800_000..4_102_444_800_000;
/// Ticks come before nanoseconds, as which they land around 1990.
const UNITS: [(&str, &str); 6] = [
    ("epoch_s", "seconds"),
    ("epoch_ms", "milliseconds"),
    ("epoch_us", "microseconds"),
    ("dotnet_ticks", ".NET ticks"),
    ("epoch_ns", "nanoseconds"),
    ("spreadsheet_days", "a spreadsheet's days"),
];

/// The causes that name a field come before those that only see their effect.
pub fn fault(facts: &Facts) -> Option<Explanation> {
    let sources = || facts.sources.iter();
    (sources().find_map(|source| missing_time(source).or_else(|| wrong_unit(source))))
        .or_else(|| sources().find_map(|source| field_in_the_way(source, facts.status.counts)))
        .or_else(|| all_rejected(facts))
        .or_else(|| all_filtered(facts))
        .or_else(|| no_events(facts))
}

/// A sentence, if the latest rejects have versions of a table that the query does not wait for.
pub fn late_versions(facts: &Facts) -> Option<String> {
    let is_late = |source: &&SourceFacts| {
        let mut rejects = facts.rejects.iter();
        source.rule.is_passive && rejects.any(|it| it.reason == "late" && it.stream == source.label)
    };
    let name = &facts.sources.iter().find(is_late)?.label;
    Some(format!(
        "Rows of `{name}` came after events that may have needed them had been joined. Give `{name}` \
         a watermark of its own and replace the query, which then waits for it."
    ))
}

fn no_events(facts: &Facts) -> Option<Explanation> {
    let source = empty_source(facts)?;
    let name = &source.label;
    let is_regular = facts.plan.steps.iter().any(|step| matches!(step, Step::RegularJoin(_)));
    let text = match (&source.namesake, &source.rule.origin) {
        (_, Origin::Query(upstream)) => {
            let text = format!(
                "Query `{upstream}`, which this one reads, has given it no row yet. GET \
                 /v1/queries/{upstream}/watermark says why."
            );
            return Some(Explanation::new("waiting_for_query", text));
        }
        (Some((other, events)), _) => {
            let text = format!(
                "Stream `{name}` has never had an event, but `{other}` has had {}. If that is the \
                 one you meant, replace the query with one that reads `{other}`.",
                count(*events, "event")
            );
            return Some(Explanation::new("misspelt_stream", text));
        }
        _ if source.total > 0 => format!(
            "No event has come since the query's start, and it skips the {} that stream `{name}` \
             had before. Send more, or replace it with one whose start is `earliest`.",
            count(source.total, "event")
        ),
        _ if facts.status.counts.read > 0 && facts.inspection.due.is_none() && is_regular => {
            format!(
                "Stream `{name}` has no events yet, so the join has nothing to match. POST some to \
             /v1/streams/{name}/events, or check that your sender uses this name."
            )
        }
        _ if facts.status.counts.read > 0 => format!(
            "Stream `{name}` has no events yet, and the watermark waits for every source. Send it \
             events or heartbeats, or set watermark.idle_timeout to go on without it."
        ),
        _ => format!(
            "Stream `{name}` has no events yet. POST some to /v1/streams/{name}/events, or check \
             that your sender uses this name."
        ),
    };
    Some(Explanation::new("no_events", text))
}

/// A source whose lack of events is what the query waits for.
fn empty_source<'a>(facts: &'a Facts) -> Option<&'a SourceFacts<'a>> {
    let misspelt = facts.sources.iter().find(|source| source.namesake.is_some());
    if facts.status.counts.read == 0 {
        return misspelt.or(facts.sources.first().filter(|_| facts.unread() == 0));
    }
    // The silent side of a join or union. Heartbeats alone may be all that is expected of it.
    let slowest = facts.sources.get(facts.inspection.slowest_source?)?;
    let has_spoken = facts.inspection.slowest.as_ref().is_some_and(|it| it.last_seen.is_some());
    let holds_back = facts.inspection.due.is_some() && !has_spoken;
    let is_empty = slowest.total == 0 && matches!(slowest.rule.origin, Origin::Stream(_));
    (is_empty && (holds_back || !facts.has_results && !has_spoken)).then_some(slowest)
}

fn missing_time(source: &SourceFacts) -> Option<Explanation> {
    let SourceFacts { rule, sample, .. } = source;
    if sample.times.is_empty() || !sample.times.iter().all(Value::is_null) {
        return None;
    }
    let near = sample.time_field.as_deref().or_else(|| nearest_field(source, &rule.time_label));
    let remedy = match near.filter(|other| *other != rule.time_label) {
        Some(other) => {
            format!("They do have {}; if that is their time, set time.field to it.", quoted(other))
        }
        None => format!(
            "Send it, or set time.field to another; {}.",
            fields_held("the events", &sample.fields)
        ),
    };
    let (label, stream) = (quoted(&rule.time_label), &source.label);
    let text = format!(
        "The query reads its time from {label}, which the latest events of stream `{stream}` lack, \
         so it rejects them. {remedy}"
    );
    Some(Explanation::new("unknown_field", text))
}

fn wrong_unit(SourceFacts { rule, sample, .. }: &SourceFacts) -> Option<Explanation> {
    let plausible = |value: &Value, format: &TimeFormat| {
        value.to_time(format).ok().filter(|time| PLAUSIBLE.contains(&time.millis()))
    };
    let newest = sample.times.first()?;
    if sample.times.iter().any(|value| plausible(value, &rule.time_format).is_some()) {
        return None;
    }
    let (format, unit, meant) = UNITS.into_iter().find_map(|(name, unit)| {
        let format = TimeFormat::new(name, Zone::utc()).ok()?;
        let fits_all = sample.times.iter().all(|value| plausible(value, &format).is_some());
        plausible(newest, &format).filter(|_| fits_all).map(|meant| (name, unit, meant))
    })?;
    let dated = |instant: Timestamp| time(instant, Timestamp::MAX);
    let reading = match newest.to_time(&rule.time_format) {
        Ok(read) => format!("reads as {}", dated(read)),
        Err(_) => "cannot read".to_owned(),
    };
    let text = format!(
        "The times seem to be in another unit: {} is {} in the latest event, which time.format \
         {reading}. As {unit} it would be {}; set time.format to `{format}`.",
        quoted(&rule.time_label),
        newest.excerpt(),
        dated(meant)
    );
    Some(Explanation::new("wrong_time_unit", text))
}

/// A field that the query reads and the sampled events lack.
struct Absence {
    /// The sentence that says so.
    lack: String,
    near: Option<String>,
    /// What there is in its place.
    held: String,
}

impl Absence {
    fn with_guess(&self) -> Option<String> {
        let (lack, other) = (&self.lack, quoted(self.near.as_ref()?));
        Some(format!(
            "{lack} They do have {other}; if you meant that, correct the query and replace it."
        ))
    }
}

fn absences<'a>(source: &'a SourceFacts<'a>) -> impl Iterator<Item = Absence> {
    source.sample.absent.iter().map(move |absent| Absence {
        lack: describe_lack(source, &absent.name, absent.events),
        near: absent.nearest.clone(),
        held: absent.in_its_place(),
    })
}

/// A field that few events have is no fault, unless every event is filtered out.
fn field_in_the_way(source: &SourceFacts, counts: Counts) -> Option<Explanation> {
    if counts.counted > 0 || counts.filtered == 0 {
        return None;
    }
    let text = absences(source).find_map(|absence| absence.with_guess()).or_else(|| {
        let Absence { lack, held, .. } = absences(source).next()?;
        Some(format!("{lack} Send it, or read another; {held}."))
    })?;
    Some(Explanation::new("unknown_field", text))
}

/// Adds what fields the events lack. One that looks misspelt may as well be optional, so it is made
/// the cause only of a query that has no results and nothing else wrong.
pub fn with_absent_field(found: Explanation, facts: &Facts) -> Explanation {
    if found.cause == "unknown_field" {
        return found;
    }
    let all = || facts.sources.iter().flat_map(absences);
    match all().find_map(|absence| absence.with_guess()) {
        Some(guess) if found.is_routine && !facts.has_results => {
            Explanation::new("unknown_field", guess).and(Some(found.text))
        }
        guess => found.and(guess.or_else(|| Some(all().next()?.lack))),
    }
}

fn fields_read<'a>(source: &'a SourceFacts) -> impl Iterator<Item = &'a str> {
    source.rule.columns.iter().filter_map(|column| match column {
        SourceColumn::Field { name, .. } => Some(name.as_str()),
        _ => None,
    })
}

fn nearest_field<'a>(source: &'a SourceFacts, field: &str) -> Option<&'a str> {
    nearest_among(&source.sample.fields, field, |name| fields_read(source).any(|it| it == name))
}

fn describe_lack(source: &SourceFacts, field: &str, searched: u64) -> String {
    let events = match searched {
        all if all >= source.total => "None of the events".to_owned(),
        some => format!("None of the last {}", count(some, "event")),
    };
    let (stream, field) = (&source.label, quoted(field));
    format!("{events} of stream `{stream}` has the field {field}, so the query reads it as NULL.")
}

/// The latest reject of the source, if the last events that were read of it are a run of rejects.
fn run_of_rejects<'a>(facts: &'a Facts, source: &SourceFacts) -> Option<&'a StoredReject> {
    let own = || facts.rejects.iter().filter(|reject| reject.stream == source.label);
    let last = own().max_by_key(|reject| reject.offset)?;
    let end = last.offset? + 1;
    let run = own().filter_map(|it| it.offset).filter(|it| end - it <= RUN_OF_REJECTS).count();
    (run as u64 >= RUN_OF_REJECTS && end >= source.read_to).then_some(last)
}

fn all_rejected(facts: &Facts) -> Option<Explanation> {
    let Counts { read, counted, rejected, .. } = facts.status.counts;
    let (which, last) = if rejected == 0 {
        return None;
    } else if rejected == read {
        (format!("Every event was rejected ({rejected} so far)"), facts.rejects.last())
    } else if counted == 0 {
        let which = format!("No event was counted, and {rejected} of {read} were rejected");
        (which, facts.rejects.last())
    } else {
        let last = facts.sources.iter().find_map(|source| run_of_rejects(facts, source))?;
        let of = (facts.sources.len() > 1).then(|| format!(" of `{}`", last.stream));
        let of = of.unwrap_or_default();
        (format!("The last {RUN_OF_REJECTS} events{of} were all rejected"), Some(last))
    };
    let (rejects, lateness) = (facts.route("rejects"), facts.route("lateness"));
    let text = match last {
        None => {
            format!("{which}. Retention has removed the reasons; GET {rejects} shows new ones.")
        }
        Some(last) if last.reason == "late" => {
            format!("{which}, the latest as `late`: {}. GET {lateness} says how long.", last.detail)
        }
        Some(last) => {
            format!(
                "{which}, the latest as `{}`: {}. GET {rejects} lists them.",
                last.reason, last.detail
            )
        }
    };
    Some(Explanation::new("all_rejected", text))
}

fn all_filtered(facts: &Facts) -> Option<Explanation> {
    let Counts { counted, filtered, .. } = facts.status.counts;
    if counted > 0 || filtered == 0 {
        return None;
    }
    let input = match &facts.sources.first()?.rule.origin {
        Origin::Stream(name) => format!("/v1/streams/{name}/records"),
        Origin::Query(name) => format!("/v1/queries/{name}/results"),
    };
    let why = if facts.plan.steps.iter().any(|step| matches!(step, Step::Filter { .. })) {
        let filter =
            facts.status.spec.filter.as_deref().map_or("the WHERE clause".to_owned(), quoted);
        format!(
            "none satisfies {filter}. Compare that with GET {input}, minding letter case and types"
        )
    } else {
        format!(
            "each fell between two windows, or has no key to join on. Compare the window's size and \
             slide, or the join's keys, with GET {input}"
        )
    };
    let text = format!("Every event was filtered out ({filtered} so far): {why}.");
    Some(Explanation::new("all_filtered", text))
}
