//! The figures of sources and sinks for Prometheus.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::driver::Health;
use super::status;
use crate::service::{Link, Role};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub struct Metrics {
    state: Gauges,
    lag: Gauges,
    items: Counters,
    failures: Counters,
    rejects: Counters,
}

impl Metrics {
    pub fn register(self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("connector");
        registry.register("state", "1 for the state that the connector is in, else 0", self.state);
        registry.register("lag", "What it has yet to read or deliver", self.lag);
        registry.register("items", "A source's events, or a sink's cursor", self.items);
        registry.register("failures", "Attempts that failed", self.failures);
        registry.register("rejects", "Records set aside, or refused for their size", self.rejects);
    }

    pub fn add(&self, link: &Link, health: Health) {
        let record = link.record();
        let own = vec![("role", record.role.to_string()), ("connector", record.name.clone())];
        self.failures.get_or_create(&own).inc_by(health.total_failures);
        let (unread, oversized) = (health.unread, health.oversized);
        let (current, lag, items, rejects) = match record.role {
            Role::Source => {
                let source = status::source(link, health);
                (source.state, unread, source.events, source.rejected)
            }
            Role::Sink => {
                let sink = status::sink(link, health);
                (sink.state, sink.lag, sink.cursor, oversized)
            }
        };
        for state in ["running", "retrying", "paused", "failed"] {
            let labels = [own.clone(), vec![("state", state.to_owned())]].concat();
            self.state.get_or_create(&labels).set(f64::from(u8::from(state == current)));
        }
        self.lag.get_or_create(&own).set(lag as f64);
        self.items.get_or_create(&own).inc_by(items);
        self.rejects.get_or_create(&own).inc_by(rejects);
    }
}
