//! CSV and JSON files as a table. One thread cuts them into chunks, all threads decode, and the rows come
//! out in the files' order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_dialect::external;
use vatn_formats::{Chunk, Format, Input, Layout, ReadOptions, Sampling};
use vatn_storage::{BlockingReader, FileInfo};

use crate::session::{Monitor, Session};

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|e| Err(Error::internal("reading a file failed").because(e)))
}

/// A file's name in errors.
pub(super) fn shown_name(file: &vatn_storage::Location) -> String {
    let here = vatn_storage::Location::parse(".").ok();
    here.and_then(|here| file.relative_to(&here).map(str::to_owned)).unwrap_or_else(|| file.to_string())
}

pub(super) fn input(session: &Session, file: &FileInfo) -> Input {
    let (storage, runtime, opened) =
        (session.lake.storage().clone(), tokio::runtime::Handle::current(), file.clone());
    let (ranged, waiting, location) = (storage.clone(), runtime.clone(), file.location.clone());
    Input {
        name: shown_name(&file.location),
        size: file.size,
        modified: Some(file.modified_ms.saturating_mul(1000)),
        read_at: Some(Arc::new(move |range| {
            waiting.block_on(ranged.read_range(&location, range)).map_err(std::io::Error::other)
        })),
        open: Arc::new(move || Ok(Box::new(BlockingReader::open(&storage, &runtime, &opened)?))),
    }
}

#[derive(Debug, Clone)]
pub(super) struct TextScan {
    layout: Arc<Layout>,
    bytes: u64,
    monitor: Monitor,
    /// Set when a row shows that a guessed type was too narrow.
    widened: Arc<Mutex<Option<Layout>>>,
    projection: Option<Arc<[usize]>>,
    schema: SchemaRef,
}

impl TextScan {
    pub(super) async fn infer(
        session: &Session,
        files: &[FileInfo],
        format: Format,
        options: &[(String, String)],
        sampling: Sampling,
        target: Option<Schema>,
    ) -> Result<Self> {
        let (options, zone) = (ReadOptions::parse(format, options)?, session.zone().to_owned());
        let inputs = files.iter().map(|file| input(session, file)).collect();
        let layout =
            blocking(move || Layout::infer(inputs, format, &options, sampling, &zone, target.as_ref()))
                .await?;
        let (bytes, monitor) = (files.iter().map(|file| file.size).sum(), session.monitor.clone());
        Ok(Self {
            schema: layout.schema(),
            layout: Arc::new(layout),
            bytes,
            monitor,
            widened: Arc::default(),
            projection: None,
        })
    }

    /// The scan to start again with, if this one failed only because its types were too narrow.
    pub(super) fn widened(&self) -> Option<Self> {
        let layout = self.widened.lock().take()?;
        Some(Self {
            schema: layout.schema(),
            layout: Arc::new(layout),
            widened: Arc::default(),
            ..self.clone()
        })
    }

    fn decode(&self, chunk: &Chunk) -> Result<RecordBatch> {
        let decoded = self.layout.decode(chunk, self.projection.as_deref());
        self.monitor.report(|progress| progress.bytes_done += chunk.input_bytes());
        decoded.map_err(|failure| {
            let mut widened = self.widened.lock();
            *widened = widened.take().or(failure.widened);
            failure.error
        })
    }
}

impl PartitionStream for TextScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.monitor.report(|progress| progress.bytes_total += self.bytes);
        let (layout, scan) = (self.layout.clone(), self.clone());
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        let cutter = tokio::task::spawn_blocking(move || {
            layout.chunks().try_for_each(|chunk| sender.blocking_send(chunk).ok())
        });
        // If the cutter dies, the rows must not simply end.
        let died = futures::stream::once(cutter).filter_map(|ended| async {
            Some(Err(Error::internal("reading a file failed").because(ended.err()?)))
        });
        let decode = move |chunk: Result<Chunk>| {
            let scan = scan.clone();
            blocking(move || scan.decode(&chunk?))
        };
        let chunks = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).chain(died);
        // A place is filled only when the next batch is asked for, so each thread needs two.
        let batches = chunks.map(decode).buffered(2 * context.session_config().target_partitions());
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}

#[async_trait]
impl TableProvider for TextScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn PlanningState,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema, projection)?;
        let stream = Self {
            projection: projection.map(|columns| columns.as_slice().into()),
            schema: schema.clone(),
            ..self.clone()
        };
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(stream)], None, [], false, limit)?))
    }
}
