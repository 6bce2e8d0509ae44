//! `GROUP BY` and aggregation.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, Spanned};
use vatn_base::{Error, Result};

use super::scope::{Env, Output, Scope};
use super::window::with_computed;
use super::{Binder, build, extend};
use crate::error::Ours;

const MAX_SETS: usize = 4096;

/// The distinct keys of a `GROUP BY`, and the sets of them by which it groups.
#[derive(Default)]
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    sets: Vec<Vec<usize>>,
    /// Set by `GROUP BY ()` too.
    pub is_written: bool,
}

impl Binder<'_> {
    pub(super) fn grouping(
        &mut self,
        clause: &GroupByExpr,
        outputs: &[Output],
        env: Env,
    ) -> Result<Grouping> {
        let mut grouping = Grouping { sets: vec![Vec::new()], ..Grouping::default() };
        let modifiers = match clause {
            GroupByExpr::All(modifiers) => {
                let plain = outputs
                    .iter()
                    .map(|output| &output.value.expr)
                    .filter(|e| !aggregates(e) && !has_window(e));
                grouping.sets = vec![plain.map(|key| grouping.add(key.clone())).collect()];
                modifiers
            }
            GroupByExpr::Expressions(elements, modifiers) => {
                for element in elements {
                    let choices = self.grouping_sets(element, &mut grouping, outputs, env)?;
                    bounded(grouping.sets.len() * choices.len())?;
                    let both = grouping
                        .sets
                        .iter()
                        .flat_map(|set| choices.iter().map(move |more| [&set[..], more].concat()));
                    grouping.sets = both.collect();
                    grouping.is_written = true;
                }
                modifiers
            }
        };
        for modifier in modifiers {
            let each: Vec<_> = (0..grouping.keys.len()).map(|key| vec![key]).collect();
            grouping.sets = match modifier {
                GroupByWithModifier::Rollup => rollup(&each),
                GroupByWithModifier::Cube => cube(&each)?,
                GroupByWithModifier::GroupingSets(sets) => {
                    self.grouping_sets(sets, &mut grouping, outputs, env)?
                }
                GroupByWithModifier::Totals => {
                    return Err(Error::unsupported("WITH TOTALS is not supported"));
                }
            };
        }
        grouping.is_written |= !grouping.keys.is_empty();
        Ok(grouping)
    }

    fn grouping_sets(
        &mut self,
        element: &ast::Expr,
        grouping: &mut Grouping,
        outputs: &[Output],
        env: Env,
    ) -> Result<Vec<Vec<usize>>> {
        let mut set = |keys: &[ast::Expr]| -> Result<Vec<usize>> {
            let mut positions = Vec::new();
            for key in keys {
                let expr = self.result_or_expr(key, outputs, env, "GROUP BY")?.expr;
                forbid(&expr, "GROUP BY").map_err(|error| self.locate(error, key.span()))?;
                positions.push(grouping.add(expr));
            }
            Ok(positions)
        };
        let mut sets =
            |lists: &[Vec<ast::Expr>]| lists.iter().map(|keys| set(keys)).collect::<Result<Vec<_>>>();
        match element {
            ast::Expr::Rollup(lists) => Ok(rollup(&sets(lists)?)),
            ast::Expr::Cube(lists) => cube(&sets(lists)?),
            ast::Expr::GroupingSets(lists) => sets(lists),
            ast::Expr::Tuple(keys) => sets(std::slice::from_ref(keys)),
            key => sets(&[vec![key.clone()]]),
        }
    }

    /// Aggregates `plan` if anything asks for it, and makes `users` read the results.
    pub(super) fn aggregate(
        &mut self,
        plan: LogicalPlan,
        scope: &Scope,
        grouping: Grouping,
        users: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        for expr in users.iter_mut() {
            fill_grouping_id(expr, &grouping.keys)?;
        }
        let calls = find_aggregate_exprs(users.iter().map(|expr| &**expr));
        if calls.is_empty() && !grouping.is_written {
            return Ok(plan);
        }
        // Keys are computed first, so that the aggregation sees plain columns.
        let (mut keys, mut computed) = (Vec::new(), Vec::new());
        for key in grouping.keys {
            let column = key.try_as_col().cloned().unwrap_or_else(|| {
                let name = self.fresh("__key");
                computed.push(key.clone().alias(&name));
                Column::from_name(name)
            });
            keys.push((key, column));
        }
        let plan = self.generators(plan, &mut computed.iter_mut().collect::<Vec<_>>())?;
        let plan = extend(plan, computed)?;
        let key = |position: &usize| Expr::Column(keys[*position].1.clone());
        let group_by: Vec<Expr> = match grouping.sets.as_slice() {
            [_] | [] => keys.iter().map(|(_, column)| Expr::Column(column.clone())).collect(),
            sets => {
                let set =
                    |set: &Vec<usize>| (0..keys.len()).filter(|k| set.contains(k)).map(|k| key(&k)).collect();
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(set).collect()))]
            }
        };
        let (mut names, mut sorted) = (HashSet::new(), Vec::new());
        let (mut aggregates, mut results) = (Vec::new(), Vec::new());
        for call in calls {
            refuse_nested(&call, false)?;
            let mut planned = call.clone();
            if matches!(&call, Expr::AggregateFunction(call) if call.func.name() == "grouping") {
                replace(&mut planned, &keys)?;
            }
            if let Expr::AggregateFunction(call) = &call
                && !call.params.order_by.is_empty()
            {
                // Only a key with an operator needs it. Any other is left for `FILTER` to guard.
                for key in &call.params.order_by {
                    if contains(&key.expr, |expr| matches!(expr, Expr::BinaryExpr(_))) {
                        self.compute_first(&mut key.expr.clone(), &mut sorted);
                    }
                }
                // With `DISTINCT`, an argument must stay the same as its key.
                replace(&mut planned, &sorted)?;
            }
            let mut name = planned.schema_name().to_string();
            if !names.insert(name.clone()) {
                name = self.fresh("__aggregate");
                planned = planned.alias(&name);
            }
            aggregates.push(planned);
            results.push((call, Column::from_name(name)));
        }
        if group_by.is_empty() && aggregates.is_empty() {
            aggregates.push(self.call("count", Vec::new())?.expr);
        }
        let plan = with_computed(plan, sorted)?;
        let plan = build(LogicalPlanBuilder::from(plan).aggregate(group_by, aggregates))?;
        // A constant also serves as an argument of functions, where it must stay one.
        results.extend(
            keys.into_iter().filter(|(key, _)| key.as_literal().is_none() || grouping.sets.len() > 1),
        );
        for expr in users {
            replace(expr, &results)?;
            if let Some(column) =
                expr.column_refs().into_iter().filter(|c| !plan.schema().has_column(c)).min()
            {
                let name = scope
                    .slots
                    .iter()
                    .find(|slot| slot.column == *column)
                    .map_or(&column.name, |slot| &slot.name);
                return Err(Error::invalid(format!(
                    "column {name} is neither in GROUP BY nor inside an aggregate"
                ))
                .with_hint(format!("group by it, or write any_value({name})")));
            }
        }
        Ok(plan)
    }
}

impl Grouping {
    fn add(&mut self, key: Expr) -> usize {
        self.keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

fn rollup(groups: &[Vec<usize>]) -> Vec<Vec<usize>> {
    (0..=groups.len()).rev().map(|length| groups[..length].concat()).collect()
}

fn cube(groups: &[Vec<usize>]) -> Result<Vec<Vec<usize>>> {
    let count = bounded(1 << groups.len().min(30))?;
    let set = |left_out: usize| {
        groups
            .iter()
            .enumerate()
            .filter(|(bit, _)| left_out >> bit & 1 == 0)
            .flat_map(|(_, keys)| keys.clone())
            .collect()
    };
    Ok((0..count).map(set).collect())
}

fn bounded(sets: usize) -> Result<usize> {
    if sets > MAX_SETS {
        return Err(Error::limit(format!("GROUP BY makes more than {MAX_SETS} grouping sets")));
    }
    Ok(sets)
}

/// `grouping_id()` without arguments is about every key.
fn fill_grouping_id(expr: &mut Expr, keys: &[Expr]) -> Result<()> {
    let fill = |expr| match expr {
        Expr::AggregateFunction(mut call)
            if call.func.name() == "grouping" && call.params.args.is_empty() =>
        {
            call.params.args = keys.to_vec();
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    *expr = std::mem::take(expr).transform_up(fill).data().ours()?;
    Ok(())
}

/// Swaps each outermost part of `expr` that has already been computed for its column.
pub(super) fn replace(expr: &mut Expr, computed: &[(Expr, Column)]) -> Result<()> {
    if computed.is_empty() {
        return Ok(());
    }
    let swap = |expr: Expr| {
        Ok(match computed.iter().find(|(known, _)| *known == expr) {
            Some((_, column)) => {
                Transformed::new(Expr::Column(column.clone()), true, TreeNodeRecursion::Jump)
            }
            None => Transformed::no(expr),
        })
    };
    *expr = std::mem::take(expr).transform_down(swap).data().ours()?;
    Ok(())
}

fn contains(expr: &Expr, test: fn(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(test(expr))).unwrap_or(false)
}

pub(super) fn aggregates(expr: &Expr) -> bool {
    contains(expr, |expr| matches!(expr, Expr::AggregateFunction(_)))
}

fn has_window(expr: &Expr) -> bool {
    contains(expr, |expr| matches!(expr, Expr::WindowFunction(_)))
}

/// Fails if `expr` needs more than one row, which `clause` does not allow.
pub(super) fn forbid(expr: &Expr, clause: &str) -> Result<()> {
    let (what, hint) = if has_window(expr) {
        ("a window function", "filter on it with QUALIFY, or compute it in a subquery")
    } else if aggregates(expr) {
        ("an aggregate", "filter on it with HAVING, or compute it in a subquery")
    } else if clause != "GROUP BY" && contains(expr, |expr| matches!(expr, Expr::Unnest(_))) {
        ("a generator such as explode", "use LATERAL VIEW")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{clause} cannot contain {what}")).with_hint(hint))
}

pub(super) fn refuse_nested(call: &Expr, is_window: bool) -> Result<()> {
    let mut result = Ok(());
    let clause = if is_window { "a window function" } else { "an aggregate" };
    let check = |child: &Expr| {
        result = result.clone().and_then(|()| forbid(child, clause));
        Ok(TreeNodeRecursion::Continue)
    };
    call.apply_children(check).ours()?;
    result.map_err(|error| error.with_hint("compute the inner one in a subquery"))
}
