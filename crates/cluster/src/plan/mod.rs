//! Which parts of a statement's plan go to workers.
//!
//! Each largest part that can go becomes a job, and a `ClusterExec` takes its place. The server keeps what brings
//! the rows together at the top, and whatever needs something that only it has.

mod cut;
mod describe;
mod estimate;
mod join;
pub(crate) mod node;
mod portions;
mod run;
mod selectivity;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use futures::future::BoxFuture;
use vatn_base::{Error, ErrorKind};
use vatn_dialect::{engine_error, external};
use vatn_engine::extend::Running;
use vatn_engine::ship::{FileScan, Placed, Plan, Runner, Terms, WriteForm, Writing, bytes_to_read};
use vatn_exec::SharedExec;
use vatn_exec::group::GroupExec;

use crate::{Cluster, codec};
use cut::{Cutter, Setting};
pub(crate) use cut::{Stage, Stages};
use node::{Node, nodes, partitions};
use run::Remote;

/// The most parts that rows are hashed into. Each task of the next stage reads from each of the one before.
const MOST_PARTS: usize = 512;
/// A reason is cut to so many characters.
const LONGEST_REASON: usize = 300;

/// The error that keeps a part of a plan on the server.
pub(crate) fn stays(why: impl Into<String>) -> DataFusionError {
    external(Error::unsupported(why))
}

fn address(node: &Plan) -> usize {
    Arc::as_ptr(node).cast::<()>() as usize
}

fn scans(plan: &Plan) -> Vec<Plan> {
    let of_node = |node: &Plan| match node.downcast_ref::<SharedExec>() {
        Some(reader) => scans(&reader.rows().plan),
        None => Vec::from_iter(FileScan::of(node).map(|_| node.clone())),
    };
    nodes(plan).flat_map(of_node).collect()
}

impl Runner for Cluster {
    fn capacity(&self) -> usize {
        self.slots()
    }

    fn demand(&self, longest: Duration) -> BoxFuture<'static, bool> {
        let cluster = self.clone();
        Box::pin(async move { cluster.wait_for_workers(longest).await })
    }

    fn place(&self, plan: Plan, writing: Option<Writing>, terms: Terms) -> Running<'_, Placed> {
        Box::pin(async move {
            let mut forms = HashMap::new();
            for node in scans(&plan) {
                if let Some(scan) = FileScan::of(&node).filter(|_| !forms.contains_key(&address(&node))) {
                    forms.insert(address(&node), scan.form(&terms.workplace).await);
                }
            }
            let setting = Setting { terms, homes: self.homes(), slots: self.slots(), forms };
            let mut placer = Placer { cluster: self, setting: &setting, jobs: 0, reasons: Vec::new() };
            let written = writing.map(|writing| placer.write(&plan, &writing)).transpose();
            let written = written.map_err(engine_error)?.flatten();
            let writes = written.is_some();
            let plan = written.map_or_else(|| placer.place(&plan, true), Ok).map_err(engine_error)?;
            if placer.jobs == 0 && placer.reasons.is_empty() {
                placer.reasons.push("no part of it has enough for workers to do".to_owned());
            }
            Ok(Placed { plan, writes, reasons: placer.reasons })
        })
    }

    fn describe(&self, plan: &Plan, metrics: Option<&dyn Fn(&str) -> bool>) -> String {
        nodes(plan).filter_map(Node::<Remote>::of).map(|job| describe::job(job, metrics)).collect()
    }
}

struct Placer<'a> {
    cluster: &'a Cluster,
    setting: &'a Setting,
    jobs: usize,
    reasons: Vec<String>,
}

impl<'a> Placer<'a> {
    fn cutter(&self) -> Cutter<'a> {
        Cutter::new(self.setting, self.setting.slots.clamp(2, MOST_PARTS))
    }

    /// `None`, and a reason, in place of an error.
    fn noting<T>(&mut self, tried: Result<T>) -> Option<T> {
        let error = match tried {
            Ok(done) => return Some(done),
            Err(error) => engine_error(error),
        };
        let what = if error.kind() == ErrorKind::Unsupported { "" } else { "a plan cannot be sent: " };
        let reason = what.chars().chain(error.message().chars()).take(LONGEST_REASON).collect();
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
        None
    }

    /// The node that runs the stages, if a worker will make the same of them as the server has.
    fn job(&mut self, stages: Stages, known: EquivalenceProperties, parts: Partitioning) -> Result<Plan> {
        codec::rehearse(&stages, &self.setting.terms)?;
        self.jobs += 1;
        let job = Remote::new(self.jobs, self.cluster.clone(), stages, self.setting.terms.clone());
        Ok(Node::plan(job, Vec::new(), known, parts))
    }

    /// The plan that gives the descriptions of a write's files, unless the server must write them.
    fn write(&mut self, plan: &Plan, writing: &Writing) -> Result<Option<Plan>> {
        let subqueries = plan.downcast_ref::<ScalarSubqueryExec>();
        let mut cutter = self.cutter();
        let job = cutter.rows_to_write(subqueries.map_or(plan, ScalarSubqueryExec::input), writing);
        let job = job.and_then(|rows| {
            let (known, tasks) = (EquivalenceProperties::new(WriteForm::schema()), rows.tasks);
            let stages = cutter.finish(rows, Some(writing.form.clone()));
            self.job(stages, known, Partitioning::UnknownPartitioning(tasks))
        });
        let Some(job) = self.noting(job) else { return Ok(None) };
        let Some(subqueries) = subqueries else { return Ok(Some(job)) };
        let mut links = subqueries.subqueries().to_vec();
        for link in &mut links {
            link.plan = self.place(&link.plan, true)?;
        }
        Ok(Some(Arc::new(ScalarSubqueryExec::new(job, links, subqueries.results().clone()))))
    }

    fn has_few_groups(&self, node: &Plan) -> bool {
        node.is::<GroupExec>() && estimate::is_slight(node, self.setting.terms.broadcast_limit)
    }

    /// Whether a node's rows have all come through one place, so that a stage for it would be one more task.
    fn is_on_top(&self, node: &Plan) -> bool {
        let mut chain = std::iter::successors(Some(node), |node| match node.children()[..] {
            [input] => Some(input),
            _ => None,
        });
        let gathers =
            |node: &Plan| matches!(node.name(), "CoalescePartitionsExec" | "SortPreservingMergeExec");
        chain.any(|node| gathers(node) || self.has_few_groups(node) && partitions(node.children()[0]) > 1)
    }

    /// `is_mixed` says that nothing above counts on which partition has which rows.
    #[recursive::recursive]
    fn place(&mut self, node: &Plan, is_mixed: bool) -> Result<Plan> {
        let is_worth = |bytes: u64| {
            self.setting.terms.threshold.is_none_or(|least| bytes >= least && estimate::does_work(node))
        };
        if !bytes_to_read(node).is_some_and(is_worth) {
            return Ok(node.clone());
        }
        // Its inputs run again and again, and a job once.
        if node.is::<RecursiveQueryExec>() {
            self.noting::<()>(Err(stays("workers cannot run a recursive query")));
            return Ok(node.clone());
        }
        let moves_rows =
            matches!(node.name(), "CoalescePartitionsExec" | "RepartitionExec" | "SortPreservingMergeExec");
        let sent = match node.downcast_ref::<GroupExec>() {
            _ if moves_rows || node.is::<ScalarSubqueryExec>() => None,
            Some(group) if self.has_few_groups(node) && partitions(node.children()[0]) > 1 => {
                Some(self.send_first_half(node, group))
            }
            _ if self.is_on_top(node) => None,
            _ => Some(self.send(node, is_mixed)),
        };
        if let Some(sent) = sent.and_then(|sent| self.noting(sent)) {
            return Ok(sent);
        }
        let mixes = moves_rows
            || matches!(node.name(), "GroupExec" | "JoinExec")
            || is_mixed && matches!(node.name(), "ProjectionExec" | "ScalarSubqueryExec");
        let inputs = node.children().into_iter().map(|input| self.place(input, mixes));
        replace_children_if_necessary(node.clone(), inputs.collect::<Result<_>>()?)
    }

    fn send(&mut self, node: &Plan, is_mixed: bool) -> Result<Plan> {
        // Ballista hashes rows as DataFusion does, so the parts are the partitions if there are as many.
        let hashed =
            Some(node.output_partitioning()).filter(|by| !is_mixed && matches!(by, Partitioning::Hash(..)));
        let mut cutter =
            hashed.map_or_else(|| self.cutter(), |by| Cutter::new(self.setting, by.partition_count()));
        let rows = cutter.fragment(node)?;
        let parts = hashed.cloned().unwrap_or(Partitioning::UnknownPartitioning(rows.tasks));
        if parts.partition_count() != rows.tasks {
            return Err(stays(format!("the rows of {} would be divided otherwise on workers", node.name())));
        }
        self.job(cutter.finish(rows, None), node.equivalence_properties().clone(), parts)
    }

    /// Workers group their own rows, and the server merges the groups.
    fn send_first_half(&mut self, node: &Plan, group: &GroupExec) -> Result<Plan> {
        let ((first, last), mut cutter) = (group.grouping().halves()?, self.cutter());
        let rows = cutter.fragment(node.children()[0])?;
        let groups = cutter.grouped(rows, Arc::new(first));
        let known = EquivalenceProperties::new(groups.plan.schema());
        let parts = Partitioning::UnknownPartitioning(groups.tasks);
        let job = self.job(cutter.finish(groups, None), known, parts)?;
        Ok(Arc::new(GroupExec::new(job, Arc::new(last), partitions(node))))
    }
}
