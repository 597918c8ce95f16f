//! The real binary, for what needs signals, variables or an exit status.

use std::io::{BufRead, BufReader, Lines};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::Client;

/// The command, with none of the tester's own `TIDEGATE_…` variables.
pub fn tidegate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TIDEGATE_")) {
        command.env_remove(name);
    }
    command
}

/// Adds a token with these comma-separated scopes to `file`.
pub fn make_token(file: &Path, scopes: &str) -> String {
    let output = tidegate().args(["token", "--scope", scopes, "--tokens-file"]).arg(file).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// `tidegate serve` on a manual clock. It is killed when dropped.
pub struct Process {
    client: Client,
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Process {
    /// Returns once it listens.
    pub fn serve(data: &Path, variables: &[(&str, &str)]) -> Self {
        let mut command = tidegate();
        command.args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--clock",
            "manual",
            "--log-format",
            "json",
        ]);
        command.arg("--data-dir").arg(data).envs(variables.iter().copied());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let url = find_entry(&mut log, "listening")["url"].take();
        let address = url.as_str().unwrap().trim_start_matches("http://").parse().unwrap();
        Self { client: Client::new(address), child, log }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait_for_log(&mut self, message: &str) -> Value {
        find_entry(&mut self.log, message)
    }

    /// Waits for its end, and gives the log that has not been read.
    pub fn finish(mut self) -> (ExitStatus, String) {
        let log: Vec<_> = self.log.by_ref().map(Result::unwrap).collect();
        (self.child.wait().unwrap(), log.join("\n"))
    }
}

fn find_entry(log: &mut Lines<BufReader<ChildStderr>>, message: &str) -> Value {
    let parse = |line: String| serde_json::from_str::<Value>(&line).expect(&line);
    let found = log.map(Result::unwrap).map(parse).find(|entry| entry["message"] == message);
    found.unwrap_or_else(|| panic!("the server ended without logging {message:?}"))
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
