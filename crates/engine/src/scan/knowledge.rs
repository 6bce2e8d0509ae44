//! What a running scan knows of the rows that are wanted, as conditions that statistics can judge.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema as ArrowSchema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, binary_expr, cast, lit};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use vatn_exec::{KeyFilter, KeySet, Optimization};
use vatn_table::{Comparison, Field, Predicate, Pruner, Schema, Type, Value};

use super::conditions::{Condition, Kind};
use super::source::Source;
use super::{Belief, FileSet, predicate};

/// The range of a join's integer keys is cut into this many parts, and those with no key are left out.
const KEY_PARTS: i128 = 64;

#[derive(Debug)]
pub(super) struct Knowledge {
    /// Changes when a sort's bar rises.
    pub(super) generation: u64,
    /// True of every wanted row.
    pub(super) wanted: Predicate,
    /// For each condition, something that is true only of rows that pass it.
    pub(super) enough: Vec<Predicate>,
    /// For whole files, if more is known now than when they were chosen.
    pub(super) pruner: Option<Pruner>,
}

impl Knowledge {
    pub(super) fn generation(source: &Source) -> u64 {
        source.optional.iter().map(|expr| expr.snapshot_generation()).fold(0, u64::wrapping_add)
    }

    pub(super) fn new(source: &Source, conditions: &[Condition], limited: bool) -> Self {
        let generation = Self::generation(source);
        let belief = source.set.known.belief;
        if !source.switches.allows(Optimization::Pruning) || belief == Belief::Nothing {
            return Self { generation, wanted: Predicate::Unknown, enough: Vec::new(), pruner: None };
        }
        let set = &source.set;
        let schema = Schema { fields: set.fields.clone(), ..Schema::default() };
        let translate = |expr: &PhysicalExprRef| match expr.downcast_ref::<KeyFilter>() {
            Some(filter) => among_keys(set, filter).unwrap_or(Predicate::Unknown),
            None => predicate::translate(&[logical(expr, set)], &schema, &set.zone),
        };
        let all = source.exact.iter().chain(source.optional.iter().filter(|_| !limited));
        let wanted = Predicate::And(all.map(translate).collect());
        let enough = |condition: &Condition| match condition.kind {
            Kind::Safe => translate(&condition.expr),
            _ => Predicate::Unknown,
        };
        let table = set.table.as_ref().filter(|_| !source.exact.is_empty() || !source.optional.is_empty());
        let pruner =
            table.filter(|_| belief == Belief::All).map(|(metadata, _)| Pruner::new(&wanted, metadata));
        Self { generation, wanted, enough: conditions.iter().map(enough).collect(), pruner }
    }
}

/// The same condition, as far as [`predicate::translate`] reads them.
fn logical(expr: &PhysicalExprRef, set: &FileSet) -> Expr {
    let inner = |expr: &PhysicalExprRef| logical(expr, set);
    let known = || {
        Some(if let Some(column) = expr.downcast_ref::<Column>() {
            datafusion::prelude::ident(&set.fields.get(column.index())?.name)
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            lit(literal.value().clone())
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            binary_expr(inner(binary.left()), *binary.op(), inner(binary.right()))
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            inner(list.expr()).in_list(list.list().iter().map(inner).collect(), list.negated())
        } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            let (text, pattern) = (Box::new(inner(like.expr())), Box::new(inner(like.pattern())));
            Expr::Like(Like::new(like.negated(), text, pattern, None, like.case_insensitive()))
        } else if let Some(converted) = expr.downcast_ref::<CastExpr>() {
            cast(inner(converted.expr()), converted.cast_type().clone())
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            Expr::Not(Box::new(inner(not.arg())))
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            inner(test.arg()).is_null()
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            inner(test.arg()).is_not_null()
        } else if let Some(changing) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
            inner(&changing.current().ok()?)
        } else {
            let one = RecordBatchOptions::new().with_row_count(Some(1));
            let row =
                RecordBatch::try_new_with_options(Arc::new(ArrowSchema::empty()), Vec::new(), &one).ok()?;
            let value = expr.downcast_ref::<ScalarSubqueryExpr>().and_then(|_| expr.evaluate(&row).ok())?;
            lit(ScalarValue::try_from_array(&value.into_array(1).ok()?, 0).ok()?)
        })
    };
    known().unwrap_or_else(|| datafusion::prelude::placeholder("unknown"))
}

fn among_keys(set: &FileSet, filter: &KeyFilter) -> Option<Predicate> {
    let (column, keys) = (filter.column().downcast_ref::<Column>()?.index(), filter.keys()?);
    let (field, ty) = (set.fields.get(column)?, set.schema.field(column).data_type());
    let Some((least, most)) = keys.bounds() else { return Some(Predicate::Never) };
    let is_integer = |ty: &DataType| ty.is_signed_integer();
    // SQL compares a UUID as text, and its bounds are bytes.
    if field.ty == Type::Uuid
        || least.data_type() != *ty && !(is_integer(ty) && is_integer(&least.data_type()))
    {
        return None;
    }
    if let Some(few) = keys.few() {
        let equal =
            |row| Some(Predicate::Compare(field.id, Comparison::Eq, Value::from_array(few, row, &field.ty)?));
        return (0..few.len()).map(equal).collect::<Option<_>>().map(Predicate::Or);
    }
    let value = |bound: &ScalarValue| Value::from_array(&bound.to_array().ok()?, 0, &field.ty);
    Some(match (value(least)?, value(most)?) {
        (Value::Long(least), Value::Long(most)) => key_parts(field, &keys, least, most),
        (least, most) => between(field, least, most),
    })
}

fn between(field: &Field, least: Value, most: Value) -> Predicate {
    let sides = [(Comparison::GtEq, least), (Comparison::LtEq, most)];
    Predicate::And(sides.map(|(comparison, bound)| Predicate::Compare(field.id, comparison, bound)).into())
}

fn key_parts(field: &Field, keys: &KeySet, least: i64, most: i64) -> Predicate {
    let start_of = |part| i128::from(least) + (i128::from(most) - i128::from(least) + 1) * part / KEY_PARTS;
    let parts = (0..KEY_PARTS)
        .map(|part| (start_of(part), start_of(part + 1) - 1))
        .filter(|(first, last)| first <= last);
    let mut parts: Vec<_> = parts
        .map(|(first, last)| (first as i64, last as i64))
        .filter(|(first, last)| keys.may_overlap(*first, *last))
        .collect();
    parts.dedup_by(|next, before| {
        let joins = next.0 - 1 == before.1;
        before.1 = if joins { next.1 } else { before.1 };
        joins
    });
    Predicate::Or(
        parts
            .into_iter()
            .map(|(first, last)| between(field, Value::Long(first), Value::Long(last)))
            .collect(),
    )
}
