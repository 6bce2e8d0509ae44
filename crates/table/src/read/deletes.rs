//! Applying position deletes, deletion vectors and equality deletes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Int64Type};
use arrow::row::{RowConverter, SortField};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;
use vatn_base::{Error, Result};
use vatn_storage::{Location, Storage};

use super::{BatchReader, Binder, FooterCache, ParquetReader, Rows};
use crate::schema::leaf_column;
use crate::write::decode_vector;
use crate::{
    Cache, Content, DeleteFile, Field, FieldId, ScanTask, TableMetadata, Versioned, is_written_once,
};

type Loaded<T> = Mutex<HashMap<Location, Arc<OnceCell<Arc<T>>>>>;
type Keys = HashSet<Box<[u8]>>;
/// Deleted positions by the stored path of their data file.
type Positions = HashMap<String, RoaringTreemap>;
/// By reader, location, size, and the offset of a deletion vector.
pub(super) type DeleteCache = Cache<(u128, Location, i64, Option<i64>), Versioned<Arc<Positions>>>;

/// Reads the delete files of one scan. A file that several data files share is read once.
#[derive(Debug)]
pub struct DeleteReader {
    storage: Storage,
    footers: FooterCache,
    metadata: Arc<TableMetadata>,
    positions: Loaded<Positions>,
    keys: Loaded<Keys>,
}

/// The deleted rows of one data file.
#[derive(Debug, Default)]
pub struct RowFilter {
    /// Physical positions in the file, counted from 0 whatever a reader skips.
    pub positions: RoaringTreemap,
    equalities: Vec<(KeyColumns, Vec<Arc<Keys>>)>,
}

/// The columns that some equality deletes compare. In the row format, null equals null.
#[derive(Debug)]
struct KeyColumns {
    ids: Vec<FieldId>,
    /// For each id, its top-level column cut down to that one leaf.
    roots: Vec<Field>,
    converter: RowConverter,
}

/// An open delete file.
enum Opened {
    Parquet(Box<ParquetReader>),
    Other(Box<BatchReader>),
}

impl Opened {
    fn fields(&self) -> &Fields {
        match self {
            Self::Parquet(reader) => reader.footer.schema.fields(),
            Self::Other(reader) => reader.fields(),
        }
    }

    fn version(&self) -> Arc<str> {
        match self {
            Self::Parquet(reader) => reader.version(),
            Self::Other(reader) => reader.version(),
        }
    }

    /// The top-level columns at the rising `roots`.
    fn batches(self, roots: &[usize]) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Ok(match self {
            Self::Parquet(reader) => reader.batches(roots)?.boxed(),
            Self::Other(reader) => reader.all(roots.to_vec()),
        })
    }
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot apply deletes").because(error)
}

impl KeyColumns {
    fn new(ids: &[FieldId], metadata: &TableMetadata) -> Result<Self> {
        let (mut roots, mut types) = (Vec::new(), Vec::new());
        for &id in ids {
            let schema = metadata.schema_with(id).filter(|schema| schema.struct_path(id).is_some());
            let mut lineage =
                schema.and_then(|schema| schema.lineage_of(id)).unwrap_or_default().into_iter().rev();
            let leaf = lineage
                .next()
                .ok_or_else(|| Error::corrupt(format!("it compares column {}, which is unknown", id.0)))?;
            types.push(SortField::new(leaf.ty.nested_query_type("UTC")?));
            let wrap =
                |child, parent: &Field| Field { ty: crate::Type::Struct(vec![child]), ..parent.clone() };
            roots.push(lineage.fold(Field { required: false, ..leaf.clone() }, wrap));
        }
        Ok(Self { ids: ids.to_vec(), roots, converter: RowConverter::new(types).map_err(internal)? })
    }

    /// `columns` are the values of `roots`.
    fn rows(&self, columns: &[ArrayRef]) -> Result<arrow::row::Rows> {
        let leaf = |(root, column): (&Field, &ArrayRef)| {
            let lineage: Vec<_> =
                std::iter::successors(Some(root), |field| field.ty.children().first()).collect();
            let leaf = leaf_column(std::slice::from_ref(column), &vec![0; lineage.len()])?;
            cast(&leaf, &lineage[lineage.len() - 1].ty.nested_query_type("UTC")?).map_err(internal)
        };
        let leaves = self.roots.iter().zip(columns).map(leaf).collect::<Result<Vec<_>>>()?;
        self.converter.convert_columns(&leaves).map_err(internal)
    }
}

async fn once<T>(
    loaded: &Loaded<T>,
    location: &Location,
    load: impl Future<Output = Result<Arc<T>>>,
) -> Result<Arc<T>> {
    let cell = loaded.lock().entry(location.clone()).or_default().clone();
    cell.get_or_try_init(|| load).await.cloned()
}

impl DeleteReader {
    pub fn new(storage: Storage, footers: FooterCache, metadata: Arc<TableMetadata>) -> Self {
        Self { storage, footers, metadata, positions: Mutex::default(), keys: Mutex::default() }
    }

    pub async fn filter_for(&self, task: &ScanTask) -> Result<RowFilter> {
        let mut filter = RowFilter::default();
        for delete in &task.deletes {
            let added = self.add(&mut filter, &task.entry.file.path, delete).await;
            added.map_err(|e| e.context(format!("cannot read the delete file {}", delete.location)))?;
        }
        Ok(filter)
    }

    /// The positions that `deletes` remove from the data file at the stored `path`.
    pub async fn positions(&self, path: &str, deletes: &[DeleteFile]) -> Result<RoaringTreemap> {
        let mut filter = RowFilter::default();
        for delete in deletes.iter().filter(|delete| delete.entry.file.content == Content::PositionDeletes) {
            let added = self.add(&mut filter, path, delete).await;
            added.map_err(|e| e.context(format!("cannot read the delete file {}", delete.location)))?;
        }
        Ok(filter.positions)
    }

    /// All that a position delete file or a deletion vector removes, by the stored path of each data file.
    pub async fn all_positions(&self, delete: &DeleteFile) -> Result<Arc<HashMap<String, RoaringTreemap>>> {
        let read = self.cached_positions(delete.entry.file.only_target().unwrap_or_default(), delete).await;
        read.map_err(|e| e.context(format!("cannot read the delete file {}", delete.location)))
    }

    async fn add(&self, filter: &mut RowFilter, path: &str, delete: &DeleteFile) -> Result<()> {
        let file = &delete.entry.file;
        if file.content == Content::EqualityDeletes {
            let known = filter.equalities.iter().position(|(columns, _)| columns.ids == file.equality_ids);
            if known.is_none() {
                filter.equalities.push((KeyColumns::new(&file.equality_ids, &self.metadata)?, Vec::new()));
            }
            let index = known.unwrap_or(filter.equalities.len() - 1);
            let keys =
                once(&self.keys, &delete.location, self.read_keys(delete, &filter.equalities[index].0))
                    .await?;
            filter.equalities[index].1.push(keys);
            return Ok(());
        }
        let positions = match file.is_deletion_vector() || file.only_target().is_some() {
            true => self.cached_positions(path, delete).await?,
            false => once(&self.positions, &delete.location, self.cached_positions(path, delete)).await?,
        };
        positions.get(path).into_iter().for_each(|positions| filter.positions |= positions);
        Ok(())
    }

    /// `path` is the data file's, which a deletion vector does not hold.
    async fn cached_positions(&self, path: &str, delete: &DeleteFile) -> Result<Arc<Positions>> {
        let file = &delete.entry.file;
        let reader = self.storage.reader_of(&delete.location).await?;
        let key = (reader, delete.location.clone(), file.bytes, file.content_offset);
        let known = self.footers.deletes.get(&key);
        if let Some((known, version)) =
            known.filter(|(known, _)| !file.is_deletion_vector() || known.contains_key(path))
            && (version.is_empty() || *Box::pin(self.storage.version(&delete.location)).await? == *version)
        {
            return Ok(known);
        }
        let (positions, version) = match file.is_deletion_vector() {
            true => Box::pin(self.read_vector(path, delete)).await?,
            false => Box::pin(self.read_positions(delete)).await?,
        };
        let positions = Arc::new(positions);
        let weight =
            positions.iter().map(|(path, positions)| 200 + path.len() + 2 * positions.serialized_size());
        self.footers.deletes.insert(key, (positions.clone(), version), 400 + weight.sum::<usize>());
        Ok(positions)
    }

    async fn read_vector(&self, path: &str, delete: &DeleteFile) -> Result<Versioned<Positions>> {
        let file = &delete.entry.file;
        let range = file
            .content_offset
            .zip(file.content_bytes)
            .map(|(at, bytes)| at as u64..at.saturating_add(bytes) as u64);
        let range = range.ok_or_else(|| Error::corrupt("the manifest does not say where the vector is"))?;
        let (blob, version) = if is_written_once(&delete.location) {
            let mut read = self.storage.read_version(&delete.location, "", Vec::from([range])).await?;
            (read.pop().unwrap_or_default(), String::new())
        } else {
            self.storage.read_latest(&delete.location, Some(range)).await?
        };
        Ok((Positions::from([(path.to_owned(), decode_vector(&blob)?)]), version.into()))
    }

    async fn open(&self, delete: &DeleteFile) -> Result<Opened> {
        let file = &delete.entry.file;
        if BatchReader::reads(file) {
            let mut seen = None;
            let reader =
                Box::pin(BatchReader::open(&self.storage, &delete.location, file, &mut seen)).await?;
            return Ok(Opened::Other(Box::new(reader)));
        }
        if file.format != "PARQUET" {
            return Err(Error::unsupported(format!("delete files in {} are not supported", file.format)));
        }
        let reader = self.footers.open(&self.storage, &delete.location, file.bytes as u64, "").await?;
        Ok(Opened::Parquet(Box::new(reader)))
    }

    async fn read_positions(&self, delete: &DeleteFile) -> Result<Versioned<Positions>> {
        let reader = self.open(delete).await?;
        let version = reader.version();
        let malformed = || Error::corrupt("it lacks the columns file_path and pos");
        let roots = ["file_path", "pos"].map(|name| reader.fields().find(name).map(|(root, _)| root));
        let mut roots = roots.into_iter().collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        roots.sort_unstable();
        let mut batches = reader.batches(&roots)?;
        let mut by_path = Positions::new();
        while let Some(batch) = batches.try_next().await? {
            let column = |name, ty| {
                cast(batch.column_by_name(name).ok_or_else(malformed)?, &ty).map_err(|_| malformed())
            };
            let (paths, positions) =
                (column("file_path", DataType::Utf8View)?, column("pos", DataType::Int64)?);
            let (paths, positions) = (paths.as_string_view(), positions.as_primitive::<Int64Type>().values());
            let mut start = 0;
            for run in paths.views().chunk_by(|a, b| a == b) {
                let run_positions =
                    positions[start..start + run.len()].iter().map(|position| *position as u64);
                let known = by_path.entry(paths.value(start).to_owned()).or_default();
                // The spec wants them in order, which is much quicker.
                if !run_positions.clone().is_sorted_by(|a, b| a < b)
                    || known.append(run_positions.clone()).is_err()
                {
                    known.extend(run_positions);
                }
                start += run.len();
            }
        }
        Ok((by_path, version))
    }

    async fn read_keys(&self, delete: &DeleteFile, columns: &KeyColumns) -> Result<Arc<Keys>> {
        let reader = self.open(delete).await?;
        let (fields, mapping) = (reader.fields().clone(), self.metadata.name_mapping()?);
        let binder = Binder::by_id("UTC", &fields, mapping.as_ref())?;
        let sources =
            columns.roots.iter().map(|root| binder.bind(root, &fields)).collect::<Result<Vec<_>>>()?;
        let roots = sources.iter().map(|source| Some(source.stored()?.0)).collect::<Option<Vec<_>>>();
        let mut roots = roots
            .filter(|roots| !roots.is_empty())
            .ok_or_else(|| Error::corrupt("it lacks a column that it compares"))?;
        roots.sort_unstable();
        roots.dedup();
        let (mut batches, mut keys) = (reader.batches(&roots)?, Keys::new());
        while let Some(batch) = batches.try_next().await? {
            let stored = |position| batch.columns().get(roots.binary_search(&position).ok()?);
            let values = sources.iter().map(|source| source.read(stored, batch.num_rows()).map_err(internal));
            keys.extend(
                columns.rows(&values.collect::<Result<Vec<_>>>()?)?.iter().map(|row| Box::from(row.data())),
            );
        }
        Ok(Arc::new(keys))
    }
}

impl RowFilter {
    /// The columns that [`remove_equal`](Self::remove_equal) needs, in order. They may have been dropped from the table.
    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.equalities.iter().flat_map(|(columns, _)| &columns.roots)
    }

    /// Takes the deleted positions out of `rows`, whose row group begins at position `first`.
    pub fn remove_positions(&self, first: usize, rows: &mut Rows) {
        let (start, end) = ((first + rows.start) as u64, (first + rows.start + rows.len) as u64);
        let mut deleted = self.positions.iter();
        deleted.advance_to(start);
        rows.remove(deleted.take_while(|position| *position < end).map(|position| (position - start) as u32));
    }

    /// Takes out the `rows` that equality deletes match, given their values of the key fields.
    pub fn remove_equal(&self, mut keys: &[ArrayRef], rows: &mut Rows) -> Result<()> {
        let mut keep = BooleanBufferBuilder::new(rows.count());
        keep.append_n(rows.count(), true);
        for (columns, sets) in &self.equalities {
            let own =
                keys.split_off(..columns.roots.len()).ok_or_else(|| internal("a key column is missing"))?;
            for (index, row) in columns.rows(own)?.iter().enumerate() {
                if sets.iter().any(|set| set.contains(row.data())) {
                    keep.set_bit(index, false);
                }
            }
        }
        rows.keep(&keep.finish());
        Ok(())
    }
}
