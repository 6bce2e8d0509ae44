//! Runs one task on Ballista's executor, which writes its shuffle file.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ballista_core::error::BallistaError;
use ballista_core::execution_plans::{SortShuffleWriterExec, create_shuffle_path};
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::scheduler::TaskKey;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use ballista_executor::executor::Executor;
use ballista_executor::metrics::LoggingMetricsCollector;
use datafusion::common::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_dialect::engine_error;

use super::Shared;
use super::input::{Inputs, Rows, StandIn};
use super::shuffle::{OpenJob, ShuffleFile};
use crate::OperatorFigures;
use crate::net::message::{Block, Order, Outcome, Written};

/// A part of the result up to this size travels with the news of its task's end.
const INLINE_BYTES: u64 = 256 << 10;

/// Plans come decoded, each with its functions, memory and settings, so the executor needs none of its own.
pub(super) fn executor(folder: &str, slots: usize) -> Executor {
    let functions = BallistaFunctionRegistry {
        scalar_functions: Default::default(),
        aggregate_functions: Default::default(),
        window_functions: Default::default(),
        higher_order_functions: Default::default(),
    };
    Executor::with_default_execution_engine(
        Default::default(),
        folder,
        Arc::new(|_: &SessionConfig| RuntimeEnvBuilder::new().build_arc()),
        Arc::new(SessionConfig::new),
        Arc::new(functions),
        Arc::new(LoggingMetricsCollector::default()),
        slots,
    )
}

/// Returns how it ended, and its part of the result if that is small.
pub(super) async fn run(
    shared: Arc<Shared>,
    job: Arc<OpenJob>,
    order: Order,
    plan: Vec<u8>,
    cancel: CancellationToken,
) -> (Outcome, Vec<u8>) {
    let inputs = Inputs { shared, job, key: order.job, missing: Arc::default() };
    let written = write(&inputs, order, &plan, cancel).await;
    let missing = inputs.missing.lock().take();
    match (written, missing) {
        (Ok(written), _) if order.gives_result && written.bytes <= INLINE_BYTES => {
            let parts = inputs.job.read(vec![Block { task: order.task, partition: order.partition }]);
            // After a failure the server tries to fetch it, and has the task run again.
            let parts: Vec<_> = parts.try_collect().await.unwrap_or_default();
            (Outcome::Done(written), parts.concat())
        }
        (Ok(written), _) => (Outcome::Done(written), Vec::new()),
        (Err(_), Some(missing)) => (Outcome::InputLost(missing), Vec::new()),
        (Err(error), None) => (Outcome::Failed((&error).into()), Vec::new()),
    }
}

async fn write(inputs: &Inputs, order: Order, plan: &[u8], cancel: CancellationToken) -> Result<Written> {
    let (Inputs { shared, job, .. }, Order { task, stage, partition, .. }) = (inputs, order);
    let (writer, context) = job.opened(shared)?.task(plan, cancel.clone())?;
    let body = match writer.children()[..] {
        [body] if body.output_partitioning().partition_count() == 1 => body.clone(),
        _ => return Err(Error::internal("a task's plan must have one partition")),
    };
    let (body, failure) = (inputs.feed(body, partition).map_err(engine_error)?, Arc::default());
    let (is_hashed, folder) = (writer.is::<SortShuffleWriterExec>(), shared.folder.path());
    let key = TaskKey { job_id: job.id.clone(), stage_id: stage, task_id: task as usize };
    let stage_run = replace_children_if_necessary(writer, vec![watched(&body, cancel, Arc::clone(&failure))])
        .and_then(|writer| {
            let (engine, config) = (DefaultExecutionEngine::new(), context.session_config());
            engine.create_query_stage_exec(
                job.id.clone(),
                stage,
                key.task_id,
                vec![partition],
                writer,
                folder,
                config,
            )
        })
        .map_err(engine_error)?;
    let partitions = shared.executor.execute_query_stage(key, stage_run.clone(), context).await;
    let partitions =
        partitions.map_err(|error| failure.lock().take().unwrap_or_else(|| unwritten(folder, error)))?;
    let path = create_shuffle_path(folder, &job.id, stage, partition, Some(task), is_hashed)
        .map_err(engine_error)?;
    let bytes = std::fs::metadata(&path).map_err(|error| unwritten(folder, error.into()))?.len();
    job.files.lock().insert(task, ShuffleFile { path, is_hashed, bytes });
    job.bytes.fetch_add(bytes, Relaxed);
    let mut operators = Vec::new();
    figures(&*body, &mut operators);
    let by_operators = operators.iter().flat_map(|operator| &operator.metrics);
    let by_operators: u64 =
        by_operators.filter(|(name, _)| name == "spilled_bytes").map(|(_, bytes)| bytes).sum();
    let by_writer =
        stage_run.collect_plan_metrics().into_iter().filter_map(|set| set.sum_by_name("spill_bytes"));
    let filled = partitions.iter().filter(|written| written.num_rows > 0);
    Ok(Written {
        partitions: filled.map(|written| (written.partition_id as usize, written.num_rows)).collect(),
        bytes,
        spilled_bytes: by_operators + by_writer.map(|bytes| bytes.as_usize() as u64).sum::<u64>(),
        operators,
    })
}

/// The body's rows, until the task is cancelled. The writer runs on a task that nothing else can stop, and
/// turns an error into text, so the first is also put in `failure`.
fn watched(
    body: &Arc<dyn ExecutionPlan>,
    cancel: CancellationToken,
    failure: Arc<Mutex<Option<Error>>>,
) -> Arc<dyn ExecutionPlan> {
    let plan = body.clone();
    StandIn::of(&**body, move |partition, context| {
        let rows: Rows = match plan.execute(partition, context) {
            Ok(rows) => rows.boxed(),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        };
        let failure = failure.clone();
        let rows = futures::stream::try_unfold((rows, cancel.clone()), async |(mut rows, cancel)| {
            let next = cancel.run_until_cancelled(AssertUnwindSafe(rows.next()).catch_unwind()).await;
            let next = next.ok_or_else(Error::cancelled)?;
            let next = next
                .map_err(|_| Error::internal("a task stopped on a fault, described in the worker's log"))?;
            // A few strings would otherwise be written with the whole buffers that they lie in.
            let batch = next.map(|batch| batch.and_then(vatn_exec::memory::compact)).transpose();
            Ok(batch.map_err(engine_error)?.map(|batch| (batch, (rows, cancel))))
        });
        let noted = move |error: Error| {
            failure.lock().get_or_insert_with(|| error.clone());
            DataFusionError::External(Box::new(error))
        };
        Ok(rows.map_err(noted).boxed())
    })
}

/// The writer's own failure: of a key's expression, or of the disk.
fn unwritten(folder: &str, error: BallistaError) -> Error {
    if let BallistaError::DataFusionError(inner) = &error
        && let DataFusionError::External(cause) = inner.find_root()
        && let Some(ours) = cause.downcast_ref::<Error>()
    {
        return ours.clone();
    }
    Error::unavailable(format!("cannot write a shuffle file in {folder}"))
        .because(error)
        .with_hint("give the worker a --work-dir with more room")
}

fn figures(node: &dyn ExecutionPlan, all: &mut Vec<OperatorFigures>) {
    let metrics = node.metrics().unwrap_or_default().aggregate_by_name();
    let values = metrics.iter().map(|metric| metric.value());
    let values = values
        .filter(|value| !matches!(value, MetricValue::StartTimestamp(_) | MetricValue::EndTimestamp(_)));
    let metrics = values.map(|value| (value.name().to_owned(), value.as_usize() as u64)).collect();
    all.push(OperatorFigures { name: node.name().to_owned(), metrics });
    node.children().into_iter().for_each(|child| figures(&**child, all));
}
