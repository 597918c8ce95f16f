//! Makes the catalog match a folder of definitions, and writes the catalog as such a folder.
//!
//! The files are read into declarations. The planner checks those against the catalog as it will be,
//! and gives steps. Each step is then one of the service's ordinary changes.

mod connectors;
mod consent;
mod differences;
mod dump;
mod folder;
mod future;
mod places;
mod planner;
mod pruning;
mod queries;
mod steps;
mod streams;
mod variables;

use std::fmt;
use std::sync::Arc;

use self::planner::Planner;
use super::waiting::blocking;
use super::{ConnectorHost, IfMatch, Service};
use crate::base::{Error, Role};
use crate::wire::{Applied, Definitions};

type Host = Arc<dyn ConnectorHost + Send>;

#[derive(Clone, Debug)]
pub struct Apply {
    pub dry_run: bool,
    pub prune: bool,
    pub delete_events: bool,
    pub accept_loss: bool,
    /// Whether a query is compiled anew though nothing that it rests on changes.
    pub refresh: bool,
    pub reset: Option<bool>,
    pub if_match: IfMatch,
    pub max_file_bytes: usize,
    pub max_depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Function,
    Stream,
    Query,
    Source,
    Sink,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Function, Self::Stream, Self::Query, Self::Source, Self::Sink];

    /// Its word, and that of its folder and its route.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Function => ("function", "functions"),
            Self::Stream => ("stream", "streams"),
            Self::Query => ("query", "queries"),
            Self::Source => ("source", "sources"),
            Self::Sink => ("sink", "sinks"),
        }
    }

    fn of(role: Role) -> Self {
        if role == Role::Source { Self::Source } else { Self::Sink }
    }

    fn role(self) -> Option<Role> {
        [Role::Source, Role::Sink].into_iter().find(|role| Self::of(*role) == self)
    }

    fn named(self, name: &str) -> Key {
        Key { kind: self, name: name.to_owned() }
    }
}

/// What tells one definition from all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.kind.words().0, self.name)
    }
}

impl Service {
    /// One at a time. Once the first change is made, it goes on though its caller hangs up.
    pub async fn apply(
        &self,
        definitions: Definitions,
        options: Apply,
        host: Host,
    ) -> Result<Applied, Error> {
        let parts = self.parts()?;
        let turn = parts.unless_closing(Arc::clone(&self.0.applying).lock_owned()).await?;
        let shared = (Arc::clone(&parts), Arc::clone(&host), options.clone());
        let mut plan = blocking(move || {
            let (parts, host, options) = shared;
            Planner::plan(&parts, &*host, &definitions, &options)
        })
        .await??;
        plan.foresee_replacements(&parts, &options).await?;
        plan.check_consent(&options)?;
        if options.dry_run {
            plan.answer.changes = plan.steps.into_iter().map(|step| step.change).collect();
            return Ok(plan.answer);
        }
        let service = self.clone();
        let task = tokio::spawn(async move {
            let _turn = turn;
            plan.carry_out(&service, &*host, &options).await
        });
        task.await.map_err(|_| Error::ShuttingDown)?
    }
}
