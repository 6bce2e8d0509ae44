//! From a plan's conditions to ones that can be stored, and that hold for no fewer rows.

use std::cell::OnceCell;

use arrow::datatypes::{DataType, Schema as ArrowSchema};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use vatn_engine::Lake;
use vatn_engine::examine::Examiner;
use vatn_engine::extend::predicate_of;
use vatn_table::{Comparison, Field, FieldId, Predicate, Schema, Type, Value};

use super::plan::{Planned, substituted};
use super::spell::spell;
use crate::backfill::bounds::{Bounds, Range};
use crate::backfill::scan::{Scan, Term, all_of, column_name, is_exact, term_id, with_fields};

/// A longer `IN` list is taken to hold every value.
const MOST_VALUES: usize = 1_000;
const MOST_TERMS: usize = 32;
const DAY_MICROS: i64 = 86_400_000_000;

struct Converter<'a> {
    lake: &'a Lake,
    zone: &'a str,
    /// The table's columns under their lasting names, and then the terms.
    schema: Schema,
    row: DFSchema,
    terms: Vec<Term>,
    /// Each term that is the date of a timestamp column, with that column.
    dates: Vec<(FieldId, FieldId)>,
    examiner: OnceCell<Option<Examiner>>,
}

fn named(id: FieldId) -> Expr {
    Expr::Column(Column::from_name(column_name(id)))
}

/// The one operand that a test compares with constants.
fn operand(test: &mut Expr) -> Option<&mut Expr> {
    let is_constant = |expr: &Expr| expr.as_literal().is_some();
    match test {
        Expr::Not(inner) => operand(inner),
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => Some(&mut **inner),
        Expr::BinaryExpr(binary) => match (is_constant(&binary.left), is_constant(&binary.right)) {
            (false, true) => Some(&mut *binary.left),
            (true, false) => Some(&mut *binary.right),
            _ => None,
        },
        Expr::Between(test) => (is_constant(&test.low) && is_constant(&test.high)).then_some(&mut *test.expr),
        Expr::InList(test) => test.list.iter().all(is_constant).then_some(&mut *test.expr),
        _ => None,
    }
}

impl Converter<'_> {
    /// The rows for which `expr` is true, or for a number, not zero.
    fn truth(&mut self, expr: &Expr) -> Predicate {
        match expr {
            Expr::BinaryExpr(both) if both.op == Operator::And => {
                all_of([self.truth(&both.left), self.truth(&both.right)])
            }
            Expr::BinaryExpr(either) if either.op == Operator::Or => {
                Predicate::Or(vec![self.truth(&either.left), self.truth(&either.right)])
            }
            // The dialect keeps a test that can fail from running too early with a `CASE` of small integers.
            Expr::Cast(cast) if self.is_small(expr) && self.is_small(&cast.expr) => self.truth(&cast.expr),
            Expr::Literal(ScalarValue::Int8(Some(0)) | ScalarValue::Int16(Some(0)), _) => Predicate::Never,
            Expr::Literal(ScalarValue::Int8(Some(_)) | ScalarValue::Int16(Some(_)), _) => Predicate::Always,
            Expr::Case(case) if case.expr.is_none() => {
                let mut ways = Vec::new();
                for (when, then) in &case.when_then_expr {
                    let then = self.truth(then);
                    ways.extend((then != Predicate::Never).then(|| all_of([self.truth(when), then])));
                }
                ways.extend(case.else_expr.iter().map(|otherwise| self.truth(otherwise)));
                if ways.len() == 1 { all_of(ways) } else { Predicate::Or(ways) }
            }
            Expr::InList(test) if test.list.len() > MOST_VALUES => Predicate::Unknown,
            _ if expr.get_type(&self.row).is_ok_and(|ty| ty == DataType::Boolean) => self.test(expr),
            _ => Predicate::Unknown,
        }
    }

    fn is_small(&self, expr: &Expr) -> bool {
        matches!(expr.get_type(&self.row), Ok(DataType::Boolean | DataType::Int8 | DataType::Int16))
    }

    fn translated(&self, test: Expr) -> Predicate {
        all_of([predicate_of(&[test], &self.schema, self.zone)])
    }

    /// A term that leaves the window's constant out is the same for every window, and so is worked out once.
    fn test(&mut self, test: &Expr) -> Predicate {
        let plain = self.translated(test.clone());
        if is_exact(&plain) {
            return plain;
        }
        let mut over_term = test.clone();
        if let Some(operand) = operand(&mut over_term)
            && let Some(id) = self.term(operand)
        {
            *operand = named(id);
            let compared = self.translated(over_term);
            if is_exact(&compared) {
                return compared;
            }
        }
        self.term(test).map_or(plain, |id| Predicate::Compare(id, Comparison::Eq, Value::Boolean(true)))
    }

    fn term(&mut self, expr: &Expr) -> Option<FieldId> {
        let ty = Type::from_arrow(&expr.get_type(&self.row).ok()?).ok().filter(Type::is_primitive)?;
        let examiner = self.examiner.get_or_init(|| Examiner::new(self.lake, self.zone).ok());
        let term = Term { sql: spell(expr, &self.row, examiner.as_ref()?)?, ty };
        if let Some(known) = self.terms.iter().position(|known| *known == term) {
            return Some(term_id(known));
        }
        let id = (self.terms.len() < MOST_TERMS).then(|| term_id(self.terms.len()))?;
        if let Expr::ScalarFunction(call) = expr
            && let ("to_date", [Expr::Column(column)]) = (call.name(), call.args.as_slice())
            && let Some(field) = self.schema.fields.iter().find(|field| field.name == column.name)
            && matches!(field.ty, Type::Timestamp { nanos: false, .. })
        {
            self.dates.push((id, field.id));
        }
        self.schema.fields.push(Field::optional(column_name(id), term.ty.clone()).with_id(id));
        self.terms.push(term);
        Some(id)
    }

    /// What bounds on a date say of its timestamp, in any zone. Files can be skipped by that.
    fn implied_by(&self, condition: &Predicate) -> Predicate {
        let (mut bounds, mut implied) = (Bounds::of(condition), Bounds::default());
        for (date, instant) in &self.dates {
            let Some(Range { lower, upper }) = bounds.0.remove(date) else { continue };
            let moved = |edge, days: i64| match edge {
                Some((Value::Long(day), _)) => Some((Value::Long((day + days).checked_mul(DAY_MICROS)?), 0)),
                _ => None,
            };
            implied.0.insert(*instant, Range { lower: moved(lower, -1), upper: moved(upper, 2) });
        }
        implied.predicate()
    }
}

pub(super) fn stored(planned: &Planned, lake: &Lake) -> Scan {
    let (table, zone) = (&planned.table, planned.zone.as_str());
    let read = || table.schema.fields.iter().filter(|field| planned.columns.contains(&field.name));
    let mut columns: Vec<_> = read().map(|field| field.id).collect();
    columns.sort_unstable();
    let fields: Vec<_> = read().map(|field| Field { name: column_name(field.id), ..field.clone() }).collect();
    let loose = fields.iter().filter_map(|field| Some(field.query_field(zone).ok()?.with_nullable(true)));
    let Ok(row) = DFSchema::try_from(ArrowSchema::new(loose.collect::<Vec<_>>())) else {
        return Scan::of_everything(columns);
    };
    let (schema, examiner) = (Schema { fields, ..Schema::default() }, OnceCell::new());
    let mut converter = Converter { lake, zone, schema, row, terms: Vec::new(), dates: Vec::new(), examiner };
    let mut convert = |tests: &[Expr], masks: &[(String, Expr)]| {
        let lasting = |column: &Column| {
            let is_masked = masks.iter().any(|(masked, _)| *masked == column.name);
            read().find(|field| field.name == column.name && !is_masked).map(|field| named(field.id))
        };
        let tests = tests.iter().map(|test| substituted(test.clone(), &lasting));
        all_of(tests.map(|test| test.map_or(Predicate::Unknown, |test| converter.truth(&test))))
    };
    let (mut condition, policy) = (convert(&planned.conditions, &table.masks), convert(&table.policy, &[]));
    // Else a job's conditions could ask about the rows that the policy hides, and staleness would answer.
    if !is_exact(&policy) {
        let is_time = |field: &Field| matches!(field.ty, Type::Date | Type::Timestamp { .. });
        let times = |id: FieldId| match converter.dates.iter().any(|(date, _)| *date == id) {
            true => Some(id),
            false => converter.schema.field(id).filter(|field| id.0 >= 0 && is_time(field)).map(|_| id),
        };
        condition = with_fields(&condition, &mut { times });
    }
    let also = all_of([policy, converter.implied_by(&condition)]);
    Scan { columns, condition, also, terms: converter.terms, zone: zone.to_owned() }
}
