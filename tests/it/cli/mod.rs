//! The commands that talk to a server, and `tidegate run`, as processes.

mod apply;
mod explain;
mod export;
mod manage;
mod mistakes;
mod relay;
mod rows;
mod run;
mod same_events;
mod send;
mod tail;

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::task::block_in_place;

use crate::support::{TestApp, tidegate};

/// A folder to work in. Its commands block, so tests with a server take several threads.
struct Shell {
    folder: TempDir,
    server: Option<SocketAddr>,
}

impl Shell {
    fn at(server: SocketAddr) -> Self {
        Self { server: Some(server), ..Self::offline() }
    }

    fn offline() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), server: None }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        // With no server of its own, a command must fail rather than find another.
        let url = self.server.map_or("none".to_owned(), |address| format!("http://{address}"));
        let mut command = tidegate();
        command.args(arguments).current_dir(&self.folder).env("TIDEGATE_URL", url);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, arguments: &[&str]) -> Running {
        let mut child = self.command(arguments).spawn().unwrap();
        Running { lines: child.stdout.take().map(|out| BufReader::new(out).lines()), child }
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe("", arguments)
    }

    fn pipe(&self, input: &str, arguments: &[&str]) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        // A command that fails early does not read it.
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        block_in_place(|| child.wait_with_output().unwrap()).into()
    }
}

/// It is killed when dropped.
struct Running {
    child: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
}

impl Running {
    fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn line(&mut self) -> String {
        block_in_place(|| self.lines.as_mut().unwrap().next().unwrap().unwrap())
    }

    fn item(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// Ends its input, and gives what has not been read.
    fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        block_in_place(|| {
            let out = self.lines.take().into_iter().flatten().map(|line| line.unwrap() + "\n");
            let out = out.collect();
            let err = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
            Ran { status: self.child.wait().unwrap().code(), out, err }
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: status.code(), out, err }
    }
}

impl Ran {
    /// It succeeded, and its stderr holds `mention`.
    #[track_caller]
    fn said(self, mention: &str) -> Self {
        assert!(self.status == Some(0) && self.err.contains(mention), "no {mention:?}: {self:#?}");
        self
    }

    #[track_caller]
    fn failed(self, mention: &str) -> Self {
        let is_told = self.err.contains("error: ") && self.err.contains(mention);
        assert!(self.status == Some(1) && is_told, "no {mention:?}: {self:#?}");
        self
    }

    /// Its command line was wrong.
    #[track_caller]
    fn misused(self, mention: &str) {
        let is_told = self.err.starts_with("error: ") && self.err.contains(mention);
        assert!(self.status == Some(2) && is_told, "no {mention:?}: {self:#?}");
    }

    #[track_caller]
    fn text(self) -> String {
        self.said("").out
    }

    /// An array of its lines.
    #[track_caller]
    fn items(self) -> Value {
        ndjson(&self.text())
    }
}

fn ndjson(text: &str) -> Value {
    text.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)).collect()
}

async fn stored(app: &TestApp, stream: &str) -> Value {
    app.read(&format!("/v1/streams/{stream}/records?limit=100000")).await["records"].take()
}
