//! Users' own functions: which ones a query calls, and the form in which the engine hands them over.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDF;
use sqlparser::ast::{self, AccessExpr, FunctionArguments, ObjectName, TableFactor, Visit, Visitor};
use vatn_base::same_name;

use crate::functions::Context;
use crate::relations::{Relation, parts};

/// How the name of a [`RoutineBody::Compiled`] starts. Such a function may fail on any row.
pub const COMPILED: &str = "script:";

/// All that a query needs from the lake.
#[derive(Clone, Default)]
pub struct Given {
    pub tables: Vec<(Relation, Arc<dyn TableProvider>)>,
    /// Each under the name by which the query calls it.
    pub routines: Vec<(Vec<String>, Routine)>,
}

#[derive(Clone)]
pub struct Routine {
    /// In full, as SQL spells it.
    pub name: String,
    /// What may come before a parameter's name in the body.
    pub qualifier: String,
    pub parameters: Vec<Formal>,
    pub body: RoutineBody,
    /// The body's text, for pointing at errors.
    pub sql: String,
    pub given: Given,
}

#[derive(Clone)]
pub struct Formal {
    pub name: String,
    pub ty: DataType,
    pub default: Option<ast::Expr>,
}

/// Where a type or the columns are not declared, they are the body's own.
#[derive(Clone)]
pub enum RoutineBody {
    Value(Box<ast::Expr>, Option<DataType>),
    Rows(Box<ast::Query>, Vec<(String, DataType)>),
    Compiled(Arc<ScalarUDF>, DataType),
}

impl Given {
    pub(crate) fn reads_tables(&self) -> bool {
        !self.tables.is_empty() || self.routines.iter().any(|(_, routine)| routine.given.reads_tables())
    }

    pub(crate) fn routine(&self, name: &[String]) -> Option<&Routine> {
        let is_same = |known: &[String]| {
            known.len() == name.len() && known.iter().zip(name).all(|(a, b)| same_name(a, b))
        };
        self.routines.iter().find(|(known, _)| is_same(known)).map(|(_, routine)| routine)
    }
}

/// Whether a call of this bare name means one of the dialect's own functions.
pub fn is_built_in(state: &SessionState, name: &str) -> bool {
    let name = name.to_lowercase();
    Context::new(state).knows(&name)
        || crate::bind::is_generator(&name)
        || ["transform", "filter", "exists", "forall", "all", "some"].contains(&name.as_str())
        || state.higher_order_functions().contains_key(&name)
        || state.table_functions().contains_key(&name)
}

/// `sqlparser` reads `a.f(x).b` as fields of `a`. This gives the call, and what follows it.
pub(crate) fn qualified_call<'c>(
    root: &ast::Expr,
    chain: &'c [AccessExpr],
) -> Option<(ast::Function, &'c [AccessExpr])> {
    let ast::Expr::Identifier(first) = root else { return None };
    let mut name = vec![first.clone()];
    for (at, step) in chain.iter().enumerate() {
        match step {
            AccessExpr::Dot(ast::Expr::Identifier(part)) => name.push(part.clone()),
            AccessExpr::Dot(ast::Expr::Function(call)) => {
                name.extend(call.name.0.iter().filter_map(|part| part.as_ident().cloned()));
                return Some((
                    ast::Function { name: ObjectName::from(name), ..call.clone() },
                    &chain[at + 1..],
                ));
            }
            _ => break,
        }
    }
    None
}

/// The name of a call in the place of a table.
pub(crate) fn called_by(factor: &TableFactor) -> Option<Vec<String>> {
    match factor {
        TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
            Some(parts(name))
        }
        _ => None,
    }
}

/// The distinct names that `query` calls and that are not built in.
pub fn calls(state: &SessionState, query: &ast::Query) -> Vec<Vec<String>> {
    let mut finder = Finder { state, found: Vec::new(), tails: Vec::new() };
    let _ = query.visit(&mut finder);
    finder.found
}

struct Finder<'a> {
    state: &'a SessionState,
    found: Vec<Vec<String>>,
    /// The addresses of the calls whose names have been met in full already.
    tails: Vec<usize>,
}

impl Finder<'_> {
    fn add(&mut self, name: Vec<String>) {
        if !matches!(&name[..], [bare] if is_built_in(self.state, bare)) && !self.found.contains(&name) {
            self.found.push(name);
        }
    }
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        let address = |expr: &ast::Expr| std::ptr::from_ref(expr).addr();
        match expr {
            ast::Expr::Function(call @ ast::Function { args: FunctionArguments::List(_), .. })
                if !self.tails.contains(&address(expr)) =>
            {
                self.add(parts(&call.name));
            }
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                if let Some((call, rest)) = qualified_call(root, access_chain)
                    && let AccessExpr::Dot(tail) = &access_chain[access_chain.len() - rest.len() - 1]
                {
                    self.tails.push(address(tail));
                    self.add(parts(&call.name));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        called_by(factor).into_iter().for_each(|name| self.add(name));
        ControlFlow::Continue(())
    }
}
