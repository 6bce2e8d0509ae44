//! The conditions that a scan applies as it decodes, and the order in which that is quickest.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use vatn_exec::{KeyFilter, Optimization, true_rows};

use super::source::Source;

/// An optional condition that lets more than this share of rows through costs more than it saves.
const WORTHWHILE: f64 = 0.85;
/// Such a one rests for twice as many batches each time, up to this many, since the next rows may differ.
const LONGEST_REST: u32 = 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// One of the query's own, which can meet any row.
    Safe,
    /// One of the query's own, which meets only rows that are not deleted and that those before it kept.
    Fallible,
    /// A join's keys.
    Keys,
    /// The bar that a row must clear to be among a sort's first. It rises as the scan goes on.
    Rising,
}

#[derive(Debug)]
pub(super) struct Condition {
    pub(super) kind: Kind,
    /// On the scan's schema.
    pub(super) expr: PhysicalExprRef,
    /// What it reads, and the same condition on just those.
    pub(super) columns: Vec<usize>,
    own: PhysicalExprRef,
    own_schema: SchemaRef,
    /// Of decoding and testing a row, where testing a dictionary's key costs 1.
    cost: f64,
}

pub(super) fn columns_of(expr: &PhysicalExprRef) -> Vec<usize> {
    let mut columns: Vec<_> = collect_columns(expr).iter().map(Column::index).collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// `expr` on a batch of just the rising `columns`, which are all that it reads.
pub(super) fn renumber(expr: &PhysicalExprRef, columns: &[usize]) -> Result<PhysicalExprRef> {
    let moved =
        |column: &Column| Some(Column::new(column.name(), columns.binary_search(&column.index()).ok()?));
    let swap = |expr: PhysicalExprRef| match expr.downcast_ref().and_then(moved) {
        Some(column) => Ok(Transformed::yes(Arc::new(column) as _)),
        None => Ok(Transformed::no(expr)),
    };
    expr.clone().transform_up(swap).data()
}

fn cannot_fail(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    use Operator as O;
    let safe = |expr: &PhysicalExprRef| {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let compares =
                [O::Eq, O::NotEq, O::Lt, O::LtEq, O::Gt, O::GtEq, O::IsDistinctFrom, O::IsNotDistinctFrom];
            return compares.contains(binary.op()) || matches!(binary.op(), O::And | O::Or);
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            return cast.expr().data_type(schema).is_ok_and(|from| cast.is_bigger_cast(&from));
        }
        expr.downcast_ref::<LikeExpr>().is_some_and(|like| like.pattern().is::<Literal>())
            || expr.is::<Column>()
            || expr.is::<Literal>()
            || expr.is::<ScalarSubqueryExpr>()
            || expr.is::<InListExpr>()
            || expr.is::<NotExpr>()
            || expr.is::<IsNullExpr>()
            || expr.is::<IsNotNullExpr>()
    };
    expr.exists(|expr| Ok(!safe(expr))).is_ok_and(|found| !found)
}

impl Condition {
    fn new(kind: Kind, expr: PhysicalExprRef, schema: &Schema) -> Result<Self> {
        let columns = columns_of(&expr);
        let own = renumber(&expr, &columns)?;
        let fields: Vec<_> =
            columns.iter().map(|column| schema.field(*column).clone().with_nullable(true)).collect();
        let cost = fields.iter().map(|field| if field.data_type().is_primitive() { 2.0 } else { 20.0 }).sum();
        Ok(Self { kind, expr, columns, own, own_schema: Arc::new(Schema::new(fields)), cost })
    }

    /// Those of a scan. A `limited` one counts rows that the optional conditions would remove.
    pub(super) fn all(source: &Source, limited: bool) -> Result<Vec<Self>> {
        let schema = &source.set.schema;
        let (safe, fallible): (Vec<_>, Vec<_>) =
            source.exact.iter().cloned().partition(|expr| cannot_fail(expr, schema));
        // Those on the same columns share one pass over them.
        let mut together: Vec<(Vec<usize>, Vec<PhysicalExprRef>)> = Vec::new();
        for expr in safe {
            let columns = columns_of(&expr);
            match together.iter_mut().find(|(others, _)| *others == columns) {
                Some((_, exprs)) => exprs.push(expr),
                None => together.push((columns, vec![expr])),
            }
        }
        let optional =
            source.optional.iter().filter(|_| !limited && source.switches.allows(Optimization::ScanFilters));
        let is_plain =
            |expr: &PhysicalExprRef| expr.children().into_iter().all(|key| cannot_fail(key, schema));
        let optional = optional.filter(|expr| !source.hides_rows || is_plain(expr)).filter_map(|expr| {
            match expr.downcast_ref::<KeyFilter>() {
                Some(_) => Some((Kind::Keys, expr.clone())),
                None => (source.top_ranking().is_some() && expr.is::<DynamicFilterPhysicalExpr>())
                    .then(|| (Kind::Rising, expr.clone())),
            }
        });
        let safe = together.into_iter().map(|(_, exprs)| (Kind::Safe, conjunction(exprs)));
        let all = safe.chain(optional).chain(fallible.into_iter().map(|expr| (Kind::Fallible, expr)));
        all.map(|(kind, expr)| Self::new(kind, expr, schema)).collect()
    }

    pub(super) fn is_optional(&self) -> bool {
        matches!(self.kind, Kind::Keys | Kind::Rising)
    }

    /// Which of `rows` rows, with these values of its `columns`, make it true.
    pub(super) fn test(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.own_schema.clone(), columns, &options)?;
        true_rows(&self.own.evaluate(&batch)?.into_array_of_size(rows)?)
    }
}

/// What one thread has seen of a condition lately.
#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    seen: f64,
    passed: f64,
    by_keys: bool,
    rest: u32,
    last_rest: u32,
}

impl Record {
    /// Whether the condition is to be tried on the next batch.
    pub(super) fn is_due(&mut self) -> bool {
        let due = self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        due
    }

    /// The cost of each row that the condition removes. The cheapest goes first.
    pub(super) fn price(&self, condition: &Condition) -> f64 {
        let cost = if self.by_keys { 1.0 } else { condition.cost };
        cost / (1.0 - (self.passed + 1.0) / (self.seen + 2.0))
    }

    pub(super) fn note(&mut self, condition: &Condition, seen: usize, passed: usize, by_keys: bool) {
        (self.seen, self.passed) = (self.seen * 0.75 + seen as f64, self.passed * 0.75 + passed as f64);
        self.by_keys = by_keys;
        let idle = condition.is_optional() && passed as f64 > WORTHWHILE * seen as f64;
        self.last_rest = if idle { (2 * self.last_rest + 1).min(LONGEST_REST) } else { 0 };
        self.rest = self.last_rest;
    }
}
