//! Why a window has not fired, which delay to choose, and how a query is getting on.

use std::io;

use clap::Args;
use serde_json::json;

use super::Failure;
use super::output::fields::{self, Column};
use super::output::{Format, Printer, counted};
use crate::client::{Client, LatenessOptions};
use crate::time::Duration;
use crate::wire::{DelayOutcome, LatenessReport};

/// A table shows no more, since the slowest are the ones that matter.
const PARTITIONS_SHOWN: usize = 20;

const OF_PROGRESS: &[Column] = &[
    ("batch", "batch_id"),
    ("processing_time", "processing_time"),
    ("rows_in", "num_input_rows"),
    ("rows_out", "num_output_rows"),
    ("rejected", "num_rejected_rows"),
    ("watermark", "event_time.watermark"),
    ("state_rows", "state.num_rows_total"),
    ("ms", "duration_ms.total"),
    ("backlog", "backlog"),
];

/// NDJSON is the whole report, and CSV its partitions.
pub async fn watermark(
    client: &Client,
    query: &str,
    key: Option<&str>,
    printer: &mut Printer,
) -> Result<(), Failure> {
    let mut report = match key {
        Some(key) => client.key_watermark(query, key).await?,
        None => client.watermark(query, None).await?,
    };
    while printer.format != Format::Table
        && let Some(cursor) = report.next_cursor.take()
    {
        let page = client.watermark(query, Some(&cursor)).await?;
        report.partitions.extend(page.partitions);
        report.next_cursor = page.next_cursor;
    }
    match printer.format {
        Format::Ndjson => return Ok(printer.line(&serde_json::to_string(&report)?)?),
        Format::Table => report.partitions.truncate(PARTITIONS_SHOWN),
        Format::Csv => {}
    }
    printer.remark(&report.explanation)?;
    printer.remark("")?;
    let own = report.key.as_ref().and_then(|key| key.watermark.as_deref());
    let unknown = if report.key_count.is_some() { "one for each key" } else { "not known yet" };
    printer.remark(&format!(
        "watermark  {}",
        report.watermark.as_deref().or(own).unwrap_or(unknown)
    ))?;
    printer.remark(&format!("clock      {}", report.now))?;
    if !report.partitions.is_empty() {
        printer.remark("")?;
    }
    report.partitions.iter().try_for_each(|partition| printer.row(partition))?;
    if let more @ 1.. = report.partition_count.saturating_sub(report.partitions.len() as u64) {
        printer.remark(&format!("and {more} more, which --format csv lists"))?;
    }
    Ok(())
}

/// One row for each query.
pub async fn causes(
    client: &Client,
    queries: &[String],
    printer: &mut Printer,
) -> Result<(), Failure> {
    for query in queries {
        let report = client.watermark(query, None).await?;
        let row = json!({"query": query, "cause": report.cause, "explanation": report.explanation});
        let columns = [("query", "query"), ("cause", "cause"), ("explanation", "explanation")];
        printer.item(&row.to_string(), |row| fields::chosen(row, &columns))?;
    }
    Ok(())
}

/// Oldest first, so that the newest ends up next to the prompt.
pub async fn progress(client: &Client, query: &str, printer: &mut Printer) -> Result<(), Failure> {
    let reports = client.progress(query).await?.progress;
    if reports.is_empty() {
        printer.remark("No micro-batch has run since the server started.")?;
    }
    for report in reports.iter().rev() {
        printer.item(&serde_json::to_string(report)?, |it| fields::chosen(it, OF_PROGRESS))?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Lateness {
    query: String,

    /// The delays to try. By default the server picks some
    #[arg(long, value_name = "DURATION,...", value_delimiter = ',')]
    delays: Vec<String>,

    /// The share of events that the recommended delay must keep. By default 0.999
    #[arg(long, value_name = "SHARE")]
    completeness: Option<f64>,

    /// How many of the newest events to count. By default 100000
    #[arg(long, value_name = "N")]
    max_events: Option<u64>,
}

impl Lateness {
    /// NDJSON is the whole report, and CSV its candidates.
    pub async fn run(&self, client: &Client, printer: &mut Printer) -> Result<(), Failure> {
        let Self { query, delays, completeness, max_events } = self;
        let options = LatenessOptions {
            delays: delays.clone(),
            completeness: *completeness,
            max_events: *max_events,
        };
        let report = client.lateness(query, &options).await?;
        match printer.format {
            Format::Ndjson => printer.line(&serde_json::to_string(&report)?)?,
            Format::Csv => report.candidates.iter().try_for_each(|it| printer.row(it))?,
            Format::Table => print_advice(query, &report, printer)?,
        }
        Ok(())
    }
}

fn print_advice(query: &str, report: &LatenessReport, printer: &mut Printer) -> io::Result<()> {
    if report.events == 0 {
        return printer.remark("The query has no events to judge a delay by.");
    }
    for DelayOutcome { delay, behind, late, completeness, .. } in &report.candidates {
        let row =
            json!({"delay": delay, "behind": behind, "late": late, "kept": percent(*completeness)});
        let columns = ["delay", "behind", "late", "kept"].map(|name| (name, name));
        printer.item(&row.to_string(), |row| fields::chosen(row, &columns))?;
    }
    printer.remark("")?;
    let (events, share) = (counted(report.events, "event"), percent(report.completeness));
    let part = if report.truncated { "the newest " } else { "" };
    let delay = report.current.delay.as_ref().map(|delay| format!(" with its delay of {delay}"));
    let (late, delay) = (report.current.late, delay.unwrap_or_default());
    printer.remark(&format!("The query loses {late} of {part}{events}{delay}."))?;
    if let Some(lag) = &report.lag_ms {
        let [half, most, all] = [lag.p50, lag.p99, lag.max].map(Duration::from_millis);
        printer.remark(&format!(
            "Half arrived within {half} of their time, 99% within {most}, all within {all}."
        ))?;
    }
    printer.remark(&match &report.recommended {
        Some(delay) => format!("To keep {share}, set watermark.delay to {delay}."),
        None if report.candidates.is_empty() => {
            "Its watermark is that of the queries it reads.".into()
        }
        // A delay that keeps enough is passed over only if it was never put to the test.
        None if report.candidates.iter().any(|it| it.completeness >= report.completeness) => format!(
            "No event met a watermark, so no delay can be judged; `tidegate query explain {query}` \
             says why."
        ),
        None => format!("None of these delays keeps {share}; try longer --delays."),
    })
}

/// Rounded down, so that 100% means all.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1e5 + 1e-6).floor() / 1e3)
}
