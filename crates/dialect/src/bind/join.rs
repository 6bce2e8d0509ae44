//! Joins.

use std::ops::ControlFlow;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator};
use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, TableFactor};
use vatn_base::{Error, Result, same_name};

use super::from::TableGenerator;
use super::grouping::forbid;
use super::scope::{Env, Rel, Scope, Slot, Visibility};
use super::subquery::subquery;
use super::{Binder, build, extend, refuse};
use crate::operators::{compare, condition};
use crate::relations::parts;

impl Binder<'_> {
    /// Binds one item of `FROM`. As in Spark, the comma before it binds no looser than `JOIN`.
    pub(super) fn joins(&mut self, before: Option<Rel>, tables: &ast::TableWithJoins) -> Result<Rel> {
        let first = match before {
            Some(left) => self.join_factor(left, &tables.relation, JoinType::Inner, &JoinConstraint::None)?,
            None => self.factor(&tables.relation)?,
        };
        tables.joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    pub(super) fn join(&mut self, left: Rel, join: &ast::Join) -> Result<Rel> {
        use JoinOperator as J;
        refuse(&[(join.global, "GLOBAL JOIN")])?;
        let (kind, constraint) = match &join.join_operator {
            J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
            J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
            J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
            J::FullOuter(on) => (JoinType::Full, on),
            J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
            J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
            J::RightSemi(on) => (JoinType::RightSemi, on),
            J::RightAnti(on) => (JoinType::RightAnti, on),
            _ => return Err(Error::unsupported(format!("{} is not supported", join.to_string().trim()))),
        };
        self.join_factor(left, &join.relation, kind, constraint)
    }

    fn join_factor(
        &mut self,
        left: Rel,
        factor: &TableFactor,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Rel> {
        if let Some(generator) = TableGenerator::of(factor)? {
            let always =
                |on: &ast::Expr| matches!(on, ast::Expr::Value(v) if v.value == ast::Value::Boolean(true));
            match (kind, constraint) {
                (JoinType::Inner | JoinType::Left, JoinConstraint::None) => {
                    return self.table_generator(left, generator, kind == JoinType::Left);
                }
                (JoinType::Left, JoinConstraint::On(on)) if always(on) => {
                    return self.table_generator(left, generator, true);
                }
                (JoinType::Inner, JoinConstraint::On(on)) => {
                    let rel = self.table_generator(left, generator, false)?;
                    return self.filter(rel, on, "ON");
                }
                _ => {}
            }
        }
        let lateral = match factor {
            TableFactor::Derived { lateral: true, subquery: query, alias, sample: None } => {
                Some((self.correlated(query, &left.scope)?, alias.clone()))
            }
            _ => self.routine_factor(factor, &left.scope)?.map(|(rel, alias)| (rel, Some(alias))),
        };
        let right = match lateral {
            Some((mut rel, alias)) => {
                if !rel.plan.all_out_ref_exprs().is_empty() {
                    refuse(&[(
                        !matches!(kind, JoinType::Inner | JoinType::Left),
                        "LATERAL in a join of this kind",
                    )])?;
                    rel.plan = LogicalPlan::Subquery(subquery(rel.plan));
                }
                self.derived(rel, alias.as_ref())?
            }
            None => self.factor(factor)?,
        };
        let shared: Vec<Ident> = match constraint {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| Ident::new(parts(name).join("."))).collect()
            }
            JoinConstraint::Natural => {
                let is_shared =
                    |slot: &&Slot| right.scope.shown().any(|other| same_name(&other.name, &slot.name));
                left.scope.shown().filter(is_shared).map(|slot| Ident::new(&slot.name)).collect()
            }
            _ => Vec::new(),
        };
        let both = left.scope.joined(&right.scope);
        let (mut tests, mut pairs) = (Vec::new(), Vec::new());
        if let JoinConstraint::On(on) = constraint {
            // DataFusion plans subqueries in filters, and makes a join of this one again.
            if kind == JoinType::Inner && has_subquery(on) {
                let plan = build(LogicalPlanBuilder::from(left.plan).cross_join(right.plan))?;
                return self.filter(Rel { plan, scope: both }, on, "ON");
            }
            let test = condition(self.expr(on, Env::new(&both))?, "ON")?;
            forbid(&test, "ON")?;
            tests.push(test);
        }
        for name in &shared {
            let (a, b) = (left.scope.require(name)?, right.scope.require(name)?);
            tests.push(compare(Operator::Eq, a.value(), b.value())?.expr);
            pairs.push((a.clone(), b.clone()));
        }
        let builder = LogicalPlanBuilder::from(left.plan);
        let plan = match (kind, tests.is_empty()) {
            (JoinType::Inner, true) => build(builder.cross_join(right.plan))?,
            (_, true) => build(builder.join_on(right.plan, kind, [datafusion::logical_expr::lit(true)]))?,
            _ => build(builder.join_on(right.plan, kind, tests))?,
        };
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => self.merged(plan, left.scope, pairs, JoinType::Left),
            JoinType::RightSemi | JoinType::RightAnti => {
                self.merged(plan, right.scope, pairs, JoinType::Right)
            }
            _ => self.merged(plan, both, pairs, kind),
        }
    }

    /// Puts one column for each pair of `USING` first, and leaves the pair to qualified names.
    fn merged(
        &mut self,
        plan: LogicalPlan,
        mut scope: Scope,
        pairs: Vec<(Slot, Slot)>,
        kind: JoinType,
    ) -> Result<Rel> {
        let (mut slots, mut computed) = (Vec::new(), Vec::<Expr>::new());
        for (left, right) in pairs {
            for slot in scope
                .slots
                .iter_mut()
                .filter(|slot| slot.column == left.column || slot.column == right.column)
            {
                slot.visibility = Visibility::Qualified;
            }
            let (column, ty) = match kind {
                JoinType::Right => (right.column, right.ty),
                JoinType::Full => {
                    let (value, name) =
                        (self.call("coalesce", vec![left.value(), right.value()])?, self.fresh("__using"));
                    computed.push(value.expr.alias(&name));
                    (Column::from_name(name), value.ty)
                }
                _ => (left.column, left.ty),
            };
            slots.push(Slot::new(&left.name, column, ty));
        }
        slots.append(&mut scope.slots);
        Ok(Rel { plan: extend(plan, computed)?, scope: Scope { slots } })
    }
}

fn has_subquery(condition: &ast::Expr) -> bool {
    let found = ast::visit_expressions(condition, |expr| match expr {
        ast::Expr::Subquery(_) | ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. } => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
