//! The same SQL over the same events on Flink, for `--flink`.
//!
//! Under each tuning that applies, Flink first runs over a fifth of the events, which warms the JVM
//! and gives the answer that is checked. Then it is timed over all of them, and the fastest counts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Case, EVENTS, Ending};
use crate::Result;
use crate::harness::answer::Answer;
use crate::harness::flink::Flink;
use crate::harness::http::{Request, appended};
use crate::harness::report::{self, Target};
use crate::options::Options;
use crate::workload::nexmark::{self, FLINK_TABLES};

/// Flink's parallelism. Each of its readers gets one file of a stream, which is in time order.
const LANES: usize = 2;
const MOST_SECONDS: f64 = 600.0;

#[derive(Default)]
pub struct Rival {
    /// Started for the first shape.
    flink: Mutex<Option<Flink>>,
    ratios: Mutex<Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Tuning {
    SplitDistinct,
    MiniBatch,
    Plain,
}

impl Tuning {
    fn name(self) -> &'static str {
        match self {
            Self::SplitDistinct => "mini-batches and split distinct",
            Self::MiniBatch => "mini-batches",
            Self::Plain => "no mini-batches",
        }
    }

    fn settings(self) -> Value {
        json!({
            "table.exec.mini-batch.enabled": self != Self::Plain,
            "table.exec.mini-batch.allow-latency": "2 s",
            "table.exec.mini-batch.size": 50_000,
            "table.optimizer.distinct-agg.split.enabled": self == Self::SplitDistinct,
        })
    }
}

impl Rival {
    /// Flink's best, in events a second.
    pub(super) fn rate(
        &self,
        options: &Options,
        case: &Case,
        requests: &[Request],
        ending: Ending,
    ) -> Result<f64> {
        let scratch = TempDir::with_prefix_in("tidegate-bench-", &options.scratch)?;
        let events = options.scaled(EVENTS);
        let tunings = self.warm_up(case, events.div_ceil(5), scratch.path())?;
        let tables = write_tables(requests, &scratch.path().join("all"))?;
        let mut best = MOST_SECONDS;
        for tuning in tunings {
            let mut job = job(case, &tables, tuning);
            // A tuning that is slower need not be waited for.
            job["most_seconds"] = json!(best);
            if ending == Ending::InFiles {
                job["folder"] = json!(scratch.path().join("out"));
            }
            let (outcome, name) = (self.run(&job)?, tuning.name());
            match (outcome["seconds"].as_f64(), outcome["cpu_seconds"].as_f64()) {
                (Some(seconds), Some(cpu)) if outcome["is_finished"] == true => {
                    report::note(format_args!("Flink, {name}: {seconds:.2} s, CPU {cpu:.2} s"));
                    best = best.min(seconds);
                }
                _ => report::note(format_args!("Flink, {name}: ended after {best:.2} s")),
            }
        }
        if best == MOST_SECONDS {
            return Err("Flink did not finish".into());
        }
        report::figure("Flink SQL, from files", events as f64 / best, "events/s", Target::None);
        Ok(events as f64 / best)
    }

    /// Checks Flink's answer under each tuning that changes its plan, and gives those tunings.
    /// One right answer shows that the SQL means the same there. A wrong one is Flink's own fault,
    /// and that tuning is timed all the same.
    fn warm_up(&self, case: &Case, events: u64, scratch: &Path) -> Result<Vec<Tuning>> {
        let tables = write_tables(&(case.requests)(events), &scratch.join("few"))?;
        let changelog = scratch.join("changelog");
        let mut expected = Answer::without_windows();
        (case.model)(events, &mut expected);
        let (mut tunings, mut is_ever_right) = (Vec::new(), false);
        for tuning in [Tuning::SplitDistinct, Tuning::MiniBatch, Tuning::Plain] {
            if tuning == Tuning::SplitDistinct && !case.sql.contains("DISTINCT") {
                continue;
            }
            let mut job = job(case, &tables, tuning);
            job["changelog"] = json!({"file": changelog, "columns": case.columns});
            let can_batch = self.run(&job)?["can_batch"] == true;
            let found = Answer::of_changelog(&fs::read_to_string(&changelog)?)?;
            if found == expected || case.columns.is_empty() {
                is_ever_right = true;
            } else {
                let (name, rows) = (tuning.name(), found.rows);
                report::note(format_args!(
                    "Flink, {name}: WRONG, {rows} rows for {}",
                    expected.rows
                ));
            }
            if !can_batch {
                tunings.push(Tuning::Plain);
                break;
            }
            tunings.push(tuning);
        }
        if is_ever_right { Ok(tunings) } else { Err("no tuning of Flink gave the answer".into()) }
    }

    fn run(&self, job: &Value) -> Result<Value> {
        match &mut *self.flink.lock() {
            Some(flink) => flink.run(job),
            unstarted => unstarted.insert(Flink::start()?).run(job),
        }
    }

    pub(super) fn note_ratio(&self, ratio: f64) {
        report::figure("against Flink SQL", ratio, "times", Target::AtLeast(1.5));
        self.ratios.lock().push(ratio);
    }

    pub fn summarize(&self) {
        let ratios = self.ratios.lock();
        let Some(lowest) = ratios.iter().copied().min_by(f64::total_cmp) else { return };
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("\n{} of Nexmark's shapes against Flink SQL", ratios.len());
        report::figure("the geometric mean", mean, "times", Target::AtLeast(3.0));
        report::figure("the lowest", lowest, "times", Target::AtLeast(1.5));
    }
}

fn job(case: &Case, tables: &[String], tuning: Tuning) -> Value {
    // Flink's mean of whole numbers is a whole number.
    let query = case.sql.replace("AVG(", "AVG(1e0 * ");
    let settings = tuning.settings();
    json!({"settings": settings, "tables": tables, "query": query, "most_seconds": MOST_SECONDS})
}

/// Deals the requests' events into files, and gives the statements that declare those.
fn write_tables(requests: &[Request], folder: &Path) -> Result<Vec<String>> {
    let labels = nexmark::labels();
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for request in requests.iter().chain([&labels]) {
        let (stream, lines) = appended(request)?;
        streams.entry(stream).or_default().push(lines);
    }
    for (stream, bodies) in streams {
        fs::create_dir_all(folder.join(stream))?;
        for lane in 0..LANES {
            let mut file = File::create(folder.join(stream).join(format!("{lane}.ndjson")))?;
            bodies.iter().skip(lane).step_by(LANES).try_for_each(|lines| file.write_all(lines))?;
        }
    }
    let folder = folder.display();
    let mut tables = vec![format!(
        "CREATE TABLE labels (id BIGINT, label STRING)
         WITH ('connector' = 'labels', 'path' = '{folder}/labels')"
    )];
    for (stream, fields, columns) in FLINK_TABLES {
        tables.push(format!(
            "CREATE TABLE {stream}_json ({fields}, ts BIGINT, t AS TO_TIMESTAMP_LTZ(ts, 3),
                 WATERMARK FOR t AS t - INTERVAL '4' SECOND)
             WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{folder}/{stream}')"
        ));
        tables
            .push(format!("CREATE VIEW {stream} AS SELECT {columns}, t AS ts FROM {stream}_json"));
    }
    Ok(tables)
}
