//! Joins across tasks: the small side goes whole to every task, or both are divided by their keys.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode};
use vatn_engine::ship::Plan;
use vatn_exec::JoinExec;

use super::cut::{Cutter, Fragment, rebuilt};
use super::estimate::{bytes, is_slight};
use super::node::{Reading, partitions};

/// Whether every row that it gives comes of one row of the right side, whatever the other tasks have of that side.
fn follows_right(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

impl Cutter<'_> {
    fn beside(&mut self, node: &Plan, left: Fragment, right: Fragment) -> Result<Fragment> {
        let left = self.broadcast(left, right.tasks);
        Ok(Fragment { plan: rebuilt(node, vec![left, right.plan])?, ..right })
    }

    pub(super) fn join(&mut self, node: &Plan, join: &JoinExec) -> Result<Fragment> {
        let inputs = node.children();
        let (mut build, mut probe) = (self.fragment(inputs[0])?, self.fragment(inputs[1])?);
        let (limit, built) = (self.setting.terms.broadcast_limit, bytes(inputs[0]));
        // Every task builds a table of its own, which must not cost more than moving the other side would.
        let pays = built * probe.tasks.saturating_sub(1) as f64 <= bytes(inputs[1]);
        let is_small = built < limit as f64 && pays || is_slight(inputs[0], limit);
        // One NULL anywhere decides `NOT IN` for every row.
        if join.is_null_aware() || partitions(node) == 1 {
            probe = self.gathered(probe, None);
            return self.beside(node, build, probe);
        }
        if is_small && (probe.tasks == 1 || follows_right(join.kind())) {
            return self.beside(node, build, probe);
        }
        if is_small && join.drops_unmatched_probes() {
            // Only the rows that have a match need move, and their scans can skip the others.
            let stage = self.cut(build, None);
            let (keys, on) = (self.read(stage, Reading::All).plan, join.on().to_vec());
            let matching = HashJoinExecBuilder::new(keys, probe.plan, on, JoinType::RightSemi)
                .with_partition_mode(PartitionMode::CollectLeft)
                .with_null_equality(join.nulls());
            probe.plan = Arc::new(JoinExec::replacing(&matching.build()?));
            build = self.read(stage, Reading::Own);
        }
        let (left, right) = join.on().iter().cloned().unzip();
        let (build, probe) = (self.hashed(build, left), self.hashed(probe, right));
        Ok(Fragment { plan: rebuilt(node, vec![build.plan, probe.plan])?, ..probe })
    }

    /// A join with no keys to divide its rows by.
    pub(super) fn loop_join(&mut self, node: &Plan) -> Result<Fragment> {
        let inputs = node.children();
        let (left, mut right) = (self.fragment(inputs[0])?, self.fragment(inputs[1])?);
        if node.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| !follows_right(*join.join_type())) {
            right = self.gathered(right, inputs[1].output_ordering());
        }
        self.beside(node, left, right)
    }
}
