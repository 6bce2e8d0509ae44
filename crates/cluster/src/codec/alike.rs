//! Whether a plan has come through the codec unchanged. DataFusion's protobuf drops some things without a word.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::expressions::{CastExpr, DynamicFilterPhysicalExpr, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use vatn_engine::ship::{FileScan, Plan, Recipe};

use super::functions::unsendable;
use crate::plan::node::{Node, Scan, partitions};
use crate::plan::stays;

/// What DataFusion leaves out of the protobuf of a window function. Nothing but its `Debug` text tells of them.
const WINDOW_OPTIONS: [&str; 3] = ["ignore_nulls: true", "is_reversed: true", "filter: Some("];

fn expressions(node: &Plan) -> Result<Vec<PhysicalExprRef>> {
    if let Some(scan) = FileScan::of(node) {
        return Ok(scan.conditions());
    }
    let mut all = Vec::new();
    node.apply_expressions(&mut |expr| {
        all.extend(Some(expr.clone()).filter(|expr| !expr.is::<DynamicFilterPhysicalExpr>()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(all)
}

fn window_options(node: &Plan) -> Vec<([usize; 3], String)> {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or_else(|| node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr));
    let options = windows.unwrap_or_default().iter().map(|window| {
        let text = format!("{window:?}");
        (WINDOW_OPTIONS.map(|option| text.matches(option).count()), window.get_window_frame().to_string())
    });
    options.collect()
}

/// For each of a node's window functions.
pub(super) fn ignores_nulls(node: &Plan) -> Vec<bool> {
    window_options(node).into_iter().map(|([ignoring, ..], _)| ignoring > 0).collect()
}

fn has_its_order(node: &Plan) -> bool {
    node.children().into_iter().zip(node.required_input_ordering()).all(|(input, needed)| {
        let Some((orders, false)) = needed.map(|needed| needed.into_alternatives()) else { return true };
        orders
            .into_iter()
            .any(|order| input.equivalence_properties().ordering_satisfy_requirement(order).unwrap_or(false))
    })
}

#[recursive::recursive]
pub(super) fn plans(sent: &Plan, got: &Plan) -> Result<()> {
    let width = partitions(sent);
    let sent = Node::<Scan>::of(sent).map_or(sent, |scan| &scan.original);
    let types =
        |node: &Plan| Vec::from_iter(node.schema().fields().iter().map(|field| field.data_type().clone()));
    let skip = |node: &Plan| node.downcast_ref::<GlobalLimitExec>().map(GlobalLimitExec::skip);
    let shape =
        |node: &Plan| (node.name().to_owned(), node.children().len(), node.fetch(), skip(node), types(node));
    if shape(sent) != shape(got)
        || width != partitions(got)
        || window_options(sent) != window_options(got)
        || !window_options(got).is_empty() && !has_its_order(got)
    {
        return Err(stays(format!("workers cannot run this form of {}", sent.name())));
    }
    lists(&expressions(sent)?, &expressions(got)?)?;
    sent.children().into_iter().zip(got.children()).try_for_each(|(sent, got)| plans(sent, got))
}

pub(super) fn lists(sent: &[PhysicalExprRef], got: &[PhysicalExprRef]) -> Result<()> {
    if sent.len() != got.len() {
        return Err(stays("an expression would be lost on its way to a worker"));
    }
    sent.iter().zip(got).try_for_each(|(sent, got)| exprs(sent, got))
}

fn both<'a, T: datafusion::physical_expr::PhysicalExpr>(
    sent: &'a PhysicalExprRef,
    got: &'a PhysicalExprRef,
) -> Option<(&'a T, &'a T)> {
    sent.downcast_ref().zip(got.downcast_ref())
}

#[recursive::recursive]
fn exprs(sent: &PhysicalExprRef, got: &PhysicalExprRef) -> Result<()> {
    let inputs = |expr: &PhysicalExprRef| Vec::from_iter(expr.children().into_iter().cloned());
    // Names and metadata of fields are of no account.
    let is_same = if sent.is::<ScalarSubqueryExpr>() || sent.is::<DynamicFilterPhysicalExpr>() {
        return Ok(());
    } else if let Some((sent, got)) = both::<ScalarFunctionExpr>(sent, got) {
        functions(sent.fun(), got.fun())?;
        sent.return_type() == got.return_type()
    } else if let Some((sent, got)) = both::<HigherOrderFunctionExpr>(sent, got) {
        sent.fun() == got.fun() && sent.return_type() == got.return_type()
    } else if let Some((sent, got)) = both::<Literal>(sent, got) {
        sent.value() == got.value() && sent.value().data_type() == got.value().data_type()
    } else if let Some((sent, got)) = both::<CastExpr>(sent, got) {
        sent.cast_type() == got.cast_type() && sent.cast_options() == got.cast_options()
    } else {
        let over_ours = got.clone().with_new_children(inputs(sent));
        inputs(sent).len() == inputs(got).len() && over_ours.is_ok_and(|got| got.as_ref() == sent.as_ref())
    };
    if !is_same {
        return Err(stays(format!("workers cannot be given the expression {sent}")));
    }
    lists(&inputs(sent), &inputs(got))
}

fn functions(sent: &ScalarUDF, got: &ScalarUDF) -> Result<()> {
    let is_same = match Recipe::of(sent).zip(Recipe::of(got)) {
        Some((sent, got)) => {
            let formula =
                |recipe: &Recipe| Vec::from_iter(recipe.formula.iter().map(|(expr, _)| expr.clone()));
            // The reason must not quote a policy.
            lists(&formula(sent), &formula(got)).is_ok()
                && (&sent.step, &sent.takes, &sent.returns) == (&got.step, &got.takes, &got.returns)
        }
        None => sent == got && vatn_dialect::Recipe::of(sent) == vatn_dialect::Recipe::of(got),
    };
    if is_same { Ok(()) } else { Err(unsendable(sent.name())) }
}
