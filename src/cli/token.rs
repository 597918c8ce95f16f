//! `tidegate token`

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;

use super::Failure;
use crate::api::access::{Grant, Token};

#[derive(Args)]
#[command(after_help = "The token goes to stdout and is stored nowhere. Example:\n  \
                        tidegate token --scope 'ingest:web_*' --scope read:top --tokens-file tokens")]
pub struct MakeToken {
    /// ingest, heartbeat, read, inspect or admin; `:PATTERN` limits it to matching names
    #[arg(long = "scope", value_name = "SCOPE[:PATTERN]", required = true, value_delimiter = ',')]
    grants: Vec<Grant>,

    /// A note to keep beside the hash, so you know which line to delete to revoke it
    #[arg(long)]
    name: Option<String>,

    /// Add the token's hash to this file. Without it, the line to add goes to stderr
    #[arg(long, env = "TIDEGATE_TOKENS_FILE", value_name = "FILE")]
    tokens_file: Option<PathBuf>,
}

impl MakeToken {
    pub fn run(self) -> Result<(), Failure> {
        let (token, secret) =
            Token::generate(self.grants).ok_or("the system gave no random numbers")?;
        let mut line = token.line();
        if let Some(name) = self.name {
            line = format!("{line} # {}", name.replace(char::is_control, " "));
        }
        let advice = match &self.tokens_file {
            Some(path) => {
                let shown = path.display();
                append_line(path, &line)
                    .map_err(|cause| format!("cannot write {shown}: {cause}"))?;
                format!("Added to {shown}. A running server reads it on SIGHUP.")
            }
            None => format!("Add this line to the server's --tokens-file:\n{line}"),
        };
        writeln!(io::stdout(), "{secret}")?;
        writeln!(io::stderr(), "{advice}")?;
        Ok(())
    }
}

fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file =
        OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    let mut held = Vec::new();
    file.read_to_end(&mut held)?;
    let separator = if held.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" };
    file.write_all(format!("{separator}{line}\n").as_bytes())?;
    file.sync_all()
}
