//! An endpoint's query: planned as it was written whoever calls it, and read again as it was read before.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast;
use vatn_base::Result;
use vatn_catalog::{CommitNumber, Object};
use vatn_dialect::Parameters;

use crate::Lift;
use crate::ddl::view::Inside;
use crate::session::settings::Settings;
use crate::session::{Rows, Session};
use crate::syntax::Running;

pub struct Published<'a> {
    /// The endpoint, whose owner lends the caller their grants.
    pub object: &'a Object,
    pub namespace: &'a [String],
    pub zone: &'a str,
    /// The text that `query` was parsed from.
    pub sql: &'a str,
    pub query: &'a ast::Query,
    pub parameters: Arc<Parameters>,
    /// What `now()` gives.
    pub now_ms: i64,
}

/// Gives a query of so many columns a total order.
pub type Ordering = fn(&mut ast::Query, usize);

/// A session under other settings. Dropping it puts its own back, so a cancelled statement does too.
struct Lent<'a> {
    inside: Inside<'a>,
    own: (Settings, SessionState),
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        std::mem::swap(&mut self.inside.session.settings, &mut self.own.0);
        std::mem::swap(&mut self.inside.session.state, &mut self.own.1);
    }
}

impl Session {
    fn enter_published(&mut self, published: &Published) -> Result<Lent<'_>> {
        let own = (self.settings.clone(), self.state.clone());
        let inside =
            Inside::enter(self, published.object, published.namespace.to_vec(), published.sql.into())?;
        let lent = Lent { inside, own };
        let session = &mut *lent.inside.session;
        if session.zone() != published.zone {
            published.zone.clone_into(&mut session.settings.time_zone);
            session.state.config_mut().options_mut().execution.time_zone = Some(published.zone.to_owned());
            session.state.mark_start_execution();
        }
        session.state.config_mut().set_extension(published.parameters.clone());
        session.state.execution_props_mut().query_execution_start_time =
            chrono::DateTime::from_timestamp_millis(published.now_ms);
        session.name_surroundings()?;
        Ok(lent)
    }

    pub fn published_columns<'a>(&'a mut self, published: &'a Published<'a>) -> Running<'a, SchemaRef> {
        Box::pin(async move {
            let lent = self.enter_published(published)?;
            let plan = lent.inside.session.plan_query(published.query).await?;
            Ok(plan.schema().inner().clone())
        })
    }

    /// All its rows, or so many of the first in an order.
    pub fn published_rows<'a>(
        &'a mut self,
        published: &'a Published<'a>,
        first: Option<(usize, Ordering)>,
    ) -> Running<'a, Rows> {
        Box::pin(async move {
            let lent = self.enter_published(published)?;
            let session = &mut *lent.inside.session;
            let given = session.sources_of(published.query, &[]).await?;
            let bind = |query: &ast::Query| {
                vatn_dialect::plan_query_given(&session.state, query, published.sql, &given)
            };
            let mut plan: LogicalPlan = bind(published.query)?;
            if let Some((count, order)) = first {
                let mut ordered = published.query.clone();
                order(&mut ordered, plan.schema().fields().len());
                plan =
                    LogicalPlanBuilder::from(bind(&ordered)?).limit(0, Some(count)).lift()?.build().lift()?;
            }
            session.stream(&plan).await
        })
    }

    /// The commit at which the running statement reads the lake.
    pub async fn commit_read(&mut self) -> Result<CommitNumber> {
        Ok(self.transaction.catalog().await?.map_or(CommitNumber::START, |(_, at)| at))
    }

    /// Has the rest of a statement that only reads do so at an earlier commit. Access is still judged at the latest.
    pub async fn read_at_commit(&mut self, commit: CommitNumber) -> Result<()> {
        self.refuse_in_transaction("reading on from a cursor")?;
        self.transaction.rewind(commit).await
    }
}
