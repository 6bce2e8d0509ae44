//! Bin-packing: files of one partition, copied one after another.
//!
//! Rows keep their order, so each one's new position is known, and later deletes can follow it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlanBuilder, lit};
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_table::properties::Properties;
use vatn_table::write::{NewFiles, TableWriter};
use vatn_table::{DataFile, Field, ScanTask, Schema};

use crate::Lift;
use crate::scan::{FILE_COLUMN, FileWork, InOrder, POSITION_COLUMN, TableScan};
use crate::session::Session;
use crate::transaction::OpenTable;
use crate::write::{Twice, Write, columns_of};

/// Files up to this size are read whole, several ahead of the writer.
const SMALL_BYTES: i64 = 1 << 20;
const FILES_AHEAD: usize = 8;

type Batches = BoxStream<'static, Result<RecordBatch>>;

fn failed(error: impl std::fmt::Display) -> Error {
    Error::internal("a rewrite failed").because(error)
}

/// Where a scan has the table's columns and, in version 3, the lineage columns.
pub(super) fn stored_columns(scan: &TableScan, open: &OpenTable) -> Result<(Schema, Vec<usize>)> {
    let mut schema = Schema::clone(open.table.metadata.schema());
    let mut columns: Vec<_> = (0..schema.fields.len()).collect();
    for field in Field::lineage().into_iter().filter(|_| open.table.metadata.format_version >= 3) {
        columns.push(hidden_column(scan, open, &field.name).ok_or_else(|| {
            Error::unsupported(format!("the table's column {} has a name that Iceberg reserves", field.name))
        })?);
        schema.fields.push(field);
    }
    Ok((schema, columns))
}

fn hidden_column(scan: &TableScan, open: &OpenTable, name: &str) -> Option<usize> {
    scan.schema().index_of(name).ok().filter(|index| *index >= open.table.metadata.schema().fields.len())
}

async fn read(
    scan: TableScan,
    state: Arc<SessionState>,
    columns: Vec<usize>,
    whole: bool,
) -> Result<Batches> {
    let plan = scan.scan(state.as_ref(), Some(&columns), &[], None).await.lift()?;
    let batches = execute_stream(plan, state.task_ctx()).lift()?.map(Lift::lift).boxed();
    if !whole {
        return Ok(batches);
    }
    let batches: Vec<_> = SpawnedTask::spawn(batches.try_collect()).await.map_err(failed)??;
    Ok(futures::stream::iter(batches.into_iter().map(Ok)).boxed())
}

/// Returns the new files in the order of their rows, and the positions that were taken from each old file.
pub(super) async fn pack(
    session: &Session,
    open: &OpenTable,
    tasks: &[ScanTask],
    properties: &Properties,
    new_files: NewFiles,
    threads: usize,
) -> Result<(Vec<DataFile>, Option<Vec<RoaringTreemap>>)> {
    let scan = TableScan::of(session, open)?;
    let (schema, mut columns) = stored_columns(&scan, open)?;
    let stored: Vec<_> = (0..columns.len()).collect();
    let position = hidden_column(&scan, open, POSITION_COLUMN);
    columns.extend(position);
    let mut state = session.state.clone();
    state.config_mut().set_extension(Arc::new(InOrder));
    let state = Arc::new(state);
    let reading = |task: &ScanTask| {
        let scan = scan.clone().only(vec![FileWork::new(task.clone())]);
        read(scan, state.clone(), columns.clone(), task.entry.file.bytes <= SMALL_BYTES).boxed()
    };
    let mut sources =
        futures::stream::iter(tasks.iter().map(reading).collect::<Vec<_>>()).buffered(FILES_AHEAD);

    let mut settings = open.table.metadata.properties.clone();
    settings.extend(properties.clone());
    let writer = TableWriter::new(&open.table, schema, &settings, new_files)?
        .with_threads(threads)
        .with_buffer_limit(session.settings.memory_limit / (4 * session.settings.threads));
    let (writer, monitor) = (Arc::new(writer), session.monitor.clone());
    let copy = async move {
        let (mut rows, mut taken, mut traced) = (writer.rows(), Vec::new(), position.is_some());
        while let Some(mut batches) = sources.try_next().await? {
            let mut positions = RoaringTreemap::new();
            while let Some(batch) = batches.try_next().await? {
                if let Some(column) = batch.columns().get(stored.len()) {
                    let rising = column.as_primitive::<Int64Type>().values().iter().map(|at| *at as u64);
                    traced &= positions.append(rising).is_ok();
                }
                rows.write(&batch.project(&stored).lift()?).await?;
                monitor.report(|progress| progress.rows_written += batch.num_rows() as u64);
                tokio::task::yield_now().await;
            }
            positions.optimize();
            taken.push(positions);
        }
        let mut files = rows.finish().await?;
        files.extend(writer.drain().await?);
        traced &= is_one_partition(&files);
        Ok((files, traced.then_some(taken)))
    };
    SpawnedTask::spawn(copy).await.map_err(failed)?
}

/// The same as one task for a worker: a write of the files' rows in order, which marks each row that it takes.
pub(super) async fn pack_on_worker(
    session: &Session,
    open: &OpenTable,
    tasks: &[ScanTask],
    write: Write,
) -> Result<(Vec<DataFile>, Option<Vec<RoaringTreemap>>)> {
    let scan = TableScan::of(session, open)?.only(tasks.iter().cloned().map(FileWork::new).collect());
    let (_, mut columns) = stored_columns(&scan, open)?;
    let place = hidden_column(&scan, open, FILE_COLUMN).zip(hidden_column(&scan, open, POSITION_COLUMN));
    columns.extend(place.into_iter().flat_map(|(file, position)| [file, position]));
    let rows = LogicalPlanBuilder::scan("files", provider_as_source(Arc::new(scan)), None).lift()?;
    let all = columns_of(rows.plan());
    let flag = place.map(|_| lit(true).alias("__vatn_writes"));
    let plan = rows.project(columns.iter().map(|at| all[*at].clone()).chain(flag));
    let plan = plan.and_then(LogicalPlanBuilder::build).lift()?;
    let (marks, order, state) = (place.map(|_| Twice::Allowed), Some(Vec::new()), in_order(session));
    let mut written = session.write(open, plan, Write { marks, order, state: Some(state), ..write }).await?;
    let taken = tasks.iter().map(|task| written.marked.remove(&task.entry.file.path).unwrap_or_default());
    let taken = taken.collect();
    let traced = place.is_some() && is_one_partition(&written.files);
    Ok((written.files, traced.then_some(taken)))
}

/// The state in which a plan reads its files one after another, in one task.
pub(super) fn in_order(session: &Session) -> SessionState {
    let mut state = session.state.clone();
    state.config_mut().set_extension(Arc::new(InOrder));
    state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    state
}

/// A writer keeps the order of rows only while they are all of one partition.
fn is_one_partition(files: &[DataFile]) -> bool {
    files.windows(2).all(|pair| pair[0].partition == pair[1].partition)
}
