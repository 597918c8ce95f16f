//! Data folders that a release left are opened and continued. See `tests/fixtures/`.

mod corrected;
mod format_1;
mod regrouped;
mod release_0_1;
mod retried;
mod shifted;

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::Process;

pub fn unpack(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(format!("tests/fixtures/{name}.tar.gz")).arg("-C").arg(folder.path());
    assert!(tar.status().unwrap().success());
    folder
}

fn stop_without_warnings(server: Process) {
    server.signal(Signal::TERM);
    let (status, log) = server.finish();
    assert!(status.success() && !log.contains("WARN") && !log.contains("ERROR"), "{log}");
}
