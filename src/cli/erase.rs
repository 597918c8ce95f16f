//! `tidegate erase`

use clap::{ArgGroup, Args};

use super::Failure;
use super::connection::Connection;
use super::output::tell;
use crate::client::Client;
use crate::wire::{EraseEvents, EraseRows, Erasure};

#[derive(Args)]
#[command(
    group = ArgGroup::new("target").required(true),
    group = ArgGroup::new("what").required(true),
    after_help = "Examples:\n  tidegate erase --stream clicks --where \"user_id = 'u17'\"\n  \
                  tidegate erase --query per_user --where \"user_id = 'u17'\""
)]
pub struct Erase {
    /// The stream whose events to erase
    #[arg(long, group = "target")]
    stream: Option<String>,

    /// The query whose rows and state to erase
    #[arg(long, group = "target")]
    query: Option<String>,

    /// What to erase, in SQL. For a query it may only compare columns with values
    #[arg(long = "where", value_name = "CONDITION", group = "what")]
    condition: Option<String>,

    /// Erase no row, and compute the query's state again without the erased events
    #[arg(long, group = "what", conflicts_with = "stream")]
    rebuild: bool,

    /// Show the erasure that is running, or else the last, and begin none
    #[arg(long, group = "what", conflicts_with_all = ["dry_run", "accept_loss"])]
    status: bool,

    /// Go ahead though other keys lose state that retention has removed the events of
    #[arg(long, conflicts_with = "stream")]
    accept_loss: bool,

    /// Only count what it would erase
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Erase {
    pub fn run(self) -> Result<(), Failure> {
        let Self { stream, query, condition, rebuild, status, accept_loss, dry_run, connection } =
            self;
        let is_query = query.is_some();
        let name = query.or(stream).unwrap_or_default();
        let [rebuild, accept_loss, dry_run] =
            [rebuild, accept_loss, dry_run].map(|it| it.then_some(true));
        connection.run(async |client: &Client| {
            let latest = async || match is_query {
                true => client.query_erasure(&name).await,
                false => client.stream_erasure(&name).await,
            };
            let mut erasure = if status {
                latest().await?
            } else if is_query {
                let request = EraseRows { key: None, condition, rebuild, accept_loss, dry_run };
                client.erase_rows(&name, &request).await?
            } else {
                let request = EraseEvents { condition: condition.unwrap_or_default(), dry_run };
                client.erase_events(&name, &request).await?
            };
            let mut shown = String::new();
            while !status && erasure.state == "running" {
                let line = describe(&name, &erasure);
                if line != shown {
                    tell(&line);
                }
                (shown, erasure) = (line, latest().await?);
            }
            if let Some(error) = erasure.error.as_ref().filter(|_| erasure.state == "failed") {
                return Err(format!("the erasure of `{name}` is not whole: {error}").into());
            }
            tell(describe(&name, &erasure));
            erasure.remains.iter().for_each(|place| tell(format_args!("Remains: {place}.")));
            Ok(())
        })
    }
}

fn describe(name: &str, erasure: &Erasure) -> String {
    let Erasure { events, results, rejects, .. } = erasure;
    let counts = format!("events: {events}, results: {results}, rejects: {rejects}");
    match (erasure.state.as_str(), &erasure.waiting_for) {
        ("none", _) => format!("Nothing has been erased from `{name}`."),
        ("running", Some(obstacle)) => format!("The erasure of `{name}` waits: {obstacle}."),
        ("running", None) => format!("Erasing from `{name}`: {:.0}%.", erasure.progress * 100.0),
        _ if erasure.dry_run => {
            format!("An erasure of `{name}` would take {counts}. Nothing was changed.")
        }
        _ => format!("Erased from `{name}`; {counts}."),
    }
}
