//! Parquet files in a [`Storage`], and their parsed footers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::page_index::offset_index::PageLocation;
use vatn_base::{Error, Result};
use vatn_storage::{Location, Storage};

use super::deletes::DeleteCache;
use crate::{Cache, Versioned, is_written_once};

const FOOTER_CACHE_BYTES: usize = 256 << 20;
const DELETE_CACHE_BYTES: usize = 128 << 20;
/// One request of this size usually brings the footer and the page index.
const FOOTER_GUESS: usize = 256 << 10;
/// The same for a small footer alone. A longer one takes a second request.
const SHORT_FOOTER_GUESS: usize = 4 << 10;

/// Names the file in an error from the Parquet library, or passes on the store's own error.
pub fn parquet_error(location: &Location, error: &ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    }
    .unwrap_or_else(|| Error::corrupt(format!("cannot read {location} as Parquet")).because(error))
}

/// A file's Parquet metadata, with the Arrow schema that vatn decodes it to.
#[derive(Debug)]
pub struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    pub schema: SchemaRef,
    /// The first leaf of each top-level column, and then the number of leaves.
    first_leaves: Vec<usize>,
    /// The first row of each row group, and then the number of rows.
    first_rows: Vec<usize>,
}

/// Adjusts the leaves of a field, taking their physical types from `leaves` in order.
fn decoded_as(field: &FieldRef, top: bool, leaves: &mut impl Iterator<Item = PhysicalType>) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| decoded_as(f, false, leaves)).collect())
        }
        DataType::List(element) => DataType::List(decoded_as(element, false, leaves)),
        DataType::Map(entry, sorted) => DataType::Map(decoded_as(entry, false, leaves), *sorted),
        leaf => match (leaves.next(), leaf) {
            // As nanoseconds, Hive's and Spark's old timestamps would wrap outside 1677 to 2262.
            (Some(PhysicalType::INT96), _) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            (_, DataType::Utf8) if top => DataType::Utf8View,
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

impl Footer {
    /// An Arrow schema that the writer embedded is passed over: the Parquet types alone decide.
    fn new(metadata: ParquetMetaData) -> parquet::errors::Result<Self> {
        let descriptor = metadata.file_metadata().schema_descr();
        let mut leaves = descriptor.columns().iter().map(|column| column.physical_type());
        let plain = parquet_to_arrow_schema(descriptor, None)?;
        let fields: Vec<_> =
            plain.fields().iter().map(|field| decoded_as(field, true, &mut leaves)).collect();
        let roots: Vec<_> =
            (0..descriptor.num_columns()).map(|leaf| descriptor.get_column_root_idx(leaf)).collect();
        let first_leaves = (0..=fields.len()).map(|root| roots.partition_point(|own| *own < root)).collect();
        let mut first_rows = vec![0_usize];
        for group in metadata.row_groups() {
            let placed = |column: &ColumnChunkMetaData| {
                column.dictionary_page_offset().unwrap_or(column.data_page_offset()) >= 0
                    && column.compressed_size() >= 0
            };
            let whole = group.num_columns() == roots.len() && group.columns().iter().all(placed);
            let rows = usize::try_from(group.num_rows()).ok().filter(|_| whole);
            let end = rows.and_then(|rows| rows.checked_add(first_rows[first_rows.len() - 1]));
            first_rows.push(end.ok_or_else(|| ParquetError::General("a row group is malformed".to_owned()))?);
        }
        if first_rows.last().copied() != usize::try_from(metadata.file_metadata().num_rows()).ok() {
            return Err(ParquetError::General("its row groups do not add up to its rows".to_owned()));
        }
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            metadata: Arc::new(metadata),
            first_leaves,
            first_rows,
        })
    }

    /// For a file whose rows will not be read: it has no page index, and goes into no cache.
    pub async fn read_alone(storage: &Storage, location: &Location, size: u64) -> Result<Self> {
        let storage = storage.clone().one_off();
        let mut file = Ranges { storage, location: location.clone(), version: None, whole: None };
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(SHORT_FOOTER_GUESS));
        let reader = reader.with_page_index_policy(PageIndexPolicy::Skip);
        let metadata = reader.load_and_finish(&mut file, size).await;
        metadata.and_then(Self::new).map_err(|e| parquet_error(location, &e))
    }

    /// The positions in the file of a row group's rows.
    pub fn group_rows(&self, group: usize) -> Range<usize> {
        self.first_rows[group]..self.first_rows[group + 1]
    }

    /// From the first byte of a row group's columns to the last.
    pub fn group_bytes(&self, group: usize) -> Range<u64> {
        let chunks =
            (0..self.metadata.row_group(group).num_columns()).map(|leaf| self.chunk_bytes(group, leaf));
        chunks.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default()
    }

    pub(super) fn leaves(&self, root: usize) -> Range<usize> {
        self.first_leaves[root]..self.first_leaves[root + 1]
    }

    /// The leaf that is the top-level column `root`, unless that is nested.
    pub(super) fn only_leaf(&self, root: usize) -> Option<usize> {
        self.leaves(root).next().filter(|_| !self.schema.field(root).data_type().is_nested())
    }

    pub(super) fn chunk_bytes(&self, group: usize, leaf: usize) -> Range<u64> {
        let (start, length) = self.metadata.row_group(group).column(leaf).byte_range();
        start..start + length
    }

    /// Where a column's pages are, if the file has an index of them that makes sense. There is at least one.
    pub(super) fn page_locations(&self, group: usize, leaf: usize) -> Option<&[PageLocation]> {
        let pages = self.metadata.offset_index()?.get(group)?.get(leaf)?.page_locations();
        let chunk = self.chunk_bytes(group, leaf);
        let inside = |page: &PageLocation| {
            let start = page.offset as u64;
            page.compressed_page_size > 0
                && chunk.contains(&start)
                && page.compressed_page_size as u64 <= chunk.end - start
        };
        let sound = pages.first()?.first_row_index == 0
            && pages.last()?.first_row_index < self.group_rows(group).len() as i64
            && pages.is_sorted_by_key(|page| page.first_row_index)
            && pages.iter().all(inside);
        sound.then_some(pages)
    }

    /// The rows of each page, counted from the start of their row group.
    pub(super) fn page_rows(
        &self,
        group: usize,
        pages: &[PageLocation],
    ) -> impl Iterator<Item = Range<usize>> {
        let starts = pages.iter().map(|page| page.first_row_index as usize);
        starts
            .clone()
            .zip(starts.skip(1).chain([self.group_rows(group).len()]))
            .map(|(start, end)| start..end)
    }
}

/// The reader, location, size and listed version of a file.
type FooterKey = (u128, Location, u64, String);

/// What has been parsed of a lake's files: footers, and the positions that delete files hold.
#[derive(Debug, Clone)]
pub struct FooterCache {
    footers: Arc<Cache<FooterKey, Versioned<Arc<Footer>>>>,
    pub(super) deletes: Arc<DeleteCache>,
}

impl Default for FooterCache {
    fn default() -> Self {
        Self {
            footers: Arc::new(Cache::new(FOOTER_CACHE_BYTES)),
            deletes: Arc::new(Cache::new(DELETE_CACHE_BYTES)),
        }
    }
}

impl FooterCache {
    pub fn clear(&self) {
        self.footers.clear();
        self.deletes.clear();
    }

    /// `listed` is the version that a listing has just given, or else empty. Then the store is asked whether the
    /// file has been replaced, unless vatn wrote it.
    pub async fn open(
        &self,
        storage: &Storage,
        location: &Location,
        size: u64,
        listed: &str,
    ) -> Result<ParquetReader> {
        self.open_again(storage, location, size, listed, &mut None).await
    }

    /// The same for a scan that opens a file several times, and must find one version. `seen` remembers which.
    pub async fn open_again(
        &self,
        storage: &Storage,
        location: &Location,
        size: u64,
        listed: &str,
        seen: &mut Option<Arc<str>>,
    ) -> Result<ParquetReader> {
        let key = (storage.reader_of(location).await?, location.clone(), size, listed.to_owned());
        let version = (listed.is_empty() && is_written_once(location)).then(Arc::default).or(seen.clone());
        let mut file = Ranges { storage: storage.clone(), location: location.clone(), version, whole: None };
        if let Some((footer, cached)) = self.footers.get(&key) {
            let is_current = match &file.version {
                Some(version) => *version == cached,
                None if !listed.is_empty() && location.local_path().is_none() => true,
                None => *Box::pin(storage.version(location)).await? == *cached,
            };
            if is_current {
                (file.version, *seen) = (Some(cached.clone()), Some(cached));
                return Ok(ParquetReader { file, footer });
            }
        }
        let footer = Arc::new(match file.footer(size).await {
            // Some writers record the wrong size in their manifests.
            Err(e) if e.kind() != vatn_base::ErrorKind::NotFound => match storage.head(location).await {
                Ok(actual) if actual.size != size => file.footer(actual.size).await.map_err(|_| e)?,
                _ => return Err(e),
            },
            footer => footer?,
        });
        let weight = footer.metadata.memory_size() + 200 * footer.schema.fields().len();
        self.footers.insert(key, (footer.clone(), file.version.clone().unwrap_or_default()), weight);
        seen.clone_from(&file.version);
        Ok(ParquetReader { file, footer })
    }
}

#[derive(Debug, Clone)]
pub(super) struct Ranges {
    pub(super) storage: Storage,
    pub(super) location: Location,
    /// The one that is being read, which the first request tells if nothing else has.
    version: Option<Arc<str>>,
    /// What was read for the footer, if that was the whole file.
    pub(super) whole: Option<Bytes>,
}

impl Ranges {
    pub(super) fn version(&self) -> &str {
        self.version.as_deref().unwrap_or_default()
    }

    pub(super) fn read(&self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.storage.read_version(&self.location, self.version(), ranges).boxed()
    }

    async fn read_one(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read(Vec::from([range])).await?.pop().unwrap_or_default())
    }

    async fn footer(&mut self, size: u64) -> Result<Footer> {
        self.whole = None;
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_GUESS));
        let reader = reader.with_page_index_policy(PageIndexPolicy::Optional);
        let metadata = reader.load_and_finish(&mut *self, size).await;
        self.whole.take_if(|bytes| bytes.len() as u64 != size);
        metadata.and_then(Footer::new).map_err(|e| parquet_error(&self.location, &e))
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl parquet::arrow::async_reader::MetadataFetch for &mut Ranges {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        async move {
            let bytes = match self.version {
                Some(_) => self.read_one(range.clone()).await.map_err(external)?,
                None => {
                    let read = self.storage.read_latest(&self.location, Some(range.clone())).await;
                    let (bytes, version) = read.map_err(external)?;
                    self.version = Some(version.into());
                    bytes
                }
            };
            self.whole = self.whole.take().or((range.start == 0).then(|| bytes.clone()));
            Ok(bytes)
        }
        .boxed()
    }
}

/// An open Parquet file.
#[derive(Debug, Clone)]
pub struct ParquetReader {
    pub(super) file: Ranges,
    pub footer: Arc<Footer>,
}

impl ParquetReader {
    /// The version of the file that it reads. It is empty for a file that is never replaced.
    pub(super) fn version(&self) -> Arc<str> {
        self.file.version.clone().unwrap_or_default()
    }

    /// Every row of the top-level columns at `roots`, which come back in the file's order.
    pub fn batches(
        self,
        roots: &[usize],
    ) -> Result<impl Stream<Item = Result<RecordBatch>> + Send + Unpin + use<>> {
        let location = self.file.location.clone();
        let options = ArrowReaderOptions::new().with_schema(self.footer.schema.clone());
        let stream =
            ArrowReaderMetadata::try_new(self.footer.metadata.clone(), options).and_then(|metadata| {
                let mask = ProjectionMask::roots(metadata.parquet_schema(), roots.iter().copied());
                ParquetRecordBatchStreamBuilder::new_with_metadata(self, metadata)
                    .with_projection(mask)
                    .with_batch_size(8192)
                    .build()
            });
        Ok(stream.map_err(|e| parquet_error(&location, &e))?.map_err(move |e| parquet_error(&location, &e)))
    }
}

impl AsyncFileReader for ParquetReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        async move { self.file.read_one(range).await.map_err(external) }.boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, parquet::errors::Result<Vec<Bytes>>> {
        async move { self.file.read(ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        std::future::ready(Ok(self.footer.metadata.clone())).boxed()
    }
}
