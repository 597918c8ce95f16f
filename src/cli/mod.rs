//! The command line. Each command has a file with its flags and its `run`.

mod apply;
mod backup;
mod completions;
mod connection;
mod connector;
mod definition;
mod demo;
mod erase;
mod explain;
mod export;
mod input;
mod logging;
mod mint;
mod output;
mod query;
mod rejected;
mod repair;
mod replacing;
mod reset_clock;
mod resource;
mod rows;
mod run;
mod send;
mod serve;
mod sql;
mod stream;
mod tail;
mod token;
mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::resource::Manage;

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
    /// Send the events in files, or from standard input, to a stream
    Send(send::Send),
    /// Print a query's results as they come
    Tail(tail::Tail),
    /// Print a query's present rows, by key and time
    Rows(rows::Rows),
    /// Register, inspect and steer queries
    Query(Manage<query::QueryAction>),
    /// Bring late events into a query's closed windows
    Repair(repair::RepairCommand),
    /// Erase events from a stream, or a key's rows and state from a query
    Erase(erase::Erase),
    /// Create, inspect and delete streams
    Stream(Manage<stream::StreamAction>),
    /// Manage the connectors that bring events in
    Source(Manage<connector::SourceAction>),
    /// Manage the connectors that deliver results
    Sink(Manage<connector::SinkAction>),
    /// Run SQL statements on a server
    Sql(sql::Sql),
    /// Make a server match a folder of definitions
    Apply(apply::Apply),
    /// Write a server's definitions to a folder
    Dump(apply::Dump),
    /// Run a query over files, with no server
    Run(Box<run::RunCommand>),
    /// Print a query as a Flink SQL script
    Export(export::Export),
    /// Make an access token
    Token(token::MakeToken),
    /// Have a server sign a token that expires, for one tenant or for all
    Mint(mint::Mint),
    /// Show what the token in TIDEGATE_TOKEN may do
    Whoami(mint::Whoami),
    /// Copy a data folder as of one moment, also while its server runs
    Backup(backup::Backup),
    /// Fill a new data folder from a backup
    Restore(backup::Restore),
    /// Check every checksum of a data folder, and that a replay gives its results
    Verify(backup::Verify),
    /// Take a stopped server's clock back to the machine's, after that was wrong
    ResetClock(reset_clock::ResetClock),
    /// Print a shell's script for completing commands and flags
    Completions(completions::Completions),
}

/// Runs the `tidegate` command with this process's arguments and environment.
pub fn run_cli() -> ExitCode {
    let outcome = match usage::parse::<Arguments>().command {
        Command::Serve(command) => command.run(),
        Command::Demo(command) => command.run(),
        Command::Send(command) => command.run(),
        Command::Tail(command) => command.run(),
        Command::Rows(command) => command.run(),
        Command::Query(command) => command.run(),
        Command::Repair(command) => command.run(),
        Command::Erase(command) => command.run(),
        Command::Stream(command) => command.run(),
        Command::Source(command) => command.run(),
        Command::Sink(command) => command.run(),
        Command::Sql(command) => command.run(),
        Command::Apply(command) => command.run(),
        Command::Dump(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::Mint(command) => command.run(),
        Command::Whoami(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::ResetClock(command) => command.run(),
        Command::Completions(command) => command.run(),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    output::tell(format_args!("error: {failure}"));
    ExitCode::FAILURE
}
