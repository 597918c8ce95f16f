//! What a piece of work cost, read from `/proc`.

use std::fmt;
use std::fs::read_to_string;
use std::time::Instant;

use super::server::Server;
use crate::Result;

/// Linux reports CPU time in this unit, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    pub seconds: f64,
    pub server_cpu_seconds: f64,
    generator_cpu_seconds: f64,
    /// Since the server started.
    pub peak_megabytes: f64,
}

impl Usage {
    pub fn of(server: &Server, work: impl FnOnce() -> Result) -> Result<Self> {
        let (theirs, ours) = (server.process_id(), std::process::id());
        let before = (cpu_seconds(theirs)?, cpu_seconds(ours)?, Instant::now());
        work()?;
        Ok(Self {
            seconds: before.2.elapsed().as_secs_f64(),
            server_cpu_seconds: cpu_seconds(theirs)? - before.0,
            generator_cpu_seconds: cpu_seconds(ours)? - before.1,
            peak_megabytes: megabytes(server, "VmHWM:")?,
        })
    }

    /// Since the server's process was started.
    pub fn since_start(server: &Server) -> Result<Self> {
        Ok(Self {
            seconds: server.started.elapsed().as_secs_f64(),
            server_cpu_seconds: cpu_seconds(server.process_id())?,
            generator_cpu_seconds: 0.0,
            peak_megabytes: megabytes(server, "VmHWM:")?,
        })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { seconds, server_cpu_seconds: cpu, generator_cpu_seconds, peak_megabytes } = self;
        write!(out, "{seconds:.2} s, server CPU {cpu:.2} s, peak RSS {peak_megabytes:.0} MB")?;
        if *generator_cpu_seconds > 0.0 {
            write!(out, ", generator CPU {generator_cpu_seconds:.2} s")?;
        }
        Ok(())
    }
}

pub fn resident_megabytes(server: &Server) -> Result<f64> {
    megabytes(server, "VmRSS:")
}

fn megabytes(server: &Server, field: &str) -> Result<f64> {
    let status = read_to_string(format!("/proc/{}/status", server.process_id()))?;
    let kilobytes = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(kilobytes.ok_or("the server has ended")?.parse::<f64>()? / 1024.0)
}

fn cpu_seconds(process: u32) -> Result<f64> {
    let stat = read_to_string(format!("/proc/{process}/stat"))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    let ticks: std::result::Result<f64, _> = user_and_system.map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}
