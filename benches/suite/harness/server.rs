//! A server process with a data folder of its own. Dropping it removes both.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::PATIENCE;
use super::http::{Connection, request};
use crate::Result;
use crate::options::Options;

pub struct Server {
    pub port: u16,
    /// When the process was last started.
    pub started: Instant,
    command: Command,
    process: Child,
    folder: TempDir,
}

impl Server {
    /// With default settings. It is ready when this returns.
    pub fn start(options: &Options) -> Result<Self> {
        Self::start_with(options, &[])
    }

    pub fn start_with(options: &Options, flags: &[&str]) -> Result<Self> {
        Self::launch(&options.binary, options, flags)
    }

    /// A [bare HTTP server](super::bare) in the place of tidegate.
    pub fn start_bare(options: &Options) -> Result<Self> {
        Self::launch(&std::env::current_exe()?, options, &[])
    }

    fn launch(binary: &Path, options: &Options, flags: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix_in("tidegate-bench-", &options.scratch)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut command = Command::new(binary);
        command.args(["serve", "--listen", &format!("127.0.0.1:{port}"), "--data-dir"]);
        command.arg(folder.path().join("data")).args(flags);
        let started = Instant::now();
        let process = spawn(&mut command, &folder)?;
        let mut server = Self { port, started, command, process, folder };
        server.wait_until_ready()?;
        Ok(server)
    }

    /// Sends SIGKILL, starts it again on the same data, and waits until it is ready.
    pub fn crash_and_restart(&mut self) -> Result {
        self.restart_as(Command::new(self.command.get_program()))
    }

    /// The same, and the new process has only the first `count` of the cores that this one has.
    pub fn restart_on_cores(&mut self, count: usize) -> Result {
        let mut taskset = Command::new("taskset");
        taskset.args(["--cpu-list", &first_cores(count)?]).arg(self.command.get_program());
        self.restart_as(taskset)
    }

    fn restart_as(&mut self, mut command: Command) -> Result {
        self.process.kill()?;
        self.process.wait()?;
        self.started = Instant::now();
        self.process = spawn(command.args(self.command.get_args()), &self.folder)?;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> Result {
        while let Err(error) = self.get("/readyz") {
            if let Some(status) = self.process.try_wait()? {
                return Err(format!("the server ended ({status}): {}", self.log()).into());
            }
            if self.started.elapsed() > PATIENCE {
                return Err(format!("the server never became ready: {error}").into());
            }
            sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let mut connection = Connection::open(self.port)?;
        connection.send(&request(method, path, "application/json", body.as_bytes()))?;
        let answer = connection.receive().map_err(|error| format!("{method} {path}: {error}"))?;
        Ok(if answer.is_empty() { Value::Null } else { serde_json::from_slice(answer)? })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, None)
    }

    pub fn create_stream(&self, name: &str, settings: &Value) -> Result {
        self.call("PUT", &format!("/v1/streams/{name}"), Some(settings)).map(drop)
    }

    pub fn register(&self, query: &str, spec: &Value) -> Result {
        self.call("PUT", &format!("/v1/queries/{query}"), Some(spec)).map(drop)
    }

    /// Closes every window of the query, and waits until its rows are out.
    pub fn drain(&self, query: &str) -> Result {
        self.call("POST", &format!("/v1/queries/{query}/drain"), None)?;
        self.wait_for(query, |status| status["state"] == "finished").map(drop)
    }

    /// The status of the query once it has read all that was acknowledged.
    pub fn catch_up(&self, query: &str) -> Result<Value> {
        self.wait_for(query, |status| status["caught_up"] == true)
    }

    fn wait_for(&self, query: &str, is_reached: impl Fn(&Value) -> bool) -> Result<Value> {
        let began = Instant::now();
        let (mut moved, mut progress) = (began, (None, None));
        loop {
            let status = self.get(&format!("/v1/queries/{query}"))?;
            if is_reached(&status) {
                return Ok(status);
            }
            let now = (status["counts"]["read"].as_u64(), status["last_seq"].as_u64());
            if std::mem::replace(&mut progress, now) != now {
                moved = Instant::now();
            }
            if status["state"] == "failed" || moved.elapsed() > PATIENCE {
                return Err(format!("a query is stuck: {status}").into());
            }
            // Asking takes time from the server, so a long wait asks less often.
            sleep(Duration::from_millis(2).max(began.elapsed() / 100));
        }
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The space that the data folder takes.
    pub fn disk_bytes(&self) -> Result<u64> {
        allocated_bytes(&self.folder.path().join("data"))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
        let is_trouble =
            |line: &&str| ["WARN", "ERROR", "panicked"].iter().any(|word| line.contains(word));
        for line in self.log().lines().filter(is_trouble).take(10) {
            println!("  the server logged: {line}");
        }
    }
}

fn spawn(command: &mut Command, folder: &TempDir) -> Result<Child> {
    let log = File::options().create(true).append(true).open(folder.path().join("log"))?;
    let process = command.env_clear().stdout(log.try_clone()?).stderr(log).spawn();
    Ok(process.map_err(|error| format!("cannot start {:?}: {error}", command.get_program()))?)
}

/// As a list for `taskset`.
fn first_cores(count: usize) -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let mut cores = Vec::new();
    for range in allowed.ok_or("/proc does not say which cores are allowed")?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend((first.parse::<u32>()?..=last.parse()?).map(|core| core.to_string()));
    }
    Ok(cores.get(..count).ok_or(format!("this needs {count} cores"))?.join(","))
}

fn allocated_bytes(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // The server may have removed it since the listing.
        let Ok(file) = entry.metadata() else { continue };
        bytes += if file.is_dir() { allocated_bytes(&entry.path())? } else { file.blocks() * 512 };
    }
    Ok(bytes)
}
