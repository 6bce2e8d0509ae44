//! The last steps of planning, which read the tables' metadata.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, Statistics};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use vatn_dialect::external;
use vatn_exec::{Optimization, Switches};

use crate::remote::foreign::Federation;
use crate::scan::{Guarded, TableScan, answer_from_metadata};

#[derive(Debug)]
pub(crate) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        crate::watch::report(plan, session);
        let plan = answer_from_metadata(push_down(plan.clone(), session)?, session).await?;
        vatn_optimizer::physical_plan(&plan, estimate, session).await
    }
}

/// A session keeps it as an extension of its configuration.
pub(crate) struct Pushdown(pub(crate) Option<Arc<dyn Federation>>);

fn push_down(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    match session.config().get_extension::<Pushdown>().as_deref() {
        Some(Pushdown(Some(to))) if Switches::of(session.config()).allows(Optimization::Pushdown) => {
            to.push_down(plan)
        }
        _ => Ok(plan),
    }
}

/// The logical plan that would run, with its estimates.
pub(super) async fn describe(plan: &LogicalPlan, state: &SessionState) -> Result<String> {
    let plan = answer_from_metadata(push_down(state.optimize(plan)?, state)?, state).await?;
    vatn_optimizer::describe(&plan, estimate, state).await
}

fn estimate<'a>(
    table: &'a dyn TableProvider,
    filters: &'a [Expr],
) -> Option<BoxFuture<'a, Result<Statistics>>> {
    if let Some(guarded) = table.downcast_ref::<Guarded>() {
        return Some(guarded.estimate(filters).map_err(external).boxed());
    }
    Some(table.downcast_ref::<TableScan>()?.estimate(filters).map_err(external).boxed())
}
