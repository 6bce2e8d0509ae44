//! Keeps a call from being made once for each field that is read of its result.
//!
//! DataFusion moves `r.a` and `r.b` down into the projection that computes `r`, and so copies that expression. The
//! fields of a random struct would then disagree, and a user's program would run several times for a row.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::COMPILED;
use crate::null_safe::{Rule, Unless};

/// The rule, made to leave alone the plans in which it would copy such a call.
pub(crate) fn mind_single_calls(rule: Rule) -> Rule {
    match rule.name() {
        "extract_leaf_expressions" | "push_down_leaf_projections" => Arc::new(Unless(rule, has_single_call)),
        _ => rule,
    }
}

fn has_single_call(plan: &LogicalPlan) -> Result<bool> {
    let is_single = |expr: &Expr| -> Result<bool> {
        let is_program = matches!(expr, Expr::ScalarFunction(call) if call.name().starts_with(COMPILED));
        Ok(is_program || expr.is_volatile_node())
    };
    let ended = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Projection(projection) = node else { return Ok(TreeNodeRecursion::Continue) };
        for expr in &projection.expr {
            if expr.exists(is_single)? {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    Ok(ended? == TreeNodeRecursion::Stop)
}
