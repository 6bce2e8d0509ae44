//! What a query's `WHERE` asks of a system table, so that the table need not open what would be thrown away.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, Expr, SetExpr, TableFactor};
use vatn_base::same_name;

use crate::session::Session;

/// Columns, each with the only texts that pass. The query still applies its whole condition.
#[derive(Debug, Clone, Default)]
pub struct Wanted(Vec<(String, HashSet<String>)>);

impl Wanted {
    /// Whether a row with this value may pass.
    pub fn admits(&self, column: &str, value: &str) -> bool {
        self.0.iter().all(|(own, values)| !same_name(own, column) || values.contains(value))
    }

    /// Nothing is narrowed unless the query reads one table, once, under its own columns' names.
    pub(crate) fn by(session: &Session, query: &ast::Query) -> Self {
        let (mut wanted, mut reads) = (Self::default(), 0);
        let _: ControlFlow<()> = ast::visit_relations(query, |_| {
            reads += 1;
            ControlFlow::Continue(())
        });
        if let SetExpr::Select(select) = &*query.body
            && let [from] = select.from.as_slice()
            && let TableFactor::Table { alias, sample: None, args: None, .. } = &from.relation
            && let Some(condition) = &select.selection
            && reads == 1
            && query.with.is_none()
            && from.joins.is_empty()
            && select.lateral_views.is_empty()
            && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        {
            wanted.add(session, condition);
        }
        wanted
    }

    fn add(&mut self, session: &Session, condition: &Expr) {
        let text = |value: &Expr| -> Option<String> {
            let Expr::Value(_) = value else { return None };
            Some(session.value_of(value).ok()?.try_as_str()??.to_owned())
        };
        let mut left = vec![condition];
        while let Some(condition) = left.pop() {
            let (column, values): (&Expr, &[Expr]) = match condition {
                Expr::Nested(inner) => {
                    left.push(inner);
                    continue;
                }
                Expr::BinaryOp { left: first, op: BinaryOperator::And, right } => {
                    left.extend([first.as_ref(), right.as_ref()]);
                    continue;
                }
                Expr::BinaryOp { left: column, op: BinaryOperator::Eq, right } => {
                    (column.as_ref(), std::slice::from_ref(right.as_ref()))
                }
                Expr::InList { expr, list, negated: false } => (expr.as_ref(), list.as_slice()),
                _ => continue,
            };
            if let Expr::Identifier(column) = column
                && let Some(values) = values.iter().map(text).collect::<Option<HashSet<String>>>()
            {
                self.0.push((column.value.clone(), values));
            }
        }
    }
}

impl Session {
    /// For a system table that is making its rows.
    pub fn wanted(&self) -> Wanted {
        self.transaction.learnt.wanted.clone()
    }
}
