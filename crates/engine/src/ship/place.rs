//! Whether a statement is for workers.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use vatn_base::{Error, Result};
use vatn_exec::SharedExec;

use super::{FileScan, Placed, Plan, Runner, Terms, Workplace, Writing};
use crate::Lift;
use crate::scan::{Guarded, SMALL_BYTES, Smallest, TableScan};
use crate::session::Session;
use crate::syntax::Running;

/// How long a statement that found no worker counts as a task that waits for one.
const DEMAND: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Execution {
    Auto,
    Local,
    Cluster,
}

impl Execution {
    pub(crate) const NAMES: [(&str, Self); 3] =
        [("auto", Self::Auto), ("local", Self::Local), ("cluster", Self::Cluster)];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Explain,
    Query,
    Write,
}

/// A physical plan, and where it is to go.
pub(crate) struct Bound {
    plan: Plan,
    /// Or why it stays, if the lake has a runner at all.
    to: std::result::Result<(Arc<dyn Runner>, Terms), Option<&'static str>>,
}

impl Bound {
    pub(crate) fn terms(&self) -> Option<&Terms> {
        self.to.as_ref().ok().map(|(_, terms)| terms)
    }

    pub(crate) fn place(self, writing: Option<Writing>) -> Running<'static, Placed> {
        Box::pin(async move {
            let (runner, terms) = match self.to {
                Ok(to) => to,
                Err(why) => {
                    let reasons = why.into_iter().map(str::to_owned).collect();
                    return Ok(Placed { plan: self.plan, writes: false, reasons });
                }
            };
            let query = terms.query_id;
            let placed = runner.place(self.plan, writing, terms).await?;
            for reason in &placed.reasons {
                tracing::debug!(query, reason, "part of a statement stays on the server");
            }
            Ok(placed)
        })
    }
}

/// The stored size of the files that a plan must read. `None` if it has no scan that a worker could do.
pub fn bytes_to_read(plan: &Plan) -> Option<u64> {
    let (mut bytes, mut pending) = (None, vec![plan]);
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        pending.extend(node.downcast_ref::<SharedExec>().map(|shared| &shared.rows().plan));
        if let Some(scan) = FileScan::of(node) {
            *bytes.get_or_insert(0) += if scan.stops_soon() { 0 } else { scan.bytes() };
        }
    }
    bytes
}

fn names_a_table(plan: &LogicalPlan) -> bool {
    let is_table = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)
            .is_ok_and(|provider| provider.is::<TableScan>() || provider.is::<Guarded>()),
        _ => false,
    };
    let visited = plan.apply_with_subqueries(|node| {
        Ok(if is_table(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(visited, Ok(TreeNodeRecursion::Stop))
}

impl Session {
    fn cluster_link(&self) -> Option<(Arc<dyn Runner>, Arc<Workplace>)> {
        self.lake.attached().0.lock().clone()
    }

    pub(crate) fn runner(&self) -> Option<Arc<dyn Runner>> {
        self.cluster_link().map(|(runner, _)| runner)
    }

    /// How many tasks can run at once, if work on so many bytes of files is for workers.
    pub(crate) async fn capacity_for(&self, bytes: u64) -> Result<Option<usize>> {
        Ok(match self.settings.execution {
            Execution::Cluster => Some(self.await_workers().await?),
            Execution::Auto if bytes >= self.settings.cluster_threshold => {
                self.runner().and_then(|runner| self.capacity_or_demand(&runner))
            }
            _ => None,
        })
    }

    fn capacity_or_demand(&self, runner: &Arc<dyn Runner>) -> Option<usize> {
        let capacity = runner.capacity();
        if capacity == 0 {
            tokio::spawn(runner.demand(DEMAND));
        }
        Some(capacity).filter(|capacity| *capacity > 0)
    }

    async fn await_workers(&self) -> Result<usize> {
        let none = Error::unavailable("execution is 'cluster', and there are no workers");
        let Some(runner) = self.runner() else {
            return Err(none.with_hint(
                "run the statement on vatn serve --cluster-listen, with a vatn worker --join; \
                 or SET execution = 'auto'",
            ));
        };
        if let Some(longest) = self.settings.worker_wait.filter(|_| runner.capacity() == 0) {
            runner.demand(longest).await;
        }
        self.capacity_or_demand(&runner).ok_or_else(|| {
            none.with_hint(
                "start one with vatn worker --join; or SET worker_wait = '1min' to wait for one, \
                 or SET execution = 'auto'",
            )
        })
    }

    /// The state in which to plan for workers, unless it is `state` itself. DataFusion says how rows must be
    /// brought together only where they are in several partitions.
    fn spread(&self, state: &SessionState) -> Option<SessionState> {
        if state.config().target_partitions() > 1 && self.settings.task_size >= SMALL_BYTES {
            return None;
        }
        let mut state = state.clone();
        let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
        *partitions = (*partitions).max(2);
        state.config_mut().set_extension(Arc::new(Smallest(self.settings.task_size.min(SMALL_BYTES))));
        Some(state)
    }

    /// Makes the physical plan, and settles whether it is for workers.
    pub(crate) fn bind_plan<'a>(
        &'a self,
        logical: &'a LogicalPlan,
        state: &'a SessionState,
        execution: Execution,
        purpose: Purpose,
    ) -> Running<'a, Bound> {
        Box::pin(async move {
            let (before, is_forced) = (self.monitor.progress().bytes_total, execution == Execution::Cluster);
            let spread = is_forced.then(|| self.spread(state)).flatten();
            let mut plan = spread.as_ref().unwrap_or(state).create_physical_plan(logical).await.lift()?;
            if !is_forced && self.runner().is_none() {
                return Ok(Bound { plan, to: Err(None) });
            }
            let stays = |plan, why| Ok(Bound { plan, to: Err(Some(why)) });
            match (execution, bytes_to_read(&plan)) {
                (Execution::Local, _) => return stays(plan, "execution is 'local'"),
                (Execution::Cluster, None) if purpose == Purpose::Write || names_a_table(logical) => {}
                (_, None) => return stays(plan, "it reads no table's files"),
                (Execution::Auto, Some(bytes)) if bytes < self.settings.cluster_threshold => {
                    return stays(plan, "it reads less than cluster_threshold");
                }
                _ => {}
            }
            if is_forced {
                self.await_workers().await?;
            }
            let has_workers = |(runner, _): &(Arc<dyn Runner>, _)| match purpose {
                Purpose::Explain => runner.capacity() > 0,
                _ => self.capacity_or_demand(runner).is_some(),
            };
            let Some((runner, workplace)) = self.cluster_link().filter(has_workers) else {
                return stays(plan, "there are no workers");
            };
            if let Some(spread) = (!is_forced).then(|| self.spread(state)).flatten() {
                self.monitor.report(|progress| progress.bytes_total = before);
                plan = spread.create_physical_plan(logical).await.lift()?;
            }
            let terms = Terms {
                query_id: self.query_id(),
                user: self.principal.clone(),
                is_restricted: self.transaction.learnt.is_restricted,
                zone: self.zone().to_owned(),
                switches: self.settings.switches,
                memory_limit: self.settings.memory_limit,
                threshold: Some(self.settings.cluster_threshold).filter(|_| !is_forced),
                task_size: self.settings.task_size,
                broadcast_limit: self.settings.broadcast_limit,
                workplace,
                monitor: self.monitor.clone(),
                has_repeated: Arc::default(),
            };
            Ok(Bound { plan, to: Ok((runner, terms)) })
        })
    }

    /// The plan of a query, wherever the session's settings put it.
    pub(crate) async fn place_query(&self, logical: &LogicalPlan, purpose: Purpose) -> Result<Placed> {
        self.bind_plan(logical, &self.state, self.settings.execution, purpose).await?.place(None).await
    }
}
