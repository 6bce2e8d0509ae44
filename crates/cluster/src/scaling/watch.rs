//! The loop of a server that looks at the load, decides, and acts.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::ScalingEvent;
use vatn_engine::Lake;

use super::kubernetes::Kubernetes;
use super::processes::Processes;
use super::{Decider, Demand, Pool, Provider, Settings};
use crate::{Cluster, Load, WorkerState};

/// It looks at least this often, and sooner when the load changes.
const LONGEST_GAP: Duration = Duration::from_secs(1);
const SHORTEST_GAP: Duration = Duration::from_millis(100);
const READ_RULES_EVERY: Duration = Duration::from_secs(2);
/// After a failure it rests for a second, then twice as long each time, up to about a minute.
const MOST_DOUBLINGS: u32 = 6;

pub struct Autoscaler {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Autoscaler {
    pub fn start(lake: Lake, cluster: Cluster, settings: Settings) -> Result<Self> {
        let provider: Box<dyn Provider> = match &settings.pool {
            Pool::Processes => Box::new(Processes::new(cluster.clone(), settings.program, settings.flags)),
            Pool::Kubernetes { kind, name } => Box::new(Kubernetes::new(&lake, kind, name)?),
        };
        let mut watch = Watch {
            lake,
            cluster,
            provider,
            pool: settings.pool.to_string(),
            decider: Decider::new(settings.bounds),
            rules_read: None,
            failures: 0,
            last_error: None,
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            stopped.run_until_cancelled(watch.run()).await;
            watch.provider.close().await;
        });
        Ok(Self { stop, task })
    }

    /// Ends the workers that are this server's children.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

fn demand(load: &Load) -> Demand {
    let mut demand = Demand { queued: load.queued_tasks, running: load.running_tasks, ..Demand::default() };
    for worker in load.workers.iter().filter(|worker| worker.state == WorkerState::Active) {
        demand.workers += 1;
        demand.slots += worker.slots;
        demand.cpu += 100.0 * worker.cpu;
        demand.memory += 100.0 * worker.memory_bytes as f64 / worker.memory_limit.max(1) as f64;
    }
    demand
}

struct Watch {
    lake: Lake,
    cluster: Cluster,
    provider: Box<dyn Provider>,
    pool: String,
    decider: Decider,
    rules_read: Option<Instant>,
    /// Since the pool was last whole.
    failures: u32,
    last_error: Option<String>,
}

impl Watch {
    async fn run(&mut self) {
        loop {
            self.read_rules().await;
            if self.look().await {
                tokio::time::sleep(SHORTEST_GAP).await;
                let _ = tokio::time::timeout(LONGEST_GAP, self.cluster.changed()).await;
            } else {
                tokio::time::sleep(Duration::from_secs(1 << self.failures.min(MOST_DOUBLINGS))).await;
                self.failures = self.failures.saturating_add(1);
            }
        }
    }

    /// While the catalog cannot be read, the rules of before hold.
    async fn read_rules(&mut self) {
        if self.rules_read.is_none_or(|read| read.elapsed() >= READ_RULES_EVERY) {
            self.rules_read = Some(Instant::now());
            match super::rules(&self.lake).await {
                Ok(rules) => self.decider.set_rules(rules),
                Err(error) => tracing::warn!(%error, "cannot read the scaling rules"),
            }
        }
    }

    /// Tells whether the provider did what it was asked.
    async fn look(&mut self) -> bool {
        let time_ms = self.lake.ambient().now_ms();
        let (pool, reason) = (self.pool.clone(), "the pool is not as it should be".to_owned());
        let mut event = ScalingEvent { time_ms, pool, from: None, to: None, rule: None, reason, error: None };
        let size = match self.provider.size().await {
            Ok(size) => size,
            Err(error) => return self.record(event, Err(error)).await,
        };
        let demand = demand(&self.cluster.load());
        let decision = self.decider.decide(time_ms, size, &demand);
        if decision.workers == size {
            if demand.workers >= size {
                (self.failures, self.last_error) = (0, None);
            }
            return true;
        }
        (event.from, event.to) = (Some(size as i64), Some(decision.workers as i64));
        (event.rule, event.reason) = (decision.rule, decision.reason);
        let resized = self.provider.resize(decision.workers).await;
        self.record(event, resized).await
    }

    /// A failure that goes on is recorded once.
    async fn record(&mut self, mut event: ScalingEvent, outcome: Result<(), Error>) -> bool {
        event.error = outcome.err().map(|error| error.to_string());
        let ScalingEvent { from, to, rule, reason, error, .. } = &event;
        let is_repeat = error.is_some() && *error == self.last_error;
        self.last_error.clone_from(error);
        if !is_repeat {
            match error {
                Some(error) => tracing::warn!(from, to, error, "cannot scale"),
                None => tracing::info!(from, to, rule, reason, "scaling"),
            }
            let id = self.lake.ambient().uuid();
            let stored = async { self.lake.create_catalog().await?.record_scaling(id, &event).await };
            if let Err(error) = stored.await {
                tracing::warn!(%error, "cannot record a scaling event");
            }
        }
        event.error.is_none()
    }
}
