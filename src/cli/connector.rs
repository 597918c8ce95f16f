//! `tidegate source` and `tidegate sink`

use clap::{Args, Subcommand};

use super::Failure;
use super::definition::Text;
use super::output::Printer;
use super::resource::{Action, Resource};
use crate::client::Client;
use crate::wire::{SourceStart, StartKind};

const SOURCES: Resource = Resource {
    singular: "source",
    plural: "sources",
    columns: &[
        ("name", "name"),
        ("type", "settings.type"),
        ("target", "target"),
        ("stream", "settings.stream"),
        ("state", "state"),
        ("events", "events"),
        ("rejected", "rejected"),
        ("error", "error"),
    ],
};

const SINKS: Resource = Resource {
    singular: "sink",
    plural: "sinks",
    columns: &[
        ("name", "name"),
        ("type", "settings.type"),
        ("from", "settings.from"),
        ("target", "target"),
        ("state", "state"),
        ("lag", "lag"),
        ("error", "error"),
    ],
};

#[derive(Subcommand)]
pub enum SourceAction {
    /// Create a source
    Create(Create),
    /// List the sources
    List,
    /// Print a source's settings, state and latest reads
    Show { source: String },
    /// List the records that it could not read
    Rejects { source: String },
    /// Stop it where it is
    Pause { source: String },
    /// Let a paused or failed source go on
    Resume {
        source: String,
        /// For Kafka: accept the topic as it is now, and read from the earliest, latest or stored
        /// offsets
        #[arg(long, value_parser = read_start)]
        start: Option<SourceStart>,
    },
    /// Delete a source. Its stream keeps the events
    Delete { source: String },
}

#[derive(Subcommand)]
pub enum SinkAction {
    /// Create a sink
    Create(Create),
    /// List the sinks
    List,
    /// Print a sink's settings, state and lag
    Show { sink: String },
    /// Stop it where it is
    Pause { sink: String },
    /// Let a paused or failed sink go on
    Resume {
        sink: String,
        /// Skip all that waits, such as the old results that a replaced query gives again
        #[arg(long)]
        latest: bool,
        /// Give up the one result or record at which it has failed
        #[arg(long, value_name = "SEQ_OR_OFFSET", conflicts_with = "latest")]
        skip: Option<u64>,
    },
    /// Delete a sink. What it has delivered stays
    Delete { sink: String },
}

#[derive(Args)]
pub struct Create {
    name: String,

    /// A JSON object: a file, `-` for standard input, or if it holds no secret the text itself
    settings: String,

    /// If it exists, replace its settings. It keeps its position
    #[arg(long)]
    replace: bool,
}

/// What sources and sinks have in common.
#[derive(serde::Deserialize)]
struct Status {
    state: String,
    error: Option<String>,
}

impl Action for SourceAction {
    async fn run(&self, client: &Client, printer: &mut Printer) -> Result<(), Failure> {
        let status = match self {
            Self::Create(create) => return create.run(&SOURCES, client).await,
            Self::List => return SOURCES.list(client, printer).await,
            Self::Show { source } => return SOURCES.show(client, source, printer).await,
            Self::Rejects { source } => return print_rejects(client, source, printer).await,
            Self::Delete { source } => {
                return SOURCES.deleted(source, client.delete_source(source).await);
            }
            Self::Pause { source } => client.pause_source(source).await?,
            Self::Resume { source, start: None } => client.resume_source(source).await?,
            Self::Resume { source, start: Some(start) } => {
                client.resume_source_from(source, *start).await?
            }
        };
        SOURCES.report(&status.name, &status.state, status.error.as_deref())
    }
}

impl Action for SinkAction {
    async fn run(&self, client: &Client, printer: &mut Printer) -> Result<(), Failure> {
        let status = match self {
            Self::Create(create) => return create.run(&SINKS, client).await,
            Self::List => return SINKS.list(client, printer).await,
            Self::Show { sink } => return SINKS.show(client, sink, printer).await,
            Self::Delete { sink } => return SINKS.deleted(sink, client.delete_sink(sink).await),
            Self::Pause { sink } => client.pause_sink(sink).await?,
            Self::Resume { sink, skip: Some(number), .. } => {
                client.resume_sink_skipping(sink, *number).await?
            }
            Self::Resume { sink, latest, .. } => {
                client.resume_sink(sink, latest.then_some(StartKind::Latest)).await?
            }
        };
        SINKS.report(&status.name, &status.state, status.error.as_deref())
    }
}

impl Create {
    async fn run(&self, resource: &Resource, client: &Client) -> Result<(), Failure> {
        let (name, settings) = (&self.name, Text::read(&self.settings)?.object()?);
        if !self.replace && resource.find::<Status>(client, name).await?.is_some() {
            let kind = resource.singular;
            return Err(
                format!("{kind} `{name}` exists: to change its settings, add --replace").into()
            );
        }
        let Status { state, error } = client.put(&[resource.plural, name], &settings).await?;
        resource.report(name, &state, error.as_deref())
    }
}

fn read_start(word: &str) -> Result<SourceStart, &'static str> {
    let start = SourceStart::ALL.into_iter().find(|start| start.as_str() == word);
    start.ok_or("give `earliest`, `latest` or `stored`")
}

async fn print_rejects(
    client: &Client,
    source: &str,
    printer: &mut Printer,
) -> Result<(), Failure> {
    let rejects = client.source_rejects(source, None).await?.rejects;
    if rejects.is_empty() {
        printer.remark("No rejects.")?;
    }
    Ok(rejects.iter().try_for_each(|reject| printer.row(reject))?)
}
