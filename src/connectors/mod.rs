//! Sources and sinks.
//!
//! Each has a thread that drives a [`source::Source`] or a [`sink::Sink`], so the other side may
//! block it and delays nothing else. `kinds.rs` lists the types, and each type has a folder.

mod batch_limit;
#[cfg(feature = "delta")]
mod delta;
mod driver;
mod folder;
#[cfg(feature = "kafka")]
mod kafka;
mod kinds;
mod metrics;
mod root;
mod settings;
mod sink;
mod source;
mod status;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus_client::registry::Registry;

use self::driver::{Driver, Health};
use self::metrics::Metrics;
pub use self::root::Root;
pub use self::webhook::AllowedHost;
use crate::event::DecodeLimits;
use crate::plan::{Fault, Faults};
use crate::service::{Change, ConnectorDefinition, Error, Link, Role, Service};
use crate::wire::{self, SinkSettings, SourceSettings, SourceStart, StartKind};

/// How long a stop waits for the threads. One that hangs on the other side is left behind.
const GRACE: Duration = Duration::from_secs(2);

/// What the server's flags allow connectors.
#[derive(Debug)]
pub struct Environment {
    pub root: Option<Root>,
    pub webhook_hosts: Vec<AllowedHost>,
    pub limits: DecodeLimits,
}

/// All running sources and sinks.
#[derive(Clone)]
pub struct Connectors(Arc<Fleet>);

struct Fleet {
    service: Service,
    environment: Environment,
    /// By id. A thread removes its own entry when it ends.
    drivers: Mutex<BTreeMap<u64, Arc<Driver>>>,
    has_ended: Condvar,
    is_stopping: AtomicBool,
}

impl Connectors {
    pub fn start(service: Service, environment: Environment) -> Self {
        let (drivers, has_ended, is_stopping) = Default::default();
        let fleet = Self(Arc::new(Fleet { service, environment, drivers, has_ended, is_stopping }));
        fleet.0.service.connectors().iter().for_each(|link| drop(fleet.health(link)));
        fleet
    }

    /// This blocks.
    pub fn stop(&self) {
        self.0.is_stopping.store(true, Ordering::SeqCst);
        let mut drivers = self.0.drivers.lock();
        drivers.values().for_each(|driver| driver.link.wake());
        self.0.has_ended.wait_while_for(&mut drivers, |drivers| !drivers.is_empty(), GRACE);
    }

    pub async fn put_source(
        &self,
        name: String,
        settings: SourceSettings,
    ) -> Result<(Change, Link), Error> {
        settings::plan_source(&settings, &self.0.environment)?;
        self.put(ConnectorDefinition {
            role: Role::Source,
            name,
            settings: settings::to_json(&settings),
            inside: settings.stream.unwrap_or_default(),
            is_query: false,
            starts_at_end: false,
            fixed: settings::FIXED,
        })
        .await
    }

    pub async fn put_sink(
        &self,
        name: String,
        settings: SinkSettings,
    ) -> Result<(Change, Link), Error> {
        settings::plan_sink(&settings, &self.0.environment)?;
        let from = settings.from.as_deref().unwrap_or_default();
        let query = from.strip_prefix("queries.");
        let definition = ConnectorDefinition {
            role: Role::Sink,
            name,
            settings: settings::to_json(&settings),
            inside: query.unwrap_or(from).to_owned(),
            is_query: query.is_some(),
            starts_at_end: settings.start == Some(StartKind::Latest),
            fixed: settings::FIXED,
        };
        self.put(definition).await.map_err(|error| match error {
            Error::QueryNotFound(_) => Faults::from(Fault::new("from", error)).into(),
            other => other,
        })
    }

    /// In a task of its own, so that what is stored also starts if the caller hangs up.
    async fn put(&self, definition: ConnectorDefinition) -> Result<(Change, Link), Error> {
        let fleet = self.clone();
        let task = tokio::spawn(async move {
            let (change, link) = fleet.0.service.put_connector(definition).await?;
            fleet.health(&link);
            Ok((change, link))
        });
        task.await.map_err(|_| Error::ShuttingDown)?
    }

    pub async fn resume_source(
        &self,
        name: &str,
        start: Option<SourceStart>,
    ) -> Result<Link, Error> {
        if let Some(start) = start {
            let link = self.0.service.connector(Role::Source, name)?;
            let moved = tokio::task::spawn_blocking(move || source::restart(&link, start));
            moved.await.map_err(|_| Error::ShuttingDown)??;
        }
        self.0.service.resume_connector(Role::Source, name, false).await
    }

    pub fn source(&self, link: &Link) -> wire::Source {
        status::source(link, self.health(link))
    }

    pub fn sink(&self, link: &Link) -> wire::Sink {
        status::sink(link, self.health(link))
    }

    pub fn sources(&self) -> Vec<wire::Source> {
        self.all(Role::Source).map(|link| self.source(&link)).collect()
    }

    pub fn sinks(&self) -> Vec<wire::Sink> {
        self.all(Role::Sink).map(|link| self.sink(&link)).collect()
    }

    pub fn add_metrics(&self, registry: &mut Registry) {
        let metrics = Metrics::default();
        self.0.service.connectors().iter().for_each(|link| metrics.add(link, self.health(link)));
        metrics.register(registry);
    }

    fn all(&self, role: Role) -> impl Iterator<Item = Link> {
        self.0.service.connectors().into_iter().filter(move |link| link.record().role == role)
    }

    /// Starts the connector's thread if it has none.
    fn health(&self, link: &Link) -> Health {
        let record = link.record();
        let mut drivers = self.0.drivers.lock();
        if let Some(driver) = drivers.get(&record.id) {
            return driver.health.lock().clone();
        }
        let driver = Arc::new(Driver { link: link.clone(), health: Mutex::default() });
        let (fleet, own, id) = (Arc::clone(&self.0), Arc::clone(&driver), record.id);
        let thread = std::thread::Builder::new().name(record.role.to_string()).spawn(move || {
            own.run(&fleet.environment, &fleet.is_stopping);
            fleet.drivers.lock().remove(&id);
            fleet.has_ended.notify_all();
        });
        match thread {
            Ok(_) => drop(drivers.insert(id, driver)),
            Err(error) => {
                let cause = format!("its thread cannot be started: {error}");
                tracing::error!(connector = record.label(), cause, "a connector is not running");
                return Health { failures: 1, cause: Some(cause), ..Health::default() };
            }
        }
        Health::default()
    }
}
