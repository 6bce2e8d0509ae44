//! The node that has workers run some stages, and gives the rows of the last.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ballista_core::execution_plans::{ShuffleReaderExec, ShuffleWriter, UnresolvedShuffleExec};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use parking_lot::Mutex;
use vatn_dialect::{engine_error, external};
use vatn_engine::ship::{Piece, Plan, Terms};

use super::estimate::is_repeatable;
use super::node::{Input, Node, Operator, Scan, in_transit, nodes, relabelled};
use super::{Stage, Stages};
use crate::scheduler::Expected;
use crate::{Cluster, Job, Run, TaskReport, TaskState, codec};

pub(super) struct Remote {
    /// Among its statement's jobs, from 1.
    pub number: usize,
    pub stages: Stages,
    cluster: Cluster,
    terms: Terms,
    /// Submitted when its rows are first asked for, which is after the subqueries that it needs have run.
    run: OnceLock<vatn_base::Result<Run>>,
    expected: Mutex<Option<Expected>>,
    /// How many partitions have yet to be read to their end.
    unread: AtomicUsize,
}

/// All that Ballista sees of a stage's plan, so that its rules leave it alone. It has the stage's position.
struct Opaque(usize);

impl Operator for Opaque {
    const NAME: &'static str = "StageExec";
}

fn scans(stage: &Stage) -> impl Iterator<Item = &Scan> {
    nodes(&stage.body).filter_map(Node::<Scan>::of)
}

fn bytes(scan: &Scan) -> u64 {
    scan.portions.iter().flat_map(|portion| &portion.pieces).map(Piece::size).sum()
}

impl Remote {
    pub fn new(number: usize, cluster: Cluster, stages: Stages, terms: Terms) -> Self {
        let unread = stages.all.last().map_or(0, |last| last.tasks).into();
        let expected = Mutex::new(Some(cluster.expect_job()));
        Self { number, stages, cluster, terms, run: OnceLock::new(), expected, unread }
    }

    pub fn tasks(&self) -> Vec<TaskReport> {
        self.run.get().and_then(|run| run.as_ref().ok()).map(Run::tasks).unwrap_or_default()
    }

    fn writer(&self, position: usize, stage: &Stage) -> Result<Arc<dyn ShuffleWriter>> {
        let read: BTreeSet<_> =
            nodes(&stage.body).filter_map(Node::<Input>::of).map(|input| input.stage).collect();
        let inputs = read.into_iter().map(|number| {
            let from = &self.stages.all[number - 1];
            let parts = Partitioning::UnknownPartitioning(from.parts());
            Arc::new(UnresolvedShuffleExec::new(number, in_transit(&from.schema()), parts)) as Plan
        });
        let body = Node::plain(Opaque(position), inputs.collect(), in_transit(&stage.schema()), stage.tasks);
        codec::shuffle_writer(position + 1, body, stage.hash.clone(), self.terms.memory_limit)
    }

    fn job(&self) -> Result<Job> {
        let stages = &self.stages.all;
        let (envelope, leaves) = codec::envelope(&self.stages, &self.terms)?;
        let encode = move |writer: &Plan, partition: usize| {
            let body =
                writer.children().pop().ok_or_else(|| internal_datafusion_err!("a stage has no plan"))?;
            let Opaque(position) =
                Node::of(body).ok_or_else(|| internal_datafusion_err!("a stage has changed"))?;
            let readers =
                body.children().into_iter().filter_map(|input| input.downcast_ref::<ShuffleReaderExec>());
            codec::task(*position, &leaves[*position], &Vec::from_iter(readers), partition)
        };
        let mut homes = HashMap::new();
        for (position, stage) in stages.iter().enumerate() {
            if let Some(largest) = scans(stage).max_by_key(|scan| bytes(scan)) {
                let home = |task| {
                    largest.portions.get(task).and_then(|portion: &super::node::Portion| portion.home.clone())
                };
                homes.insert(position + 1, (0..stage.tasks).map(home).collect());
            }
        }
        let writers = stages.iter().enumerate().map(|(position, stage)| self.writer(position, stage));
        Ok(Job {
            query_id: self.terms.query_id,
            user: self.terms.user.clone(),
            is_restricted: self.terms.is_restricted,
            stages: writers.collect::<Result<_>>()?,
            homes,
            envelope,
            encode: Arc::new(move |writer, partition| encode(writer, partition).map_err(engine_error)),
            is_repeatable: stages.iter().rev().skip(1).all(|stage| is_repeatable(&stage.body)),
        })
    }

    /// After the last of all rows.
    fn account(&self) {
        self.terms.note_read(self.stages.all.iter().flat_map(scans).map(bytes).sum());
        let (reports, planned) =
            (self.tasks(), self.stages.all.iter().map(|stage| stage.tasks).sum::<usize>());
        if reports.len() > planned
            || reports.iter().any(|task| task.attempt > 1 || task.state != TaskState::Succeeded)
        {
            self.terms.note_repeat();
        }
    }
}

impl Operator for Remote {
    const NAME: &'static str = "ClusterExec";

    fn details(&self) -> Option<String> {
        Some(format!("job={}", self.number))
    }

    fn rows(node: &Node<Self>, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let job = node.operator.clone();
        let run = job.run.get_or_init(|| job.cluster.submit(job.job().map_err(engine_error)?));
        *job.expected.lock() = None;
        let rows = relabelled(run.clone().map_err(external)?.partition(partition), node.schema());
        let end = futures::stream::once(async move {
            if job.unread.fetch_sub(1, Ordering::AcqRel) == 1 {
                job.account();
            }
            None
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            node.schema(),
            rows.chain(end.filter_map(std::future::ready)),
        )))
    }
}
