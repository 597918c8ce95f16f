//! The benchmarks. Each scenario starts its own servers on loopback, loads them over HTTP, checks
//! the answers against a model, and prints its figures beside their targets.
//!
//! `cargo bench -- --help` lists the scenarios and options. It needs Linux (for `/proc`), 4 GB of
//! memory and, for `restart` and `many-groups`, 10 GB of disk.

mod harness;
mod options;
mod scenarios;
mod workload;

use std::process::ExitCode;
use std::time::Instant;

use options::Options;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A wrong answer or a failed request fails the run. A missed target does not, since that depends
/// on the machine.
fn main() -> ExitCode {
    if let Some(address) = harness::bare::asked_address() {
        return harness::bare::serve(&address);
    }
    let options = match Options::read(std::env::args().skip(1)) {
        Ok(Some(options)) => options,
        Ok(None) => {
            print_usage();
            return ExitCode::SUCCESS;
        }
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{} on {cores} cores, which the load generator shares", options.binary.display());
    if options.scale != 1.0 {
        println!("scale {}: the targets are meant for scale 1", options.scale);
    }
    let mut failed = Vec::new();
    for scenario in scenarios::ALL.iter().filter(|scenario| options.includes(scenario)) {
        println!("\n{}: {}", scenario.name, scenario.about);
        let start = Instant::now();
        match (scenario.run)(&options) {
            Ok(()) => println!("  answers checked; took {:.0} s", start.elapsed().as_secs_f64()),
            Err(error) => {
                println!("  FAILED: {error}");
                failed.push(scenario.name);
            }
        }
    }
    if let Some(flink) = &options.flink {
        flink.summarize();
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("\nfailed: {}", failed.join(", "));
    ExitCode::FAILURE
}

fn print_usage() {
    println!("{}", options::USAGE);
    for scenario in scenarios::ALL {
        let length = if scenario.is_long { " (takes minutes)" } else { "" };
        println!("  {:<20}{}{length}", scenario.name, scenario.about);
    }
}
