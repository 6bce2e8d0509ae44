//! The scans of a plan, each with the conditions that its rows meet before anything else.

use std::collections::BTreeSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use vatn_engine::extend::Scanned;

#[derive(Debug)]
pub(super) struct Planned {
    pub(super) table: Scanned,
    /// The stored columns that it depends on.
    pub(super) columns: BTreeSet<String>,
    pub(super) conditions: Vec<Expr>,
    pub(super) zone: String,
    pub(super) operation: String,
}

impl Planned {
    /// Whether it finds the rows that its statement is to change.
    pub(super) fn is_target(&self) -> bool {
        self.columns.contains("_pos") && !self.table.schema.fields.iter().any(|field| field.name == "_pos")
    }
}

/// `expr` with each column replaced, if all can be.
pub(super) fn substituted(expr: Expr, value: &dyn Fn(&Column) -> Option<Expr>) -> Option<Expr> {
    let mut is_whole = true;
    let replaced = expr.transform_up(|node| {
        Ok(match node {
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            Expr::Column(column) => {
                let value = value(&column);
                is_whole &= value.is_some();
                Transformed::yes(value.unwrap_or(Expr::Column(column)))
            }
            other => Transformed::no(other),
        })
    });
    replaced.ok().filter(|_| is_whole).map(|replaced| replaced.data)
}

/// An expression over a node's rows in terms of its input's, if the node gives one row for each.
pub(super) fn below(node: &LogicalPlan, expr: Expr) -> Option<Expr> {
    let position = |column: &Column| node.schema().maybe_index_of_column(column);
    match node {
        LogicalPlan::Projection(projection) => {
            substituted(expr, &|column| projection.expr.get(position(column)?).cloned())
        }
        LogicalPlan::SubqueryAlias(alias) => substituted(expr, &|column| {
            Some(Expr::Column(alias.input.schema().qualified_field(position(column)?).into()))
        }),
        _ => None,
    }
}

fn planned(scan: &TableScan, above: Vec<Expr>) -> Option<Planned> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = Scanned::of(provider.as_ref())?;
    let mut conditions = Vec::new();
    for condition in scan.filters.iter().cloned().chain(above) {
        let bare = substituted(condition, &|column| Some(Expr::Column(Column::from_name(&column.name))));
        conditions.extend(bare.filter(|bare| !conditions.contains(bare)));
    }
    let names =
        |expr: &Expr| expr.column_refs().into_iter().map(|column| column.name.clone()).collect::<Vec<_>>();
    let given = scan.projected_schema.fields().iter().map(|field| field.name().clone());
    let stored = |name: String| match table.masks.iter().find(|(masked, _)| *masked == name) {
        Some((_, mask)) => names(mask),
        None => vec![name],
    };
    let used = given.chain(conditions.iter().flat_map(names)).flat_map(stored);
    let columns = used.chain(table.policy.iter().flat_map(names)).collect();
    Some(Planned { table, columns, conditions, zone: String::new(), operation: String::new() })
}

/// A scan's own filters are not all that it has: those that can fail stay in the nodes above it.
pub(super) fn scans_of(plan: &LogicalPlan, found: &mut Vec<Planned>) {
    let mut pending = vec![(plan, Vec::<Expr>::new())];
    while let Some((node, mut conditions)) = pending.pop() {
        // The closure gives no error.
        let _ = node.apply_subqueries(|subquery| {
            scans_of(subquery, found);
            Ok(TreeNodeRecursion::Continue)
        });
        match node {
            LogicalPlan::TableScan(scan) => found.extend(planned(scan, conditions)),
            LogicalPlan::Filter(filter) => {
                conditions.extend(split_conjunction(&filter.predicate).into_iter().cloned());
                pending.push((&filter.input, conditions));
            }
            _ => {
                let lower: Vec<_> = conditions.into_iter().filter_map(|test| below(node, test)).collect();
                pending.extend(node.inputs().into_iter().map(|input| (input, lower.clone())));
            }
        }
    }
}
