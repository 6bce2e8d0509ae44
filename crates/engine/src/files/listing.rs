//! `read_files`: a row for each file, whatever it holds.

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::common::project_schema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_dialect::external;
use vatn_storage::{FileInfo, Hidden, Storage};

use super::media::media_type;
use super::scan::may_pass;
use crate::Lift;
use crate::inspect::Columns;
use crate::query::Call;
use crate::session::Session;

const OPTIONS: [&str; 2] = ["content", "max_content_size"];
const MAX_CONTENT_BYTES: u64 = 256 << 20;
/// A value's offsets have 31 bits.
const LARGEST_MAX_CONTENT_BYTES: u64 = 1 << 30;
const BATCH_BYTES: u64 = 16 << 20;
const BATCH_FILES: usize = 8192;
const READS_IN_FLIGHT: usize = 8;

pub(crate) async fn read_files(session: &mut Session, call: Call) -> Result<Arc<dyn TableProvider>> {
    let (mut content, mut max_bytes) = (false, MAX_CONTENT_BYTES);
    for (name, value) in &call.options {
        match name.as_str() {
            "content" => content = super::reader::flag(name, value)?,
            "max_content_size" => {
                let size = crate::parse_size(value).map(|size| size as u64);
                max_bytes = size.filter(|size| *size <= LARGEST_MAX_CONTENT_BYTES).ok_or_else(|| {
                    Error::invalid(format!("the option {name} takes a size up to '1GB', not {value:?}"))
                })?;
            }
            _ => {
                return Err(Error::invalid(format!("read_files has no option {name}")).with_hint(format!(
                    "the options are {}; read_csv and its like read rows",
                    OPTIONS.join(", ")
                )));
            }
        }
    }
    let files = session.expand(&call.positional, Hidden::Dotted).await?;
    let described = Columns::of(&files)
        .text("path", |file| Some(session.file_name(&file.location)))
        .text("name", |file| Some(file.location.file_name()))
        .long("size", |file| Some(file.size as i64))
        .text("content_type", |file| Some(media_type(file.location.file_name())))
        .time("modified_at", session.zone(), |file| Some(file.modified_ms))
        .finish()?;
    let mut fields = described.schema().fields().to_vec();
    fields.extend(content.then(|| Arc::new(Field::new("content", DataType::Binary, true))));
    let (schema, storage) = (Arc::new(Schema::new(fields)), session.lake.storage().clone());
    Ok(Arc::new(Listing(Arc::new(Listed { files, described, schema, storage, max_bytes }))))
}

#[derive(Debug)]
struct Listed {
    files: Vec<FileInfo>,
    /// Every column but the content.
    described: RecordBatch,
    schema: SchemaRef,
    storage: Storage,
    max_bytes: u64,
}

impl Listed {
    async fn content(self: Arc<Self>, file: u32) -> Result<bytes::Bytes> {
        let FileInfo { location, size, .. } = &self.files[file as usize];
        let check = |size: u64| {
            let problem = || format!("{location} is larger than max_content_size ({} bytes)", self.max_bytes);
            (size <= self.max_bytes).then_some(()).ok_or_else(|| {
                Error::limit(problem())
                    .with_hint("leave it out with a condition on size, or raise max_content_size")
            })
        };
        check(*size)?;
        let bytes = self.storage.read(location).await?;
        check(bytes.len() as u64).map(|()| bytes)
    }

    async fn rows(self: Arc<Self>, files: Vec<u32>, columns: Arc<[usize]>) -> Result<RecordBatch> {
        let mut rows =
            arrow::compute::take_record_batch(&self.described, &UInt32Array::from(files.clone())).lift()?;
        if columns.contains(&rows.num_columns()) {
            let reads: Vec<_> = files.into_iter().map(|file| self.clone().content(file).boxed()).collect();
            let contents: Vec<_> =
                futures::stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect().await?;
            let mut arrays = rows.columns().to_vec();
            arrays.push(Arc::new(BinaryArray::from_iter_values(contents)));
            rows = RecordBatch::try_new(self.schema.clone(), arrays).lift()?;
        }
        rows.project(&columns).lift()
    }
}

#[derive(Debug)]
struct Listing(Arc<Listed>);

#[async_trait]
impl TableProvider for Listing {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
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
        let (listed, schema) = (self.0.clone(), project_schema(&self.0.schema, projection)?);
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let reads = columns.contains(&listed.described.num_columns());
        let passes = may_pass(state, &listed.described, filters);
        let (mut batches, mut bytes): (Vec<Vec<u32>>, _) = (Vec::new(), 0);
        for file in (0..passes.len()).filter(|file| passes[*file]).take(limit.unwrap_or(usize::MAX)) {
            let size = if reads { listed.files[file].size } else { 0 };
            match batches.last_mut().filter(|last| last.len() < BATCH_FILES && bytes + size <= BATCH_BYTES) {
                Some(last) => last.push(file as u32),
                None => {
                    batches.push(vec![file as u32]);
                    bytes = 0;
                }
            }
            bytes += size;
        }
        let stream = Stream { listed, schema: schema.clone(), columns: columns.into(), batches };
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(stream)], None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Stream {
    listed: Arc<Listed>,
    schema: SchemaRef,
    columns: Arc<[usize]>,
    /// The files of each batch.
    batches: Vec<Vec<u32>>,
}

impl PartitionStream for Stream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (listed, columns) = (self.listed.clone(), self.columns.clone());
        let rows = futures::stream::iter(self.batches.clone())
            .then(move |files| listed.clone().rows(files, columns.clone()));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(external)))
    }
}
