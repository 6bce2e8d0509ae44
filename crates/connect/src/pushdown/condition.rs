//! From an expression to the [`Condition`] that has the same value in every row.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use vatn_table::Type;

use super::lift::Lifted;
use crate::{ColumnRef, Comparison, Condition, ZONE};

const MOST_VALUES: usize = 10_000;
const DEEPEST_CONDITION: usize = 12;

impl Condition {
    /// How many simple conditions it is made of.
    pub(super) fn tests(&self) -> usize {
        match self {
            Self::Not(inner) => inner.tests(),
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::tests).sum(),
            _ => 1,
        }
    }

    /// Has a condition on one table mean the table at another position.
    pub(super) fn move_to(&mut self, table: usize) {
        match self {
            Self::Compare(at, ..) | Self::In(at, _) | Self::IsNull(at) | Self::Like(at, _) => {
                at.table = table
            }
            Self::CompareColumns(left, _, right) => (left.table, right.table) = (table, table),
            Self::Not(inner) => inner.move_to(table),
            Self::And(parts) | Self::Or(parts) => parts.iter_mut().for_each(|part| part.move_to(table)),
        }
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

fn comparison(op: Operator) -> Option<Comparison> {
    Some(match op {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

/// Whether each backslash escapes a wildcard or a backslash. Databases differ on any other.
fn is_plain_pattern(pattern: &str) -> bool {
    let mut characters = pattern.chars();
    while let Some(next) = characters.next() {
        if next == '\\' && !characters.next().is_some_and(|escaped| "%_\\".contains(escaped)) {
            return false;
        }
    }
    true
}

impl Lifted {
    pub(super) fn condition(&self, expr: &Expr, schema: &DFSchema) -> Option<Condition> {
        self.nested(expr, schema, DEEPEST_CONDITION)
    }

    fn nested(&self, expr: &Expr, schema: &DFSchema, depth: usize) -> Option<Condition> {
        let inner = |expr: &Expr| self.nested(expr, schema, depth.checked_sub(1)?);
        let column = |expr: &Expr| self.column(expr, schema);
        let is_surely = |at: ColumnRef, value| {
            let present = Condition::IsNull(at).negated_if(true);
            Condition::And(vec![Condition::Compare(at, Comparison::Equal, value), present])
        };
        Some(match expr {
            Expr::Alias(alias) => inner(&alias.expr)?,
            Expr::Column(_) => Condition::Compare(column(expr)?, Comparison::Equal, true.into()),
            Expr::Not(negated) => inner(negated)?.negated_if(true),
            Expr::IsNull(value) => Condition::IsNull(column(value)?),
            Expr::IsNotNull(value) => Condition::IsNull(column(value)?).negated_if(true),
            Expr::IsTrue(value) => is_surely(column(value)?, true.into()),
            Expr::IsFalse(value) => is_surely(column(value)?, false.into()),
            Expr::IsNotTrue(value) => is_surely(column(value)?, true.into()).negated_if(true),
            Expr::IsNotFalse(value) => is_surely(column(value)?, false.into()).negated_if(true),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = split_binary(expr, *op).into_iter().map(inner).collect::<Option<_>>()?;
                if *op == Operator::And { Condition::And(parts) } else { Condition::Or(parts) }
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom),
                right,
            }) => {
                let at = column(left)?;
                is_surely(at, self.value(at, right)?).negated_if(*op == Operator::IsDistinctFrom)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if left.as_literal().is_some() => {
                self.compare(right, comparison(op.swap()?)?, left, schema)?
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.compare(left, comparison(*op)?, right, schema)?
            }
            Expr::InList(list) if (1..=MOST_VALUES).contains(&list.list.len()) => {
                let at = column(&list.expr)?;
                let values = list.list.iter().map(|value| self.value(at, value)).collect::<Option<_>>()?;
                Condition::In(at, values).negated_if(list.negated)
            }
            Expr::Like(Like {
                negated,
                expr,
                pattern,
                escape_char: None | Some('\\'),
                case_insensitive: false,
            }) => {
                let pattern = pattern.as_literal()?.try_as_str()?.filter(|text| is_plain_pattern(text))?;
                Condition::Like(column(expr)?, pattern.to_owned()).negated_if(*negated)
            }
            _ => return None,
        })
    }

    pub(super) fn compare(
        &self,
        left: &Expr,
        how: Comparison,
        right: &Expr,
        schema: &DFSchema,
    ) -> Option<Condition> {
        let at = self.column(left, schema)?;
        if right.as_literal().is_some() {
            return Some(Condition::Compare(at, how, self.value(at, right)?));
        }
        let other = self.column(right, schema)?;
        let are_alike = match (&self.select.column(at).ty, &self.select.column(other).ty) {
            (Type::Int | Type::Long, Type::Int | Type::Long)
            | (Type::Decimal { .. }, Type::Decimal { .. }) => true,
            (a, b) => a == b && a.is_primitive() && !a.is_floating(),
        };
        are_alike.then_some(Condition::CompareColumns(at, how, other))
    }

    /// A constant in the column's own type, if that holds it exactly.
    fn value(&self, at: ColumnRef, constant: &Expr) -> Option<ScalarValue> {
        let (ty, value) =
            (&self.select.column(at).ty, constant.as_literal().filter(|value| !value.is_null())?);
        // Lists match floats by their bits, which these have more than one form of.
        let is_odd = |number: f64| number.is_nan() || number == 0.0 && number.is_sign_negative();
        let own = match value {
            _ if !ty.is_primitive() => return None,
            ScalarValue::Float32(Some(number)) if is_odd(f64::from(*number)) => return None,
            ScalarValue::Float64(Some(number)) if is_odd(*number) => return None,
            _ => ty.query_type(ZONE).ok()?,
        };
        let narrow = value.cast_to(if own.is_string() { &DataType::Utf8 } else { &own }).ok()?;
        (narrow.cast_to(&value.data_type()).ok()? == *value).then_some(narrow)
    }
}
