//! A scan as data: what its tasks have in common, and each one's share of the files.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use datafusion::common::ColumnStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::prelude::SessionConfig;
use datafusion_datasource::TableSchema;
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::source::DataSourceExec;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_exec::{KeyFilter, Switches};
use vatn_table::read::DeleteReader;
use vatn_table::schema::NameMapping;
use vatn_table::{Field, FieldId, ScanTask, TableMetadata};

use super::conditions::columns_of;
use super::order::Ranking;
use super::pieces::{self, Piece, Run, SharedWork};
use super::source::{Origin, Source};
use super::statistics::Known;
use super::{Belief, FileSet, FileWork};
use crate::Lift;
use crate::ship::{Packed, Plan, Reach, Workplace};

/// A plan's scan of a table, or of Parquet files.
#[derive(Clone, Copy)]
pub struct FileScan<'a> {
    config: &'a FileScanConfig,
    source: &'a Source,
}

/// All of a scan but its files, its Arrow schema and its conditions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScanForm {
    name: String,
    zone: String,
    reach: Reach,
    fields: Vec<Field>,
    metadata: Option<Arc<TableMetadata>>,
    mapping: Option<NameMapping>,
    belief: Belief,
    origin: Option<Origin>,
    outputs: Vec<(usize, String)>,
    /// How many of the first conditions every row must meet.
    exact: usize,
    hides_rows: bool,
    ranking: Option<Ranking>,
    order: Vec<Ranking>,
    limit: Option<usize>,
}

/// The files that one task reads, in order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Share(Vec<SharedFile>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct SharedFile {
    task: ScanTask,
    also_deleted: Packed,
    version: String,
    is_guessed: bool,
    constants: Vec<(FieldId, Packed)>,
    ranges: Vec<Range<u64>>,
}

impl<'a> FileScan<'a> {
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let (config, source) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<Source>()?;
        Some(Self { config, source })
    }

    pub fn name(self) -> &'a str {
        &self.source.set.name
    }

    /// Its name, and how many files planning kept and skipped.
    pub fn summary(self) -> &'a str {
        &self.source.summary
    }

    pub fn bytes(self) -> u64 {
        self.config.file_groups.iter().flat_map(FileGroup::iter).map(|run| run.object_meta.size).sum()
    }

    /// Whether it ends with the first rows that it meets.
    pub fn stops_soon(self) -> bool {
        self.config.limit.is_some() && self.source.exact.is_empty()
    }

    /// How many conditions every row of its output meets.
    pub fn tests(self) -> usize {
        self.source.exact.len()
    }

    /// The columns that it could give, which its conditions are on.
    pub fn columns(self) -> &'a SchemaRef {
        &self.source.set.schema
    }

    /// What its files' metadata says of each of [`columns`](Self::columns).
    pub fn statistics(self) -> Vec<ColumnStatistics> {
        self.config.statistics().column_statistics
    }

    /// Those that hold wherever it runs. Others follow the nodes above it, and are made anew beside those.
    pub fn conditions(self) -> Vec<PhysicalExprRef> {
        let follows =
            |expr: &PhysicalExprRef| Ok(expr.is::<KeyFilter>() || expr.is::<DynamicFilterPhysicalExpr>());
        let lasting =
            self.source.optional.iter().filter(|expr| expr.exists(follows).is_ok_and(|found| !found));
        self.source.exact.iter().chain(lasting).cloned().collect()
    }

    /// The pieces of each partition, if the plan counts on their order.
    pub fn fixed_partitions(self) -> Option<Vec<Vec<Piece>>> {
        let groups = &self.config.file_groups;
        let is_fixed = groups.len() == 1 || !self.source.order.is_empty();
        is_fixed.then(|| groups.iter().map(|group| Run::pieces(group.iter()).collect()).collect())
    }

    /// Its files, oldest first, cut between their row groups in the same way whatever else is read.
    pub fn pieces(self) -> Vec<Piece> {
        let mut files = self.files();
        let age = |file: &SharedWork| file.work.task.entry.sequence_number;
        files.sort_by(|a, b| (age(a), &a.work.task.location).cmp(&(age(b), &b.work.task.location)));
        files.iter().flat_map(|file| pieces::cut(file.work.clone(), pieces::SMALL_BYTES, u64::MAX)).collect()
    }

    fn files(self) -> Vec<Arc<SharedWork>> {
        let pieces = Run::pieces(self.config.file_groups.iter().flat_map(FileGroup::iter));
        pieces.filter(|piece| piece.bytes.start == 0).map(|piece| piece.file).collect()
    }

    /// An error says what keeps it on the server.
    pub async fn form(self, workplace: &Workplace) -> Result<ScanForm> {
        let (source, set, files) = (self.source, &self.source.set, self.files());
        let stays = |error: Error| Error::unsupported(format!("{} {}", set.name, error.message()));
        if files.iter().flat_map(|file| &file.work.constants).any(|(_, value)| value.is_err()) {
            return Err(stays(Error::unsupported("has a folder whose name does not fit its column")));
        }
        if files.iter().any(|file| file.work.reader.is_some()) {
            return Err(stays(Error::unsupported("has files that are not plain Parquet")));
        }
        let mut places = Vec::new();
        for task in files.iter().map(|file| &file.work.task) {
            places.push(&task.location);
            places.extend(task.deletes.iter().map(|delete| &delete.location));
        }
        let reach = workplace.reach(&set.storage, places).await.map_err(stays)?;
        let output =
            |output: &ProjectionExpr| Some((*columns_of(&output.expr).first()?, output.alias.clone()));
        Ok(ScanForm {
            name: set.name.clone(),
            zone: set.zone.clone(),
            reach,
            fields: set.fields.clone(),
            metadata: set.table.as_ref().map(|(metadata, _)| Workplace::slim(metadata)),
            mapping: set.mapping.clone(),
            belief: set.known.belief,
            origin: set.origin.clone(),
            outputs: source.projection.iter().filter_map(output).collect(),
            exact: source.exact.len(),
            hides_rows: source.hides_rows,
            ranking: source.ranking.clone(),
            order: source.order.clone(),
            limit: self.config.limit,
        })
    }
}

fn garbled(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot pass on a scan's files").because(error)
}

fn packed(values: &ArrayRef) -> Result<Packed> {
    let batch = RecordBatch::try_from_iter_with_nullable([("value", values.clone(), true)]).lift()?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).lift()?;
    writer.write(&batch).lift()?;
    writer.into_inner().map(Packed).lift()
}

fn unpacked(Packed(bytes): Packed) -> Result<ArrayRef> {
    let batch = StreamReader::try_new(Cursor::new(bytes), None).lift()?.next();
    Ok(batch.ok_or_else(|| garbled("a value is missing"))?.lift()?.column(0).clone())
}

impl Share {
    pub fn of(pieces: &[Piece]) -> Result<Self> {
        let file = |pieces: &[Piece]| {
            let (work, mut ranges) = (&pieces[0].file.work, Vec::<Range<u64>>::new());
            for Piece { bytes, .. } in pieces {
                match ranges.last_mut().filter(|last| last.end == bytes.start) {
                    Some(last) => last.end = bytes.end,
                    None => ranges.push(bytes.clone()),
                }
            }
            let mut also_deleted = Packed::default();
            work.also_deleted.serialize_into(&mut also_deleted.0).map_err(garbled)?;
            let constants = work.constants.iter().map(|(id, value)| Ok((*id, packed(&value.clone()?)?)));
            let (task, version) = (work.task.clone(), work.version.clone());
            Ok(SharedFile {
                task,
                also_deleted,
                version,
                is_guessed: work.is_guessed,
                constants: constants.collect::<Result<_>>()?,
                ranges,
            })
        };
        pieces.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)).map(file).collect::<Result<_>>().map(Self)
    }

    fn pieces(self) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for SharedFile { task, also_deleted, version, is_guessed, constants, ranges } in self.0 {
            let file = SharedWork::new(FileWork {
                also_deleted: Arc::new(
                    RoaringTreemap::deserialize_from(&also_deleted.0[..]).map_err(garbled)?,
                ),
                version,
                is_guessed,
                constants: constants.into_iter().map(|(id, value)| (id, unpacked(value))).collect(),
                ..FileWork::new(task)
            });
            pieces.extend(ranges.into_iter().map(|bytes| Piece { file: file.clone(), bytes }));
        }
        Ok(pieces)
    }
}

impl ScanForm {
    /// The scan of one share, in one partition. `columns` and `conditions` are the [`FileScan`]'s.
    pub fn scan(
        self,
        workplace: &Workplace,
        config: &SessionConfig,
        (columns, mut conditions): (SchemaRef, Vec<PhysicalExprRef>),
        share: Share,
    ) -> Result<Plan> {
        let (storage, footers) = (workplace.io(&self.reach)?.storage, workplace.footers.clone());
        let deletes = |metadata: &Arc<TableMetadata>| {
            DeleteReader::new(storage.clone(), footers.clone(), metadata.clone())
        };
        let table = self.metadata.map(|metadata| (metadata.clone(), deletes(&metadata)));
        let output = |(at, alias): (usize, String)| {
            ProjectionExpr::new(Arc::new(Column::new(columns.field(at).name(), at)), alias)
        };
        let ordering = LexOrdering::new(self.order.iter().map(Ranking::on_columns));
        let runs = match (share.pieces()?, &ordering) {
            (pieces, Some(_)) if !pieces.is_empty() => vec![Run(pieces).into_file()],
            (pieces, _) => pieces::runs(pieces, 1),
        };
        let source = Source {
            projection: self.outputs.into_iter().map(output).collect::<Vec<_>>().into(),
            table_schema: TableSchema::from(columns.clone()),
            summary: format!("source={}", self.name),
            set: Arc::new(FileSet {
                name: self.name,
                storage,
                footers,
                monitor: Default::default(),
                zone: self.zone,
                fields: self.fields,
                schema: columns,
                table,
                mapping: self.mapping,
                origin: self.origin,
                known: Known { belief: self.belief, never_exact: true, ..Known::default() },
            }),
            optional: conditions.split_off(self.exact.min(conditions.len())),
            exact: conditions,
            hides_rows: self.hides_rows,
            ranking: self.ranking,
            order: self.order,
            may_reorder: false,
            switches: Switches::of(config),
            batch_size: config.batch_size(),
            memory: None,
            metrics: Default::default(),
        };
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(vec![FileGroup::new(runs)])
            .with_output_ordering(ordering.into_iter().collect())
            .with_limit(self.limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}
