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
#[cfg(any(test, feature = "kafka"))]
mod row_key;
mod secrets;
mod settings;
mod sink;
mod source;
mod status;
mod stream;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::{Condvar, Mutex};
use prometheus_client::registry::Registry;
use serde_json::Value;

use self::driver::{Driver, Health};
use self::metrics::Metrics;
pub use self::root::Root;
pub use self::webhook::AllowedHost;
use crate::event::DecodeLimits;
use crate::plan::{Fault, Faults, read_settings};
use crate::service::{
    Change, ConnectorDefinition, ConnectorHost, Error, Link, Role, Service, TableTies,
};
use crate::wire::{self, SinkSettings, SourceSettings, SourceStart, StartKind};

/// How long a stop waits for the threads. One that hangs on the other side is left behind.
const GRACE: Duration = Duration::from_secs(2);
/// How long a script's `SELECT` waits for a source that the script has made.
const FIRST_READ_WAIT: Duration = Duration::from_secs(10);
const FIRST_READ_POLL: Duration = Duration::from_millis(20);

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
        self.put(self.define_source(name, settings)?).await
    }

    pub async fn put_sink(
        &self,
        name: String,
        settings: SinkSettings,
    ) -> Result<(Change, Link), Error> {
        self.put(self.define_sink(name, settings)?).await.map_err(|error| match error {
            Error::QueryNotFound(_) => Faults::from(Fault::new("from", error)).into(),
            other => other,
        })
    }

    /// `settings`, with the secrets at `paths` as the connector has them now.
    pub fn keep_secrets(
        &self,
        (role, name): (Role, &str),
        paths: &[String],
        settings: Value,
    ) -> Result<Value, Error> {
        if paths.is_empty() {
            return Ok(settings);
        }
        let record = self.0.service.connector(role, name)?.record();
        Ok(secrets::keep(paths, &record.settings, settings)?)
    }

    pub fn unavailable_types(&self) -> BTreeMap<String, String> {
        kinds::unavailable(&self.0.environment)
    }

    fn define_source(
        &self,
        name: String,
        settings: SourceSettings,
    ) -> Result<ConnectorDefinition, Faults> {
        settings::plan_source(&settings, &self.0.environment)?;
        Ok(ConnectorDefinition {
            role: Role::Source,
            name,
            settings: settings::to_json(&settings),
            inside: settings.stream.unwrap_or_default(),
            is_query: false,
            starts_at_end: false,
            table: TableTies::default(),
            fixed: settings::FIXED,
        })
    }

    fn define_sink(
        &self,
        name: String,
        settings: SinkSettings,
    ) -> Result<ConnectorDefinition, Faults> {
        settings::plan_sink(&settings, &self.0.environment)?;
        let from = settings.from.as_deref().unwrap_or_default();
        let query = from.strip_prefix("queries.");
        Ok(ConnectorDefinition {
            role: Role::Sink,
            name,
            settings: settings::to_json(&settings),
            inside: query.unwrap_or(from).to_owned(),
            is_query: query.is_some(),
            starts_at_end: settings.start == Some(StartKind::Latest),
            table: TableTies { target: settings.stream.clone(), ..TableTies::default() },
            fixed: settings::FIXED,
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
            // Its link keeps the data folder locked, and a stop returns once it is off the list.
            drop(own);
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

impl ConnectorHost for Connectors {
    fn define(
        &self,
        role: Role,
        name: &str,
        settings: &Value,
    ) -> Result<ConnectorDefinition, Faults> {
        match role {
            Role::Source => self.define_source(name.to_owned(), read_settings(settings)?),
            Role::Sink => self.define_sink(name.to_owned(), read_settings(settings)?),
        }
    }

    fn limits(&self) -> DecodeLimits {
        self.0.environment.limits
    }

    fn start(
        &self,
        definition: ConnectorDefinition,
    ) -> BoxFuture<'_, Result<(Change, Link), Error>> {
        Box::pin(self.put(definition))
    }

    fn await_reading<'a>(&'a self, source: &'a Link) -> BoxFuture<'a, bool> {
        let has_read = async {
            loop {
                let Health { is_caught_up, failures, .. } = self.health(source);
                if is_caught_up || failures > 0 || source.record().halt.is_some() {
                    return is_caught_up;
                }
                tokio::time::sleep(FIRST_READ_POLL).await;
            }
        };
        Box::pin(async { tokio::time::timeout(FIRST_READ_WAIT, has_read).await.unwrap_or(false) })
    }
}
