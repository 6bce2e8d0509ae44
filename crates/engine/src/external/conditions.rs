//! Holding a statement's new rows to the conditions that an external table keeps, before they are committed.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use vatn_base::{Error, ErrorKind, Result};
use vatn_dialect::Relation;
use vatn_table::DataFile;

use super::{ListedFile, Opened};
use crate::Lift;
use crate::session::Session;
use crate::syntax::Fragment;

const ROWS: &str = "__vatn_new";

impl Session {
    /// Whoever writes the table's log writes the condition, so it reaches no other table and no user's function.
    fn plan_breach(&self, condition: &str, rows: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let own = Fragment::of(condition)?.double_quotes_as_text(|_| false);
        let query = Fragment::of(&format!("SELECT 1 FROM {ROWS} WHERE"))?.group(&own);
        let query = query.sql(" IS NOT TRUE LIMIT 1")?.query("")?;
        let sources = [(Relation::Table { name: vec![ROWS.to_owned()], at: None }, rows)];
        vatn_dialect::plan_query(&self.state, *query, "", &sources)
    }

    pub(super) async fn check_conditions(&self, opened: &Arc<Opened>, written: &[DataFile]) -> Result<()> {
        let conditions = opened.table.committer()?.conditions();
        if conditions.is_empty() || written.is_empty() {
            return Ok(());
        }
        let files = written.iter().map(ListedFile::written).collect::<Result<Vec<_>>>()?;
        let rows = self.scan_of_files(opened, files).await?;
        for condition in conditions {
            let plan = self.plan_breach(&condition.sql, rows.clone()).map_err(|e| {
                e.with_kind(ErrorKind::Unsupported)
                    .context(format!("{} is not supported: {}", condition.name, condition.sql))
                    .with_hint("add rows with the engine that set it")
            })?;
            let physical = self.state.create_physical_plan(&plan).await.lift()?;
            let found = collect(physical, self.state.task_ctx()).await.lift()?;
            if found.iter().any(|batch| batch.num_rows() > 0) {
                return Err(Error::data(format!("a new row of {} breaks {}", opened.name, condition.name))
                    .because(format!("this is false or NULL for it: {}", condition.sql))
                    .with_hint("give values that meet it, or leave such rows out"));
            }
        }
        Ok(())
    }
}
