//! The types of sources and sinks that this build has.

use std::collections::BTreeMap;
use std::time::Duration;

use super::root::NO_ROOT;
use super::sink::OpenSink;
use super::source::{OpenSource, SourcePosition};
use super::{Environment, folder, stream, webhook};
use crate::plan::Options;
use crate::service::SourceBatch;
use crate::wire::{SinkSettings, SinkType, SourceSettings, SourceStart, SourceType};

/// Checks the settings that are a type's own, without I/O. It gives nothing only after a fault.
pub type Configure<Settings, Open> = fn(&Settings, &Environment, &mut Options<'_>) -> Option<Open>;

pub struct SourceKind {
    /// The settings that it uses, besides those that all sources have.
    pub fields: &'static [&'static str],
    pub configure: Configure<SourceSettings, OpenSource>,
}

pub struct SinkKind {
    /// The settings that it uses, besides those that all sinks have.
    pub fields: &'static [&'static str],
    pub configure: Configure<SinkSettings, OpenSink>,
    pub default_batch_size: u64,
    pub default_interval: Duration,
}

pub fn source(kind: SourceType) -> Result<SourceKind, String> {
    match kind {
        SourceType::Folder => Ok(folder::SOURCE),
        #[cfg(feature = "kafka")]
        SourceType::Kafka => Ok(super::kafka::SOURCE),
        #[cfg(not(feature = "kafka"))]
        SourceType::Kafka => Err(needs_feature("kafka")),
        #[cfg(feature = "delta")]
        SourceType::Delta => Ok(super::delta::SOURCE),
        #[cfg(not(feature = "delta"))]
        SourceType::Delta => Err(needs_feature("delta")),
    }
}

/// What gives the change to a stored position that has a source go on from another place.
pub fn restart(kind: Option<SourceType>) -> Option<fn(SourcePosition, SourceStart) -> SourceBatch> {
    match kind? {
        #[cfg(feature = "kafka")]
        SourceType::Kafka => Some(super::kafka::restart),
        _ => None,
    }
}

pub fn sink(kind: SinkType) -> Result<SinkKind, String> {
    match kind {
        SinkType::Webhook => Ok(webhook::SINK),
        SinkType::Folder => Ok(folder::SINK),
        SinkType::Stream => Ok(stream::SINK),
        #[cfg(feature = "kafka")]
        SinkType::Kafka => Ok(super::kafka::SINK),
        #[cfg(not(feature = "kafka"))]
        SinkType::Kafka => Err(needs_feature("kafka")),
        #[cfg(feature = "delta")]
        SinkType::Delta => Ok(super::delta::SINK),
        #[cfg(not(feature = "delta"))]
        SinkType::Delta => Err(needs_feature("delta")),
    }
}

/// Why each type cannot be used that this build lacks, or that the server's flags leave no room for.
pub fn unavailable(environment: &Environment) -> BTreeMap<String, String> {
    let no_hosts = "the server allows no host for webhooks: start it with --webhook-allow";
    let no_hosts = environment.webhook_hosts.is_empty().then_some(no_hosts);
    let no_root = environment.root.is_none().then_some(NO_ROOT);
    let types = [
        ("delta", SinkType::Delta, no_root),
        ("folder", SinkType::Folder, no_root),
        ("kafka", SinkType::Kafka, None),
        ("webhook", SinkType::Webhook, no_hosts),
    ];
    let causes = types.into_iter().filter_map(|(name, kind, lack)| {
        Some((name.to_owned(), sink(kind).err().or(lack.map(str::to_owned))?))
    });
    causes.collect()
}

#[cfg(not(all(feature = "kafka", feature = "delta")))]
fn needs_feature(name: &str) -> String {
    format!(
        "this server was built without the cargo feature `{name}`: build it with `--features {name}`"
    )
}
