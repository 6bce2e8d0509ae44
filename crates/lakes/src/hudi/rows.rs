//! The same columns, in the table's types, from base files and from either kind of data block.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use vatn_base::{Error, Result, same_name};
use vatn_storage::{FileInfo, Storage};
use vatn_table::read::{Binder, FooterCache, Source};
use vatn_table::schema::NameMapping;
use vatn_table::{AvroRecords, Field, Type};

use super::cursor::Cursor;
use super::log::Block;
use super::not_merged;
use super::schema::converts;

/// The scan puts instants into the session's zone afterwards.
pub(super) const ZONE: &str = "UTC";
pub(super) const BATCH_ROWS: usize = 8192;

pub(super) struct Rows {
    /// In their query form.
    pub(super) columns: Vec<ArrayRef>,
    pub(super) count: usize,
    /// For partial updates, which columns they leave as they were. Else empty.
    pub(super) untouched: Vec<bool>,
}

/// Where some columns are among those that are stored.
struct Projection {
    sources: Vec<Source>,
    /// For each source, the type that it must then be converted to.
    conversions: Vec<Option<DataType>>,
    roots: Vec<usize>,
    is_partial: bool,
}

impl Projection {
    fn new(columns: &[Field], stored: &Fields, is_partial: bool) -> Result<Self> {
        let (mut sources, mut conversions) = (Vec::new(), Vec::new());
        // One at a time, since a column may be wanted twice, and Hudi's own have no ids.
        for column in columns {
            let mapping = NameMapping::of(std::slice::from_ref(column));
            let held = stored.iter().find(|field| same_name(field.name(), &column.name));
            let held = held.and_then(|field| Type::from_arrow(field.data_type()).ok());
            let held = held.filter(|held| converts(held, &column.ty));
            conversions.push(held.as_ref().map(|_| column.ty.query_type(ZONE)).transpose()?);
            let as_held = Field { ty: held.unwrap_or_else(|| column.ty.clone()), ..column.clone() };
            sources.push(Binder::by_name(ZONE, &mapping).bind(&as_held, stored)?);
        }
        let mut roots: Vec<_> = sources.iter().filter_map(Source::stored).map(|(root, _)| root).collect();
        roots.sort_unstable();
        roots.dedup();
        Ok(Self { sources, conversions, roots, is_partial })
    }

    /// From a batch of the columns at `roots`.
    fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let (count, mut columns) = (batch.num_rows(), Vec::new());
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        for (source, conversion) in self.sources.iter().zip(&self.conversions) {
            let mut column =
                source.read(|root| batch.columns().get(self.roots.binary_search(&root).ok()?), count);
            if let Some(ty) = conversion {
                column = column.and_then(|held| cast_with_options(&held, ty, &strict));
            }
            columns
                .push(column.map_err(|e| Error::corrupt("a value is not of its column's type").because(e))?);
        }
        let untouched =
            self.sources.iter().filter(|_| self.is_partial).map(|source| source.stored().is_none());
        Ok(Rows { columns, count, untouched: untouched.collect() })
    }
}

/// An open Parquet file.
pub(super) struct ParquetRows {
    projection: Projection,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl ParquetRows {
    pub(super) async fn open(storage: &Storage, file: &FileInfo, columns: &[Field]) -> Result<Self> {
        let footers = FooterCache::default();
        let reader = footers.open(storage, &file.location, file.size, &file.version).await?;
        let projection = Projection::new(columns, reader.footer.schema.fields(), false)?;
        let batches = reader.batches(&projection.roots)?.boxed();
        Ok(Self { projection, batches })
    }

    pub(super) async fn next_rows(&mut self) -> Result<Option<Rows>> {
        let batch = self.batches.try_next().await?;
        batch.map(|batch| self.projection.rows(&batch)).transpose()
    }
}

/// The content is a version, a count, and each record after its length.
pub(super) fn of_avro(block: &Block, columns: &[Field]) -> Result<Vec<Rows>> {
    let mut cursor = Cursor(block.content.clone());
    let version = cursor.int()?;
    if !(1..=3).contains(&version) {
        return Err(not_merged(format!("version {version} of Hudi's Avro blocks")));
    }
    let count = cursor.int()?;
    let records = (0..count).map(|_| cursor.sized()).collect::<Result<Vec<_>>>()?;
    cursor.finish()?;
    let avro = AvroRecords::new(block.schema()?)?;
    let projection = Projection::new(columns, avro.fields(), block.is_partial())?;
    records
        .chunks(BATCH_ROWS)
        .map(|records| projection.rows(&avro.decode(records, &projection.roots)?))
        .collect()
}

/// The content is a whole Parquet file.
pub(super) fn of_parquet(block: &Block, columns: &[Field]) -> Result<Vec<Rows>> {
    fn damaged(cause: impl std::fmt::Display) -> Error {
        Error::corrupt("it is not Parquet").because(cause)
    }
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(block.content.clone(), options)
        .map_err(damaged)?;
    let projection = Projection::new(columns, builder.schema().fields(), block.is_partial())?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), projection.roots.iter().copied());
    let batches = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)?;
    batches.map(|batch| projection.rows(&batch.map_err(damaged)?)).collect()
}
