//! `tidegate backup`, `restore` and `verify`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::Failure;
use crate::maintenance::backup::copy_data_folder;
use crate::maintenance::verify::{Comparison, verify_data_folder};

#[derive(Args)]
pub struct DataFolder {
    /// The server's data folder
    #[arg(
        long,
        env = "TIDEGATE_DATA_DIR",
        default_value = "./tidegate-data",
        value_name = "FOLDER"
    )]
    pub data_dir: PathBuf,
}

#[derive(Args)]
pub struct Backup {
    /// A new or empty folder for the copy
    backup: PathBuf,

    #[command(flatten)]
    data: DataFolder,
}

#[derive(Args)]
pub struct Restore {
    /// A folder that `tidegate backup` made
    backup: PathBuf,

    #[command(flatten)]
    data: DataFolder,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    data: DataFolder,
}

impl Backup {
    pub fn run(self) -> Result<(), Failure> {
        let bytes = copy_data_folder(&self.data.data_dir, &self.backup)?;
        Ok(writeln!(io::stdout(), "Backed up {bytes} bytes to {}.", self.backup.display())?)
    }
}

impl Restore {
    pub fn run(self) -> Result<(), Failure> {
        let bytes = copy_data_folder(&self.backup, &self.data.data_dir)?;
        Ok(writeln!(io::stdout(), "Restored {bytes} bytes to {}.", self.data.data_dir.display())?)
    }
}

impl Verify {
    pub fn run(self) -> Result<(), Failure> {
        let found = verify_data_folder(&self.data.data_dir)?;
        let mut out = io::stdout().lock();
        writeln!(out, "{} stored writes pass their checksums.", found.frames)?;
        for Comparison { query, compared, is_from_checkpoint } in found.replays {
            let Some(compared) = compared else {
                let reason = "it gave some of its items under the rules of an earlier release, or before an erasure";
                writeln!(out, "{query}: not compared, since {reason}.")?;
                continue;
            };
            let start = if is_from_checkpoint { "a checkpoint" } else { "the start" };
            writeln!(out, "{query}: a replay from {start} gives {compared} stored items again.")?;
        }
        if found.problems.is_empty() {
            return Ok(());
        }
        Err(format!("the data folder is not sound:\n{}", found.problems.join("\n")).into())
    }
}
