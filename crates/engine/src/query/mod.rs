//! Queries: finding what they read, planning, running and explaining them.

mod explain;
mod functions;
pub(crate) mod loops;
mod operators;
mod planner;
mod policy;
mod published;
mod relation;
mod routine;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use vatn_base::Result;
use vatn_dialect::{Given, Relation};

pub(crate) use explain::GRAMMAR;
pub use functions::{Call, TableFunction};
pub(crate) use planner::{Planner, Pushdown};
pub(crate) use policy::sealed;
pub use published::{Ordering, Published};
pub(crate) use relation::Version;
pub use routine::{
    Declared, Function, KeptFunction, Language, PythonCompiler, Returns, ScriptCompiler, parse_type,
};

use crate::Lift;
use crate::session::{Action, Outcome, Resource, Rows, Session};
use crate::syntax::{Running, Statement};

pub(crate) struct Select(pub(crate) Box<ast::Query>);

impl Statement for Select {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let plan = self.plan(session).await?;
            session.stream_anywhere(&plan).await.map(Outcome::Rows)
        })
    }

    fn plan<'a>(&'a self, session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move { session.plan_query(&self.0).await })
    }
}

impl Session {
    /// The query's plan, not yet optimised, in which each table is still a named scan.
    pub(crate) async fn plan_query(&mut self, query: &ast::Query) -> Result<LogicalPlan> {
        self.plan_query_over(query, &[]).await
    }

    /// The same, with some bare names standing for the given providers.
    pub(crate) async fn plan_query_over(
        &mut self,
        query: &ast::Query,
        given: &[(&str, Arc<dyn TableProvider>)],
    ) -> Result<LogicalPlan> {
        let sources = self.sources_of(query, given).await?;
        vatn_dialect::plan_query_given(&self.state, query, &self.sql, &sources)
    }

    /// Opens all that the query reads and calls.
    pub(crate) async fn sources_of(
        &mut self,
        query: &ast::Query,
        given: &[(&str, Arc<dyn TableProvider>)],
    ) -> Result<Given> {
        self.authorize(Action::Read, Resource::Session).await?;
        let mut sources = Vec::new();
        let relations = vatn_dialect::relations(query, &|name| self.has_table_function(name))?;
        // With a full queue, someone must still be able to see what fills it.
        if !matches!(&relations[..], [Relation::Table { name, .. }] if name.join(".").eq_ignore_ascii_case("system.queries"))
        {
            self.take_turn().await?;
        }
        for relation in relations {
            let provider = match &relation {
                Relation::Table { name, at } => match given.iter().find(|(bare, _)| name == &[*bare]) {
                    Some((_, provider)) => provider.clone(),
                    None => {
                        self.transaction.learnt.wanted = match crate::inspect::system::holds(name) {
                            true => crate::inspect::wanted::Wanted::by(self, query),
                            false => Default::default(),
                        };
                        let provided = self.provide_table(name, at.as_ref()).await;
                        self.transaction.learnt.wanted = Default::default();
                        provided?
                    }
                },
                Relation::Function { name, args } => self.provide_function(name, args).await?,
            };
            sources.push((relation, provider));
        }
        Ok(Given { tables: sources, routines: self.routines_of(query).await? })
    }

    /// The rows of a user's query, which workers may compute.
    pub(crate) async fn stream_anywhere(&self, plan: &LogicalPlan) -> Result<Rows> {
        let placed = self.place_query(plan, crate::ship::Purpose::Query).await?;
        Ok(Rows::new(loops::execute(placed.plan, self.state.task_ctx(), &self.monitor.token()).lift()?))
    }

    pub(crate) async fn stream(&self, plan: &LogicalPlan) -> Result<Rows> {
        let physical = self.state.create_physical_plan(plan).await.lift()?;
        Ok(Rows::new(loops::execute(physical, self.state.task_ctx(), &self.monitor.token()).lift()?))
    }
}
