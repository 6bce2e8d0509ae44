//! From DataFusion's filters to conditions that statistics can judge.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::scalar::ScalarValue;
use vatn_table::{Comparison, Field, Predicate, Schema, Type, Value};

/// The condition that all `filters` make together. What cannot be translated exactly becomes `Unknown`.
pub(crate) fn translate(filters: &[Expr], schema: &Schema, zone: &str) -> Predicate {
    let translator = Translator { schema, zone };
    Predicate::And(filters.iter().map(|filter| translator.truth(filter, true)).collect())
}

struct Translator<'a> {
    schema: &'a Schema,
    zone: &'a str,
}

fn is_text(ty: &DataType) -> bool {
    matches!(ty, DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8)
}

/// Whether a value of type `to` is the same [`Value`] as it was in type `from`.
pub(crate) fn keeps_value(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(p, s), DataType::Decimal128(wider, scale)) => p <= wider && s == scale,
        (DataType::Timestamp(a, from), DataType::Timestamp(b, to)) => {
            a == b && from.is_some() == to.is_some()
        }
        _ => from == to || is_text(from) && is_text(to),
    }
}

impl Translator<'_> {
    /// The rows for which `expr` is `wanted`, and so not NULL.
    fn truth(&self, expr: &Expr, wanted: bool) -> Predicate {
        let join =
            |all: bool, parts| if all == wanted { Predicate::And(parts) } else { Predicate::Or(parts) };
        let translated = match expr {
            Expr::Alias(alias) => Some(self.truth(&alias.expr, wanted)),
            Expr::Not(inner) => Some(self.truth(inner, !wanted)),
            Expr::IsTrue(inner) if wanted => Some(self.truth(inner, true)),
            Expr::IsFalse(inner) if wanted => Some(self.truth(inner, false)),
            Expr::Literal(ScalarValue::Boolean(value), _) => {
                Some(if *value == Some(wanted) { Predicate::Always } else { Predicate::Never })
            }
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => self.column(inner).map(|(field, _)| {
                if matches!(expr, Expr::IsNull(_)) == wanted {
                    Predicate::IsNull(field.id)
                } else {
                    Predicate::NotNull(field.id)
                }
            }),
            Expr::BinaryExpr(binary) => {
                let (left, right) = (binary.left.as_ref(), binary.right.as_ref());
                let compare = |comparison| self.compare(left, comparison, right, wanted);
                match binary.op {
                    Operator::And | Operator::Or => Some(join(
                        binary.op == Operator::And,
                        vec![self.truth(left, wanted), self.truth(right, wanted)],
                    )),
                    Operator::Eq => compare(Comparison::Eq),
                    Operator::NotEq => compare(Comparison::NotEq),
                    Operator::Lt => compare(Comparison::Lt),
                    Operator::LtEq => compare(Comparison::LtEq),
                    Operator::Gt => compare(Comparison::Gt),
                    Operator::GtEq => compare(Comparison::GtEq),
                    Operator::IsNotDistinctFrom if wanted => match right {
                        Expr::Literal(value, _) if value.is_null() => {
                            self.column(left).map(|(field, _)| Predicate::IsNull(field.id))
                        }
                        _ => compare(Comparison::Eq).filter(|predicate| *predicate != Predicate::Never),
                    },
                    _ => None,
                }
            }
            Expr::Between(between) => {
                let sides = [(Comparison::GtEq, &between.low), (Comparison::LtEq, &between.high)];
                let sides = sides.map(|(comparison, bound)| {
                    self.compare(&between.expr, comparison, bound, wanted != between.negated)
                });
                Some(join(
                    !between.negated,
                    sides.into_iter().map(|side| side.unwrap_or(Predicate::Unknown)).collect(),
                ))
            }
            Expr::InList(list) => {
                let equals = list
                    .list
                    .iter()
                    .map(|item| self.compare(&list.expr, Comparison::Eq, item, wanted != list.negated));
                Some(join(list.negated, equals.map(|equal| equal.unwrap_or(Predicate::Unknown)).collect()))
            }
            Expr::Like(like)
                if wanted != like.negated
                    && !like.case_insensitive
                    && like.escape_char.is_none_or(|c| c == '\\') =>
            {
                self.like(&like.expr, &like.pattern)
            }
            Expr::Column(_) => self.compare(expr, Comparison::Eq, &datafusion::prelude::lit(true), wanted),
            _ => None,
        };
        translated.unwrap_or(Predicate::Unknown)
    }

    fn like(&self, column: &Expr, pattern: &Expr) -> Option<Predicate> {
        let (field, _) = self.column(column).filter(|(field, _)| field.ty == Type::String)?;
        let pattern = pattern.as_literal()?.try_as_str()??;
        let (prefix, rest) = pattern.split_at(pattern.find(['%', '_', '\\']).unwrap_or(pattern.len()));
        let starts = Predicate::StartsWith(field.id, prefix.to_owned());
        Some(if rest == "%" { starts } else { Predicate::And(vec![starts, Predicate::Unknown]) })
    }

    fn compare(&self, left: &Expr, comparison: Comparison, right: &Expr, wanted: bool) -> Option<Predicate> {
        let (column, comparison, literal) = match (left.as_literal(), right.as_literal()) {
            (None, Some(literal)) => (left, comparison, literal),
            (Some(literal), None) => (right, comparison.flipped(), literal),
            _ => return None,
        };
        let comparison = if wanted { comparison } else { comparison.negated() };
        if literal.is_null() {
            return Some(Predicate::Never);
        }
        let (field, ty) = self.column(column)?;
        let value = Value::from_array(&literal.to_array().ok()?, 0, &field.ty)
            .filter(|_| keeps_value(&ty, &literal.data_type()))?;
        // SQL compares a UUID as text, so only its one exact spelling equals it.
        if field.ty == Type::Uuid && literal.try_as_str() != Some(Some(&value.to_text(&field.ty))) {
            return None;
        }
        Some(Predicate::Compare(field.id, comparison, value))
    }

    /// The field that `expr` reads unchanged, and the type that it has there.
    fn column(&self, expr: &Expr) -> Option<(&Field, DataType)> {
        let field = match expr {
            Expr::Column(column) => self.schema.fields.iter().find(|field| field.name == column.name)?,
            Expr::Cast(cast) => {
                let (field, from) = self.column(&cast.expr)?;
                return keeps_value(&from, cast.field.data_type())
                    .then(|| (field, cast.field.data_type().clone()));
            }
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                let (parent, names) = call.args.split_first()?;
                names.iter().try_fold(self.column(parent)?.0, |parent, name| {
                    let Type::Struct(children) = &parent.ty else { return None };
                    children.iter().find(|child| {
                        name.as_literal().and_then(ScalarValue::try_as_str) == Some(Some(&child.name))
                    })
                })?
            }
            _ => return None,
        };
        Some((field, field.ty.query_type(self.zone).ok()?))
    }
}
