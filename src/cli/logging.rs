//! The server's log, on stderr.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// off, error, warn, info or debug, which adds a line for each request
    #[arg(long, env = "TIDEGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    /// How a line is written
    #[arg(long, env = "TIDEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        // Below `warn`, the HTTP libraries may print headers and addresses, which hold tokens.
        let filter = Targets::new()
            .with_default(self.log_level.min(LevelFilter::WARN))
            .with_target(env!("CARGO_CRATE_NAME"), self.log_level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let log = tracing_subscriber::registry().with(filter);
        let colored = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        // A program that embeds the command line may have its own subscriber, which then stays.
        match self.log_format {
            Format::Text => log.with(lines.with_ansi(colored)).try_init().ok(),
            Format::Json => log.with(lines.json().flatten_event(true)).try_init().ok(),
        };
    }
}
