//! One `SELECT`, from its tables to its order.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, GroupByExpr, Ident, OrderByKind, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, WildcardAdditionalOptions,
};
use vatn_base::{Error, Result, same_name};

use super::from::nothing;
use super::generator::{fields_of, rename};
use super::grouping::{aggregates, forbid, replace};
use super::naming::output_name;
use super::scope::{Env, Output, Rel, Slot, Visibility};
use super::window::SortKey;
use super::{Binder, build, project, refuse};
use crate::operators::{condition, ordered};
use crate::relations::parts;
use crate::value::Value;

/// The clauses of a `SELECT` that follow `WHERE` in meaning.
#[derive(Clone, Copy, Default)]
pub(super) struct Clauses<'q> {
    pub items: &'q [SelectItem],
    pub distinct: Option<&'q Distinct>,
    pub group_by: Option<&'q GroupByExpr>,
    pub having: Option<&'q ast::Expr>,
    pub qualify: Option<&'q ast::Expr>,
    pub windows: &'q [ast::NamedWindowDefinition],
    pub order_by: Option<&'q OrderByKind>,
}

pub(super) fn everything() -> SelectItem {
    SelectItem::Wildcard(WildcardAdditionalOptions::default())
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order_by: Option<&OrderByKind>) -> Result<Rel> {
        refuse(&[
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "SELECT INTO"),
            (select.exclude.is_some(), "EXCLUDE after the columns"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.value_table_mode.is_some() || select.select_modifiers.is_some(), "a modifier of SELECT"),
        ])?;
        let mut rel = None;
        for tables in &select.from {
            rel = Some(self.joins(rel, tables)?);
        }
        let mut rel = rel.map_or_else(nothing, Ok)?;
        for view in &select.lateral_views {
            let columns = self.generated(&view.lateral_view, view.outer, Env::new(&rel.scope))?;
            let columns =
                columns.ok_or_else(|| Error::invalid("LATERAL VIEW needs a generator such as explode"))?;
            let names: Vec<_> =
                view.lateral_col_alias.iter().filter(|name| !name.value.is_empty()).cloned().collect();
            rel = self.lateral(rel, columns, parts(&view.lateral_view_name), &names)?;
        }
        if let Some(test) = &select.selection {
            rel = self.filter(rel, test, "WHERE")?;
        }
        // These promise an order within partitions that nobody can see. One total order keeps the promise.
        let plain = |expr: &ast::Expr| ast::OrderByExpr {
            expr: expr.clone(),
            options: Default::default(),
            with_fill: None,
        };
        let spread = select.distribute_by.iter().chain(&select.cluster_by).map(plain);
        let local: Vec<_> = spread.chain(select.sort_by.iter().cloned()).collect();
        let local = (!local.is_empty()).then_some(OrderByKind::Expressions(local));
        let all = [everything()];
        self.shape(
            rel,
            Clauses {
                items: if select.projection.is_empty() { &all } else { &select.projection },
                distinct: select.distinct.as_ref(),
                group_by: Some(&select.group_by),
                having: select.having.as_ref(),
                qualify: select.qualify.as_ref(),
                windows: &select.named_window,
                order_by: order_by.or(local.as_ref()),
            },
        )
    }

    pub(super) fn filter(&mut self, rel: Rel, test: &ast::Expr, clause: &str) -> Result<Rel> {
        let predicate = self.predicate(test, Env::new(&rel.scope), clause)?;
        forbid(&predicate, clause).map_err(|error| self.locate(error, test.span()))?;
        Ok(Rel { plan: filtered(rel.plan, Some(predicate))?, scope: rel.scope })
    }

    /// Binds every clause in terms of the input's columns, then peels off aggregates, windows and
    /// generators in turn, each into a plan node whose results the expressions then read.
    pub(super) fn shape(&mut self, Rel { plan, scope }: Rel, clauses: Clauses) -> Result<Rel> {
        let base = Env { windows: clauses.windows, ..Env::new(&scope) };
        let mut outputs = self.outputs(clauses.items, base)?;
        let aliases = outputs.clone();
        let env = Env { aliases: &aliases, ..base };
        let mut grouping = clauses
            .group_by
            .map(|clause| self.grouping(clause, &aliases, env))
            .transpose()?
            .unwrap_or_default();
        grouping.is_written |= clauses.having.is_some();
        // In HAVING a grouping column wins over an alias, and an alias over any other column.
        let is_key = |alias: &Output| {
            scope
                .slots
                .iter()
                .any(|slot| same_name(&slot.name, &alias.name) && grouping.keys.contains(&slot.value().expr))
        };
        let unshadowed: Vec<Output> = aliases.iter().filter(|alias| !is_key(alias)).cloned().collect();
        let after = Env { aliases: &unshadowed, aliases_first: true, ..base };
        let mut having = clauses.having.map(|test| self.predicate(test, after, "HAVING")).transpose()?;
        let mut qualify =
            clauses.qualify.map(|test| condition(self.expr(test, env)?, "QUALIFY")).transpose()?;
        let env = Env { aliases_first: true, ..env };
        let mut order =
            clauses.order_by.map(|keys| self.order(keys, &aliases, env)).transpose()?.unwrap_or_default();
        let mut first_of = match clauses.distinct {
            Some(Distinct::On(keys)) => keys
                .iter()
                .map(|key| self.result_or_expr(key, &aliases, env, "DISTINCT ON"))
                .collect::<Result<_>>()?,
            _ => Vec::new(),
        };

        let mut users: Vec<&mut Expr> = outputs.iter_mut().map(|output| &mut output.value.expr).collect();
        users.extend(order.iter_mut().map(|key| &mut key.value.expr));
        users.extend(first_of.iter_mut().map(|key| &mut key.expr));
        users.extend(&mut qualify);
        users.extend(&mut having);
        let mut plan = self.aggregate(plan, &scope, grouping, &mut users)?;
        if let Some(test) = clauses.having.and_then(|_| users.pop()) {
            forbid(test, "HAVING")?;
            plan = filtered(plan, Some(test.clone()))?;
        }
        plan = self.windows(plan, &mut users)?;
        plan = filtered(plan, clauses.qualify.and_then(|_| users.pop()).map(|test| test.clone()))?;
        plan = self.generators(plan, &mut users)?;
        if !first_of.is_empty() {
            let keys = order.iter().cloned().map(SortKey::sort).collect();
            let (numbered, number) = self.numbered(plan, crate::value::exprs(first_of), keys)?;
            plan = filtered(numbered, Some(number.expr.eq(lit(1))))?;
        }
        self.finish(plan, outputs, order, clauses.distinct == Some(&Distinct::Distinct))
    }

    /// Projects, removes duplicates and sorts. A key that is no result rides along until the sort.
    fn finish(
        &mut self,
        plan: LogicalPlan,
        mut outputs: Vec<Output>,
        order: Vec<SortKey>,
        distinct: bool,
    ) -> Result<Rel> {
        let width = outputs.len();
        let mut positions = Vec::new();
        for key in &order {
            positions.push(
                outputs
                    .iter()
                    .position(|output| output.value.expr == key.value.expr)
                    .unwrap_or(outputs.len()),
            );
            if positions.last() == Some(&outputs.len()) {
                if distinct && !follows_from(&key.value.expr, &outputs[..width])? {
                    return Err(Error::invalid(
                        "with SELECT DISTINCT, ORDER BY can use only what is selected",
                    ));
                }
                outputs.push(Output { name: self.fresh("__order"), value: key.value.clone() });
            }
        }
        // Decorrelation adds columns beside these, and must not meet an alias of the same name.
        let names: Vec<String> = outputs.iter().map(|output| output.name.clone()).collect();
        if !self.outer.is_empty() {
            for output in outputs
                .iter_mut()
                .filter(|o| o.value.expr.try_as_col().is_none_or(|column| column.name != o.name))
            {
                output.name = self.fresh(&format!("__{}", output.name));
            }
        }
        let mut rel = Rel::projected(plan, outputs)?;
        rel.scope.slots.iter_mut().zip(names).for_each(|(slot, name)| slot.name = name);
        if distinct {
            rel.plan = build(LogicalPlanBuilder::from(rel.plan).distinct())?;
        }
        if !order.is_empty() {
            let keys = order
                .into_iter()
                .zip(positions)
                .map(|(key, at)| SortKey { value: ordered(rel.scope.slots[at].value()), ..key }.sort());
            let sort =
                datafusion::logical_expr::Sort { expr: keys.collect(), input: rel.plan.into(), fetch: None };
            rel.plan = LogicalPlan::Sort(sort);
        }
        if rel.scope.slots.len() == width {
            return Ok(rel);
        }
        rel.scope.slots.truncate(width);
        let results = rel.scope.slots.iter().map(|slot| slot.value().expr).collect();
        Ok(Rel { plan: project(rel.plan, results)?, scope: rel.scope })
    }

    fn order(&mut self, keys: &OrderByKind, outputs: &[Output], env: Env) -> Result<Vec<SortKey>> {
        match keys {
            OrderByKind::All(options) => Ok(outputs
                .iter()
                .map(|output| SortKey { value: output.value.clone(), options: *options })
                .collect()),
            OrderByKind::Expressions(keys) => (keys.iter())
                .map(|key| {
                    Ok(SortKey {
                        value: self.result_or_expr(&key.expr, outputs, env, "ORDER BY")?,
                        options: key.options,
                    })
                })
                .collect(),
        }
    }

    /// In `GROUP BY` and `ORDER BY`, a bare whole number is the position of a result.
    pub(super) fn result_or_expr(
        &mut self,
        expr: &ast::Expr,
        outputs: &[Output],
        env: Env,
        clause: &str,
    ) -> Result<Value> {
        if let ast::Expr::Value(literal) = expr
            && let ast::Value::Number(digits, false) = &literal.value
            && let Ok(position) = digits.parse::<usize>()
        {
            return position
                .checked_sub(1)
                .and_then(|index| outputs.get(index))
                .map(|o| o.value.clone())
                .ok_or_else(|| {
                    let message =
                        format!("{clause} {position} is not among the {} selected columns", outputs.len());
                    self.locate(Error::invalid(message), literal.span)
                });
        }
        let value = self.expr(expr, env)?;
        // `SELECT f(x) AS x … GROUP BY f(x) ORDER BY f(x)` means the result, not `f(f(x))`.
        if env.aliases_first
            && !matches!(expr, ast::Expr::Identifier(_))
            && outputs.iter().any(|o| aggregates(&o.value.expr))
        {
            let located = self.located;
            let plain = self.expr(expr, Env { aliases_first: false, ..env });
            self.located = located;
            if let Some(plain) =
                plain.ok().filter(|plain| outputs.iter().any(|output| output.value == *plain))
            {
                return Ok(plain);
            }
        }
        Ok(value)
    }

    fn outputs(&mut self, items: &[SelectItem], base: Env) -> Result<Vec<Output>> {
        let mut outputs: Vec<Output> = Vec::new();
        let mut aliases: Vec<Output> = Vec::new();
        for item in items {
            let env = Env { aliases: &aliases, ..base };
            let (expr, names) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, aliases.as_slice()),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let all = match item {
                        SelectItem::QualifiedWildcard(
                            SelectItemQualifiedWildcardKind::ObjectName(table),
                            _,
                        ) => self.star(Some(table), env),
                        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(expr), _) => {
                            fields_of(self.expr(expr, env)?)
                        }
                        _ => self.star(None, env),
                    };
                    let kept = all.and_then(|all| self.star_options(all, options, env));
                    outputs.extend(kept.map_err(|error| self.locate(error, item.span()))?);
                    continue;
                }
            };
            let mut columns = match self.generated(expr, false, env)? {
                Some(columns) => columns,
                None => {
                    let value = self.expr(expr, env)?;
                    vec![Output {
                        name: if names.is_empty() { output_name(expr) } else { String::new() },
                        value,
                    }]
                }
            };
            rename(&mut columns, names).map_err(|error| self.locate(error, item.span()))?;
            // Naming a volatile result again would draw it again.
            aliases
                .extend(columns.iter().filter(|c| !names.is_empty() && !c.value.expr.is_volatile()).cloned());
            outputs.extend(columns);
        }
        Ok(outputs)
    }

    /// The columns of `*`, `table.*` or `struct.*`.
    pub(super) fn star(&mut self, table: Option<&ast::ObjectName>, env: Env) -> Result<Vec<Output>> {
        let table: Vec<Ident> = table.map(parts).unwrap_or_default().into_iter().map(Ident::new).collect();
        let is_part = |slot: &&Slot| slot.visibility != Visibility::Hidden && slot.is_in(&table);
        let columns: Vec<Output> = env.scope.slots.iter().filter(is_part).map(Slot::output).collect();
        match (columns.is_empty(), table.last()) {
            (false, _) => Ok(columns),
            (true, None) => Err(Error::invalid("* needs a FROM clause with columns")),
            (true, Some(last)) if self.lookup(&table, env)?.is_none() => {
                let tables = env.scope.slots.iter().filter_map(|slot| slot.table.last());
                Err(Error::not_found(format!("no table here is called {last}")).suggest(&last.value, tables))
            }
            _ => fields_of(self.name(&table, env)?),
        }
    }

    fn star_options(
        &mut self,
        mut columns: Vec<Output>,
        options: &WildcardAdditionalOptions,
        env: Env,
    ) -> Result<Vec<Output>> {
        refuse(&[
            (options.opt_ilike.is_some(), "* ILIKE"),
            (options.opt_rename.is_some(), "* RENAME"),
            (options.opt_alias.is_some(), "an alias of *"),
        ])?;
        let mut dropped: Vec<String> = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![parts(name).join(".")],
            Some(ExcludeSelectItem::Multiple(names)) => {
                names.iter().map(|name| parts(name).join(".")).collect()
            }
            None => Vec::new(),
        };
        let excepted = options
            .opt_except
            .iter()
            .flat_map(|e| [&e.first_element].into_iter().chain(&e.additional_elements));
        dropped.extend(excepted.map(|name| name.value.clone()));
        let replaced = options.opt_replace.iter().flat_map(|replace| &replace.items);
        for name in dropped.iter().chain(replaced.clone().map(|item| &item.column_name.value)) {
            if !columns.iter().any(|column| same_name(&column.name, name)) {
                return Err(Error::not_found(format!("column {name} does not exist"))
                    .suggest(name, columns.iter().map(|c| &c.name)));
            }
        }
        columns.retain(|column| !dropped.iter().any(|name| same_name(name, &column.name)));
        for item in replaced {
            let value = self.expr(&item.expr, env)?;
            let named = columns.iter_mut().filter(|column| same_name(&column.name, &item.column_name.value));
            named.for_each(|column| column.value = value.clone());
        }
        Ok(columns)
    }
}

fn filtered(plan: LogicalPlan, predicate: Option<Expr>) -> Result<LogicalPlan> {
    let Some(predicate) = predicate else { return Ok(plan) };
    crate::error::Ours::ours(
        datafusion::logical_expr::Filter::try_new(predicate, plan.into()).map(LogicalPlan::Filter),
    )
}

/// Whether `key` can be computed from `outputs` alone.
fn follows_from(key: &Expr, outputs: &[Output]) -> Result<bool> {
    let result = datafusion::common::Column::from_name("");
    let known: Vec<_> = outputs.iter().map(|output| (output.value.expr.clone(), result.clone())).collect();
    let mut key = key.clone();
    replace(&mut key, &known)?;
    Ok(!key.is_volatile() && key.column_refs().iter().all(|column| **column == result))
}
