//! The DataFusion session in which bound plans run.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::optimizer::Optimizer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use vatn_base::Result;

use crate::constants::ForgetConstants;
use crate::convert::Zone;
use crate::null_safe::mind_null_safe_joins;
use crate::operators::GuardFilters;
use crate::single_call::mind_single_calls;

/// A session with the function libraries that the dialect calls, in the zone `time_zone`.
pub fn session_state(
    mut config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    time_zone: &str,
) -> Result<SessionStateBuilder> {
    config.options_mut().execution.time_zone = Some(Zone::canonical_name(time_zone)?);
    config.options_mut().execution.enable_ansi_mode = true;
    // DataFusion's logical and physical plans can disagree on whether a `CASE` may be NULL.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    let mut builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    builder.scalar_functions().get_or_insert_default().extend(crate::functions::added_libraries());
    let mut rules: Vec<_> =
        Optimizer::new().rules.into_iter().map(mind_null_safe_joins).map(mind_single_calls).collect();
    let after_pushdown =
        rules.iter().rposition(|rule| rule.name() == "push_down_filter").map_or(rules.len(), |at| at + 1);
    rules.insert(after_pushdown, Arc::new(GuardFilters));
    let mut physical_rules = PhysicalOptimizer::new().rules;
    physical_rules.insert(0, Arc::new(ForgetConstants));
    Ok(builder.with_optimizer_rules(rules).with_physical_optimizer_rules(physical_rules))
}

/// The one spelling of a time zone that may be written in several ways.
pub fn canonical_zone(name: &str) -> Result<String> {
    Zone::canonical_name(name)
}
