//! One JVM with a Flink cluster, which runs a SQL job for each line that it is sent.
//! `benches/peers/java/SqlJobs.java` says what the lines hold.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::Result;

const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/flink.py");

pub struct Flink {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Flink {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(LAUNCHER);
        let process = command.arg("sql-jobs").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.map_err(|error| format!("cannot start {LAUNCHER}: {error}"))?;
        let answers = BufReader::new(process.stdout.take().ok_or("Flink has no output")?);
        Ok(Self { process, answers })
    }

    pub fn run(&mut self, job: &Value) -> Result<Value> {
        writeln!(self.process.stdin.as_ref().ok_or("Flink has no input")?, "{job}")?;
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            return Err("Flink ended without an answer".into());
        }
        let answer: Value = serde_json::from_str(&line)?;
        match answer["error"].as_str() {
            Some(error) => Err(format!("on Flink: {error}").into()),
            None => Ok(answer),
        }
    }
}

impl Drop for Flink {
    /// It ends with its input, which waiting closes.
    fn drop(&mut self) {
        drop(self.process.wait());
    }
}
