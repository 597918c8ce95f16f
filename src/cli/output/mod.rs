//! Data goes to stdout, in the format that suits its reader. Everything else goes to stderr.

mod cell;
pub mod fields;
mod printer;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use clap::{Args, ValueEnum};
use tokio::io::Interest;
use tokio::net::unix::pipe;

pub use self::printer::Printer;
use super::Failure;
use crate::base::wording::without_os_codes;

#[derive(Args)]
pub struct Output {
    /// By default a table on a terminal, and NDJSON elsewhere
    #[arg(long, global = true, display_order = 99)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Ndjson,
    Csv,
}

impl Output {
    pub fn printer(&self) -> Printer {
        let usual = if io::stdout().is_terminal() { Format::Table } else { Format::Ndjson };
        Printer::new(self.format.unwrap_or(usual))
    }
}

/// Writes to stderr. With that closed there is no one left to tell.
pub fn tell(message: impl Display) {
    for line in without_os_codes(&message.to_string()).lines() {
        writeln!(io::stderr(), "{}", cell::printable(line)).ok();
    }
}

pub fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}

/// `1 event`, `2 events`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A closed pipe is no error: whoever read the output has seen enough.
pub fn unless_closed(outcome: Result<(), Failure>) -> Result<(), Failure> {
    let Err(failure) = &outcome else { return Ok(()) };
    let mut causes = std::iter::successors(Some(&**failure as &dyn Error), |it| (*it).source());
    let is_closed =
        causes.any(|it| it.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe));
    if is_closed { Ok(()) } else { outcome }
}

/// Ends when stdout is a pipe whose reader has gone, which otherwise only a write would show.
pub async fn stdout_closed() {
    // Unchecked, since it is only watched and must stay in blocking mode.
    if let Ok(stdout) = io::stdout().as_fd().try_clone_to_owned()
        && let Ok(stdout) = pipe::Sender::from_owned_fd_unchecked(stdout)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}
