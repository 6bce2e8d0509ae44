//! Lets a plan be stopped inside a join without keys.
//!
//! Such a join pairs one batch with all rows of its other side, which can take hours, and meanwhile neither reads
//! nor yields.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::sync::{CancellationToken, DropGuard};
use vatn_base::Error;
use vatn_dialect::external;
use vatn_exec::{SharedExec, SharedRows};

use crate::ship::Plan;

/// After so many tests of a batch, a join offers its thread's other work to another.
const TESTS_PER_OFFER: usize = 256;

/// Each such join yields between the batches that it gives. If it gives none, its condition fails on `cancel`.
pub fn stoppable(plan: Plan, cancel: &CancellationToken) -> Result<Plan> {
    Ok(with_shared(plan, cancel, &mut HashMap::new())?.data)
}

/// `shared` has what became of each shared plan, by its address, if it had such a join.
fn with_shared(
    plan: Plan,
    cancel: &CancellationToken,
    shared: &mut HashMap<usize, Option<Arc<SharedRows>>>,
) -> Result<Transformed<Plan>> {
    plan.transform_up(|node| {
        if let Some(reader) = node.downcast_ref::<SharedExec>() {
            let (address, number) = (Arc::as_ptr(reader.rows()).addr(), reader.rows().number);
            let rows = match shared.get(&address).cloned() {
                Some(known) => known,
                None => {
                    let inner = with_shared(reader.rows().plan.clone(), cancel, shared)?;
                    let rows = inner.transformed.then(|| Arc::new(SharedRows::new(number, inner.data)));
                    shared.insert(address, rows.clone());
                    rows
                }
            };
            return Ok(match rows {
                Some(rows) => Transformed::yes(Arc::new(reader.with_rows(rows)) as Plan),
                None => Transformed::no(node),
            });
        }
        let join: Plan = match node.downcast_ref::<NestedLoopJoinExec>() {
            Some(join) => Arc::new(NestedLoopJoinExec::try_new(
                join.left().clone(),
                join.right().clone(),
                join.filter().map(|filter| watched(filter, cancel)),
                join.join_type(),
                join.projection().as_deref().map(<[usize]>::to_vec),
            )?),
            None if node.is::<CrossJoinExec>() => node.clone(),
            None => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(Arc::new(CooperativeExec::new(join)) as Plan))
    })
}

/// The same, and its joins also stop with the guard. A task that never yields cannot be aborted.
pub(crate) fn guarded(plan: Plan, cancel: &CancellationToken) -> Result<(Plan, DropGuard)> {
    let own = cancel.child_token();
    Ok((stoppable(plan, &own)?, own.drop_guard()))
}

/// The rows of a plan, whose joins stop on `cancel`, and when the rows are dropped.
pub(crate) fn execute(
    plan: Plan,
    context: Arc<TaskContext>,
    cancel: &CancellationToken,
) -> Result<SendableRecordBatchStream> {
    let (plan, guard) = guarded(plan, cancel)?;
    let batches = execute_stream(plan, context)?;
    let schema = batches.schema();
    let holding = batches.inspect(move |_| {
        let _held = &guard;
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, holding)))
}

fn watched(filter: &JoinFilter, cancel: &CancellationToken) -> JoinFilter {
    let condition = Watched::over(filter.expression().clone(), cancel.clone());
    JoinFilter::new(condition, filter.column_indices().to_vec(), filter.schema().clone())
}

/// A join's condition, under its own text.
#[derive(Debug)]
struct Watched {
    condition: PhysicalExprRef,
    cancel: CancellationToken,
    tests: AtomicUsize,
}

impl Watched {
    fn over(condition: PhysicalExprRef, cancel: CancellationToken) -> PhysicalExprRef {
        Arc::new(Self { condition, cancel, tests: AtomicUsize::new(0) })
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        self.condition.eq(&other.condition)
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.condition)
    }
}

impl PhysicalExpr for Watched {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.condition.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.condition.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        if self.cancel.is_cancelled() {
            return Err(external(Error::cancelled()));
        }
        // With a join on each of the runtime's threads, no timer would fire and no `KILL QUERY` would run.
        let is_due = self.tests.fetch_add(1, Ordering::Relaxed) % TESTS_PER_OFFER == TESTS_PER_OFFER - 1;
        let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        if is_due && Handle::try_current().is_ok_and(has_threads) {
            return tokio::task::block_in_place(|| {
                std::thread::yield_now();
                self.condition.evaluate(batch)
            });
        }
        self.condition.evaluate(batch)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.condition]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        let condition =
            children.pop().ok_or_else(|| internal_datafusion_err!("a join needs its condition"))?;
        Ok(Self::over(condition, self.cancel.clone()))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}
