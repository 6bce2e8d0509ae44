//! Telling a job's run what its statements read and write.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::logical_expr::{Expr, LogicalPlan};
use vatn_catalog::{Object, ObjectId};
use vatn_table::{Change, Predicate, Schema, SnapshotId, TableMetadata};

use crate::provenance::Source;
use crate::scan::{Guarded, TableScan};
use crate::session::Session;

/// It also hears of work that is undone afterwards. `operation` is the first words of the statement.
pub trait Watcher: Any + Send + Sync {
    /// The job, for lineage to name.
    fn name(&self) -> &str;

    /// A query has opened something. If `is_scan`, [`Scanned::of`] knows it in the plan.
    fn opened(&self, source: &Source, is_scan: bool);

    /// An optimised plan is about to run.
    fn planned(&self, plan: &LogicalPlan, operation: &str, zone: &str);

    /// A change is about to be staged. `None` says that the table is made anew.
    fn wrote(&self, table: &Object, change: Option<&Change>, operation: &str);
}

#[derive(Clone)]
pub(crate) struct Watching {
    pub(crate) watcher: Arc<dyn Watcher>,
    pub(crate) operation: &'static str,
}

pub(crate) fn report(plan: &LogicalPlan, state: &dyn PlanningState) {
    if let Some(Some(watching)) = state.config().get_extension::<Option<Watching>>().as_deref() {
        let zone = state.config_options().execution.time_zone.as_deref().unwrap_or("UTC");
        watching.watcher.planned(plan, watching.operation, zone);
    }
}

/// The table behind a scan in a plan.
#[derive(Debug, Clone)]
pub struct Scanned {
    pub object: ObjectId,
    /// The branch whose head it reads, or `None` for a fixed snapshot.
    pub branch: Option<String>,
    pub snapshot: Option<SnapshotId>,
    pub metadata: Arc<TableMetadata>,
    /// The columns, under the names that the plan has for them.
    pub schema: Arc<Schema>,
    /// Whether it reads the whole snapshot, and not files that its statement has chosen.
    pub is_whole: bool,
    /// What each row must pass for the reader to see it.
    pub policy: Vec<Expr>,
    /// The columns that the reader gets in another form, each with what gives it.
    pub masks: Vec<(String, Expr)>,
}

impl Scanned {
    pub fn of(provider: &dyn TableProvider) -> Option<Self> {
        match provider.downcast_ref::<Guarded>() {
            Some(guarded) => guarded.scanned(),
            None => provider.downcast_ref::<TableScan>()?.scanned(),
        }
    }
}

/// What `conditions` say together, with `Unknown` for each part that is no plain test of a column.
pub fn predicate_of(conditions: &[Expr], schema: &Schema, zone: &str) -> Predicate {
    crate::scan::predicate::translate(conditions, schema, zone)
}

impl Session {
    /// Has the session's statements watched from now on, or no longer.
    pub fn watch(&mut self, watcher: Option<Arc<dyn Watcher>>) {
        self.transaction.watching = watcher.map(|watcher| Watching { watcher, operation: "" });
        self.state.config_mut().set_extension(Arc::new(self.transaction.watching.clone()));
    }

    pub fn watcher(&self) -> Option<&Arc<dyn Watcher>> {
        self.transaction.watching.as_ref().map(|watching| &watching.watcher)
    }

    /// For each statement, since `SET` makes the configuration anew.
    pub(crate) fn watch_statement(&mut self, operation: &'static str) {
        if let Some(watching) = &mut self.transaction.watching {
            watching.operation = operation;
            self.state.config_mut().set_extension(Arc::new(Some(watching.clone())));
        }
    }
}
