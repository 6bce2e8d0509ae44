//! What a commit guard reads with: the files that a commit adds and removes, queries over them, and
//! conditions on rows. It is vatn's own work, to which no grant or policy applies.

mod condition;
mod files;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use vatn_base::{Error, Result};
use vatn_dialect::Relation;

pub use self::condition::Condition;
pub use self::files::{Difference, Files};
use crate::query::KeptFunction;
use crate::scan::TableScan;
use crate::syntax::{Running, parse_text};
use crate::{Lake, Principal, Rows, Session};

/// What a name in an examiner's query stands for.
#[derive(Clone)]
pub enum Given<'a> {
    Files(&'a Files),
    Rows(RecordBatch),
}

/// Runs queries that read nothing but what they are given, under none of the writer's settings.
pub struct Examiner(Session);

impl Examiner {
    pub fn new(lake: &Lake, zone: &str) -> Result<Self> {
        let mut session = lake.session_as(Principal::admin())?;
        if session.settings.time_zone != zone {
            zone.clone_into(&mut session.settings.time_zone);
            session.state = session.settings.state(lake)?;
        }
        session.state.config_mut().set_extension(Arc::new(vatn_dialect::Parameters::default()));
        session.start_attempt()?;
        Ok(Self(session))
    }

    /// Has the functions that it calls stop when the writer's statement is cancelled.
    pub fn stop_with(&self, writer: &crate::Monitor) {
        self.0.monitor.adopt(writer.token());
    }

    fn plan(&self, sql: &str, given: &[(&str, Arc<dyn TableProvider>)]) -> Result<LogicalPlan> {
        self.plan_calling(sql, given, &[])
    }

    fn plan_calling(
        &self,
        sql: &str,
        given: &[(&str, Arc<dyn TableProvider>)],
        functions: &[KeptFunction],
    ) -> Result<LogicalPlan> {
        let query = parse_text(sql, |syntax| syntax.query())?;
        let source = |relation: Relation| {
            let found = given
                .iter()
                .find(|(bare, _)| matches!(&relation, Relation::Table { name, .. } if name == &[*bare]));
            let (_, provider) = found.ok_or_else(|| Error::invalid("it cannot read another table"))?;
            Ok((relation, provider.clone()))
        };
        let sources = vatn_dialect::relations(&query, &|_| false)?.into_iter().map(source);
        let (tables, routines) = (sources.collect::<Result<_>>()?, self.0.plain_routines(functions)?);
        vatn_dialect::plan_query_given(&self.0.state, &query, sql, &vatn_dialect::Given { tables, routines })
    }

    fn provider(&self, given: &Given) -> Result<Arc<dyn TableProvider>> {
        match given {
            Given::Rows(rows) => crate::inspect::provider(rows.clone()),
            Given::Files(Files { table, work, belief }) => {
                let scan =
                    TableScan::new(&self.0, "the table", table, table.metadata.schema().clone(), None)?;
                Ok(Arc::new(scan.only(work.clone()).believing(*belief)?))
            }
        }
    }

    /// The optimised plan of a query of the table `new`, which has these columns.
    pub fn optimized(&self, sql: &str, columns: arrow::datatypes::SchemaRef) -> Result<LogicalPlan> {
        let table = Arc::new(datafusion::datasource::empty::EmptyTable::new(columns));
        crate::Lift::lift(self.0.state.optimize(&self.plan(sql, &[("new", table)])?))
    }

    /// Users' text in `sql` must be quoted.
    pub fn query<'a>(&'a self, sql: &'a str, given: &'a [(&'a str, Given<'a>)]) -> Running<'a, Rows> {
        let providers = given.iter().map(|(name, given)| Ok((*name, self.provider(given)?)));
        let plan = providers.collect::<Result<Vec<_>>>().and_then(|providers| self.plan(sql, &providers));
        Box::pin(async move { self.0.stream(&plan?).await })
    }
}
