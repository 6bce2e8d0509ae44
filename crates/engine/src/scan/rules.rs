//! Rules that move work from the nodes above a scan into it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::source::DataSourceExec;
use vatn_exec::{Optimization, Switches};

use super::conditions::{columns_of, renumber};
use super::order::Ranking;
use super::pieces::{Piece, Run};
use super::sorted;
use super::source::Source;

type Plan = Arc<dyn ExecutionPlan>;

/// Adds the rules that `switches` leave on to a session.
pub(crate) fn install(mut builder: SessionStateBuilder, switches: Switches) -> SessionStateBuilder {
    let Some(optimizer) = builder.physical_optimizers() else { return builder };
    let rules = &mut optimizer.rules;
    let own = [
        (Optimization::ScanFilters, Rule("filter_in_scans", filter_in_scan)),
        (Optimization::SortOrder, Rule("sort_in_scans", sort_in_scan)),
    ];
    let is_later = |name| ["FilterPushdown", "EnsureRequirements"].contains(&name);
    let at = rules.iter().position(|rule| is_later(rule.name())).unwrap_or(0);
    let own = own.into_iter().filter(|(optimization, _)| switches.allows(*optimization));
    rules.splice(at..at, own.map(|(_, rule)| Arc::new(rule) as _));
    builder
}

/// A name, and what to put in the place of a node.
#[derive(Debug)]
struct Rule(&'static str, fn(&Plan) -> Result<Option<Plan>>);

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let replace = |node: Plan| match self.1(&node)? {
            Some(new) => labelled(new, &node.schema()).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `plan` with the metadata of `schema`, which a projection may have set, as it does to show a hidden column.
fn labelled(plan: Plan, schema: &SchemaRef) -> Result<Plan> {
    if plan.schema() == *schema {
        return Ok(plan);
    }
    Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(
        all_columns(schema).iter().cloned(),
        plan,
        schema,
    )?))
}

fn all_columns(schema: &SchemaRef) -> ProjectionExprs {
    ProjectionExprs::from_indices(&Vec::from_iter(0..schema.fields().len()), schema)
}

/// The parts of one of our scans, unless it stops after some number of rows.
fn as_scan(plan: &Plan) -> Option<(&FileScanConfig, &Source)> {
    let scan = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<Source>();
    scan.filter(|(config, _)| config.limit.is_none())
}

pub(super) fn with_source(config: &FileScanConfig, source: Source) -> Plan {
    let mut config = config.clone();
    config.file_source = Arc::new(source);
    DataSourceExec::from_data_source(config)
}

/// A lambda numbers its variables from the end of its input's columns, so that input must stay as it is.
fn must_stay(expr: &PhysicalExprRef) -> bool {
    expr.exists(|expr| Ok(expr.is_volatile_node() || expr.is::<LambdaExpr>())).unwrap_or(true)
}

/// Only a filter right above a scan moves into it, so that no condition meets a row that it did not before.
fn filter_in_scan(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let stays = projection.expr().iter().any(|projected| must_stay(&projected.expr));
        return if stays { Ok(None) } else { narrowed(projection.projection_expr(), projection.input()) };
    }
    let filter = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none());
    let Some(filter) = filter.filter(|filter| !must_stay(filter.predicate())) else { return Ok(None) };
    let between = filter.input().downcast_ref::<ProjectionExec>();
    let Some((config, source)) = as_scan(between.map_or(filter.input(), ProjectionExec::input)) else {
        return Ok(None);
    };
    let shown = match between {
        Some(between) if between.expr().iter().any(|projected| must_stay(&projected.expr)) => {
            return Ok(None);
        }
        Some(between) => between.projection_expr().clone(),
        None => all_columns(&filter.input().schema()),
    };
    let predicate = source.projection.unproject_expr(&shown.unproject_expr(filter.predicate())?)?;
    let mut source = source.clone();
    source.exact.extend(split_conjunction(&predicate).into_iter().cloned());
    let shown = match filter.projection() {
        Some(kept) => kept.iter().map(|column| shown.as_ref()[*column].clone()).collect::<Vec<_>>().into(),
        None => shown,
    };
    narrowed(&shown, &with_source(config, source))
}

/// `shown` of a scan with conditions, which then no longer gives the columns that only those read.
fn narrowed(shown: &ProjectionExprs, input: &Plan) -> Result<Option<Plan>> {
    if !shown.iter().all(|shown| shown.expr.is::<Column>()) {
        let mut used: Vec<_> = shown.iter().flat_map(|shown| columns_of(&shown.expr)).collect();
        used.sort_unstable();
        used.dedup();
        let Some(input) = narrowed(&ProjectionExprs::from_indices(&used, &input.schema()), input)? else {
            return Ok(None);
        };
        let renumbered =
            shown.iter().map(|shown| Ok(ProjectionExpr::new(renumber(&shown.expr, &used)?, &shown.alias)));
        return Ok(Some(Arc::new(ProjectionExec::try_new(renumbered.collect::<Result<Vec<_>>>()?, input)?)));
    }
    let lower = input.downcast_ref::<ProjectionExec>();
    if let Some(lower) =
        lower.filter(|lower| !lower.expr().iter().any(|projected| must_stay(&projected.expr)))
    {
        return narrowed(&lower.projection_expr().try_merge(shown)?, lower.input());
    }
    let Some((config, source)) = as_scan(input).filter(|(_, source)| !source.exact.is_empty()) else {
        return Ok(None);
    };
    Ok(Some(with_source(config, source.giving(source.projection.try_merge(shown)?))))
}

/// Has a scan of sorted files give its rows in order. DataFusion then merges them in place of sorting. A sort
/// with a `LIMIT` stays: it skips as much by the files' bounds, and need not trust their order.
fn sort_in_scan(plan: &Plan) -> Result<Option<Plan>> {
    let Some(sort) = plan.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none()) else {
        return Ok(None);
    };
    let between = sort.input().downcast_ref::<ProjectionExec>();
    let scan = as_scan(between.map_or(sort.input(), ProjectionExec::input));
    let Some((config, source)) = scan.filter(|(_, source)| source.may_reorder) else { return Ok(None) };
    let ranking = |key: &PhysicalSortExpr| {
        let expr = between
            .map_or(Ok(key.expr.clone()), |between| between.projection_expr().unproject_expr(&key.expr));
        Ranking::new(source, &PhysicalSortExpr::new(expr.ok()?, key.options))
    };
    let Some(order) = sort.expr().iter().map(ranking).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let firsts = Run::pieces(config.file_groups.iter().flat_map(FileGroup::iter))
        .filter(|piece| piece.bytes.start == 0);
    let files = firsts.map(|piece| Piece { bytes: 0..u64::MAX, ..piece }).collect();
    let Some(runs) = sorted::runs(&source.set, files, &order) else { return Ok(None) };
    let ordering = LexOrdering::new(order.iter().map(Ranking::on_columns));
    let mut source = source.clone();
    (source.order, source.may_reorder) = (order, false);
    let config = FileScanConfigBuilder::from(config.clone())
        .with_source(Arc::new(source))
        // A stated partitioning keeps threads from taking each other's runs.
        .with_output_partitioning(Some(Partitioning::UnknownPartitioning(runs.len())))
        .with_file_groups(runs.into_iter().map(|run| FileGroup::new(vec![run.into_file()])).collect())
        .with_output_ordering(ordering.into_iter().collect());
    let mut input: Plan = DataSourceExec::from_data_source(config.build());
    if let Some(between) = between {
        input =
            labelled(Arc::new(ProjectionExec::try_new(between.expr().to_vec(), input)?), &between.schema())?;
    }
    Ok(Some(Arc::new(
        SortExec::new(sort.expr().clone(), input).with_preserve_partitioning(sort.preserve_partitioning()),
    )))
}
