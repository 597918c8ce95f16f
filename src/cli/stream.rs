//! `tidegate stream`

use clap::{Args, Subcommand};
use serde_json::json;

use super::definition::{PartitionFlags, Text, TimeFlags};
use super::output::{Printer, tell};
use super::query::Steering;
use super::resource::{Action, Resource};
use super::{Failure, explain};
use crate::client::Client;
use crate::plan::read_stream_settings;
use crate::wire;

const STREAMS: Resource = Resource {
    singular: "stream",
    plural: "streams",
    columns: &[
        ("name", "name"),
        ("first_offset", "first_offset"),
        ("next_offset", "next_offset"),
        ("stored_bytes", "stored_bytes"),
        ("partitions", "partition_count"),
        ("readers", "readers"),
    ],
};

#[derive(Subcommand)]
pub enum StreamAction {
    /// Create a stream with settings
    Create(Create),
    /// Change only the settings that a JSON object names. `null` removes one
    Patch {
        stream: String,
        /// The text itself, a file, or `-` for standard input
        settings: String,
    },
    /// List the streams
    List,
    /// Print a stream's settings and the extent of its log
    Show { stream: String },
    /// Say what each query that reads it waits for
    Explain { stream: String },
    /// Pause the queries that read it. It still takes events
    Pause { stream: String },
    /// Resume the queries that read it
    Resume { stream: String },
    /// Drain the queries that read it, which finishes them for good
    Drain { stream: String },
    /// Delete a stream that nothing reads, with its events
    Delete { stream: String },
}

#[derive(Args)]
pub struct Create {
    stream: String,

    /// A JSON object: the text itself, a file, or `-` for standard input
    #[arg(default_value = "{}")]
    settings: String,

    /// If the stream exists, replace its settings. Its events stay
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    partitions: PartitionFlags,

    #[command(flatten)]
    time: TimeFlags,
}

impl Action for StreamAction {
    async fn run(&self, client: &Client, printer: &mut Printer) -> Result<(), Failure> {
        match self {
            Self::Create(create) => create.run(client).await,
            Self::Patch { stream, settings } => {
                client.patch_stream(stream, &Text::read(settings)?.object()?).await?;
                tell(format_args!(
                    "The stream `{stream}` now has these settings, and keeps its others."
                ));
                Ok(())
            }
            Self::List => STREAMS.list(client, printer).await,
            Self::Show { stream } => STREAMS.show(client, stream, printer).await,
            Self::Explain { stream } => {
                explain::causes(client, &readers(client, stream).await?, printer).await
            }
            Self::Pause { stream } => steer_readers(client, stream, Steering::Pause).await,
            Self::Resume { stream } => steer_readers(client, stream, Steering::Resume).await,
            Self::Drain { stream } => steer_readers(client, stream, Steering::Drain).await,
            Self::Delete { stream } => STREAMS.deleted(stream, client.delete_stream(stream).await),
        }
    }
}

impl Create {
    async fn run(&self, client: &Client) -> Result<(), Failure> {
        let (name, mut settings) = (&self.stream, Text::read(&self.settings)?.object()?);
        self.time.apply(&mut settings);
        let PartitionFlags { partition_field, partitions } = &self.partitions;
        for (field, value) in
            [("partition_field", json!(partition_field)), ("partitions", json!(partitions))]
        {
            if !value.is_null() {
                settings[field] = value;
            }
        }
        // The server would replace the settings unasked.
        let outcome = match STREAMS.find::<wire::Stream>(client, name).await? {
            None => "was created",
            Some(_) if self.replace => "now has these settings",
            Some(old) if read_stream_settings(&settings)? == old.settings => {
                tell(format_args!("The stream `{name}` exists with these settings."));
                return Ok(());
            }
            Some(_) => {
                return Err(
                    format!("stream `{name}` exists with other settings: add --replace").into()
                );
            }
        };
        client.put::<wire::Stream>(&["streams", name], &settings).await?;
        tell(format_args!("The stream `{name}` {outcome}."));
        Ok(())
    }
}

/// The queries that read it. Other readers have a `/` in their names.
async fn readers(client: &Client, stream: &str) -> Result<Vec<String>, Failure> {
    let mut readers = client.stream(stream).await?.readers;
    readers.retain(|reader| !reader.contains('/'));
    if readers.is_empty() {
        tell(format_args!("No query reads stream `{stream}`."));
    }
    Ok(readers)
}

async fn steer_readers(client: &Client, stream: &str, steering: Steering) -> Result<(), Failure> {
    for query in readers(client, stream).await? {
        if client.query(&query).await?.state != "finished" {
            steering.apply(client, &query).await?;
        }
    }
    Ok(())
}
