//! The command line.

use std::path::PathBuf;

use crate::Result;
use crate::scenarios::nexmark::rival::Rival;
use crate::scenarios::{self, Scenario};

pub const USAGE: &str = "\
cargo bench -- [NAME...] [OPTIONS]

  NAME                run only the scenario of that name, or else those whose names start so
  --quick             leave out the scenarios that take minutes
  --flink             run each Nexmark shape on Flink SQL too; needs Python 3.11 and JDK 17
  --runs N            take the ratios of two rates as the median of so many; 3 by default
  --binary PATH       measure this build of tidegate
  --scale FACTOR      multiply the amount of work: 0.01 for a quick trial
  --scratch FOLDER    make the data folders here; on a tmpfs, syncs would cost nothing

Scenarios:";

pub struct Options {
    pub binary: PathBuf,
    pub scale: f64,
    pub scratch: PathBuf,
    pub runs: usize,
    pub flink: Option<Rival>,
    is_quick: bool,
    names: Vec<String>,
}

impl Options {
    /// `None` if nothing is to run. That includes `cargo test --all-targets`, which starts this
    /// program without the `--bench` of `cargo bench`.
    pub fn read(mut arguments: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let mut options = Self {
            binary: option_env!("CARGO_BIN_EXE_tidegate").unwrap_or("tidegate").into(),
            scale: 1.0,
            scratch: option_env!("CARGO_TARGET_TMPDIR").map_or_else(std::env::temp_dir, Into::into),
            runs: 3,
            flink: None,
            is_quick: false,
            names: Vec::new(),
        };
        let mut is_wanted = false;
        let mut unknown = None;
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
            match argument.as_str() {
                "--help" | "-h" => return Ok(None),
                "--bench" => is_wanted = true,
                "--binary" => (options.binary, is_wanted) = (value()?.into(), true),
                "--scratch" => options.scratch = value()?.into(),
                "--quick" => options.is_quick = true,
                "--flink" => options.flink = Some(Rival::default()),
                "--runs" => {
                    let runs = value()?.parse().ok().filter(|runs| *runs > 0);
                    options.runs = runs.ok_or("--runs needs a whole number above 0")?;
                }
                "--scale" => {
                    let scale =
                        value()?.parse().ok().filter(|scale| *scale > 0.0 && *scale <= 10.0);
                    options.scale = scale.ok_or("--scale needs a number above 0, at most 10")?;
                }
                name if scenarios::ALL.iter().any(|known| known.name.starts_with(name)) => {
                    options.names.push(argument);
                }
                _ => unknown = Some(argument),
            }
        }
        match unknown {
            Some(name) if is_wanted => {
                Err(format!("there is no scenario or option `{name}`; --help lists them").into())
            }
            _ => Ok(is_wanted.then_some(options)),
        }
    }

    pub fn includes(&self, scenario: &Scenario) -> bool {
        let selects = |name: &String| match scenarios::ALL.iter().any(|known| known.name == name) {
            true => scenario.name == name,
            false => scenario.name.starts_with(name),
        };
        let is_named = self.names.is_empty() || self.names.iter().any(selects);
        is_named && !(self.is_quick && scenario.is_long)
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        ((amount as f64 * self.scale) as u64).max(1)
    }
}
