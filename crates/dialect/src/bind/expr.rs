//! Binds expressions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, Ident, Spanned, Subscript, UnaryOperator};
use vatn_base::{Error, Result, same_name};

use super::scope::{Env, Output, Place};
use super::{Binder, literal, naming, refuse};
use crate::convert::{Mode, convert, interval_literal};
use crate::functions::{field, subscript};
use crate::operators::{self, Arithmetic, arithmetic, bitwise, compare, condition, connect, not};
use crate::types::{data_type, is_interval};
use crate::value::Value;

/// DataFusion clones and drops expressions by recursion. Chains of `AND` and `OR` count once.
const MAX_DEPTH: usize = 300;

impl Binder<'_> {
    #[recursive::recursive]
    pub(super) fn expr(&mut self, expr: &ast::Expr, env: Env) -> Result<Value> {
        if self.depth >= MAX_DEPTH {
            self.located = true;
            return Err(Error::limit(format!("an expression nests more than {MAX_DEPTH} operators deep")));
        }
        self.depth += 1;
        let value = self.any_expr(expr, env);
        self.depth -= 1;
        value.map_err(|error| if self.located { error } else { self.locate(error, expr.span()) })
    }

    pub(super) fn exprs<'x>(
        &mut self,
        all: impl IntoIterator<Item = &'x ast::Expr>,
        env: Env,
    ) -> Result<Vec<Value>> {
        all.into_iter().map(|expr| self.expr(expr, env)).collect()
    }

    /// `value`, which `expr` gave. If that is a parameter without a type, it takes one that meets `ty`.
    fn placed(&self, expr: &ast::Expr, value: Value, ty: &DataType) -> Result<Value> {
        if self.parameters.get(expr).is_none() || value.ty == *ty || !self.parameters.want(expr, ty) {
            return Ok(value);
        }
        // A number keeps all its digits, where a cast to the other side's type would round it.
        let is_number = |text: &&str| {
            ty.is_numeric() && !ty.is_floating() && text.ends_with(|c: char| c.is_ascii_digit())
        };
        match value.as_text().map(str::trim).filter(is_number).and_then(|text| literal::number(text).ok()) {
            Some(number) => Ok(number),
            None => value.cast(ty),
        }
    }

    pub(super) fn expr_beside(&mut self, expr: &ast::Expr, ty: &DataType, env: Env) -> Result<Value> {
        let value = self.expr(expr, env)?;
        self.placed(expr, value, ty)
    }

    /// Binds the condition of `clause`.
    pub(super) fn predicate(&mut self, expr: &ast::Expr, env: Env, clause: &str) -> Result<Expr> {
        let value = self.expr_beside(expr, &DataType::Boolean, Env { place: Place::Conjunct, ..env })?;
        condition(value, clause).map_err(|error| self.locate(error, expr.span()))
    }

    fn any_expr(&mut self, expr: &ast::Expr, outer: Env) -> Result<Value> {
        use ast::Expr as E;
        let env = Env { place: Place::Value, ..outer };
        match expr {
            E::Identifier(name) => self.name(std::slice::from_ref(name), env),
            E::CompoundIdentifier(parts) => self.name(parts, env),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, env),
            E::Nested(inner) => self.expr(inner, outer),
            E::Value(value) => match (&value.value, env.definition) {
                (ast::Value::Placeholder(name), Some(arguments)) => {
                    let position = name[1..].parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                    let value = position.and_then(|position| arguments.values.get(position));
                    value
                        .cloned()
                        .ok_or_else(|| Error::internal(format!("a function has no argument {name}")))
                }
                (value, _) => {
                    self.parameters.value(expr, &self.context.zone).unwrap_or_else(|| literal::literal(value))
                }
            },
            E::TypedString(typed) => {
                let text = typed.value.clone().into_string().unwrap_or_else(|| typed.value.to_string());
                literal::typed(&text, &data_type(&typed.data_type, &self.context.zone)?)
            }
            E::Interval(interval) => {
                let amount = self.expr(&interval.value, env)?;
                let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
                interval_literal(format!("{} {unit}", amount.as_text().unwrap_or_default()).trim())
                    .map(Value::literal)
            }
            E::Cast { kind, expr, data_type: ty, array, format } => {
                refuse(&[(*array, "CAST … ARRAY"), (format.is_some(), "CAST … FORMAT")])?;
                let mode = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
                    Mode::Try
                } else {
                    Mode::Strict
                };
                let ty = data_type(ty, &self.context.zone)?;
                self.parameters.want(expr, &ty);
                convert(self.expr(expr, env)?, &ty, mode)
            }
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let (mut operands, mut rest) = (Vec::new(), expr);
                while let E::BinaryOp { left, op: next, right } = rest
                    && next == op
                {
                    operands.push(right.as_ref());
                    rest = left;
                }
                operands.push(rest);
                let op = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
                let place = if op == Operator::Or && outer.place == Place::Conjunct {
                    Place::Alternative
                } else {
                    outer.place
                };
                connect(op, self.exprs(operands.into_iter().rev(), Env { place, ..outer })?)
            }
            E::BinaryOp { left, op, right } => {
                use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
                let (mut first, mut second) = (self.expr(left, env)?, self.expr(right, env)?);
                let is_numeric = first.ty.is_numeric() || second.ty.is_numeric();
                if comparison(op).is_some()
                    || is_numeric && [Plus, Minus, Multiply, Divide, Modulo].contains(op)
                {
                    second = self.placed(right, second, &first.ty)?;
                    first = self.placed(left, first, &second.ty)?;
                }
                self.binary(first, op, second)
            }
            E::UnaryOp { op, expr } => match (op, unwrapped(expr)) {
                (UnaryOperator::Not, E::Exists { subquery, negated }) => {
                    self.exists(subquery, !negated, outer)
                }
                (UnaryOperator::Not, E::InSubquery { expr, subquery, negated }) => {
                    self.in_subquery(expr, subquery, !negated, outer)
                }
                _ => self.unary(*op, expr, env),
            },
            E::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.expr(operand, env)).transpose()?;
                let mut branches = Vec::new();
                for branch in conditions {
                    let when = match (&operand, self.expr(&branch.condition, env)?) {
                        (Some(operand), when) => compare(Operator::Eq, operand.clone(), when)?,
                        (None, when) => when,
                    };
                    branches.push((when, self.expr(&branch.result, env)?));
                }
                operators::case(
                    branches,
                    else_result.as_ref().map(|result| self.expr(result, env)).transpose()?,
                )
            }
            E::Function(call) => self.function(call, outer),
            E::Subquery(query) => self.scalar_subquery(query, env),
            E::Exists { subquery, negated } => self.exists(subquery, *negated, outer),
            E::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated, outer),
            E::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, false, outer)
            }
            E::AllOp { left, compare_op, right } => self.quantified(left, compare_op, right, true, outer),
            other => self.test(other, env),
        }
    }

    fn test(&mut self, expr: &ast::Expr, env: Env) -> Result<Value> {
        use ast::Expr as E;
        let mut truth = |operand, test: fn(Expr) -> Expr| {
            Ok(Value::boolean(test(condition(self.expr(operand, env)?, "IS")?)))
        };
        match expr {
            E::IsTrue(operand) => truth(operand, Expr::is_true),
            E::IsNotTrue(operand) => truth(operand, Expr::is_not_true),
            E::IsFalse(operand) => truth(operand, Expr::is_false),
            E::IsNotFalse(operand) => truth(operand, Expr::is_not_false),
            E::IsUnknown(operand) => truth(operand, Expr::is_null),
            E::IsNotUnknown(operand) => truth(operand, Expr::is_not_null),
            E::IsNull(operand) => Ok(Value::boolean(self.expr(operand, env)?.expr.is_null())),
            E::IsNotNull(operand) => Ok(Value::boolean(self.expr(operand, env)?.expr.is_not_null())),
            E::IsDistinctFrom(a, b) => {
                compare(Operator::IsDistinctFrom, self.expr(a, env)?, self.expr(b, env)?)
            }
            E::IsNotDistinctFrom(a, b) => {
                compare(Operator::IsNotDistinctFrom, self.expr(a, env)?, self.expr(b, env)?)
            }
            E::InList { expr, list, negated } => {
                let value = self.expr(expr, env)?;
                let list =
                    list.iter().map(|item| self.expr_beside(item, &value.ty, env)).collect::<Result<_>>()?;
                operators::in_list(value, list, *negated)
            }
            E::Between { expr, negated, low, high } => {
                let value = self.expr(expr, env)?;
                let above = compare(Operator::GtEq, value.clone(), self.expr_beside(low, &value.ty, env)?)?;
                let below = compare(Operator::LtEq, value.clone(), self.expr_beside(high, &value.ty, env)?)?;
                not(Value::boolean(above.expr.and(below.expr)), *negated)
            }
            E::Like { negated, any, expr: text, pattern, escape_char }
            | E::ILike { negated, any, expr: text, pattern, escape_char } => {
                let (text, escape) = (self.expr(text, env)?, escape(escape_char.as_ref())?);
                let (op, patterns) = patterns(pattern, *any);
                let test = |pattern| {
                    not(
                        operators::like(text.clone(), pattern, escape, matches!(expr, E::ILike { .. }))?,
                        *negated,
                    )
                };
                connect(op, self.exprs(patterns, env)?.into_iter().map(test).collect::<Result<_>>()?)
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                let (text, pattern) = (self.expr(expr, env)?.text()?, self.expr(pattern, env)?);
                let (pattern, escape) =
                    (Box::new(pattern.cast(&text.ty)?.expr), escape(escape_char.as_ref())?);
                Ok(Value::boolean(Expr::SimilarTo(Like::new(
                    *negated,
                    Box::new(text.expr),
                    pattern,
                    escape,
                    false,
                ))))
            }
            E::RLike { negated, expr, pattern, .. } => {
                let args = self.exprs([expr.as_ref(), pattern], env)?;
                not(self.call("rlike", args)?, *negated)
            }
            other => self.special_call(other, env),
        }
    }

    /// Functions that have a syntax of their own.
    fn special_call(&mut self, expr: &ast::Expr, env: Env) -> Result<Value> {
        use ast::Expr as E;
        let (name, args) = match expr {
            E::Extract { field, expr, .. } => (
                "date_part",
                vec![Value::literal(field.to_string().trim_matches('\'')), self.expr(expr, env)?],
            ),
            E::Position { expr, r#in } => ("position", self.exprs([expr.as_ref(), r#in], env)?),
            E::Substring { expr, substring_from, substring_for, .. } => {
                let start =
                    substring_from.as_ref().map_or(Ok(Value::literal(1)), |start| self.expr(start, env))?;
                let mut args = vec![self.expr(expr, env)?, start];
                args.extend(self.exprs(substring_for.as_deref(), env)?);
                ("substring", args)
            }
            E::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let args = trim_what
                    .as_deref()
                    .into_iter()
                    .chain([expr.as_ref()])
                    .chain(trim_characters.iter().flatten());
                (name, self.exprs(args, env)?)
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let args =
                    [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(AsRef::as_ref);
                ("overlay", self.exprs(args, env)?)
            }
            E::AtTimeZone { timestamp, time_zone } => {
                ("at_time_zone", self.exprs([timestamp.as_ref(), time_zone], env)?)
            }
            E::Array(array) => ("array", self.exprs(&array.elem, env)?),
            E::Map(map) => {
                ("map", self.exprs(map.entries.iter().flat_map(|e| [e.key.as_ref(), &e.value]), env)?)
            }
            E::Dictionary(fields) => {
                let pairs = fields
                    .iter()
                    .map(|f| Ok([Value::literal(f.key.value.as_str()), self.expr(&f.value, env)?]));
                ("named_struct", pairs.collect::<Result<Vec<_>>>()?.concat())
            }
            E::Struct { values, fields } if fields.is_empty() => {
                ("named_struct", self.struct_fields(values, env)?)
            }
            E::Tuple(values) => ("named_struct", self.struct_fields(values, env)?),
            E::Lambda(_) => {
                return Err(Error::invalid(
                    "a lambda can only be an argument of a function such as transform",
                )
                .with_hint("to read JSON, use get_json_object"));
            }
            E::Collate { .. } => return Err(Error::unsupported("COLLATE is not supported")),
            other => return Err(Error::unsupported(format!("the expression {other} is not supported"))),
        };
        self.call(name, args)
    }

    fn struct_fields(&mut self, values: &[ast::Expr], env: Env) -> Result<Vec<Value>> {
        let mut args = Vec::new();
        for (position, value) in values.iter().enumerate() {
            let (name, value) = match value {
                ast::Expr::Named { expr, name } => (Some(name.value.as_str()), expr.as_ref()),
                ast::Expr::Cast { .. } => (None, value),
                _ => (naming::column_name(value), value),
            };
            let name = name.map_or_else(|| format!("col{}", position + 1), str::to_owned);
            args.extend([Value::literal(name.as_str()), self.expr(value, env)?]);
        }
        Ok(args)
    }

    fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr, env: Env) -> Result<Value> {
        // The sign is part of the literal, or the least INT would be a BIGINT.
        if let (UnaryOperator::Minus, ast::Expr::Value(value)) = (op, operand)
            && let ast::Value::Number(digits, long) = &value.value
            && !digits.starts_with('-')
        {
            return literal::number(&format!("-{digits}{}", if *long { "L" } else { "" }));
        }
        let value = self.expr(operand, env)?;
        match op {
            UnaryOperator::Not | UnaryOperator::BangNot => not(value, true),
            UnaryOperator::Minus => operators::negate(value),
            UnaryOperator::Plus if is_interval(&value.ty) => Ok(value),
            UnaryOperator::Plus => operators::numeric(value, "+"),
            UnaryOperator::BitwiseNot => bitwise(Operator::BitwiseXor, value, Value::literal(-1_i8)),
            other => Err(Error::unsupported(format!("the operator {other} is not supported"))),
        }
    }

    fn binary(&mut self, left: Value, op: &BinaryOperator, right: Value) -> Result<Value> {
        use BinaryOperator as B;
        if let Some(op) = comparison(op) {
            return compare(op, left, right);
        }
        let matching = |op, text: Value, pattern: Value| {
            let text = text.text()?;
            Ok(Value::boolean(binary_expr(text.expr, op, pattern.cast(&text.ty)?.expr)))
        };
        let op = match op {
            B::Plus => Arithmetic::Add,
            B::Minus => Arithmetic::Subtract,
            B::Multiply => Arithmetic::Multiply,
            B::Divide => Arithmetic::Divide,
            B::Modulo => Arithmetic::Remainder,
            B::MyIntegerDivide | B::DuckIntegerDivide => Arithmetic::Quotient,
            B::BitwiseAnd => return bitwise(Operator::BitwiseAnd, left, right),
            B::BitwiseOr => return bitwise(Operator::BitwiseOr, left, right),
            B::BitwiseXor => return bitwise(Operator::BitwiseXor, left, right),
            B::PGBitwiseShiftLeft => return self.call("shiftleft", vec![left, right]),
            B::PGBitwiseShiftRight => return self.call("shiftright", vec![left, right]),
            B::StringConcat => return self.call("concat", vec![left, right]),
            B::AtArrow => return self.call("array_has_all", vec![left, right]),
            B::ArrowAt => return self.call("array_has_all", vec![right, left]),
            B::PGRegexMatch => return matching(Operator::RegexMatch, left, right),
            B::PGRegexIMatch => return matching(Operator::RegexIMatch, left, right),
            B::PGRegexNotMatch => return matching(Operator::RegexNotMatch, left, right),
            B::PGRegexNotIMatch => return matching(Operator::RegexNotIMatch, left, right),
            B::PGLikeMatch | B::PGILikeMatch | B::PGNotLikeMatch | B::PGNotILikeMatch => {
                let like =
                    operators::like(left, right, None, matches!(op, B::PGILikeMatch | B::PGNotILikeMatch))?;
                return not(like, matches!(op, B::PGNotLikeMatch | B::PGNotILikeMatch));
            }
            other => return Err(Error::unsupported(format!("the operator {other} is not supported"))),
        };
        arithmetic(op, left, right, Mode::Strict, &self.context.zone)
    }

    pub(super) fn name(&mut self, parts: &[Ident], env: Env) -> Result<Value> {
        let (value, fields) =
            self.lookup(parts, env)?.ok_or_else(|| env.scope.unknown(parts, env.aliases))?;
        fields.iter().try_fold(value, |value, name| field(value, &name.value))
    }

    pub(super) fn lookup<'p>(&self, parts: &'p [Ident], env: Env) -> Result<Option<(Value, &'p [Ident])>> {
        let Some((first, rest)) = parts.split_first() else { return Ok(None) };
        let is_named = |output: &&Output| same_name(&output.name, &first.value);
        if let Some(variable) = env.variables.iter().rfind(is_named) {
            return Ok(Some((variable.value.clone(), rest)));
        }
        let alias = || {
            let mut found = env.aliases.iter().filter(is_named);
            let Some(alias) = found.next() else { return Ok(None) };
            if found.any(|other| other.value != alias.value) {
                return Err(Error::invalid(format!("column {} is ambiguous", first.value))
                    .with_hint("several results have that name; give each its own alias"));
            }
            Ok(Some((alias.value.clone(), rest)))
        };
        if env.aliases_first
            && rest.is_empty()
            && let Some(found) = alias()?
        {
            return Ok(Some(found));
        }
        if let Some((slot, fields)) = env.scope.find(parts)? {
            return Ok(Some((slot.value(), fields)));
        }
        if let Some(found) = alias()?.filter(|(value, _)| rest.is_empty() || value.ty.is_nested()) {
            return Ok(Some(found));
        }
        for scope in self.outer.iter().rev() {
            if let Some((slot, fields)) = scope.find(parts)? {
                let field = Arc::new(Field::new(&slot.column.name, slot.ty.clone(), true));
                return Ok(Some((
                    Value::new(Expr::OuterReferenceColumn(field, slot.column.clone()), slot.ty.clone()),
                    fields,
                )));
            }
        }
        self.frame.as_ref().map_or(Ok(None), |frame| frame.find(parts, !self.outer.is_empty()))
    }

    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr], env: Env) -> Result<Value> {
        let mut value = match (root, crate::routines::qualified_call(root, chain)) {
            (_, Some((call, rest))) => {
                chain = rest;
                self.function(&call, env)?
            }
            (ast::Expr::Identifier(first), _) => {
                let mut parts = vec![first.clone()];
                while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = chain {
                    parts.push(part.clone());
                    chain = rest;
                }
                self.name(&parts, env)?
            }
            (other, _) => self.expr(other, env)?,
        };
        for step in chain {
            value = match step {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => field(value, &name.value)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    subscript(value, self.expr(index, env)?)?
                }
                AccessExpr::Subscript(_) => {
                    return Err(Error::unsupported("a range in [] is not supported")
                        .with_hint("use slice(array, start, length)"));
                }
                AccessExpr::Dot(other) => {
                    return Err(Error::invalid(format!("{other} is not the name of a field")));
                }
            };
        }
        Ok(value)
    }

    /// A whole number that is known before the query runs.
    pub(super) fn count(&mut self, expr: &ast::Expr, clause: &str) -> Result<usize> {
        let value = self.expr_beside(expr, &DataType::Int64, Env::new(&super::Scope::default()))?;
        // A statement is described with NULL for each parameter.
        if self.parameters.get(expr).is_some() && self.parameters.are_stand_ins {
            return Ok(1);
        }
        let count = value
            .ty
            .is_integer()
            .then(|| self.context.constant(value.cast(&DataType::Int64)?))
            .transpose()?;
        count.and_then(|count| Value::literal(count).as_integer()?.try_into().ok()).ok_or_else(|| {
            self.locate(
                Error::invalid(format!("{clause} needs a whole number that is not negative")),
                expr.span(),
            )
        })
    }
}

pub(super) fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn escape(written: Option<&ast::ValueWithSpan>) -> Result<Option<char>> {
    let one = |text: String| text.parse().ok();
    let parse = |value: &ast::ValueWithSpan| value.clone().into_string().and_then(one);
    written.map(|value| parse(value).ok_or_else(|| Error::invalid("ESCAPE needs one character"))).transpose()
}

/// The patterns of `LIKE`, `LIKE ANY (…)` or `LIKE ALL (…)`, and how their tests combine.
fn patterns(pattern: &ast::Expr, any: bool) -> (Operator, Vec<&ast::Expr>) {
    match pattern {
        ast::Expr::Tuple(all) if any => (Operator::Or, all.iter().collect()),
        ast::Expr::Function(call) => {
            match (call.name.to_string().to_lowercase().as_str(), super::call::plain_args(call)) {
                ("all", Ok(all)) => (Operator::And, all),
                ("some", Ok(all)) => (Operator::Or, all),
                _ => (Operator::And, vec![pattern]),
            }
        }
        _ => (Operator::And, vec![pattern]),
    }
}

fn unwrapped(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}
