//! Functions that turn one row into many, such as `explode`.
//!
//! Each column of a generator is an `Unnest` of an array. Those of one call unnest side by side.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{self, Ident};
use vatn_base::{Error, Result};

use super::call::{function_name, plain_args};
use super::grouping::replace;
use super::scope::{Env, Output, Rel, Slot};
use super::{Binder, build, extend};
use crate::error::Ours;
use crate::functions::{field, positions};
use crate::types::{element_of, type_name};
use crate::value::Value;

pub(crate) fn is_generator(name: &str) -> bool {
    matches!(
        name.trim_end_matches("_outer"),
        "explode" | "posexplode" | "inline" | "unnest" | "stack" | "json_tuple"
    )
}

impl Binder<'_> {
    /// The columns that the generator `name` gives.
    pub(super) fn generator(&mut self, name: &str, args: Vec<Value>, outer: bool) -> Result<Vec<Output>> {
        let outer = outer || name.ends_with("_outer");
        let each = |name: &str, array: Value| match element_of(&array.ty) {
            Some(element) => {
                let ty = element.data_type().clone();
                Ok(Output {
                    name: name.to_owned(),
                    value: Value::new(Expr::Unnest(Unnest { expr: Box::new(array.expr), outer }), ty),
                })
            }
            None => Err(Error::invalid(format!(
                "only an ARRAY or a MAP can be exploded, not {}",
                type_name(&array.ty)
            ))),
        };
        let mut columns = Vec::new();
        match (name.trim_end_matches("_outer"), args.as_slice()) {
            (kind @ ("explode" | "posexplode"), [collection]) => {
                let arrays = match collection.ty {
                    DataType::Map(..) => vec![
                        ("key", self.call("map_keys", args.clone())?),
                        ("value", self.call("map_values", args.clone())?),
                    ],
                    _ => vec![("col", collection.clone())],
                };
                let numbers = (kind == "posexplode").then(|| ("pos", positions(arrays[0].1.clone())));
                for (name, array) in numbers.into_iter().chain(arrays) {
                    columns.push(each(name, array)?);
                }
            }
            ("inline", [array]) => columns = fields_of(each("col", array.clone())?.value)?,
            ("unnest", [value]) if matches!(value.ty, DataType::Struct(_)) => {
                columns = fields_of(value.clone())?
            }
            ("unnest", [_, ..]) => {
                columns = args.iter().map(|array| each("col", array.clone())).collect::<Result<_>>()?
            }
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => {
                for (position, key) in keys.iter().enumerate() {
                    let value = self.defined(
                        "get_json_object($1, '$[''' || $2 || ''']')",
                        &[json.clone(), key.clone()],
                        &Default::default(),
                    )?;
                    columns.push(Output { name: format!("c{position}"), value });
                }
            }
            ("stack", [rows, values @ ..]) if !values.is_empty() => {
                let rows = rows
                    .as_integer()
                    .and_then(|rows| usize::try_from(rows).ok())
                    .filter(|rows| (1..=10_000).contains(rows));
                let rows = rows.ok_or_else(|| {
                    Error::invalid("stack needs a constant number of rows, from 1 to 10000")
                })?;
                let (width, null) = (values.len().div_ceil(rows), Value::null(&DataType::Null)?);
                for column in 0..width {
                    let cells =
                        (0..rows).map(|row| values.get(row * width + column).unwrap_or(&null).clone());
                    columns.push(each(&format!("col{column}"), self.call("array", cells.collect())?)?);
                }
            }
            _ => return Err(Error::invalid(format!("{name} cannot take {} arguments", args.len()))),
        }
        Ok(columns)
    }

    /// The columns of `expr`, if it is a call of a generator.
    pub(super) fn generated(
        &mut self,
        expr: &ast::Expr,
        outer: bool,
        env: Env,
    ) -> Result<Option<Vec<Output>>> {
        let ast::Expr::Function(call) = expr else { return Ok(None) };
        let name = function_name(call);
        if !is_generator(&name) || call.over.is_some() || call.filter.is_some() {
            return Ok(None);
        }
        let args = self.exprs(plain_args(call)?, env)?;
        self.generator(&name, args, outer)
            .map(Some)
            .map_err(|error| self.locate(error, ast::Spanned::span(expr)))
    }

    pub(super) fn single_generator(&mut self, call: &ast::Function, env: Env) -> Result<Value> {
        let (name, args) = (function_name(call), self.exprs(plain_args(call)?, env)?);
        match <[Output; 1]>::try_from(self.generator(&name, args, false)?) {
            Ok([only]) => Ok(only.value),
            Err(_) => Err(Error::invalid(format!(
                "{name} gives several columns, so it cannot be inside an expression"
            ))),
        }
    }

    /// Unnests what `users` ask for, innermost first, and makes them read the results.
    pub(super) fn generators(
        &mut self,
        mut plan: LogicalPlan,
        users: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        loop {
            let mut found: Vec<Unnest> = Vec::new();
            for expr in users.iter() {
                let collect = |expr: &Expr| {
                    if let Expr::Unnest(unnest) = expr
                        && !unnest.expr.exists(|inner| Ok(matches!(inner, Expr::Unnest(_))))?
                        && !found.contains(unnest)
                    {
                        found.push(unnest.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                };
                expr.apply(collect).ours()?;
            }
            let Some(outer) = found.first().map(|unnest| unnest.outer) else { return Ok(plan) };
            found.retain(|unnest| unnest.outer == outer);
            let columns: Vec<Column> =
                found.iter().map(|_| Column::from_name(self.fresh("__item"))).collect();
            let arrays =
                found.iter().zip(&columns).map(|(unnest, column)| unnest.expr.clone().alias(&column.name));
            let nulls = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
            let options = UnnestOptions::new().with_null_handling(nulls);
            plan = build(
                LogicalPlanBuilder::from(extend(plan, arrays.collect())?)
                    .unnest_columns_with_options(columns.clone(), options),
            )?;
            let results: Vec<_> = found.into_iter().map(Expr::Unnest).zip(columns).collect();
            users.iter_mut().try_for_each(|expr| replace(expr, &results))?;
        }
    }

    /// Adds the columns of a generator to each row of `left`, under the name `table`.
    pub(super) fn lateral(
        &mut self,
        left: Rel,
        mut columns: Vec<Output>,
        table: Vec<String>,
        names: &[Ident],
    ) -> Result<Rel> {
        rename(&mut columns, names)?;
        let Rel { plan, mut scope } = left;
        let plan =
            self.generators(plan, &mut columns.iter_mut().map(|c| &mut c.value.expr).collect::<Vec<_>>())?;
        let mut computed = Vec::new();
        for Output { name, value } in columns {
            let column = value.expr.try_as_col().cloned().unwrap_or_else(|| {
                let column = Column::from_name(self.fresh("__item"));
                computed.push(value.expr.clone().alias(&column.name));
                column
            });
            scope.slots.push(Slot { table: table.clone(), ..Slot::new(&name, column, value.ty) });
        }
        Ok(Rel { plan: extend(plan, computed)?, scope })
    }
}

pub(super) fn fields_of(value: Value) -> Result<Vec<Output>> {
    let DataType::Struct(fields) = &value.ty else {
        return Err(Error::invalid(format!("only a STRUCT has fields, not {}", type_name(&value.ty))));
    };
    fields
        .iter()
        .map(|f| Ok(Output { name: f.name().clone(), value: field(value.clone(), f.name())? }))
        .collect()
}

/// Gives `columns` the `names`, if there are any.
pub(super) fn rename(columns: &mut [Output], names: &[Ident]) -> Result<()> {
    if !names.is_empty() && names.len() != columns.len() {
        return Err(Error::invalid(format!("{} names are given for {} columns", names.len(), columns.len())));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.value));
    Ok(())
}
