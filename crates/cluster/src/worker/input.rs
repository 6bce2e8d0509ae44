//! How a task reads the output of earlier stages.
//!
//! Ballista's own reader holds each remote block in memory whole, outside any limit. This one streams.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use vatn_base::Error;

use super::Shared;
use super::shuffle::{MOST_BLOCKS, OpenJob};
use crate::net::fetch::{Parts, decode};
use crate::net::message::{Block, Fetch, JobKey, Missing, Peer};

/// How many requests for one partition are under way at once.
const READ_AHEAD: usize = 4;

pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;
type Open = dyn Fn(usize, Arc<TaskContext>) -> Result<Rows> + Send + Sync;

/// A leaf that stands in for another node, with that node's properties.
pub(super) struct StandIn {
    properties: Arc<PlanProperties>,
    open: Box<Open>,
}

impl StandIn {
    pub fn of(
        node: &dyn ExecutionPlan,
        open: impl Fn(usize, Arc<TaskContext>) -> Result<Rows> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { properties: node.properties().clone(), open: Box::new(open) })
    }
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        "ShuffleStreamExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.open)(partition, context)?)))
    }
}

/// One task's way to its input.
#[derive(Clone)]
pub(super) struct Inputs {
    pub shared: Arc<Shared>,
    pub job: Arc<OpenJob>,
    pub key: JobKey,
    /// Kept apart from the error, which operators above may reword.
    pub missing: Arc<Mutex<Option<Missing>>>,
}

/// One request for each run of blocks on a worker.
fn requests(locations: &[PartitionLocation], turn: usize) -> Vec<(Peer, Vec<Block>)> {
    let mut locations: Vec<_> = locations.iter().collect();
    // Hashed rows have no order to keep, so each worker is asked once, and tasks begin with different ones.
    let is_hashed = locations.iter().all(|location| location.is_sort_shuffle);
    if is_hashed {
        locations.sort_by_key(|location| (&location.executor_meta.id, location.file_id));
    }
    let runs = locations.chunk_by(|a, b| a.executor_meta.id == b.executor_meta.id);
    let request = |run: &[&PartitionLocation]| {
        let worker = &run[0].executor_meta;
        let peer = Peer { host: worker.host.clone(), port: worker.port, fingerprint: worker.id.clone() };
        let block = |at: &&PartitionLocation| Block {
            task: at.file_id.unwrap_or_default(),
            partition: at.partition_id.partition_id,
        };
        (peer, run.iter().map(block).collect())
    };
    let mut requests: Vec<_> = runs.flat_map(|run| run.chunks(MOST_BLOCKS)).map(request).collect();
    if let Some(first) = turn.checked_rem(requests.len()).filter(|_| is_hashed) {
        requests.rotate_left(first);
    }
    requests
}

impl Inputs {
    /// The plan with this in place of each of Ballista's readers. `turn` differs between a stage's tasks.
    pub fn feed(&self, plan: Arc<dyn ExecutionPlan>, turn: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let fed = plan.transform_up(|node| {
            let Some(reader) = node.downcast_ref::<ShuffleReaderExec>().cloned() else {
                return Ok(Transformed::no(node));
            };
            let inputs = self.clone();
            Ok(Transformed::yes(StandIn::of(&*node, move |partition, _| {
                match reader.partition.get(if reader.broadcast { 0 } else { partition }) {
                    Some(locations) => Ok(inputs.read(requests(locations, turn))),
                    None => internal_err!("a task was not given partition {partition} of its input"),
                }
            })))
        });
        Ok(fed?.data)
    }

    async fn begin(self, peer: Peer, blocks: Vec<Block>) -> Result<Parts, Missing> {
        if peer.fingerprint == self.shared.identity.fingerprint {
            return Ok(self.job.read(blocks));
        }
        let task = blocks.first().map_or(0, |block| block.task);
        // On a task of its own, so that it goes on while earlier blocks are being read.
        let fetch = tokio::spawn(self.shared.peers.clone().fetch(peer, Fetch { job: self.key, blocks }));
        AbortOnDropHandle::new(fetch)
            .await
            .unwrap_or_else(|fault| Err(Missing { task, cause: fault.to_string() }))
    }

    fn read(&self, requests: Vec<(Peer, Vec<Block>)>) -> Rows {
        if requests.is_empty() {
            return futures::stream::empty().boxed();
        }
        let (inputs, first_missing) = (self.clone(), self.missing.clone());
        let begun =
            futures::stream::iter(requests).map(move |(peer, blocks)| inputs.clone().begin(peer, blocks));
        let parts = begun.buffered(READ_AHEAD).try_flatten().map_err(move |missing: Missing| {
            let error = Error::unavailable(missing.cause.clone());
            first_missing.lock().get_or_insert(missing);
            DataFusionError::External(Box::new(error))
        });
        decode(parts.boxed())
    }
}
