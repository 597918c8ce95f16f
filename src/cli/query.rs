//! `tidegate query`

use std::time::Duration;

use clap::{Args, Subcommand};

use super::definition::{QueryFlags, Text};
use super::output::{Printer, tell, warn};
use super::replacing::{self, ReplaceFlags};
use super::resource::{Action, Resource};
use super::{Failure, explain};
use crate::client::{Client, ReplaceOptions};
use crate::wire;

const QUERIES: Resource = Resource {
    singular: "query",
    plural: "queries",
    columns: &[
        ("name", "name"),
        ("state", "state"),
        ("watermark", "watermark"),
        ("read", "counts.read"),
        ("rejected", "counts.rejected"),
        ("last_seq", "last_seq"),
        ("sources", "sources"),
    ],
};

#[derive(Subcommand)]
pub enum QueryAction {
    /// Register a query
    Create(Create),
    /// List the queries
    List,
    /// Print a query's spec, state and counts
    Show { query: String },
    /// Say what the next window waits for, and where each partition stands
    Explain {
        query: String,
        /// With a watermark for each key, the one to explain: its value, or a JSON object
        #[arg(long)]
        key: Option<String>,
    },
    /// Show how many events each watermark delay would have lost, and which to choose
    Lateness(explain::Lateness),
    /// List the latest micro-batches
    Progress { query: String },
    /// Leave new events waiting in the log
    Pause { query: String },
    /// Let a paused or failed query go on
    Resume { query: String },
    /// Read what the log holds, close every window and finish, for good
    Drain { query: String },
    /// Delete a query with its results
    Delete { query: String },
}

#[derive(Args)]
#[command(after_help = "Example:\n  tidegate query create per_page per_page.json")]
pub struct Create {
    query: String,

    /// A JSON spec or a SELECT: the text itself, a file, or `-` for standard input
    spec: String,

    /// Take the place of another query of this name
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    replacing: ReplaceFlags,

    /// Refuse unless the query still has this `etag`, which `show` prints
    #[arg(long, value_name = "ETAG")]
    if_match: Option<String>,

    /// Only check it, and say what a replacement would keep
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    flags: QueryFlags,
}

#[derive(Clone, Copy)]
pub enum Steering {
    Pause,
    Resume,
    Drain,
}

impl Action for QueryAction {
    async fn run(&self, client: &Client, printer: &mut Printer) -> Result<(), Failure> {
        match self {
            Self::Create(create) => create.run(client).await,
            Self::List => QUERIES.list(client, printer).await,
            Self::Show { query } => QUERIES.show(client, query, printer).await,
            Self::Explain { query, key } => {
                explain::watermark(client, query, key.as_deref(), printer).await
            }
            Self::Lateness(lateness) => lateness.run(client, printer).await,
            Self::Progress { query } => explain::progress(client, query, printer).await,
            Self::Pause { query } => Steering::Pause.apply(client, query).await,
            Self::Resume { query } => Steering::Resume.apply(client, query).await,
            Self::Drain { query } => Steering::Drain.apply(client, query).await,
            Self::Delete { query } => QUERIES.deleted(query, client.delete_query(query).await),
        }
    }
}

impl Create {
    async fn run(&self, client: &Client) -> Result<(), Failure> {
        let mut spec = Text::read(&self.spec)?.query_spec()?;
        self.flags.apply(&mut spec);
        let (dry_run, if_match) = (self.dry_run, self.if_match.clone());
        let options = ReplaceOptions { dry_run, if_match, ..self.replacing.options() };
        if !self.replace && (options.accept_loss || options.reset.is_some()) {
            return Err(
                "--accept-loss, --reset and --no-reset are for a replacement: add --replace".into(),
            );
        }
        let status = client.put_query_with(&self.query, &spec, self.replace, &options).await?;
        status.replacement.iter().for_each(|it| replacing::report(&self.query, it));
        status.warnings.iter().for_each(warn);
        if self.dry_run {
            tell(format_args!(
                "The query `{}` can be registered. Nothing was changed.",
                self.query
            ));
            return Ok(());
        }
        report(&status)
    }
}

impl Steering {
    /// A drain is waited for, so that the next command sees all the results.
    pub async fn apply(self, client: &Client, query: &str) -> Result<(), Failure> {
        let mut status = match self {
            Self::Pause => client.pause(query).await?,
            Self::Resume => client.resume(query).await?,
            Self::Drain => client.drain(query).await?,
        };
        while matches!(self, Self::Drain) && status.state == "running" {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let later = client.query(query).await?;
            if later.id != status.id {
                return Err(format!("query `{query}` was replaced before it had finished").into());
            }
            status = later;
        }
        report(&status)
    }
}

fn report(status: &wire::Query) -> Result<(), Failure> {
    QUERIES.report(&status.name, &status.state, status.error.as_deref())
}
