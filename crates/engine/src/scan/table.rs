//! A snapshot of an Iceberg table, as DataFusion sees it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::common::Statistics;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use vatn_base::Result;
use vatn_catalog::ObjectId;
use vatn_dialect::external;
use vatn_exec::{Optimization, Switches};
use vatn_table::read::DeleteReader;
use vatn_table::{
    Field, FieldId, Predicate, ScanPlan, ScanTask, Schema, SnapshotId, Table, TableMetadata, Type,
};

use super::source::Origin;
use super::statistics::{self, Belief, Known};
use super::{FileSet, FileWork, predicate};
use crate::external::{Governed, Opened};
use crate::session::Session;
use crate::transaction::{OpenTable, Read, Reads};

pub(crate) const FILE_COLUMN: &str = "_file";
pub(crate) const POSITION_COLUMN: &str = "_pos";
/// Field metadata that keeps a column out of `*`.
pub(super) const HIDDEN: &str = "vatn.hidden";
/// How many of a scan's plans are kept, so that one made for an estimate serves again.
const KEPT_PLANS: usize = 16;

/// The files that may hold rows that match a predicate.
#[derive(Debug)]
pub(super) struct Planned {
    predicate: Predicate,
    pub(super) tasks: Arc<[ScanTask]>,
    /// What was skipped. It has no tasks.
    pruned: ScanPlan,
}

#[derive(Debug, Clone)]
pub(crate) struct TableScan {
    table: Table,
    schema: Arc<Schema>,
    snapshot: Option<SnapshotId>,
    set: Arc<FileSet>,
    /// Where to record each scan, for the commit to validate: the table, and the branch if it is a head.
    record: Option<(Reads, ObjectId, Option<String>)>,
    /// The same table and branch, for a job's run to hear of, also if it reads chosen files.
    pub(crate) origin: Option<(ObjectId, Option<String>)>,
    /// The files to read in place of the snapshot's, and what was skipped to arrive at them.
    chosen: Option<(Vec<FileWork>, ScanPlan)>,
    prunes: bool,
    plans: Arc<Mutex<Vec<Arc<Planned>>>>,
    /// Set for an external table, which lists its files itself.
    external: Option<Arc<Opened>>,
}

impl TableScan {
    pub(crate) fn new(
        session: &Session,
        name: &str,
        table: &Table,
        schema: Arc<Schema>,
        snapshot: Option<SnapshotId>,
    ) -> Result<Self> {
        table.metadata.check_iceberg().map_err(|e| e.context(format!("cannot read {name}")))?;
        let mut hidden = vec![
            Field::optional(FILE_COLUMN, Type::String).with_id(FieldId::FILE).into_required(),
            Field::optional(POSITION_COLUMN, Type::Long).with_id(FieldId::POSITION).into_required(),
        ];
        hidden.extend(Field::lineage().into_iter().filter(|_| table.metadata.format_version >= 3));
        hidden.retain(|field| Field::position(&schema.fields, &field.name).is_none());
        let marked = HashMap::from([(HIDDEN.to_owned(), "true".to_owned())]);
        let shown = schema.fields.iter().map(|field| field.query_field(session.zone()));
        let unshown =
            hidden.iter().map(|field| Ok(field.query_field(session.zone())?.with_metadata(marked.clone())));
        let arrow = ArrowSchema::new(shown.chain(unshown).collect::<Result<Vec<_>>>()?);
        let deletes = DeleteReader::new(
            table.io.storage.clone(),
            session.lake.footers().clone(),
            table.metadata.clone(),
        );
        let switches = Switches::of(session.state.config());
        let set = FileSet {
            known: Known {
                distinct: table.metadata.distinct_counts(snapshot),
                never_exact: !switches.allows(Optimization::Metadata),
                ..Known::default()
            },
            storage: table.io.storage.clone(),
            table: Some((table.metadata.clone(), deletes)),
            mapping: table.metadata.name_mapping()?,
            ..FileSet::new(session, name, schema.fields.iter().cloned().chain(hidden).collect(), arrow)
        };
        Ok(Self {
            table: table.clone(),
            schema,
            snapshot,
            set: Arc::new(set),
            record: None,
            origin: None,
            chosen: None,
            prunes: switches.allows(Optimization::Pruning),
            plans: Arc::default(),
            external: None,
        })
    }

    pub(crate) fn of_external(session: &Session, opened: &Arc<Opened>) -> Result<Self> {
        let layout = opened.layout();
        let mut scan = Self::new(session, &opened.name, &opened.likeness, layout.schema.clone(), None)?;
        let set =
            Arc::get_mut(&mut scan.set).ok_or_else(|| vatn_base::Error::internal("the scan is in use"))?;
        (set.mapping, set.known.distinct) = (Some(layout.mapping()), opened.distinct_counts());
        let (format, padded) = (opened.placement.format.clone(), opened.placement.padded(&layout.schema));
        set.origin = Some(Origin { format, by_id: layout.by_id, padded });
        Ok(Self { external: Some(opened.clone()), ..scan })
    }

    /// The columns as policies know them, if that is not as the scan does.
    pub(crate) fn governed(&self) -> Option<&Governed> {
        self.external.as_ref()?.governed.as_ref()
    }

    /// What an external table's files are pruned by.
    fn pruning(&self, filters: &[Expr]) -> Predicate {
        if self.prunes { self.predicate(filters) } else { Predicate::Unknown }
    }

    /// The head of the open table's branch.
    pub(crate) fn of(session: &Session, open: &OpenTable) -> Result<Self> {
        if let Some(opened) = session.opened_external(&open.object) {
            return Self::of_external(session, &opened);
        }
        let scan =
            Self::new(session, &open.name, &open.table, open.table.metadata.schema().clone(), open.head())?;
        Ok(scan.recorded(session, open, Some(open.branch.clone())))
    }

    #[must_use]
    pub(crate) fn recorded(self, session: &Session, open: &OpenTable, branch: Option<String>) -> Self {
        let origin = Some((open.object.id, branch.clone()));
        Self { record: Some((session.transaction.reads(), open.object.id, branch)), origin, ..self }
    }

    pub(crate) fn scanned(&self) -> Option<crate::watch::Scanned> {
        let (object, branch) = self.origin.clone()?;
        Some(crate::watch::Scanned {
            object,
            branch,
            snapshot: self.snapshot,
            metadata: self.table.metadata.clone(),
            schema: self.schema.clone(),
            is_whole: self.is_whole(),
            policy: Vec::new(),
            masks: Vec::new(),
        })
    }

    /// The positions of these top-level and lineage columns in the scan's schema.
    pub(crate) fn positions_of(&self, ids: &[FieldId]) -> Result<Vec<usize>> {
        let positions = ids.iter().map(|id| self.set.fields.iter().position(|field| field.id == *id));
        let hidden = || vatn_base::Error::unsupported("a column has a name that Iceberg reserves");
        positions.collect::<Option<_>>().ok_or_else(hidden)
    }

    /// The table's own columns, which come first.
    pub(crate) fn stored_schema(&self) -> &Schema {
        &self.schema
    }

    /// Reads just these files.
    #[must_use]
    pub(crate) fn only(self, files: Vec<FileWork>) -> Self {
        Self { chosen: Some((files, ScanPlan::default())), record: None, ..self }
    }

    /// For a new scan of files whose writer is not trusted.
    pub(crate) fn believing(mut self, belief: Belief) -> Result<Self> {
        let set =
            Arc::get_mut(&mut self.set).ok_or_else(|| vatn_base::Error::internal("the scan is in use"))?;
        (set.known.belief, set.known.never_exact) = (belief, true);
        Ok(self)
    }

    /// Reads just some of the files of a plan.
    pub(super) fn narrowed(&self, planned: &Planned, tasks: Vec<ScanTask>) -> Self {
        let mut pruned = planned.pruned.clone();
        pruned.files_skipped += planned.tasks.len() - tasks.len();
        Self {
            chosen: Some((tasks.into_iter().map(FileWork::new).collect(), pruned)),
            record: None,
            ..self.clone()
        }
    }

    /// Whether it reads its snapshot, rather than chosen files.
    pub(super) fn is_whole(&self) -> bool {
        self.chosen.is_none() && self.external.is_none()
    }

    pub(super) fn metadata(&self) -> &TableMetadata {
        &self.table.metadata
    }

    /// A column of the table's own, not one that describes a row.
    pub(super) fn stored_field(&self, name: &str) -> Option<&Field> {
        self.schema.fields.iter().find(|field| field.name == name)
    }

    pub(super) fn predicate(&self, filters: &[Expr]) -> Predicate {
        predicate::translate(filters, &self.schema, &self.set.zone)
    }

    /// The rows of the files that `filters` cannot rule out, and what is known of each column in them.
    pub(crate) async fn estimate(&self, filters: &[Expr]) -> Result<Statistics> {
        let all: Vec<_> = (0..self.set.fields.len()).collect();
        Ok(match (&self.chosen, &self.external) {
            (Some((files, _)), _) => statistics::estimate(&self.set, files, &all),
            (None, Some(external)) => {
                let planned = external.plan(&self.pruning(filters)).await?;
                statistics::estimate(&self.set, &planned.files, &all)
            }
            (None, None) => {
                let planned = self.planned(filters).await?;
                statistics::of_tasks(&self.set, &planned.tasks.iter().collect::<Vec<_>>(), 0, &all)
            }
        })
    }

    pub(super) fn already_planned(&self, filters: &[Expr]) -> Option<Arc<Planned>> {
        let predicate = self.predicate(filters);
        self.plans.lock().iter().find(|kept| kept.predicate == predicate).cloned()
    }

    pub(super) async fn planned(&self, filters: &[Expr]) -> Result<Arc<Planned>> {
        if let Some(kept) = self.already_planned(filters) {
            return Ok(kept);
        }
        let predicate = self.predicate(filters);
        let plan = self.table.plan(self.snapshot, if self.prunes { &predicate } else { &Predicate::Unknown });
        let mut pruned = plan.await.map_err(|e| e.context(format!("cannot read {}", self.set.name)))?;
        let planned =
            Arc::new(Planned { predicate, tasks: std::mem::take(&mut pruned.tasks).into(), pruned });
        let mut plans = self.plans.lock();
        plans.truncate(KEPT_PLANS - 1);
        plans.insert(0, planned.clone());
        Ok(planned)
    }

    pub(super) fn record_read(&self, planned: &Planned) {
        if let Some((reads, object, branch)) = &self.record {
            reads.lock().push(Read {
                object: *object,
                branch: branch.clone(),
                predicate: planned.predicate.clone(),
                snapshot: self.snapshot,
                tasks: planned.tasks.clone(),
            });
        }
    }
}

#[async_trait]
impl TableProvider for TableScan {
    fn schema(&self) -> SchemaRef {
        self.set.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn PlanningState,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        if let Some((files, pruned)) = &self.chosen {
            return self.set.scan(state, files.clone(), pruned, projection, limit);
        }
        if let Some(table) = &self.external {
            let planned = table.plan(&self.pruning(filters)).await.map_err(external)?;
            table.record_read(&planned.predicate);
            return self.set.scan(state, planned.files.clone(), &planned.pruned, projection, limit);
        }
        let planned = self.planned(filters).await.map_err(external)?;
        self.record_read(&planned);
        let files = planned.tasks.iter().cloned().map(FileWork::new).collect();
        self.set.scan(state, files, &planned.pruned, projection, limit)
    }
}
