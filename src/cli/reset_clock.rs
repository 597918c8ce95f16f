//! `tidegate reset-clock`

use std::io::{self, Write};

use clap::Args;

use super::Failure;
use super::backup::DataFolder;
use crate::maintenance::clock_reset::{ClockReset, reset_clock};

#[derive(Args)]
pub struct ResetClock {
    #[command(flatten)]
    folder: DataFolder,

    /// Also restart the queries whose input retention has cut, from what is left of it
    #[arg(long)]
    accept_loss: bool,
}

impl ResetClock {
    pub fn run(self) -> Result<(), Failure> {
        let mut out = io::stdout().lock();
        match reset_clock(&self.folder.data_dir, self.accept_loss)? {
            ClockReset::NotAhead => writeln!(out, "The clock is not ahead, and stays as it is.")?,
            ClockReset::MachineUnset(now) => {
                return Err(format!("the machine's clock reads {now}: set that first").into());
            }
            ClockReset::WouldLose(names) => {
                return Err(format!(
                    "queries start over, and retention has removed part of what `{}` read: pass \
                     --accept-loss to go on with what is left",
                    names.join("`, `")
                )
                .into());
            }
            ClockReset::Done { from, to, restarted } => {
                writeln!(out, "The clock is back from {from} at {to}.")?;
                for name in restarted {
                    writeln!(out, "{name}: starts over with a reset. Resume any sinks of it.")?;
                }
            }
        }
        Ok(())
    }
}
