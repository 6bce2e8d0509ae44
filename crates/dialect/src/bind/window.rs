//! Sort keys, `OVER` clauses, and the plan nodes that compute window functions.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::utils::find_window_exprs;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use sqlparser::ast::{self, NamedWindowExpr, WindowType};
use vatn_base::{Error, Result, same_name};

use super::grouping::replace;
use super::scope::{Env, Scope};
use super::subquery::ties;
use super::{Binder, build, extend};
use crate::error::Ours;
use crate::functions::{Modifiers, Window};
use crate::operators::ordered;
use crate::types::{CALENDAR, is_interval, is_moment};
use crate::value::{Value, exprs};

#[derive(Clone, Debug)]
pub(super) struct SortKey {
    pub value: Value,
    pub options: ast::OrderByOptions,
}

impl SortKey {
    /// Nulls are the least values, unless the key says where they go.
    pub fn sort(self) -> SortExpr {
        let ascending = self.options.asc.unwrap_or(true);
        SortExpr::new(self.value.expr, ascending, self.options.nulls_first.unwrap_or(ascending))
    }
}

impl Binder<'_> {
    pub(super) fn sort_keys(&mut self, keys: &[ast::OrderByExpr], env: Env) -> Result<Vec<SortKey>> {
        keys.iter()
            .map(|key| Ok(SortKey { value: self.expr(&key.expr, env)?, options: key.options }))
            .collect()
    }

    pub(super) fn window(&mut self, over: &WindowType, env: Env) -> Result<Window> {
        let spec = match over {
            WindowType::WindowSpec(spec) => inherited(spec, env.windows)?,
            WindowType::NamedWindow(name) => named(name, env.windows)?,
        };
        let mut partition_by = exprs(self.exprs(&spec.partition_by, env)?.into_iter().map(ordered));
        partition_by.retain(|key| key.as_literal().is_none());
        let keys = self.sort_keys(&spec.order_by, env)?;
        let frame = match &spec.window_frame {
            Some(frame) => self.frame(frame, keys.first().map(|key| &key.value.ty))?,
            None => WindowFrame::new((!keys.is_empty()).then_some(false)),
        };
        let mut order_by =
            keys.into_iter().map(|key| SortKey { value: ordered(key.value), ..key }.sort()).collect();
        frame.regularize_order_bys(&mut order_by).ours()?;
        Ok(Window { partition_by, order_by, frame })
    }

    fn frame(&mut self, frame: &ast::WindowFrame, key: Option<&DataType>) -> Result<WindowFrame> {
        use ast::WindowFrameBound as B;
        let end = frame.end_bound.as_ref().unwrap_or(&B::CurrentRow);
        if frame.start_bound == B::Following(None) || *end == B::Preceding(None) {
            return Err(Error::invalid("a window frame cannot start after it ends"));
        }
        let units = WindowFrameUnits::from(frame.units);
        let mut distance = |amount: &Option<Box<ast::Expr>>| match (amount, key) {
            (None, _) => Ok(ScalarValue::UInt64(None)),
            (Some(amount), Some(key)) if units == WindowFrameUnits::Range => {
                let mut value = self.expr(amount, Env::new(&Scope::default()))?;
                if *key == DataType::Date32 && !is_interval(&value.ty) {
                    value = value.cast(&crate::types::DAYS)?;
                }
                self.context.constant(value.cast(if is_moment(key) { &CALENDAR } else { key })?)
            }
            (Some(amount), _) => Ok(ScalarValue::UInt64(Some(self.count(amount, "a window frame")? as u64))),
        };
        let mut bound = |bound: &B| match bound {
            B::CurrentRow => Ok(WindowFrameBound::CurrentRow),
            B::Preceding(amount) => distance(amount).map(WindowFrameBound::Preceding),
            B::Following(amount) => distance(amount).map(WindowFrameBound::Following),
        };
        Ok(WindowFrame::new_bounds(units, bound(&frame.start_bound)?, bound(end)?))
    }

    /// Puts a column in place of a key that an operator needs its rows sorted by, and notes it in `computed`.
    ///
    /// DataFusion fails to work out the bounds of an expression such as `f(x) > 5`, and then cannot tell that rows
    /// which it has sorted by it are so.
    pub(super) fn compute_first(&mut self, key: &mut Expr, computed: &mut Vec<(Expr, Column)>) {
        if key.try_as_col().is_some() || key.as_literal().is_some() || key.contains_outer() {
            return;
        }
        let known = computed.iter().position(|(known, _)| *known == *key).unwrap_or_else(|| {
            computed.push((key.clone(), Column::from_name(self.fresh("__sorted"))));
            computed.len() - 1
        });
        *key = Expr::Column(computed[known].1.clone());
    }

    /// Computes the window functions in `users`, and makes those read the results.
    pub(super) fn windows(&mut self, mut plan: LogicalPlan, users: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let calls = find_window_exprs(users.iter().map(|expr| &**expr));
        let ties = if calls.is_empty() { Vec::new() } else { ties(&plan)? };
        let (mut names, mut keys) = (HashSet::new(), Vec::new());
        let (mut plain, mut renamed, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for call in calls {
            super::grouping::refuse_nested(&call, true)?;
            let mut planned = call.clone();
            if let Expr::WindowFunction(window) = &mut planned {
                let params = &mut window.params;
                for tie in &ties {
                    if !params.partition_by.contains(tie) {
                        params.partition_by.push(tie.clone());
                    }
                }
                let order = params.order_by.iter_mut().map(|key| &mut key.expr);
                params
                    .partition_by
                    .iter_mut()
                    .chain(order)
                    .for_each(|key| self.compute_first(key, &mut keys));
            }
            let mut name = planned.schema_name().to_string();
            if names.insert(name.clone()) {
                plain.push(planned);
            } else {
                name = self.fresh("__window");
                renamed.push(planned.alias(&name));
            }
            results.push((call, Column::from_name(name)));
        }
        plan = with_computed(plan, keys)?;
        plan = LogicalPlanBuilder::window_plan(plan, plain).ours()?;
        for call in renamed {
            plan = build(LogicalPlanBuilder::from(plan).window([call]))?;
        }
        users.iter_mut().try_for_each(|expr| replace(expr, &results))?;
        Ok(plan)
    }

    /// Numbers the rows of each partition from 1.
    pub(super) fn numbered(
        &mut self,
        plan: LogicalPlan,
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Value)> {
        let window = Window { partition_by, order_by, frame: WindowFrame::new(Some(true)) };
        let modifiers = Modifiers { window: Some(window), ..Modifiers::default() };
        let mut number = self.context.library("row_number", Vec::new(), &modifiers)?;
        Ok((self.windows(plan, &mut [&mut number.expr])?, number))
    }
}

pub(super) fn with_computed(plan: LogicalPlan, computed: Vec<(Expr, Column)>) -> Result<LogicalPlan> {
    extend(plan, computed.into_iter().map(|(expr, column)| expr.alias(column.name)).collect::<Vec<_>>())
}

/// A definition can build only on those before it, which rules out a cycle.
fn named(name: &ast::Ident, windows: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let position =
        windows.iter().position(|window| same_name(&window.0.value, &name.value)).ok_or_else(|| {
            Error::not_found(format!("window {} is not defined", name.value))
                .suggest(&name.value, windows.iter().map(|w| &w.0.value))
        })?;
    match &windows[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &windows[..position]),
        NamedWindowExpr::WindowSpec(spec) => inherited(spec, &windows[..position]),
    }
}

fn inherited(spec: &ast::WindowSpec, windows: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
    let mut base = named(name, windows)?;
    if !spec.partition_by.is_empty() || (!spec.order_by.is_empty() && !base.order_by.is_empty()) {
        return Err(Error::invalid(format!(
            "the PARTITION BY or ORDER BY of window {name} cannot be replaced"
        )));
    }
    base.order_by.extend(spec.order_by.iter().cloned());
    base.window_frame = spec.window_frame.clone().or(base.window_frame);
    Ok(base)
}
