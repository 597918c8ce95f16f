//! The server's figures for Prometheus.
//!
//! Only the timings are kept as they happen. The rest is read from the catalog at each scrape, so
//! it costs nothing in between, and the series of something deleted go with it.

use prometheus_client::encoding::EncodeMetric;
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::catalog::Catalog;
use crate::clock::time_of_day::{ClockState, ClockStatus};
use crate::clock::timeline::Timeline;
use crate::engine::RepairStatus;
use crate::ingest::Writes;
use crate::paged::{Pool, Usage};
use crate::runtime::Runtime;
use crate::runtime::checkpoint::Timings;
use crate::runtime::query::Query;
use crate::runtime::status::{QueryState, QueryStatus};
use crate::time::{ClockTime, Watermark};

/// Label values are names and fixed words, which need no escaping.
type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>;

/// This may read the logs, and so blocks.
pub fn gather(catalog: &Catalog, runtime: &Runtime, writes: &Writes) -> Registry {
    let mut registry = Registry::with_prefix("tidegate");
    add_streams(catalog, registry.sub_registry_with_prefix("stream"));
    let (queries, now) =
        (Queries::new(registry.sub_registry_with_prefix("query")), runtime.timeline.now());
    catalog.queries().iter().for_each(|query| queries.add(runtime, query, now));
    let Timings { checkpoints, failed_checkpoints } = &runtime.timings;
    registry.register(
        "sync_seconds",
        "Syncs of a stream's log, which appends wait for",
        writes.sync_seconds(),
    );
    registry.register("checkpoint_seconds", "From snapshot to disk", checkpoints.clone());
    let help = "Checkpoints that could not be written";
    registry.register("checkpoint_failures", help, failed_checkpoints.clone());
    add_disk(catalog, now, registry.sub_registry_with_prefix("disk"));
    add_memory(&runtime.memory, registry.sub_registry_with_prefix("memory"));
    add_clock(&runtime.timeline, registry.sub_registry_with_prefix("clock"));
    registry
}

fn add_disk(catalog: &Catalog, now: ClockTime, registry: &mut Registry) {
    let Ok(used) = catalog.disk_use(now) else { return };
    gauge(registry, "free_bytes", "Of the data folder's disk", used.free_bytes as f64);
    gauge(registry, "state_bytes", "The files of queries' state", used.state_bytes as f64);
    let help = "How fast events, results and rejects grow, less what retention frees";
    gauge(registry, "growth_bytes_per_second", help, used.growth_bytes_per_second);
    if let Some(seconds) = used.seconds_left {
        gauge(registry, "seconds_left", "Until writes are refused, at that rate", seconds);
    }
}

fn add_memory(pool: &Pool, registry: &mut Registry) {
    let Usage { state, cache, reserved } = pool.usage();
    gauge(registry, "limit_bytes", "What --memory allows", pool.limit() as f64);
    gauge(registry, "state_bytes", "State that is in memory", state as f64);
    gauge(registry, "cache_bytes", "Pages of state that is on disk", cache as f64);
    gauge(registry, "request_bytes", "Bodies, answers and feeds", reserved as f64);
}

fn add_clock(timeline: &Timeline, registry: &mut Registry) {
    let ClockStatus { now, machine, state } = timeline.status();
    let is_still = f64::from(u8::from(state == ClockState::StandingStill));
    gauge(registry, "standing_still", "1 while it waits for the machine's clock", is_still);
    let lead = (now.0 - machine.unwrap_or(now).0).millis() as f64 / 1e3;
    gauge(registry, "lead_seconds", "The server's clock less the machine's", lead);
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: f64) {
    let family: Gauges = family(registry, name, help);
    family.get_or_create(&Vec::new()).set(value);
}

fn family<M>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
where
    M: Default + EncodeMetric + TypedMetric + std::fmt::Debug + Send + Sync + 'static,
{
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}

fn add_streams(catalog: &Catalog, registry: &mut Registry) {
    let events: Counters = family(registry, "events", "Events appended");
    let stored: Gauges = family(registry, "stored_bytes", "The size of the log on disk");
    for stream in catalog.streams() {
        let Ok(retained) = stream.events() else { continue };
        let labels = vec![("stream", stream.name.clone())];
        events.get_or_create(&labels).inc_by(retained.log.end().item);
        stored.get_or_create(&labels).set(retained.log.bytes() as f64);
    }
}

struct Queries {
    state: Gauges,
    events: Counters,
    rejects: Counters,
    results: Counters,
    lost: Gauges,
    repairs: Counters,
    repairing: Gauges,
    repaired: Counters,
    repair_results: Counters,
    watermark_lag: Gauges,
    backlog: Gauges,
    state_rows: Gauges,
    state_bytes: Gauges,
}

impl Queries {
    fn new(registry: &mut Registry) -> Self {
        Self {
            state: family(registry, "state", "1 for the state that the query is in, else 0"),
            events: family(registry, "events", "Events read, by what became of them"),
            rejects: family(registry, "rejects", "Events set aside, by reason"),
            results: family(registry, "results", "Results given"),
            lost: family(registry, "lost_events", "Late rejects that no repair has brought in"),
            repairs: family(registry, "repairs", "Repairs begun"),
            repairing: family(registry, "repairing", "1 while a repair is running"),
            repaired: family(registry, "repaired_events", "Late rejects that repairs brought in"),
            repair_results: family(registry, "repair_results", "Results of repairs, by kind"),
            watermark_lag: family(
                registry,
                "watermark_lag_seconds",
                "The clock less the watermark",
            ),
            backlog: family(registry, "backlog_events", "Events of a source that are not yet read"),
            state_rows: family(registry, "state_rows", "Groups and rows held"),
            state_bytes: family(
                registry,
                "state_bytes",
                "Their size, which --max-state-bytes bounds",
            ),
        }
    }

    fn add(&self, runtime: &Runtime, query: &Query, now: ClockTime) {
        let status = QueryStatus::of(query, false);
        let own = vec![("query", query.name.clone())];
        let with = |label, value: &str| [own.clone(), vec![(label, value.to_owned())]].concat();
        use QueryState::{Failed, Finished, Paused, Running};
        for state in [Running, Paused, Finished, Failed] {
            let is_in = f64::from(u8::from(state == status.state));
            self.state.get_or_create(&with("state", state.as_str())).set(is_in);
        }
        let counts = status.counts;
        for (outcome, count) in [
            ("counted", counts.counted),
            ("filtered", counts.filtered),
            ("duplicate", counts.duplicates),
            ("rejected", counts.rejected),
        ] {
            self.events.get_or_create(&with("outcome", outcome)).inc_by(count);
        }
        for (reason, count) in [
            ("late", counts.late),
            ("future", counts.future),
            ("bad_time", counts.bad_time),
            ("bad_value", counts.bad_value),
        ] {
            self.rejects.get_or_create(&with("reason", reason)).inc_by(count);
        }
        self.results.get_or_create(&own).inc_by(status.last_seq);
        let RepairStatus { begun, totals, .. } = status.repairs;
        self.lost.get_or_create(&own).set(status.lost_events() as f64);
        self.repairs.get_or_create(&own).inc_by(begun);
        self.repairing.get_or_create(&own).set(f64::from(u8::from(query.record().is_repairing())));
        self.repaired.get_or_create(&own).inc_by(totals.events_repaired);
        for (kind, count) in [("correction", totals.corrections), ("retract", totals.retractions)] {
            self.repair_results.get_or_create(&with("kind", kind)).inc_by(count);
        }
        for (source, unread) in query.sources.iter().zip(query.backlog(runtime)) {
            self.backlog.get_or_create(&with("source", &source.label())).set(unread as f64);
        }
        self.state_rows.get_or_create(&own).set(status.state_rows as f64);
        self.state_bytes.get_or_create(&own).set(status.state_bytes as f64);
        if let Some(Watermark::At(watermark)) = watermark_at(query, status.state, now) {
            self.watermark_lag.get_or_create(&own).set((now.0 - watermark).millis() as f64 / 1e3);
        }
    }
}

/// A scrape wakes no runner, so a watermark that rises with the clock is followed from its forecast.
fn watermark_at(query: &Query, state: QueryState, now: ClockTime) -> Option<Watermark> {
    let report = query.report.borrow();
    let forecast = report.forecast.filter(|_| state == QueryState::Running);
    report.watermark.max(forecast.map(|forecast| forecast.at(now)))
}
