//! Rules on physical plans, and their places among DataFusion's.

mod group;
mod join;
mod join_filters;
mod same_names;
mod substitute;

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use vatn_exec::{Optimization, Switches};

type Rules = Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>;

/// The place right after the last rule of this name.
fn after(rules: &Rules, name: &str) -> usize {
    rules.iter().rposition(|rule| rule.name() == name).map_or(0, |at| at + 1)
}

pub(crate) fn install(rules: &mut Rules, switches: Switches) {
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(same_names::UnlessNamesRepeat(rule.clone()));
    }
    if switches.allows(Optimization::HashJoin) {
        rules.insert(after(rules, "join_selection"), Arc::new(join::ReplaceJoins));
    }
    if switches.allows(Optimization::Aggregates) {
        rules.insert(after(rules, "EnsureRequirements").saturating_sub(1), Arc::new(group::UseGroupExec));
    }
    if switches.allows(Optimization::JoinFilters) {
        rules.push(Arc::new(join_filters::PushJoinFilters));
    }
    if switches.allows(Optimization::Aggregates) {
        rules.push(Arc::new(substitute::Substitute));
    }
}
