//! From a bound expression back to SQL, which outlasts the process and the release.
//!
//! The spelling is a guess from the names of functions. It counts only if binding it gives the same expression.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, lit};
use vatn_base::quote_text;
use vatn_dialect::type_name;
use vatn_engine::examine::Examiner;

use super::plan::below;
use crate::backfill::scan::quoted;

const OPERATORS: [(&str, &str); 6] =
    [("add", "+"), ("subtract", "-"), ("multiply", "*"), ("divide", "/"), ("remainder", "%"), ("div", "DIV")];

fn is_text(ty: &DataType) -> bool {
    matches!(ty, DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8)
}

fn literal(value: &ScalarValue) -> Option<String> {
    let ty = value.data_type();
    if value.is_null() {
        return Some(format!("CAST(NULL AS {})", type_name(&ty)));
    }
    let text = vatn_dialect::to_text(&value.to_array().ok()?).ok()?.value(0).to_owned();
    Some(match ty {
        DataType::Int32 | DataType::Boolean => text,
        _ if is_text(&ty) => quote_text(&text),
        _ if text.starts_with("INTERVAL") => text,
        DataType::Interval(_) => format!("INTERVAL {}", quote_text(&text)),
        _ => format!("CAST({} AS {})", quote_text(&text), type_name(&ty)),
    })
}

fn guess(expr: &Expr, row: &DFSchema) -> Option<String> {
    let of = |inner: &Expr| guess(inner, row);
    let list =
        |items: &[Expr]| items.iter().map(of).collect::<Option<Vec<_>>>().map(|items| items.join(", "));
    let not = |negated: bool| if negated { "NOT " } else { "" };
    Some(match expr {
        Expr::Column(column) => quoted(&column.name),
        Expr::Literal(value, _) => literal(value)?,
        Expr::BinaryExpr(binary) => format!("({} {} {})", of(&binary.left)?, binary.op, of(&binary.right)?),
        Expr::Not(inner) => format!("(NOT {})", of(inner)?),
        Expr::Negative(inner) => format!("(- {})", of(inner)?),
        Expr::IsNull(inner) => format!("({} IS NULL)", of(inner)?),
        Expr::IsNotNull(inner) => format!("({} IS NOT NULL)", of(inner)?),
        Expr::IsTrue(inner) => format!("({} IS TRUE)", of(inner)?),
        Expr::IsNotTrue(inner) => format!("({} IS NOT TRUE)", of(inner)?),
        Expr::IsFalse(inner) => format!("({} IS FALSE)", of(inner)?),
        Expr::IsNotFalse(inner) => format!("({} IS NOT FALSE)", of(inner)?),
        Expr::InList(test) => {
            format!("({} {}IN ({}))", of(&test.expr)?, not(test.negated), list(&test.list)?)
        }
        Expr::Like(like) => {
            let word = if like.case_insensitive { "ILIKE" } else { "LIKE" };
            format!("({} {}{word} {})", of(&like.expr)?, not(like.negated), of(&like.pattern)?)
        }
        Expr::Cast(cast) => format!("CAST({} AS {})", of(&cast.expr)?, type_name(cast.field.data_type())),
        Expr::Case(case) if case.expr.is_none() => {
            let mut text = "CASE".to_owned();
            for (when, then) in &case.when_then_expr {
                text += &format!(" WHEN {} THEN {}", of(when)?, of(then)?);
            }
            match &case.else_expr {
                Some(otherwise) => format!("{text} ELSE {} END", of(otherwise)?),
                None => format!("{text} END"),
            }
        }
        Expr::ScalarFunction(call) => {
            let (name, ty) = (call.name(), type_name(&expr.get_type(row).ok()?));
            let cast = format!("to_{}", ty.to_lowercase());
            match (call.args.as_slice(), OPERATORS.iter().find(|(known, _)| *known == name)) {
                ([left, right], Some((_, sign))) => format!("({} {sign} {})", of(left)?, of(right)?),
                ([value], _) if name == cast => format!("CAST({} AS {ty})", of(value)?),
                ([value], _) if name.strip_prefix("try_") == Some(&cast) => {
                    format!("TRY_CAST({} AS {ty})", of(value)?)
                }
                ([value], _) if name == "negate" => format!("(- {})", of(value)?),
                ([value], _) if name.starts_with("field_") => {
                    format!("{}.{}", of(value)?, quoted(&name[6..]))
                }
                ([value, names @ ..], _) if name == "get_field" => {
                    names.iter().try_fold(of(value)?, |text, name| {
                        Some(format!("{text}.{}", quoted(name.as_literal()?.try_as_str()??)))
                    })?
                }
                (arguments, _) => format!("{name}({})", list(arguments)?),
            }
        }
        _ => return None,
    })
}

/// Without what SQL cannot say, and what changes no value.
fn plain(expr: Expr, row: &DFSchema) -> Option<Expr> {
    let plain = expr.transform_up(|node| {
        Ok(Transformed::yes(match node {
            Expr::Alias(alias) => *alias.expr,
            Expr::Column(column) => Expr::Column(Column::from_name(column.name)),
            Expr::Literal(value, _) => match value.try_as_str() {
                Some(text) => lit(ScalarValue::Utf8(text.map(str::to_owned))),
                None => lit(value),
            },
            Expr::Cast(cast) if is_text(cast.field.data_type()) && is_text(&cast.expr.get_type(row)?) => {
                *cast.expr
            }
            Expr::Cast(cast) => Expr::Cast(Cast::new(cast.expr, cast.field.data_type().clone())),
            other => other,
        }))
    });
    plain.ok().map(|plain| plain.data)
}

/// SQL that means just what `expr` does, over the columns of `row`.
pub(super) fn spell(expr: &Expr, row: &DFSchema, examiner: &Examiner) -> Option<String> {
    let expr = plain(expr.clone(), row).filter(|expr| !expr.is_volatile())?;
    let sql = guess(&expr, row)?;
    let plan = examiner.optimized(&format!("SELECT {sql} AS term FROM new"), row.inner().clone()).ok()?;
    let (mut node, mut bound) = (&plan, Expr::Column(plan.schema().columns().pop()?));
    while !matches!(node, LogicalPlan::TableScan(_)) {
        bound = below(node, bound)?;
        node = node.inputs().pop()?;
    }
    (plain(bound, row)? == expr).then_some(sql)
}
