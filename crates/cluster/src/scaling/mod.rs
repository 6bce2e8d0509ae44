//! Adding and removing workers by rules.
//!
//! Each [`Rule`] asks for a number of workers, the [`Decider`] makes one number of those, and a `Provider`
//! makes it so. The rules are the lake's, and each server applies them to a pool of its own.

mod decide;
mod hours;
mod kubernetes;
mod processes;
mod rule;
mod sql;
mod watch;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use futures::future::BoxFuture;
use vatn_base::Result;
use vatn_catalog::{CommitNumber, Family};
use vatn_engine::extend::Running;
use vatn_engine::{Extensions, Lake};

pub use self::decide::{Bounds, Decider, Decision, Demand};
pub use self::rule::Rule;
pub use self::watch::Autoscaler;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(sql::GRAMMAR);
    extensions.system_tables.push(sql::SYSTEM_TABLES);
}

/// What the workers of a server are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pool {
    Processes,
    Kubernetes { kind: &'static str, name: String },
}

impl FromStr for Pool {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let workload = text.split_once('/').filter(|(_, name)| kubernetes::is_name(name));
        let workload = workload.and_then(|(kind, name)| {
            let kind = ["statefulset", "deployment"].into_iter().find(|known| *known == kind)?;
            Some(Self::Kubernetes { kind, name: name.to_owned() })
        });
        (workload.or((text == "processes").then_some(Self::Processes)))
            .ok_or("expected processes, statefulset/NAME or deployment/NAME")
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Processes => f.write_str("processes"),
            Self::Kubernetes { kind, name } => write!(f, "{kind}/{name}"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub pool: Pool,
    pub bounds: Bounds,
    /// The `vatn` that local workers run, and their further flags.
    pub program: PathBuf,
    pub flags: Vec<String>,
}

trait Provider: Send {
    /// The workers that have been asked for, whether or not they have joined. Those that drain do not count.
    fn size(&mut self) -> Running<'_, usize>;

    /// Starts workers or drains some, and waits for neither.
    fn resize(&mut self, workers: usize) -> Running<'_, ()>;

    /// The server is stopping.
    fn close(&mut self) -> BoxFuture<'_, ()>;
}

/// The lake's rules as they are now, by name.
pub async fn rules(lake: &Lake) -> Result<Vec<Rule>> {
    let Some(catalog) = lake.catalog().await? else { return Ok(Vec::new()) };
    let mut objects = catalog.of_family(CommitNumber::LATEST, Family::ScalingRule).await?;
    objects.sort_by(|a, b| a.name.cmp(&b.name));
    objects.iter().map(Rule::of).collect()
}
