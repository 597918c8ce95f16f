//! A server's settings. The flags of `tidegate serve` are their one definition.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches, ValueEnum, value_parser};

use super::error::{Cause, ServerError};
use super::units;
use crate::api::access::{Access, CorsOrigin, SigningKey, SigningKeys, TokenHash, Tokens};
use crate::base::machine::default_memory;
use crate::connectors::{AllowedHost, Environment, Root};
use crate::event::DecodeLimits;
use crate::expr::syntax::MAX_DEPTH;
use crate::plan::{PlanLimits, Retention};
use crate::service::ClockKind;
use crate::{api, service, time};

/// The settings of a [`Server`](super::Server).
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) flags: Flags,
    pub(crate) admin_token: Option<TokenHash>,
    pub(crate) signing_key: Option<Arc<SigningKey>>,
}

impl Config {
    /// Takes the flags of `tidegate serve`, but for those on logging. It reads no environment
    /// variable.
    ///
    /// # Errors
    ///
    /// If a flag is unknown or its value is wrong.
    pub fn from_flags<T>(flags: impl IntoIterator<Item = T>) -> Result<Self, ServerError>
    where
        T: Into<OsString> + Clone,
    {
        let command = Flags::augment_args(Command::new("tidegate serve").no_binary_name(true));
        let matches = command.mut_args(|flag| flag.env(None)).try_get_matches_from(flags);
        let flags = matches.and_then(|matches| Flags::from_arg_matches(&matches));
        Ok(Self { flags: flags.map_err(Cause::Flags)?, admin_token: None, signing_key: None })
    }

    pub(super) fn api(&self) -> Result<api::Settings, Cause> {
        let limits = &self.flags.limits;
        let key_file = self.flags.access.signing_key_file.clone();
        let signing_keys = SigningKeys::load(key_file, self.signing_key.clone())?;
        Ok(api::Settings {
            access: self.access(signing_keys.are_configured())?,
            signing_keys,
            cors_origins: self.flags.access.cors_origins.clone(),
            clock: self.clock(),
            limits: api::Limits {
                max_body_bytes: limits.max_body_bytes,
                max_event_bytes: limits.max_event_bytes,
                max_nesting: limits.max_nesting.into(),
                max_spec_bytes: limits.max_spec_bytes,
                max_expression_depth: limits.max_expression_depth.into(),
                max_feeds: limits.max_feeds,
                max_body_memory: limits.max_body_memory,
                max_body_wait: limits.max_body_wait,
                client_timeout: limits.client_timeout,
                min_body_rate: limits.min_body_rate,
            },
        })
    }

    pub(super) fn service(&self) -> service::Config {
        let Flags { limits, retention, .. } = &self.flags;
        let by_age = |max_age| Retention { max_age, max_bytes: None };
        service::Config {
            data_dir: self.flags.data_dir.clone(),
            clock: self.clock(),
            limits: service::Limits {
                max_streams: limits.max_streams,
                max_queries: limits.max_queries,
                max_connectors: limits.max_connectors,
                max_partitions: limits.max_partitions,
                max_idempotency_keys: limits.max_idempotency_keys.unwrap_or(usize::MAX),
                memory: limits.memory.unwrap_or_else(default_memory),
                max_state_bytes: limits.max_state_bytes.unwrap_or(u64::MAX),
                min_free_disk_bytes: limits.min_free_disk,
                max_select_rows: limits.max_select_rows,
                event_retention: by_age(retention.event_retention),
                result_retention: by_age(retention.result_retention),
                plan: PlanLimits { max_windows_per_event: limits.max_windows_per_event },
            },
        }
    }

    pub(super) fn connectors(&self) -> Result<Environment, Cause> {
        let Flags { connectors, limits, data_dir, .. } = &self.flags;
        let root = connectors.connector_root.as_ref().map(|folder| Root::new(folder, data_dir));
        Ok(Environment {
            root: root.transpose().map_err(Cause::ConnectorRoot)?,
            webhook_hosts: connectors.webhook_hosts.clone(),
            limits: DecodeLimits {
                max_body_bytes: limits.max_body_bytes,
                max_event_bytes: limits.max_event_bytes,
                max_nesting: limits.max_nesting.into(),
            },
        })
    }

    fn clock(&self) -> ClockKind {
        match self.flags.clock {
            Clock::System => ClockKind::System,
            Clock::Manual => ClockKind::Manual,
        }
    }

    fn access(&self, has_signing_key: bool) -> Result<Access, Cause> {
        let AccessFlags { tokens_file, insecure_no_auth, .. } = &self.flags.access;
        let has_tokens = tokens_file.is_some() || self.admin_token.is_some() || has_signing_key;
        match (has_tokens, insecure_no_auth) {
            (true, true) => Err(Cause::TokensAndNoAuth),
            (true, false) => {
                Ok(Access::Tokens(Tokens::load(tokens_file.clone(), self.admin_token)?))
            }
            (false, true) => Ok(Access::Insecure),
            (false, false) if self.flags.listen.ip().to_canonical().is_loopback() => {
                Ok(Access::Local)
            }
            (false, false) => Err(Cause::NotLoopback(self.flags.listen)),
        }
    }
}

#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// The address and port. Port 0 picks a free one
    #[arg(long, env = "TIDEGATE_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7070", value_parser = address)]
    pub listen: SocketAddr,

    /// The folder for all data, created if need be
    #[arg(
        long,
        env = "TIDEGATE_DATA_DIR",
        value_name = "FOLDER",
        default_value = "./tidegate-data"
    )]
    pub data_dir: PathBuf,

    /// With `manual`, time moves only by POST /v1/clock
    #[arg(long, env = "TIDEGATE_CLOCK", default_value = "system")]
    clock: Clock,

    #[command(flatten)]
    pub access: AccessFlags,

    #[command(flatten)]
    connectors: ConnectorFlags,

    #[command(flatten)]
    retention: RetentionFlags,

    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Clock {
    System,
    Manual,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("give an address and a port, such as 127.0.0.1:7070 or [::]:7070")
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// The hashes of tokens, as `tidegate token` writes them. SIGHUP reads it again
    #[arg(long, env = "TIDEGATE_TOKENS_FILE", value_name = "FILE")]
    tokens_file: Option<PathBuf>,

    /// Keys with which an app signs its own tokens, one on each line. SIGHUP reads it again
    #[arg(long, env = "TIDEGATE_SIGNING_KEY_FILE", value_name = "FILE")]
    signing_key_file: Option<PathBuf>,

    /// Listen beyond loopback with no tokens: whoever can connect may do anything
    #[arg(long, env = "TIDEGATE_INSECURE_NO_AUTH", value_parser = clap::builder::BoolishValueParser::new())]
    insecure_no_auth: bool,

    /// A web page that may call, such as https://app.example.com, or `*`. May be repeated
    #[arg(
        long = "cors-origin",
        env = "TIDEGATE_CORS_ORIGIN",
        value_name = "ORIGIN",
        value_delimiter = ','
    )]
    cors_origins: Vec<CorsOrigin>,

    /// Serve HTTPS and HTTP/2 with this PEM certificate chain
    #[arg(long, env = "TIDEGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, env = "TIDEGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Connectors")]
struct ConnectorFlags {
    /// The one folder under which sources and sinks may read and write files
    #[arg(long, env = "TIDEGATE_CONNECTOR_ROOT", value_name = "FOLDER")]
    connector_root: Option<PathBuf>,

    /// Where webhooks may go: a name, `*.` and a name, an address, or a range such as 10.0.0.0/8. May be repeated
    #[arg(
        long = "webhook-allow",
        env = "TIDEGATE_WEBHOOK_ALLOW",
        value_name = "HOST",
        value_delimiter = ','
    )]
    webhook_hosts: Vec<AllowedHost>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Retention")]
struct RetentionFlags {
    /// How long a stream that sets no retention keeps its events. By default, for ever
    #[arg(long, env = "TIDEGATE_EVENT_RETENTION", value_name = "DURATION", value_parser = age)]
    event_retention: Option<time::Duration>,

    /// How long a query that sets no retention keeps its results and rejects. By default, for ever
    #[arg(long, env = "TIDEGATE_RESULT_RETENTION", value_name = "DURATION", value_parser = age)]
    result_retention: Option<time::Duration>,
}

fn age(text: &str) -> Result<time::Duration, String> {
    match text.parse::<time::Duration>() {
        Ok(time::Duration::ZERO) => Err("it must be more than zero".to_owned()),
        other => other.map_err(|error| error.to_string()),
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The body of an append, after decompression
    #[arg(long, env = "TIDEGATE_MAX_BODY_BYTES", value_name = "SIZE", default_value = "64MiB", value_parser = units::bytes::<usize>)]
    max_body_bytes: usize,

    /// One event
    #[arg(long, env = "TIDEGATE_MAX_EVENT_BYTES", value_name = "SIZE", default_value = "1MiB", value_parser = units::bytes::<usize>)]
    max_event_bytes: usize,

    /// Objects and arrays within each other in an event
    #[arg(long, env = "TIDEGATE_MAX_NESTING", value_name = "N", default_value = "64", value_parser = value_parser!(u16).range(1..=256))]
    max_nesting: u16,

    /// A query's spec, a SQL script, or any other body that is no append
    #[arg(long, env = "TIDEGATE_MAX_SPEC_BYTES", value_name = "SIZE", default_value = "256KiB", value_parser = units::bytes::<usize>)]
    max_spec_bytes: usize,

    /// Nesting of SQL. It can only be lowered
    #[arg(long, env = "TIDEGATE_MAX_EXPRESSION_DEPTH", value_name = "N", default_value = "256", value_parser = value_parser!(u16).range(1..=MAX_DEPTH as i64))]
    max_expression_depth: u16,

    /// Windows that one event falls in
    #[arg(
        long,
        env = "TIDEGATE_MAX_WINDOWS_PER_EVENT",
        value_name = "N",
        default_value = "100000"
    )]
    max_windows_per_event: u64,

    /// Partitions of one stream
    #[arg(long, env = "TIDEGATE_MAX_PARTITIONS", value_name = "N", default_value = "100000")]
    max_partitions: usize,

    /// Idempotency keys of one stream in their 24 hours [default: no limit]
    #[arg(long, env = "TIDEGATE_MAX_IDEMPOTENCY_KEYS", value_name = "N")]
    max_idempotency_keys: Option<usize>,

    /// Streams
    #[arg(long, env = "TIDEGATE_MAX_STREAMS", value_name = "N", default_value = "10000")]
    max_streams: usize,

    /// Queries
    #[arg(long, env = "TIDEGATE_MAX_QUERIES", value_name = "N", default_value = "1000")]
    max_queries: usize,

    /// Sources and sinks together
    #[arg(long, env = "TIDEGATE_MAX_CONNECTORS", value_name = "N", default_value = "256")]
    max_connectors: usize,

    /// Open feeds and long polls
    #[arg(long, env = "TIDEGATE_MAX_FEEDS", value_name = "N", default_value = "10000")]
    max_feeds: usize,

    /// The server's memory. State beyond it pages to disk [default: half of the machine's or the container's]
    #[arg(long, env = "TIDEGATE_MEMORY", value_name = "SIZE", value_parser = units::bytes::<u64>)]
    memory: Option<u64>,

    /// The state of one query, in memory and on disk, past which it fails [default: no limit]
    #[arg(long, env = "TIDEGATE_MAX_STATE_BYTES", value_name = "SIZE", value_parser = units::bytes::<u64>)]
    max_state_bytes: Option<u64>,

    /// Rows in the answer to a one-shot SELECT
    #[arg(long, env = "TIDEGATE_MAX_SELECT_ROWS", value_name = "N", default_value = "10000")]
    max_select_rows: usize,

    /// All request bodies in memory at once. Large ones wait on disk
    #[arg(long, env = "TIDEGATE_MAX_BODY_MEMORY", value_name = "SIZE", default_value = "256MiB", value_parser = units::bytes::<usize>)]
    max_body_memory: usize,

    /// How long a small body waits for that memory
    #[arg(long, env = "TIDEGATE_MAX_BODY_WAIT", value_name = "DURATION", default_value = "5s", value_parser = units::timeout)]
    max_body_wait: Duration,

    /// Free disk space, below which writes are refused
    #[arg(long, env = "TIDEGATE_MIN_FREE_DISK", value_name = "SIZE", default_value = "256MiB", value_parser = units::bytes::<u64>)]
    min_free_disk: u64,

    /// How long a client may take over its headers, pause in a body, leave an answer unread, or stay idle
    #[arg(long, env = "TIDEGATE_CLIENT_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = units::timeout)]
    client_timeout: Duration,

    /// Bytes a second that a body must average after that time. 0 allows any rate
    #[arg(long, env = "TIDEGATE_MIN_BODY_RATE", value_name = "SIZE", default_value = "16KiB", value_parser = units::bytes::<u64>)]
    min_body_rate: u64,
}
