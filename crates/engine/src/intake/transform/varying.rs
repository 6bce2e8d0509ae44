//! Whether a transform gives the same for a row each time that it sees it.

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use vatn_base::Result;

use super::Transform;
use super::carry::{has_node, is_source};
use crate::session::Session;

/// Two times, every part of which differs.
const TIMES_MS: [i64; 2] = [1_700_000_000_000, 1_734_611_111_111];

fn reads_another(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(_)) && !is_source(node)
}

fn calls_varying(node: &LogicalPlan) -> bool {
    let varies = |part: &Expr| {
        Ok(
            matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile),
        )
    };
    node.expressions().iter().any(|expr| expr.exists(varies).unwrap_or(false))
}

impl Transform {
    /// Why it may not, for rows like these.
    pub(in crate::intake) async fn variation(
        &self,
        session: &mut Session,
        rows: &RecordBatch,
    ) -> Result<Option<&'static str>> {
        let (now, mut texts) = (session.state.execution_props().query_execution_start_time, Vec::new());
        for ms in TIMES_MS {
            session.state.execution_props_mut().query_execution_start_time =
                DateTime::<Utc>::from_timestamp_millis(ms);
            let planned = self.plan(session, rows, None).await;
            session.state.execution_props_mut().query_execution_start_time = now;
            let plan = planned??.written;
            if has_node(&plan, reads_another) {
                return Ok(Some("reads another table"));
            }
            if has_node(&plan, calls_varying) {
                return Ok(Some("calls a function whose result may vary"));
            }
            texts.push(plan.display_indent().to_string());
        }
        // The binder puts the time into the plan as a constant.
        Ok((texts[0] != texts[1]).then_some("reads the current time"))
    }
}
