//! Sources and sinks. They wait in real time, so these tests ask until a status shows what they expect.

mod catalog;
#[cfg(feature = "delta")]
mod delta;
mod editing;
mod folder;
#[cfg(feature = "kafka")]
mod kafka;
mod kills;
mod metrics;
mod outages;
pub mod receiver;
mod tables;
mod webhook;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Client, PATIENCE, TestApp, each, with};

/// A server that has a connector root and may send webhooks to loopback.
pub struct Rig {
    pub app: TestApp,
    root: TempDir,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    async fn with_flags(more: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let flags =
            ["--connector-root", root.path().to_str().unwrap(), "--webhook-allow", "127.0.0.1"];
        let app = TestApp::with_flags(&[&flags, more].concat()).await;
        app.set_clock("1970-01-01T01:00:00Z").await;
        Self { app, root }
    }

    pub async fn restart(self) -> Self {
        Self { app: self.app.restart().await, root: self.root }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Has the source `drop` read the folder `in` into `clicks`.
    async fn add_source(&self, changes: Value) {
        std::fs::create_dir_all(self.path("in")).unwrap();
        self.put("/v1/sources/drop", with(folder_source(), changes)).await.expect(201);
    }

    async fn events(&self, pointer: &str) -> Value {
        each(&self.read("/v1/streams/clicks/records?limit=100000").await["records"], pointer)
    }
}

impl Deref for Rig {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.app
    }
}

/// The first answer of `path` that has all the members of `wanted`.
pub async fn until(client: &Client, path: &str, wanted: Value) -> Value {
    let has_all = |answer: &Value| with(answer.clone(), wanted.clone()) == *answer;
    until_it(client, path, has_all).await
}

pub async fn until_it(client: &Client, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    loop {
        let answer = client.read(path).await;
        if holds(&answer) {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "{path} stays at {answer}");
    }
}

/// A server on what release 0.1 left of its Kafka and Delta connectors, which are all paused.
#[cfg(any(feature = "kafka", feature = "delta"))]
fn left_by_the_release() -> (crate::support::Process, TempDir) {
    let folder = crate::stored_folder::unpack("release-0.1/kafka-delta");
    let [data, root] = ["data", "files"].map(|name| folder.path().join(name));
    let variables = [("TIDEGATE_CONNECTOR_ROOT", root.to_str().unwrap())];
    (crate::support::Process::serve(&data, &variables), folder)
}

fn folder_source() -> Value {
    json!({"type": "folder", "stream": "clicks", "path": "in", "settle_time": "0"})
}

fn folder_sink(from: &str) -> Value {
    json!({"type": "folder", "from": from, "path": "out", "trigger_interval": "0"})
}

/// Makes a file appear whole.
fn drop_file(path: &Path, content: impl AsRef<[u8]>) {
    let hidden = path.with_file_name(".writing");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&hidden, content).unwrap();
    std::fs::rename(hidden, path).unwrap();
}

/// The files that a sink has finished, in order of name.
fn parts(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().as_encoded_bytes().starts_with(b"part-"));
    paths.sort();
    paths
}

fn lines_of(paths: &[PathBuf]) -> Value {
    let text: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}
