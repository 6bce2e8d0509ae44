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

use std::collections::{HashMap, HashSet};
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
use vatn_exec::group::GroupExec;
use vatn_exec::{SharedExec, SharedRows};

use crate::{Cluster, codec};
use cut::{Cutter, Setting};
pub(crate) use cut::{Stage, Stages};
use node::{Node, partitions};
use run::Remote;

/// The most parts that rows are hashed into. Each task of the next stage reads from each of the one before.
const MOST_PARTS: usize = 512;
/// A task that writes files of its own reads so many times `task_size`, since small files slow every later scan.
const WRITING_TASK: u64 = 8;
const RECURSION: &str = "workers cannot run a recursive query";
/// A reason is cut to so many characters.
const LONGEST_REASON: usize = 300;

/// The error that keeps a part of a plan on the server.
pub(crate) fn stays(why: impl Into<String>) -> DataFusionError {
    external(Error::unsupported(why))
}

fn address(node: &Plan) -> usize {
    Arc::as_ptr(node).cast::<()>() as usize
}

/// A plan's nodes, with those of the plans that it shares.
fn all_nodes(plan: &Plan) -> Vec<&Plan> {
    let (mut all, mut pending, mut seen) = (Vec::new(), vec![plan], HashSet::new());
    while let Some(node) = pending.pop() {
        all.push(node);
        pending.extend(node.children());
        let shared = node.downcast_ref::<SharedExec>().map(SharedExec::rows);
        pending.extend(shared.filter(|rows| seen.insert(rows.number)).map(|rows| &rows.plan));
    }
    all
}

/// The numbers of the shared plans that a plan reads.
fn shared_by(plan: &Plan) -> HashSet<usize> {
    let readers = all_nodes(plan).into_iter().filter_map(|node| node.downcast_ref::<SharedExec>());
    readers.map(|reader| reader.rows().number).collect()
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
            for node in all_nodes(&plan) {
                if let Some(scan) = FileScan::of(node).filter(|_| !forms.contains_key(&address(node))) {
                    forms.insert(address(node), scan.form(&terms.workplace).await);
                }
            }
            let setting = Setting { terms, homes: self.homes(), slots: self.slots(), forms };
            placed(self, &setting, &plan, writing.as_ref()).map_err(engine_error)
        })
    }

    fn describe(&self, plan: &Plan, metrics: Option<&dyn Fn(&str) -> bool>) -> String {
        let mut jobs: Vec<_> = all_nodes(plan).into_iter().filter_map(Node::<Remote>::of).collect();
        jobs.sort_by_key(|job| job.number);
        jobs.into_iter().map(|job| describe::job(job, metrics)).collect()
    }
}

/// A shared plan that sums floats has other last digits each time, and `total = (SELECT max(total) …)` would then
/// find no row. So if several jobs would compute such a plan, it gets a job of its own, and the server keeps its rows.
fn placed(cluster: &Cluster, setting: &Setting, plan: &Plan, writing: Option<&Writing>) -> Result<Placed> {
    let mut kept = HashSet::new();
    loop {
        let (reasons, sent, on_server) = (Vec::new(), Vec::new(), HashMap::new());
        let mut placer = Placer { cluster, setting, jobs: 0, reasons, kept: kept.clone(), sent, on_server };
        let written = writing.map(|writing| placer.write(plan, writing)).transpose()?.flatten();
        let writes = written.is_some();
        let plan = written.map_or_else(|| placer.place(plan, true), Ok)?;
        let (mut computed, before) = (shared_by(&plan), kept.len());
        let again = placer.sent.iter().filter(|rows| !computed.insert(rows.number));
        kept.extend(again.filter(|rows| !estimate::is_repeatable(&rows.plan)).map(|rows| rows.number));
        if kept.len() == before {
            if placer.jobs == 0 && placer.reasons.is_empty() {
                placer.reasons.push("no part of it has enough for workers to do".to_owned());
            }
            return Ok(Placed { plan, writes, reasons: placer.reasons });
        }
    }
}

struct Placer<'a> {
    cluster: &'a Cluster,
    setting: &'a Setting,
    jobs: usize,
    reasons: Vec<String>,
    /// The shared plans whose readers must all be on the server.
    kept: HashSet<usize>,
    /// The shared plans that jobs compute, once for each job.
    sent: Vec<Arc<SharedRows>>,
    /// By number, those that the server reads, with their own parts placed.
    on_server: HashMap<usize, Arc<SharedRows>>,
}

impl<'a> Placer<'a> {
    /// It divides rows into a part for each slot, unless `plan` reads too little for so many.
    fn cutter(&self, plan: &Plan, growth: u64) -> Cutter<'a> {
        let task_size = self.setting.terms.task_size.saturating_mul(growth);
        let worth = bytes_to_read(plan).unwrap_or(0) / task_size;
        let parts = self.setting.slots.min(usize::try_from(worth).unwrap_or(usize::MAX));
        Cutter::new(self.setting, parts.clamp(2, MOST_PARTS), task_size)
    }

    fn reads_kept(&self, plan: &Plan) -> bool {
        !self.kept.is_empty() && !self.kept.is_disjoint(&shared_by(plan))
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
        self.sent.extend(stages.shared.iter().cloned());
        let job = Remote::new(self.jobs, self.cluster.clone(), stages, self.setting.terms.clone());
        Ok(Node::plan(job, Vec::new(), known, parts))
    }

    /// The plan that gives the descriptions of a write's files, unless the server must write them.
    fn write(&mut self, plan: &Plan, writing: &Writing) -> Result<Option<Plan>> {
        let subqueries = plan.downcast_ref::<ScalarSubqueryExec>();
        let input = subqueries.map_or(plan, ScalarSubqueryExec::input);
        if self.reads_kept(input) {
            return Ok(None);
        }
        let mut cutter = self.cutter(input, if writing.keys.is_empty() { WRITING_TASK } else { 1 });
        let job = cutter.rows_to_write(input, writing);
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
            self.noting::<()>(Err(stays(RECURSION)));
            return Ok(node.clone());
        }
        let moves_rows =
            matches!(node.name(), "CoalescePartitionsExec" | "RepartitionExec" | "SortPreservingMergeExec");
        let sent = match node.downcast_ref::<GroupExec>() {
            _ if moves_rows || node.is::<ScalarSubqueryExec>() || self.reads_kept(node) => None,
            Some(group) if self.has_few_groups(node) && partitions(node.children()[0]) > 1 => {
                Some(self.send_first_half(node, group))
            }
            _ if self.is_on_top(node) => None,
            _ => Some(self.send(node, is_mixed)),
        };
        if let Some(sent) = sent.and_then(|sent| self.noting(sent)) {
            return Ok(sent);
        }
        if let Some(reader) = node.downcast_ref::<SharedExec>() {
            return self.read_here(reader);
        }
        let mixes = moves_rows
            || matches!(node.name(), "GroupExec" | "JoinExec")
            || is_mixed && matches!(node.name(), "ProjectionExec" | "ScalarSubqueryExec");
        let inputs = node.children().into_iter().map(|input| self.place(input, mixes));
        replace_children_if_necessary(node.clone(), inputs.collect::<Result<_>>()?)
    }

    fn read_here(&mut self, reader: &SharedExec) -> Result<Plan> {
        let SharedRows { number, plan, .. } = reader.rows().as_ref();
        let rows = match self.on_server.get(number).cloned() {
            Some(rows) => rows,
            None => Arc::new(SharedRows::new(*number, self.place(plan, true)?)),
        };
        self.on_server.insert(*number, rows.clone());
        let schema = rows.plan.schema();
        let columns = (0..schema.fields().len()).collect();
        reader.reading(Arc::new(SharedExec::new(rows, None, columns, schema, 0)))
    }

    fn send(&mut self, node: &Plan, is_mixed: bool) -> Result<Plan> {
        // Ballista hashes rows as DataFusion does, so the parts are the partitions if there are as many.
        let hashed =
            Some(node.output_partitioning()).filter(|by| !is_mixed && matches!(by, Partitioning::Hash(..)));
        let mut cutter = match hashed {
            Some(by) => Cutter::new(self.setting, by.partition_count(), self.setting.terms.task_size),
            None => self.cutter(node, 1),
        };
        let rows = cutter.fragment(node)?;
        let parts = hashed.cloned().unwrap_or(Partitioning::UnknownPartitioning(rows.tasks));
        if parts.partition_count() != rows.tasks {
            return Err(stays(format!("the rows of {} would be divided otherwise on workers", node.name())));
        }
        self.job(cutter.finish(rows, None), node.equivalence_properties().clone(), parts)
    }

    /// Workers group their own rows, and the server merges the groups.
    fn send_first_half(&mut self, node: &Plan, group: &GroupExec) -> Result<Plan> {
        let ((first, last), mut cutter) = (group.grouping().halves()?, self.cutter(node, 1));
        let rows = cutter.fragment(node.children()[0])?;
        let groups = cutter.grouped(rows, Arc::new(first));
        let known = EquivalenceProperties::new(groups.plan.schema());
        let parts = Partitioning::UnknownPartitioning(groups.tasks);
        let job = self.job(cutter.finish(groups, None), known, parts)?;
        Ok(Arc::new(GroupExec::new(job, Arc::new(last), partitions(node))))
    }
}
