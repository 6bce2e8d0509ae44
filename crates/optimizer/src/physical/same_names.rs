//! Keeps conditions above DataFusion's own hash join if two of its columns share a name.
//!
//! DataFusion passes a condition down that join by its columns' names, and so may hand it to the wrong side.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct UnlessNamesRepeat(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

fn repeats_a_name(node: &Plan) -> bool {
    node.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        let (left, right, mut names) = (join.left().schema(), join.right().schema(), HashSet::new());
        left.fields().iter().chain(right.fields()).any(|field| !names.insert(field.name().clone()))
    })
}

impl PhysicalOptimizerRule for UnlessNamesRepeat {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if plan.exists(|node| Ok(repeats_a_name(node)))? { Ok(plan) } else { self.0.optimize(plan, config) }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
