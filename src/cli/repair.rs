//! `tidegate repair`

use clap::Args;

use super::Failure;
use super::connection::Connection;
use super::output::{tell, warn};
use crate::client::Client;
use crate::wire::{Repair, RepairRequest};

#[derive(Args)]
#[command(after_help = "Example:\n  tidegate repair per_page --from 2024-01-01T00:00:00Z")]
pub struct RepairCommand {
    query: String,

    /// The earliest event time, in RFC 3339. With neither this nor --to, all that came late
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// The event time before which to stop
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    /// Only count what it would give
    #[arg(long)]
    dry_run: bool,

    /// Show the repair that is running, or else the last, and begin none
    #[arg(long, conflicts_with_all = ["from", "to", "dry_run"])]
    status: bool,

    /// End the repair that is running
    #[arg(long, conflicts_with_all = ["from", "to", "dry_run", "status"])]
    cancel: bool,

    #[command(flatten)]
    connection: Connection,
}

impl RepairCommand {
    pub fn run(self) -> Result<(), Failure> {
        let Self { query, from, to, dry_run, status, cancel, connection } = self;
        let request = RepairRequest { from, to, dry_run: dry_run.then_some(true) };
        connection.run(async |client| match (status, cancel) {
            (true, _) => report(&query, &client.latest_repair(&query).await?),
            (_, true) => report(&query, &client.cancel_repair(&query).await?),
            _ => repair(client, &query, &request).await,
        })
    }
}

/// Waits for its end, and says what it gave.
pub async fn repair(client: &Client, query: &str, request: &RepairRequest) -> Result<(), Failure> {
    let mut repair = client.repair(query, request).await?;
    repair.warnings.iter().for_each(warn);
    if repair.state == "running" {
        let mut shown = None;
        let watch = |running: &Repair| {
            if shown.replace(tenths(running)) != Some(tenths(running)) {
                tell(describe(query, running));
            }
        };
        repair = client.finish_repair(query, watch).await?;
    }
    if repair.state == "cancelled" {
        return Err(format!("the repair of `{query}` was cancelled").into());
    }
    report(query, &repair)
}

fn tenths(repair: &Repair) -> u8 {
    (repair.progress * 10.0) as u8
}

fn report(query: &str, repair: &Repair) -> Result<(), Failure> {
    tell(describe(query, repair));
    let failed = |error| Err(format!("the repair of `{query}` is not whole: {error}").into());
    repair.error.as_ref().map_or(Ok(()), failed)
}

fn describe(query: &str, repair: &Repair) -> String {
    let Repair { events_read, events_repaired, corrections, retractions, lost_events, .. } = repair;
    let outcome = format!(
        "late events brought in: {events_repaired}, corrections: {corrections}, retractions: \
         {retractions}"
    );
    match repair.state.as_str() {
        "none" => format!("`{query}` has not been repaired. Events lost: {lost_events}."),
        "running" => {
            format!(
                "Repairing `{query}`: {:.0}%, {events_read} events read.",
                repair.progress * 100.0
            )
        }
        "cancelled" => {
            format!("The repair of `{query}` was cancelled. Events lost: {lost_events}.")
        }
        _ if repair.dry_run => {
            format!("A repair of `{query}` would have {outcome}. Nothing was changed.")
        }
        _ => format!("Repaired `{query}`; {outcome}. Events still lost: {lost_events}."),
    }
}
