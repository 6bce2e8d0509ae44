//! Reading a slice that has logs, or of which only the rows of some commits are wanted.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_engine::external::RowReader;
use vatn_storage::Storage;
use vatn_table::{Field, Type};

use super::changes::{Changes, Origin};
use super::ordering::Ordering;
use super::rows::{BATCH_ROWS, ParquetRows, ZONE};
use super::schema::COMMIT_TIME;
use super::slices::Slice;
use super::view::View;
use super::{log, not_merged};

/// One slice's logs are in memory at once. Its base file is streamed.
const MOST_LOG_BYTES: u64 = 2 << 30;
/// For each byte of a log: itself, its decoded value, and its share of the keys' table.
const MEMORY_PER_BYTE: u64 = 3;
const LOGS_IN_FLIGHT: usize = 8;

pub(super) struct SliceReader {
    pub(super) storage: Storage,
    pub(super) view: Arc<View>,
    pub(super) ordering: Arc<Ordering>,
    pub(super) slice: Slice,
}

impl fmt::Debug for SliceReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SliceReader").field("slice", &self.slice).finish_non_exhaustive()
    }
}

impl SliceReader {
    async fn logs(&self) -> Result<Vec<Bytes>> {
        if self.slice.log_bytes() > MOST_LOG_BYTES {
            let what = format!("a file group with logs beyond the limit of {} GiB", MOST_LOG_BYTES >> 30);
            return Err(not_merged(what).with_kind(vatn_base::ErrorKind::Limit));
        }
        let mut reads = Vec::new();
        for log in &self.slice.logs {
            reads.push(self.storage.read(&log.file.location).boxed());
        }
        stream::iter(reads).buffered(LOGS_IN_FLIGHT).boxed().try_collect().await
    }

    fn changes(&self, columns: Vec<Field>, logs: &[Bytes]) -> Result<Changes> {
        let mut changes = Changes::new(self.ordering.clone(), columns);
        for block in log::blocks(&self.view, &self.slice.logs, logs)? {
            changes.add(&block).map_err(|e| block.explain(e))?;
        }
        Ok(changes)
    }
}

impl RowReader for SliceReader {
    fn read(self: Arc<Self>, columns: Vec<Field>) -> BoxStream<'static, Result<RecordBatch>> {
        let started = stream::once(Merge::start(self, columns).boxed());
        started.map_ok(|merge| stream::try_unfold(merge, Merge::advance)).try_flatten().boxed()
    }

    fn holds(&self) -> Option<(&'static str, usize)> {
        let bytes = self.slice.log_bytes().min(MOST_LOG_BYTES) * MEMORY_PER_BYTE;
        (bytes > 0).then_some(("merging the logs of a Hudi file group", bytes as usize))
    }
}

struct Merge {
    view: Arc<View>,
    schema: SchemaRef,
    /// The position of each row's commit time.
    time: usize,
    changes: Changes,
    base: Option<ParquetRows>,
    /// Set once the base file has ended.
    inserts: Option<std::vec::IntoIter<Origin>>,
}

impl Merge {
    async fn start(reader: Arc<SliceReader>, mut columns: Vec<Field>) -> Result<Self> {
        let time = columns.iter().position(|column| column.name == COMMIT_TIME).unwrap_or(columns.len());
        if time == columns.len() {
            columns.push(Field::optional(COMMIT_TIME, Type::String));
        }
        let fields = columns.iter().map(|column| column.query_field(ZONE)).collect::<Result<Vec<_>>>()?;
        let (logs, decoder) = (reader.logs().await?, reader.clone());
        let changes = tokio::task::spawn_blocking(move || decoder.changes(columns, &logs)).await;
        let changes = changes.map_err(|e| Error::internal("reading a log failed").because(e))??;
        let base = match &reader.slice.base {
            Some(file) => Some(ParquetRows::open(&reader.storage, file, &changes.columns).await?),
            None => None,
        };
        let (view, schema) = (reader.view.clone(), Arc::new(Schema::new(fields)));
        Ok(Self { view, schema, time, changes, base, inserts: None })
    }

    fn batch(&self, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let failed =
            |e: arrow::error::ArrowError| Error::internal("cannot put merged rows together").because(e);
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(failed)?;
        if !self.view.is_incremental() {
            return Ok(batch);
        }
        let mut wanted = Vec::with_capacity(batch.num_rows());
        for time in batch.column(self.time).as_string_view() {
            let time = time.ok_or_else(|| Error::corrupt(format!("a row has no {COMMIT_TIME}")))?;
            wanted.push(self.view.is_new(time));
        }
        filter_record_batch(&batch, &BooleanArray::from(wanted)).map_err(failed)
    }

    async fn advance(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let rows = match &mut self.base {
            Some(base) => base.next_rows().await?,
            None => None,
        };
        let columns = match rows {
            Some(rows) => self.changes.merge(rows)?,
            None => {
                self.base = None;
                let inserts = self.inserts.get_or_insert_with(|| self.changes.take_inserts().into_iter());
                let origins: Vec<_> = inserts.take(BATCH_ROWS).collect();
                if origins.is_empty() {
                    return Ok(None);
                }
                self.changes.gather(&origins, None)?
            }
        };
        Ok(Some((self.batch(columns)?, self)))
    }
}
