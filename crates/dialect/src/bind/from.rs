//! The tables of a `FROM` clause.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{self, Ident, Spanned, TableAlias, TableFactor};
use vatn_base::{Error, Result, same_name};

use super::call::unnamed;
use super::generator::{is_generator, rename};
use super::scope::{Env, Output, Rel, Scope, Slot, Visibility};
use super::subquery::is_correlated;
use super::{Binder, HIDDEN, build, project, refuse};
use crate::error::Ours;
use crate::functions::positions;
use crate::relations::{Relation, parts};
use crate::types::{CALENDAR, canonical, is_interval};
use crate::value::Value;

/// One row of no columns.
pub(super) fn nothing() -> Result<Rel> {
    Ok(Rel { plan: LogicalPlanBuilder::empty(true).build().ours()?, scope: Scope::default() })
}

/// A generator in the place of a table.
pub(super) struct TableGenerator<'f> {
    name: String,
    args: Vec<&'f ast::Expr>,
    alias: Option<&'f TableAlias>,
    ordinality: bool,
}

impl<'f> TableGenerator<'f> {
    pub fn of(factor: &'f TableFactor) -> Result<Option<Self>> {
        let (name, args, alias, ordinality) = match factor {
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. } => {
                refuse(&[(*with_offset, "WITH OFFSET")])?;
                let args = array_exprs.iter().collect();
                return Ok(Some(Self {
                    name: "unnest".to_owned(),
                    args,
                    alias: alias.as_ref(),
                    ordinality: *with_ordinality,
                }));
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (name, args, alias, with_ordinality)
            }
            TableFactor::Table { name, args: Some(args), alias, with_ordinality, sample: None, .. } => {
                (name, &args.args, alias, with_ordinality)
            }
            _ => return Ok(None),
        };
        let name = parts(name).join(".").to_lowercase();
        if !is_generator(&name) {
            return Ok(None);
        }
        Ok(Some(Self { name, args: unnamed(args)?, alias: alias.as_ref(), ordinality: *ordinality }))
    }
}

impl Binder<'_> {
    #[recursive::recursive]
    pub(super) fn factor(&mut self, factor: &TableFactor) -> Result<Rel> {
        self.any_factor(factor)
            .map_err(|error| if self.located { error } else { self.locate(error, factor.span()) })
    }

    fn any_factor(&mut self, factor: &TableFactor) -> Result<Rel> {
        if let Some(generator) = TableGenerator::of(factor)? {
            return self.table_generator(nothing()?, generator, false);
        }
        if let Some((rel, alias)) = self.routine_factor(factor, &Scope::default())? {
            return self.derived(rel, Some(&alias));
        }
        let (rel, alias) = match factor {
            TableFactor::Table {
                alias,
                with_hints,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => {
                refuse(&[
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (json_path.is_some(), "a JSON path after a table"),
                    (sample.is_some(), "TABLESAMPLE"),
                ])?;
                return self.named(factor, alias.as_ref());
            }
            TableFactor::Function { alias, with_ordinality, .. } => {
                refuse(&[(*with_ordinality, "WITH ORDINALITY")])?;
                return self.named(factor, alias.as_ref());
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                refuse(&[(sample.is_some(), "TABLESAMPLE")])?;
                (self.query(subquery)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(None, table_with_joins);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let rel = self.joins(None, table_with_joins)?;
                (Rel::projected(rel.plan.clone(), rel.outputs())?, alias)
            }
            TableFactor::Pivot { alias, .. } => (self.pivot(factor)?, alias),
            TableFactor::Unpivot { alias, .. } => (self.unpivot(factor)?, alias),
            other => return Err(Error::unsupported(format!("{other} is not supported in FROM"))),
        };
        self.derived(rel, alias.as_ref())
    }

    /// The result of a query as a table.
    pub(super) fn derived(&mut self, rel: Rel, alias: Option<&TableAlias>) -> Result<Rel> {
        let rel = self.aliased(rel, alias.map_or("__query", |alias| &alias.name.value))?;
        with_alias(rel, alias)
    }

    /// Puts the columns of a query under a table name that the plan has nowhere else.
    pub(super) fn aliased(&mut self, rel: Rel, name: &str) -> Result<Rel> {
        // DataFusion cannot lift a correlation through an alias, so there the columns get new names.
        if is_correlated(&rel.plan) && !matches!(rel.plan, LogicalPlan::Subquery(_)) {
            let mut slots = rel.scope.slots;
            let renamed = slots.iter_mut().map(|slot| {
                let column = Column::from_name(self.fresh(&format!("__{}", slot.name)));
                Expr::Column(std::mem::replace(&mut slot.column, column)).alias(&slot.column.name)
            });
            return Ok(Rel { plan: project(rel.plan, renamed.collect())?, scope: Scope { slots } });
        }
        let plan = build(LogicalPlanBuilder::from(rel.plan).alias(TableReference::bare(self.fresh(name))))?;
        let slots = rel
            .scope
            .slots
            .into_iter()
            .zip(plan.schema().columns())
            .map(|(slot, column)| Slot { column, ..slot });
        Ok(Rel { scope: Scope { slots: slots.collect() }, plan })
    }

    fn named(&mut self, factor: &TableFactor, alias: Option<&TableAlias>) -> Result<Rel> {
        let relation = Relation::of(factor)?.ok_or_else(|| Error::internal("a table has no name"))?;
        let table = match &relation {
            Relation::Table { name, .. } => name.clone(),
            Relation::Function { name, .. } => vec![name.clone()],
        };
        let last = table.last().map_or("", String::as_str);
        let cte = self.ctes.iter_mut().rfind(|cte| table.len() == 1 && same_name(&cte.name, last));
        let source = self.sources.iter().find(|(known, _)| *known == relation);
        let mut rel = match (&relation, cte, source) {
            (Relation::Table { at, .. }, Some(cte), _) => {
                refuse(&[(at.is_some(), "time travel on a WITH query")])?;
                cte.used = true;
                let rel = cte.rel.clone();
                self.aliased(rel, alias.map_or(last, |alias| &alias.name.value))?
            }
            (.., Some((_, provider))) => self.scan(last, Arc::clone(provider))?,
            (Relation::Function { name, args }, ..) => self.series(name, args)?,
            _ => return Err(Error::not_found(format!("table {} does not exist", table.join(".")))),
        };
        rel.scope.slots.iter_mut().for_each(|slot| slot.table.clone_from(&table));
        with_alias(rel, alias)
    }

    fn scan(&mut self, name: &str, provider: Arc<dyn TableProvider>) -> Result<Rel> {
        let schema = provider.schema();
        let plan = build(LogicalPlanBuilder::scan(
            TableReference::bare(self.fresh(name)),
            provider_as_source(provider),
            None,
        ))?;
        let mut rel = Rel::positional(plan, schema.fields().iter().map(|field| field.name().as_str()));
        if rel.scope.slots.iter().any(|slot| canonical(&slot.ty, &self.context.zone) != slot.ty) {
            let converted = rel.scope.slots.iter().map(|slot| {
                Ok(Output {
                    name: slot.name.clone(),
                    value: slot.value().cast(&canonical(&slot.ty, &self.context.zone))?,
                })
            });
            rel = self.aliased(Rel::projected(rel.plan.clone(), converted.collect::<Result<_>>()?)?, name)?;
        }
        for (slot, field) in rel.scope.slots.iter_mut().zip(schema.fields()) {
            if field.metadata().get(HIDDEN).is_some_and(|flag| flag == "true") {
                slot.visibility = Visibility::Hidden;
            }
        }
        Ok(rel)
    }

    /// A table function of DataFusion's, such as `range`.
    fn series(&mut self, name: &str, args: &[crate::Argument]) -> Result<Rel> {
        let state = self.context.state;
        let function = state.table_functions().get(name).ok_or_else(|| {
            let known = [
                "read_csv",
                "read_json",
                "read_parquet",
                "iceberg_scan",
                "explode",
                "range",
                "generate_series",
            ];
            Error::not_found(format!("table function {name} does not exist")).suggest(name, known)
        })?;
        refuse(&[(args.iter().any(|arg| arg.name.is_some()), &format!("a named argument of {name}"))])?;
        let mut constants = Vec::new();
        for value in self.exprs(args.iter().map(|arg| &arg.value), Env::new(&Scope::default()))? {
            use arrow::datatypes::{DataType, TimeUnit};
            let ty = match &value.ty {
                ty if ty.is_integer() => DataType::Int64,
                ty if is_interval(ty) => CALENDAR,
                DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
                other => other.clone(),
            };
            constants.push(Expr::Literal(self.context.constant(value.cast(&ty)?)?, None));
        }
        let provider =
            function.create_table_provider_with_args(TableFunctionArgs::new(&constants, state)).ours()?;
        let mut rel = self.scan(name, provider)?;
        // Spark calls the column `id`, and DataFusion `value`.
        if let ("range", [slot]) = (name, rel.scope.slots.as_mut_slice()) {
            let value = Slot { visibility: Visibility::Hidden, ..slot.clone() };
            "id".clone_into(&mut slot.name);
            rel.scope.slots.push(value);
        }
        Ok(rel)
    }

    pub(super) fn table_generator(
        &mut self,
        left: Rel,
        generator: TableGenerator,
        outer: bool,
    ) -> Result<Rel> {
        let TableGenerator { name, args, alias, ordinality } = generator;
        let args = self.exprs(args, Env::new(&left.scope))?;
        let first = args.first().cloned();
        let mut columns = self.generator(&name, args, outer)?;
        if let (true, Some(array)) = (ordinality, first) {
            let position = self.generator("explode", vec![positions(array)], outer)?.remove(0).value;
            let value: Value = self.defined("$1 + 1L", &[position], &Default::default())?;
            columns.push(Output { name: "ordinality".to_owned(), value });
        }
        let table = alias.map_or(name.clone(), |alias| alias.name.value.clone());
        let mut names = column_names(alias);
        if let ("unnest", [_], [], Some(alias)) = (name.as_str(), columns.as_slice(), names.as_slice(), alias)
        {
            names.push(alias.name.clone());
        }
        self.lateral(left, columns, vec![table], &names)
    }
}

pub(super) fn column_names(alias: Option<&TableAlias>) -> Vec<Ident> {
    alias.iter().flat_map(|alias| &alias.columns).map(|column| column.name.clone()).collect()
}

pub(super) fn with_alias(mut rel: Rel, alias: Option<&TableAlias>) -> Result<Rel> {
    let Some(alias) = alias else { return Ok(rel) };
    let mut outputs = rel.outputs();
    rename(&mut outputs, &column_names(Some(alias)))?;
    let shown = rel.scope.slots.iter_mut().filter(|slot| slot.visibility == Visibility::Shown);
    shown.zip(outputs).for_each(|(slot, output)| slot.name = output.name);
    rel.scope.slots.iter_mut().for_each(|slot| slot.table = vec![alias.name.value.clone()]);
    Ok(rel)
}
