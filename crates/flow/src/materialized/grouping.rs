//! A grouping, taken apart into totals that can be merged and the rest of the query above them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchemaRef};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, cast, lit};
use vatn_base::Result;
use vatn_table::Type;

use super::Lift;
use super::delta::over;
use super::rows::{columns_of, project, united};

/// How a total takes in those of the rows that have come and gone. `count` is the total that counts its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Merge {
    Count,
    Sum { count: usize },
    FloatSum { count: usize },
    Least,
    Greatest,
}

pub(super) struct Total {
    call: Expr,
    pub(super) merge: Merge,
    ty: DataType,
}

/// One of the query's aggregates, by the positions of totals.
enum Output {
    Total(usize),
    Average { sum: usize, count: usize },
}

pub(super) struct Grouping {
    /// The whole query, and how far below its top the grouping is.
    query: LogicalPlan,
    depth: usize,
    /// The grouping's own columns.
    schema: DFSchemaRef,
    pub(super) input: LogicalPlan,
    keys: Vec<Expr>,
    /// The first counts rows.
    pub(super) totals: Vec<Total>,
    outputs: Vec<Output>,
}

fn call(function: Arc<AggregateUDF>, argument: Expr, filter: &Option<Box<Expr>>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        function,
        vec![argument],
        false,
        filter.clone(),
        Vec::new(),
        None,
    ))
}

/// Whether a column of a table can hold the type's values, and give them back as they were.
fn is_storable(ty: &DataType, zone: &str) -> bool {
    let stored = Type::from_arrow(ty).and_then(|ty| ty.query_type(zone));
    stored.is_ok_and(|stored| vatn_dialect::assign(lit(0), &stored, "", ty).is_ok()) && !ty.is_null()
}

impl Grouping {
    /// `node` is an aggregate or a `DISTINCT` in `query`. The error names what cannot be merged.
    pub(super) fn of(query: &LogicalPlan, node: &LogicalPlan, zone: &str) -> Result<Self, String> {
        let input = node.inputs()[0].clone();
        let (keys, calls) = match node {
            LogicalPlan::Aggregate(own) => (own.group_expr.clone(), own.aggr_expr.as_slice()),
            _ => (columns_of(&input), &[][..]),
        };
        if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err("ROLLUP, CUBE or GROUPING SETS".to_owned());
        }
        let above = std::iter::successors(Some(query), |above| above.inputs().pop());
        let depth = above.take_while(|above| !std::ptr::eq(*above, node)).count();
        let (query, schema) = (query.clone(), node.schema().clone());
        let mut grouping =
            Self { query, depth, schema, input, keys, totals: Vec::new(), outputs: Vec::new() };
        grouping.total(call(count_udaf(), lit(1_i64), &None), Merge::Count, DataType::Int64);
        let types = Vec::from_iter(node.schema().fields().iter().map(|field| field.data_type()));
        let (key_types, call_types) = types.split_at(grouping.keys.len());
        for (call, ty) in calls.iter().zip(call_types) {
            let output = grouping.output(call.clone().unalias(), ty)?;
            grouping.outputs.push(output);
        }
        let extremes = grouping.totals.iter().map(|total| &total.ty);
        match key_types.iter().copied().chain(extremes).find(|ty| !is_storable(ty, zone)) {
            Some(ty) => Err(format!("a key or an aggregate of type {}", vatn_dialect::type_name(ty))),
            None => Ok(grouping),
        }
    }

    fn total(&mut self, call: Expr, merge: Merge, ty: DataType) -> usize {
        self.totals.iter().position(|known| known.call == call).unwrap_or_else(|| {
            self.totals.push(Total { call, merge, ty });
            self.totals.len() - 1
        })
    }

    fn output(&mut self, whole: Expr, ty: &DataType) -> Result<Output, String> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = &whole else {
            return Err("an aggregate that cannot be merged".to_owned());
        };
        let (name, filter) = (func.name(), &params.filter);
        let other = || format!("the aggregate {name}, which is none of sum, count, avg, min and max");
        let [argument] = params.args.as_slice() else { return Err(other()) };
        let counted = |of: &mut Self| {
            of.total(call(count_udaf(), argument.clone(), filter), Merge::Count, DataType::Int64)
        };
        Ok(match (name, ty) {
            ("min" | "max", ty) if ty.is_nested() => return Err(format!("{name} of an array or a struct")),
            ("min" | "bool_and", _) => Output::Total(self.total(whole.clone(), Merge::Least, ty.clone())),
            ("max" | "bool_or", _) => Output::Total(self.total(whole.clone(), Merge::Greatest, ty.clone())),
            ("count" | "sum" | "long_sum" | "avg", _) if params.distinct => {
                return Err(format!("{}(DISTINCT …)", name.trim_start_matches("long_")));
            }
            ("count", _) => Output::Total(counted(self)),
            ("sum", DataType::Float64) => {
                let count = counted(self);
                Output::Total(self.total(whole.clone(), Merge::FloatSum { count }, DataType::Float64))
            }
            ("sum" | "long_sum", DataType::Int64 | DataType::Decimal128(..)) => {
                let (count, scale) =
                    (counted(self), if let DataType::Decimal128(_, scale) = ty { *scale } else { 0 });
                Output::Total(self.total(
                    whole.clone(),
                    Merge::Sum { count },
                    DataType::Decimal128(38, scale),
                ))
            }
            ("avg", DataType::Float64) => {
                let count = counted(self);
                let sum = match argument {
                    // Whole numbers are summed as such, so that taking some away loses nothing.
                    Expr::Cast(own)
                        if own.expr.get_type(self.input.schema()).is_ok_and(|ty| ty.is_integer()) =>
                    {
                        let whole = cast((*own.expr).clone(), DataType::Decimal128(19, 0));
                        self.total(
                            call(sum_udaf(), whole, filter),
                            Merge::Sum { count },
                            DataType::Decimal128(38, 0),
                        )
                    }
                    _ => self.total(
                        call(sum_udaf(), argument.clone(), filter),
                        Merge::FloatSum { count },
                        DataType::Float64,
                    ),
                };
                Output::Average { sum, count }
            }
            _ => return Err(other()),
        })
    }

    pub(super) fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Whether taking a row away undoes adding it, to the last digit.
    pub(super) fn is_exact(&self) -> bool {
        self.totals.iter().all(|total| matches!(total.merge, Merge::Count | Merge::Sum { .. }))
    }

    fn columns_read(&self) -> BTreeSet<&Column> {
        self.keys
            .iter()
            .chain(self.totals.iter().map(|total| &total.call))
            .flat_map(Expr::column_refs)
            .collect()
    }

    /// Those columns of some parts of its input that it reads, and one more so that there is always one.
    pub(super) fn read(&self, parts: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
        let columns = self.columns_read().into_iter().cloned().map(Expr::Column).chain([lit(true)]);
        let columns = Vec::from_iter(columns.enumerate().map(|(at, column)| column.alias(format!("c{at}"))));
        united(parts.into_iter().map(|part| project(part, columns.clone())).collect::<Result<_>>()?)
    }

    /// The keys and totals of rows that are as [`read`](Self::read) gives them.
    pub(super) fn totals_of_read(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let named = columns_of(&rows).into_iter().zip(self.columns_read());
        let named =
            Vec::from_iter(named.map(|(value, own)| value.alias_qualified(own.relation.clone(), &own.name)));
        self.totals_of(if named.is_empty() { rows } else { project(rows, named)? })
    }

    /// The keys and totals of rows that have its input's columns.
    pub(super) fn totals_of(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let calls = self
            .totals
            .iter()
            .enumerate()
            .map(|(at, total)| total.call.clone().alias(format!("__total_{at}")));
        let plan = Aggregate::try_new(Arc::new(rows), self.keys.clone(), calls.collect()).lift()?;
        let plan = LogicalPlan::Aggregate(plan);
        let columns = columns_of(&plan).into_iter().enumerate().map(|(at, column)| {
            match at.checked_sub(self.keys.len()) {
                None => column.alias(format!("key_{at}")),
                Some(at) => cast(column, self.totals[at].ty.clone()).alias(format!("total_{at}")),
            }
        });
        project(plan, columns.collect::<Vec<_>>())
    }

    /// The view's rows for the groups whose keys and totals these are.
    pub(super) fn finish(&self, groups: LogicalPlan) -> Result<LogicalPlan> {
        let columns = columns_of(&groups);
        let (keys, totals) = columns.split_at(self.keys.len());
        let outputs = self.outputs.iter().map(|output| match *output {
            Output::Total(at) => totals[at].clone(),
            Output::Average { sum, count } => {
                cast(totals[sum].clone(), DataType::Float64) / cast(totals[count].clone(), DataType::Float64)
            }
        });
        let mut named = Vec::new();
        for (value, (qualifier, field)) in keys.iter().cloned().chain(outputs).zip(self.schema.iter()) {
            let from = value.get_type(groups.schema()).lift()?;
            let value = vatn_dialect::assign(value, &from, field.name(), field.data_type())?;
            named.push(value.alias_qualified(qualifier.cloned(), field.name()));
        }
        let above = std::iter::successors(Some(&self.query), |above| above.inputs().pop()).take(self.depth);
        Vec::from_iter(above)
            .into_iter()
            .try_rfold(project(groups, named)?, |below, node| over(node, vec![below]))
    }
}
