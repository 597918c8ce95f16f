//! The settings of sources and sinks.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ColumnSpec, StartKind};

/// Where events come from. A field that the `type` does not use is refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"type": "folder", "stream": "clicks", "path": "in"})))]
pub struct SourceSettings {
    /// Required.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SourceType>,
    /// The stream that gets the events, created if need be. Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// The least time between the starts of two reads. By default there is no pause while more waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger_interval: Option<String>,
    /// For `folder` and `delta`: a folder, relative to `--connector-root`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// For `folder` and `delta`: the most files in one read, by default 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files_per_trigger: Option<u64>,
    /// For `folder` and `delta`: the partition of all its events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// For `folder`: how long a file must be unchanged before it is read, by default 1 second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle_time: Option<String>,
    /// For `folder`: what a CSV cell holds for NULL, besides nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nulls: Option<Vec<String>>,
    /// For `folder`: the encoding of files that have no byte order mark, by default UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// For `folder`: the decimal mark of its tables, by default the one that their numbers show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalMark>,
    /// For `folder`: its files are CSV with no header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csv: Option<CsvLayout>,
    /// For `delta`: about the most bytes of files in one read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes_per_trigger: Option<u64>,
    /// For `delta`: the first version of the table to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_version: Option<u64>,
    /// For `delta`: go on past a commit that only removes rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_deletes: Option<bool>,
    /// For `delta`: pass over a commit that rewrites rows, with any rows that it inserts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_change_commits: Option<bool>,
    /// For `delta`: files that are missing or damaged for good, which it sets aside and does not wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_files: Option<Vec<String>>,
    /// For `kafka`: each as `host:port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<Vec<String>>,
    /// For `kafka`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// For `kafka`: where a new source begins, by default `earliest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<StartKind>,
    /// For `kafka`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security: Option<KafkaSecurity>,
}

/// `kafka` and `delta` need a server built with the cargo feature of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SourceType {
    Folder,
    Kafka,
    Delta,
}

/// What parts a number's fraction from its whole. The other mark may set off thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DecimalMark {
    Point,
    Comma,
}

/// CSV with no header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CsvLayout {
    /// The field of each cell, in order. Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// By default, a comma.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
}

/// Where results or records go. A field that the `type` does not use is refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"type": "folder", "from": "clicks", "path": "out", "format": "bare"})))]
pub struct SinkSettings {
    /// Required.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SinkType>,
    /// A stream, created if need be, or `queries.NAME`. Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Where a new sink begins, by default `earliest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<StartKind>,
    /// The most items in one batch. Large items make a batch shorter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_batch_size: Option<u64>,
    /// The least time between the starts of two batches, unless a full one waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger_interval: Option<String>,
    /// For all but `delta` and `stream`: by default `full`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<SinkFormat>,
    /// For `webhook`: where to post. It may hold a key, so it is never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub url: Option<Secret>,
    /// For `webhook`: the signing key, as `whsec_` and 24 to 64 bytes in base64. Never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub secret: Option<Secret>,
    /// For `webhook`: the value of an `Authorization` header. Never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub authorization: Option<Secret>,
    /// For `webhook`: how long one attempt may take, by default 30 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// For `folder` and `delta`: a folder, relative to `--connector-root`, created if need be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// For `folder`, with the format `bare`: writes CSV in place of NDJSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csv: Option<CsvLayout>,
    /// For `stream`: the stream that gets the rows, created if need be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// For `kafka`: the fields of a row that make its message's key, as a JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_fields: Option<Vec<String>>,
    /// For `kafka`: the key is just the text of the one of `key_fields`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_key: Option<bool>,
    /// For `delta`: the columns of the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<ColumnSpec>>,
    /// For `kafka`: each as `host:port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<Vec<String>>,
    /// For `kafka`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// For `kafka`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security: Option<KafkaSecurity>,
}

/// `kafka` and `delta` need a server built with the cargo feature of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SinkType {
    Webhook,
    Folder,
    Kafka,
    Delta,
    Stream,
}

/// `full` is each result or record as the API serves it; `bare` is only its row or its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SinkFormat {
    Full,
    Bare,
}

/// How to reach Kafka's brokers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSecurity {
    /// By default `plaintext`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<KafkaProtocol>,
    /// For SASL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<SaslMechanism>,
    /// For SASL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// For SASL. Never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub password: Option<Secret>,
    /// For TLS: the certificates to trust, as PEM text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// For TLS: the client's certificate, as PEM text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// For TLS: the client's private key, as PEM text. Never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub key: Option<Secret>,
}

/// Kafka's `security.protocol`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KafkaProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

/// Kafka's `sasl.mechanism`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub enum SaslMechanism {
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram_sha_256")]
    ScramSha256,
    #[serde(rename = "scram_sha_512")]
    ScramSha512,
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl Secret {
    /// Every field of a connector's settings that has this type.
    pub(crate) const FIELDS: [&str; 5] =
        ["url", "secret", "authorization", "security.password", "security.key"];
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}
