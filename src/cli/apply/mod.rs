//! `tidegate apply` and `tidegate dump`

mod files;
mod report;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use clap::Args;

use super::Failure;
use super::connection::{Connection, describe};
use super::output::{counted, tell, warn};
use super::replacing::ReplaceFlags;
use crate::client::{ApplyOptions, ClientError, ReplaceOptions};
use crate::wire::{Definitions, Secret};

#[derive(Args)]
#[command(after_help = "Example:\n  WEBHOOK_SECRET=… tidegate apply pipeline --plan")]
pub struct Apply {
    /// A folder of .sql and .json files. `${NAME}` in them is that environment variable
    folder: PathBuf,

    /// Check the files and show what would change, and change nothing
    #[arg(long, visible_alias = "dry-run")]
    plan: bool,

    /// Delete what the files neither define nor use
    #[arg(long)]
    prune: bool,

    /// Let --prune delete streams that hold events
    #[arg(long, requires = "prune")]
    delete_events: bool,

    /// Have every query take up its streams' present settings and its functions' present code
    #[arg(long)]
    refresh: bool,

    /// Refuse if the server's definitions have changed since the plan that printed this
    #[arg(long, value_name = "ETAG")]
    if_match: Option<String>,

    /// Print the server's answer as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    replacing: ReplaceFlags,

    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub fn run(self) -> Result<(), Failure> {
        let files = files::read(&self.folder)?;
        if files.is_empty() {
            warn(format_args!("{} has no .sql or .json files", self.folder.display()));
        }
        let definitions = Definitions { variables: variables(&files)?, files };
        let replacing = ReplaceOptions {
            dry_run: self.plan,
            if_match: self.if_match.clone(),
            ..self.replacing.options()
        };
        let Self { prune, delete_events, refresh, .. } = self;
        let options = ApplyOptions { replacing, prune, delete_events, refresh };
        self.connection.run(async |client| {
            let applied =
                client.apply(&definitions, &options).await.map_err(|it| self.explain(&it))?;
            report::print(&applied, self.plan, self.json)
        })
    }

    /// A fault is on a line of its own, in the form that editors and terminals link to its place.
    fn explain(&self, error: &ClientError) -> Failure {
        let Some(problem) = error.problem() else {
            let may_go_on = !self.plan && error.may_have_been_served();
            let advice = if may_go_on { "; --plan shows what has been applied" } else { "" };
            return format!("{error}{advice}").into();
        };
        if problem.errors.iter().all(|fault| fault.path.is_empty()) {
            return report::with_flags(&describe(error)).into();
        }
        for fault in &problem.errors {
            let place =
                fault.line.zip(fault.column).map(|(line, column)| format!(":{line}:{column}"));
            let (file, message) =
                (self.folder.join(&fault.path), report::with_flags(&fault.message));
            tell(format_args!("{}{}: {message}", file.display(), place.unwrap_or_default()));
        }
        let faults = counted(problem.errors.len() as u64, "fault");
        format!("the files have {faults}, so nothing was changed").into()
    }
}

/// Only those that the files name are sent.
fn variables(files: &BTreeMap<String, String>) -> Result<BTreeMap<String, Secret>, Failure> {
    let mut variables = BTreeMap::new();
    for rest in files.values().flat_map(|text| text.split("${").skip(1)) {
        let name = rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next();
        let Some(name) = name.filter(|name| !name.is_empty()) else { continue };
        if let Some(value) = env::var_os(name) {
            let value =
                value.into_string().map_err(|_| format!("the variable `{name}` is not UTF-8"))?;
            variables.insert(name.to_owned(), Secret(value));
        }
    }
    Ok(variables)
}

#[derive(Args)]
pub struct Dump {
    /// Where to write the files. It is created, and must hold no definitions yet
    folder: PathBuf,

    #[command(flatten)]
    connection: Connection,
}

impl Dump {
    pub fn run(self) -> Result<(), Failure> {
        self.connection.run(async |client| {
            let dump = client.dump().await?;
            files::write(&self.folder, &dump.files)?;
            dump.warnings.iter().for_each(warn);
            let count = counted(dump.files.len() as u64, "definition");
            tell(format_args!("Wrote {count} to {}.", self.folder.display()));
            if !dump.variables.is_empty() {
                let names = dump.variables.join(", ");
                tell(format_args!(
                    "Secrets are left out. Another server needs these variables: {names}."
                ));
            }
            Ok(())
        })
    }
}
