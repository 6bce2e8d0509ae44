//! Keeps `=` and `<=>` apart in joins.
//!
//! A DataFusion join has one way to compare nulls for all its keys. Two of its rules move keys into a join
//! without asking which, so that `=` comes to match nulls, or `<=>` no longer does.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::{Join, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

pub(crate) type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule, made to leave alone the plans that it would get wrong.
pub(crate) fn mind_null_safe_joins(rule: Rule) -> Rule {
    match rule.name() {
        "extract_equijoin_predicate" => Arc::new(Unless(rule, |plan| Ok(null_safe(plan).is_some()))),
        "eliminate_cross_join" => Arc::new(Unless(rule, has_null_safe_inner_join)),
        _ => rule,
    }
}

fn null_safe(plan: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Join(join) = plan else { return None };
    (join.null_equality == NullEquality::NullEqualsNull).then_some(join)
}

fn has_null_safe_inner_join(plan: &LogicalPlan) -> Result<bool> {
    let ended = plan.apply_with_subqueries(|node| {
        let is_one = null_safe(node).is_some_and(|join| join.join_type == JoinType::Inner);
        Ok(if is_one { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(ended? == TreeNodeRecursion::Stop)
}

#[derive(Debug)]
pub(crate) struct Unless(pub(crate) Rule, pub(crate) fn(&LogicalPlan) -> Result<bool>);

impl OptimizerRule for Unless {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if self.1(&plan)? { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}
