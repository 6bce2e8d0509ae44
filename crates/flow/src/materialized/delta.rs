//! A query's change, as the same query over its tables' changes.
//!
//! Filters, projections, unions and inner joins distribute over sums of rows. So with `Δ` for what has come, or
//! for what has gone, `Δ(a ⋈ b) = Δa ⋈ old b + new a ⋈ Δb`, also where `a` and `b` are one table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, TableScan};
use vatn_base::Result;
use vatn_catalog::ObjectId;
use vatn_engine::extend::Changes;

use super::Lift;
use super::analysis::followed;

/// The tables that have changed.
pub(super) struct Delta(pub(super) HashMap<ObjectId, Changes>);

type Side = fn(&Changes) -> Option<&Arc<dyn TableProvider>>;

fn reading(scan: &TableScan, provider: &Arc<dyn TableProvider>) -> LogicalPlan {
    LogicalPlan::TableScan(TableScan { source: provider_as_source(provider.clone()), ..scan.clone() })
}

/// The node over other inputs, which have the same columns as its own.
pub(super) fn over(node: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(node.clone().map_children(|own| Ok(Transformed::yes(inputs.next().unwrap_or(own)))).lift()?.data)
}

impl Delta {
    /// Plans whose rows together are those that `plan` has gained. Some may be among those that have gone too.
    pub(super) fn come(&self, plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.terms(plan, |changes| changes.come.as_ref())
    }

    pub(super) fn gone(&self, plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.terms(plan, |changes| changes.gone.as_ref())
    }

    fn changes(&self, scan: &TableScan) -> Option<&Changes> {
        self.0.get(&followed(scan)?.object)
    }

    fn before(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let earlier = plan.clone().transform_up(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            Ok(match self.changes(scan) {
                Some(changes) => Transformed::yes(reading(scan, &changes.before)),
                None => Transformed::no(node),
            })
        });
        Ok(earlier.lift()?.data)
    }

    fn terms(&self, plan: &LogicalPlan, side: Side) -> Result<Vec<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = plan {
            return Ok(Vec::from_iter(self.changes(scan).and_then(side).map(|rows| reading(scan, rows))));
        }
        let (inputs, mut terms) = (plan.inputs(), Vec::new());
        for (changed, input) in inputs.iter().enumerate() {
            for term in self.terms(input, side)? {
                let beside = |(at, other): (usize, &&LogicalPlan)| match plan {
                    _ if at == changed => Ok(term.clone()),
                    LogicalPlan::Union(_) => Ok(LogicalPlan::EmptyRelation(EmptyRelation {
                        produce_one_row: false,
                        schema: other.schema().clone(),
                    })),
                    _ if at < changed => Ok(LogicalPlan::clone(other)),
                    _ => self.before(other),
                };
                terms.push(over(plan, inputs.iter().enumerate().map(beside).collect::<Result<_>>()?)?);
            }
        }
        Ok(terms)
    }
}
