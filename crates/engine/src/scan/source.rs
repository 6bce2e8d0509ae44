//! The plan node of a scan: our own `FileSource`, so that DataFusion shares out its files.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::Session as PlanningState;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction_opt};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayFormatType, ExecutionPlan, SortOrderPushdownResult, apply_expression_roots,
};
use datafusion_datasource::file::FileSource;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::file_stream::FileOpener;
use datafusion_datasource::source::DataSourceExec;
use datafusion_datasource::{PartitionedFile, TableSchema};
use object_store::ObjectStore;
use roaring::RoaringTreemap;
use vatn_exec::{Optimization, Switches};
use vatn_storage::Storage;
use vatn_table::read::{DeleteReader, FooterCache};
use vatn_table::schema::NameMapping;
use vatn_table::{Field, FieldId, ScanPlan, ScanTask, TableMetadata};

use super::opener::Opener;
use super::order::Ranking;
use super::pieces;
use crate::session::{Monitor, Session};

/// In a session's configuration: scans must give their rows in the order that they were written.
#[derive(Debug)]
pub(crate) struct InOrder;

/// What the files of a scan have in common.
#[derive(Debug)]
pub(crate) struct FileSet {
    pub(super) name: String,
    pub(super) storage: Storage,
    pub(super) footers: FooterCache,
    pub(super) monitor: Monitor,
    pub(super) zone: String,
    /// The columns, those that describe a row included, and their query form.
    pub(super) fields: Vec<Field>,
    pub(super) schema: SchemaRef,
    /// For a table's files. Bare files go by `mapping` alone.
    pub(super) table: Option<(Arc<TableMetadata>, DeleteReader)>,
    pub(super) mapping: Option<NameMapping>,
    pub(super) known: super::statistics::Known,
    /// Set for an external table, of which `table` is only the likeness.
    pub(super) origin: Option<Origin>,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Origin {
    pub(super) format: String,
    /// Whether a file's field ids count. If not, all its columns go by the mapping.
    pub(super) by_id: bool,
    /// The columns whose trailing spaces are dropped.
    pub(super) padded: Vec<FieldId>,
}

/// One file of a scan.
#[derive(Debug, Clone)]
pub(crate) struct FileWork {
    pub(crate) task: ScanTask,
    /// Positions to leave out besides those of the task's delete files.
    pub(crate) also_deleted: Arc<RoaringTreemap>,
    /// The store's version of a file that vatn did not write.
    pub(crate) version: String,
    /// For a bare file, the one value that its folders give to a column, which counts if it lacks that column.
    pub(crate) constants: Vec<(vatn_table::FieldId, vatn_base::Result<arrow::array::ArrayRef>)>,
    /// For a file that an external table's format reads itself.
    pub(crate) reader: Option<Arc<dyn crate::external::RowReader>>,
    /// Whether the entry's number of rows is only a guess from the file's size.
    pub(crate) is_guessed: bool,
}

impl FileWork {
    pub(crate) fn new(task: ScanTask) -> Self {
        Self {
            task,
            also_deleted: Arc::default(),
            version: String::new(),
            constants: Vec::new(),
            reader: None,
            is_guessed: false,
        }
    }

    /// Leaves out all rows but those at `positions`.
    #[must_use]
    pub(crate) fn only(self, positions: &RoaringTreemap) -> Self {
        let mut all = RoaringTreemap::new();
        all.insert_range(0..self.task.entry.file.rows.max(0) as u64);
        Self { also_deleted: Arc::new(all - positions), ..self }
    }
}

impl FileSet {
    pub(super) fn new(session: &Session, name: &str, fields: Vec<Field>, schema: ArrowSchema) -> Self {
        Self {
            name: name.to_owned(),
            storage: session.lake.storage().clone(),
            footers: session.lake.footers().clone(),
            monitor: session.monitor.clone(),
            zone: session.zone().to_owned(),
            fields,
            schema: Arc::new(schema),
            table: None,
            mapping: None,
            known: Default::default(),
            origin: None,
        }
    }

    /// The plan that reads `files`. `pruned` tells what planning skipped.
    pub(super) fn scan(
        self: &Arc<Self>,
        state: &dyn PlanningState,
        files: Vec<FileWork>,
        pruned: &ScanPlan,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
        let statistics = super::statistics::estimate(self, &files, &wanted);
        let bytes: u64 = files.iter().map(|file| file.task.entry.file.bytes as u64).sum();
        self.monitor.report(|progress| progress.bytes_total += bytes);
        let mut summary = format!(
            "source={}, files_read={}, files_skipped={}",
            self.name,
            files.len(),
            pruned.files_skipped
        );
        if self.table.is_some() && self.origin.is_none() {
            let deletes: std::collections::HashSet<_> =
                files.iter().flat_map(|file| &file.task.deletes).map(|d| d.entry.file.key()).collect();
            summary += &format!(", delete_files={}", deletes.len());
            summary += &format!(
                ", manifests_read={}, manifests_skipped={}",
                pruned.manifests_read, pruned.manifests_skipped
            );
        }
        let in_order = state.config().get_extension::<InOrder>().is_some();
        let threads = if in_order { 1 } else { state.config().target_partitions() };
        let small =
            state.config().get_extension::<pieces::Smallest>().map_or(pieces::SMALL_BYTES, |own| own.0);
        let source = Source {
            set: self.clone(),
            table_schema: TableSchema::from(self.schema.clone()),
            projection: ProjectionExprs::from_indices(&wanted, &self.schema),
            exact: Vec::new(),
            hides_rows: false,
            optional: Vec::new(),
            ranking: None,
            order: Vec::new(),
            may_reorder: !in_order && Switches::of(state.config()).allows(Optimization::SortOrder),
            switches: Switches::of(state.config()),
            batch_size: state.config().batch_size(),
            memory: Some(state.runtime_env().memory_pool.clone()),
            metrics: ExecutionPlanMetricsSet::new(),
            summary,
        };
        // The URL is a formality: the opener reads through vatn's own storage.
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(pieces::share_out(files, threads, small))
            .with_statistics(statistics)
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[derive(Debug, Clone)]
pub(super) struct Source {
    pub(super) set: Arc<FileSet>,
    pub(super) table_schema: TableSchema,
    /// Columns alone, never other expressions.
    pub(super) projection: ProjectionExprs,
    /// Conditions that every row of the output meets. Those that can fail are tried in this order.
    pub(super) exact: Vec<Arc<dyn PhysicalExpr>>,
    /// Whether the first of those are a row policy, so that nothing that can fail may meet other rows.
    pub(super) hides_rows: bool,
    /// Conditions that the plan above sees to in any case.
    pub(super) optional: Vec<Arc<dyn PhysicalExpr>>,
    /// What a sort above goes by first.
    pub(super) ranking: Option<Ranking>,
    /// The order of each partition's rows.
    pub(super) order: Vec<Ranking>,
    pub(super) may_reorder: bool,
    pub(super) switches: Switches,
    pub(super) batch_size: usize,
    /// For files that a format reads itself, which workers never get.
    pub(super) memory: Option<Arc<dyn MemoryPool>>,
    pub(super) metrics: ExecutionPlanMetricsSet,
    pub(super) summary: String,
}

impl Source {
    /// What a sort above goes by first, if it wants only its first rows and tells the scan how good those are.
    pub(super) fn top_ranking(&self) -> Option<&Ranking> {
        self.ranking
            .as_ref()
            .filter(|_| self.optional.iter().any(|expr| expr.is::<DynamicFilterPhysicalExpr>()))
    }

    pub(super) fn giving(&self, projection: ProjectionExprs) -> Self {
        Self { projection, ..self.clone() }
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(Opener::new(self.clone(), config)?))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.table_schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        // DataFusion believes it of every row, and stops trusting the row count if there is any.
        conjunction_opt(self.exact.iter().cloned()).or_else(|| self.optional.first().map(|_| lit(true)))
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        match &self.set.origin {
            Some(origin) => &origin.format,
            None if self.set.table.is_some() => "iceberg",
            None => "parquet",
        }
    }

    fn fmt_extra(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ", {}", self.summary)?;
        for (name, conditions) in [("filter", &self.exact), ("skip_unless", &self.optional)] {
            conjunction_opt(conditions.iter().cloned())
                .iter()
                .try_for_each(|all| write!(f, ", {name}={all}"))?;
        }
        Ok(())
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let inexact =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        if filters.is_empty() {
            return Ok(inexact);
        }
        let optional = self.optional.iter().cloned().chain(filters).collect();
        Ok(inexact.with_updated_node(Arc::new(Self { optional, ..self.clone() })))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        _: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        let ranking = order.first().and_then(|first| Ranking::new(self, first));
        Ok(match ranking.filter(|_| self.ranking.is_none() && self.may_reorder) {
            None => SortOrderPushdownResult::Unsupported,
            ranking => SortOrderPushdownResult::Inexact { inner: Arc::new(Self { ranking, ..self.clone() }) },
        })
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        match self.top_ranking() {
            Some(ranking) => ranking.best_first(&self.set, files),
            None => files,
        }
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        if !projection.iter().all(|projected| projected.expr.is::<Column>()) {
            return Ok(None);
        }
        Ok(Some(Arc::new(self.giving(self.projection.try_merge(projection)?))))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(
            self.exact
                .iter()
                .chain(&self.optional)
                .chain(self.projection.iter().map(|projected| &projected.expr)),
            f,
        )
    }
}
