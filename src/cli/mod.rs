//! The command line. Each command has a file with its flags and its `run`.

mod backup;
mod demo;
mod logging;
mod serve;
mod token;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Why a command failed, as one line for its user.
type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Parser)]
#[command(name = "tidegate", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Run a temporary server with sample queries and live traffic
    Demo(demo::Demo),
    /// Make an access token
    Token(token::MakeToken),
    /// Copy a data folder as of one moment, also while its server runs
    Backup(backup::Backup),
    /// Fill a new data folder from a backup
    Restore(backup::Restore),
    /// Check every checksum of a data folder, and that a replay gives its results
    Verify(backup::Verify),
}

/// Runs the `tidegate` command with this process's arguments and environment.
pub fn run_cli() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(command) => command.run(),
        Command::Demo(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Verify(command) => command.run(),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    // With stderr closed there is no one left to tell.
    writeln!(std::io::stderr(), "error: {failure}").ok();
    ExitCode::FAILURE
}
