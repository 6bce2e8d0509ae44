//! Lets a task be stopped inside a join without keys.
//!
//! Such a join pairs one batch with all rows of its other side, which can take hours, and meanwhile neither reads
//! nor yields.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use tokio_util::sync::CancellationToken;
use vatn_base::Error;
use vatn_dialect::external;
use vatn_engine::ship::Plan;

const NAME: &str = "unless_cancelled";

/// Each such join yields between the batches that it gives. If it gives none, its condition fails on `cancel`.
pub(super) fn stoppable(plan: Plan, cancel: &CancellationToken) -> Result<Plan> {
    let changed = plan.transform_up(|node| {
        let join: Plan = match node.downcast_ref::<NestedLoopJoinExec>() {
            Some(join) => Arc::new(NestedLoopJoinExec::try_new(
                join.left().clone(),
                join.right().clone(),
                join.filter().map(|filter| unless_cancelled(filter, cancel.clone())).transpose()?,
                join.join_type(),
                join.projection().as_deref().map(<[usize]>::to_vec),
            )?),
            None if node.is::<CrossJoinExec>() => node.clone(),
            None => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(Arc::new(CooperativeExec::new(join)) as Plan))
    });
    Ok(changed?.data)
}

/// Whether [`stoppable`] has added the node. A stage as the server sends it has none of the kind.
pub(super) fn is_added(node: &Plan) -> bool {
    node.is::<CooperativeExec>()
}

fn unless_cancelled(filter: &JoinFilter, cancel: CancellationToken) -> Result<JoinFilter> {
    let field = filter.expression().return_field(filter.schema())?;
    let pass = move |values: &[ColumnarValue]| -> Result<ColumnarValue> {
        if cancel.is_cancelled() { Err(external(Error::cancelled())) } else { Ok(values[0].clone()) }
    };
    let kind = field.data_type().clone();
    let function = Arc::new(create_udf(NAME, vec![kind.clone()], kind, Volatility::Volatile, Arc::new(pass)));
    let call =
        ScalarFunctionExpr::new(NAME, function, vec![filter.expression().clone()], field, Arc::default());
    Ok(JoinFilter::new(Arc::new(call), filter.column_indices().to_vec(), filter.schema().clone()))
}
