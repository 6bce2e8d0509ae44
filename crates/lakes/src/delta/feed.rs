//! The change data feed, as a table whose files are those that a range of commits names.
//!
//! The three added columns are partition columns to the scan. So a file with several kinds of change is listed once
//! for each, with the rows of the other kinds as deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;
use vatn_engine::external::{At, Committer, ExternalTable, Layout, Listed, ListedFile, Wanted};
use vatn_table::read::{FooterCache, ParquetReader, parquet_error};
use vatn_table::{Field, FieldId, Schema, Type, Value};

use super::actions::{Action, Add, Metadata, Protocol, Remove, info_of};
use super::features::CHANGE_FEED;
use super::files::{describe, in_order};
use super::listing::Listing;
use super::partitions::Partitions;
use super::shape::{Shape, reads_as};
use super::table::{DeltaTable, parse_version};
use super::times::Times;
use super::{paths, vectors};

const INSERT: &str = "insert";
const DELETE: &str = "delete";

/// How a file tells of changes.
enum Role {
    /// Its own `_change_type` does.
    Recorded,
    /// All its rows, but those that its vector has.
    Whole(&'static str),
    /// Its vector differs from the one that it had in this action.
    After(Arc<Add>),
}

struct Piece {
    version: i64,
    time_ms: i64,
    file: Arc<Add>,
    role: Role,
}

pub(super) struct Feed {
    /// The last version, whose columns it has.
    table: DeltaTable,
    layout: Layout,
    pieces: Vec<Piece>,
}

fn layout_of(table: &Layout) -> Result<Layout> {
    // The kind comes last, so that the rest of a file's partition can be judged without it.
    let version = Field::optional("_commit_version", Type::Long).with_id(FieldId::CHANGE_ORDINAL);
    let time = Field::optional("_commit_timestamp", Type::Timestamp { zoned: true, nanos: false });
    let added = [Field::change_type(), version, time.with_id(FieldId::COMMIT)];
    let keys = [FieldId::CHANGE_ORDINAL, FieldId::COMMIT, FieldId::CHANGE_TYPE];
    if let Some(field) =
        added.iter().find(|field| Field::position(&table.schema.fields, &field.name).is_some())
    {
        return Err(Error::unsupported(format!(
            "the table has a column {}, as its changes would",
            field.name
        )));
    }
    Ok(Layout {
        schema: Arc::new(Schema {
            fields: [&table.schema.fields[..], &added[..]].concat(),
            ..Schema::default()
        }),
        partition_by: [&table.partition_by[..], &keys[..]].concat(),
        stored: [&table.stored[..], &added[..]].concat(),
        by_id: table.by_id,
    })
}

/// Whether every one of the old fields is still there, and can be read as it is now.
fn all_remain(old: &[Field], new: &[Field]) -> bool {
    old.iter().all(|old| {
        let new = Field::position(new, &old.name).map(|at| &new[at]);
        new.is_some_and(|new| match old.ty.children() {
            [] => reads_as(&old.ty, &new.ty),
            children => all_remain(children, new.ty.children()),
        })
    })
}

fn check_columns(table: &DeltaTable, version: i64, protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let then = Shape::of(protocol, metadata)?;
    let keys = |shape: &Shape| -> Vec<String> {
        shape.partition_keys().into_iter().map(|(_, key)| key.to_owned()).collect()
    };
    if all_remain(&then.layout.stored, &table.shape.layout.stored) && keys(&then) == keys(&table.shape) {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "the columns of version {version} are not those of version {}",
        table.snapshot.version
    ))
    .because("one was dropped or has another type, or the partitioning has changed")
    .with_hint("read the changes before and after that in two queries"))
}

/// Spark's `MERGE` may rewrite files and change no row, and then records nothing.
fn changes_nothing(actions: &[Action]) -> bool {
    info_of(actions).is_some_and(|info| {
        let counts = ["numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted"];
        let is_zero =
            |name: &&str| info["operationMetrics"][*name] == "0" || info["operationMetrics"][*name] == 0;
        info["operation"] == "MERGE" && counts.iter().all(is_zero)
    })
}

/// A removed file as it was before.
fn as_it_was(table: &DeltaTable, remove: &Remove) -> Result<Arc<Add>> {
    let is_told = remove.partition_values.is_some() || table.shape.layout.partition_by.is_empty();
    let Some(size) = remove.size.filter(|_| is_told) else {
        return Err(Error::unsupported(format!(
            "the Delta log removes {} without its size and partition",
            remove.path
        ))
        .with_hint("start at a later version"));
    };
    Ok(Arc::new(Add {
        path: remove.path.clone(),
        partition_values: remove.partition_values.clone().unwrap_or_default(),
        size,
        deletion_vector: remove.deletion_vector.clone(),
        ..Add::default()
    }))
}

fn changed_files(table: &DeltaTable, actions: &[Action]) -> Result<Vec<(Arc<Add>, Role)>> {
    let recorded = actions.iter().filter_map(|action| action.cdc.clone());
    let mut files: Vec<_> = recorded.map(|file| (file, Role::Recorded)).collect();
    if !files.is_empty() || changes_nothing(actions) {
        return Ok(files);
    }
    let (root, mut removed) = (&table.log.root, BTreeMap::new());
    for remove in
        actions.iter().filter_map(|action| action.remove.as_ref()).filter(|remove| remove.data_change)
    {
        removed.insert(paths::key(root, &remove.path), as_it_was(table, remove)?);
    }
    for add in actions.iter().filter_map(|action| action.add.clone()).filter(|add| add.data_change) {
        let role = removed.remove(&paths::key(root, &add.path)).map_or(Role::Whole(INSERT), Role::After);
        files.push((add, role));
    }
    files.extend(removed.into_values().map(|file| (file, Role::Whole(DELETE))));
    Ok(files)
}

async fn pieces(table: &DeltaTable, listing: &Listing, times: &Times, first: i64) -> Result<Vec<Piece>> {
    let (log, last) = (&table.log, &table.snapshot);
    let start = log.load(listing, first, Some(last.clone())).await?;
    let (mut protocol, mut metadata) = (start.protocol.clone(), start.metadata.clone());
    let (mut commits, mut pieces) = (log.commits(first..=last.version), Vec::new());
    while let Some((version, actions)) = commits.try_next().await? {
        let redefined = actions.iter().find_map(|action| action.meta_data.clone());
        let (is_redefined, removes) =
            (redefined.is_some(), actions.iter().any(|action| action.remove.is_some()));
        protocol = actions.iter().find_map(|action| action.protocol.clone()).unwrap_or(protocol);
        metadata = redefined.unwrap_or(metadata);
        if !protocol.keeps_changes(&metadata) {
            return Err(Error::invalid(format!(
                "the Delta table did not record its changes in version {version}"
            ))
            .with_hint(format!("start at a version from which its property {CHANGE_FEED} has been true")));
        }
        if version == first || is_redefined {
            check_columns(table, version, &protocol, &metadata)?;
        }
        // The files that it removes have the columns from before it.
        if version == first && first > 0 && is_redefined && removes {
            let before = log.load(listing, first - 1, None).await?;
            check_columns(table, first - 1, &before.protocol, &before.metadata)?;
        }
        let time_ms = times.of(version, &actions)?;
        for (file, role) in changed_files(table, &actions)? {
            pieces.push(Piece { version, time_ms, file, role });
        }
    }
    Ok(pieces)
}

/// The positions of each kind of change in a file.
async fn kinds(file: &ListedFile, reader: ParquetReader) -> Result<HashMap<String, RoaringTreemap>> {
    let (name, failed) = (Field::change_type().name, |e: ParquetError| parquet_error(&file.location, &e));
    let lacks = || Error::corrupt(format!("{} has no column {name} of text", file.location));
    let column = reader.footer.schema.index_of(&name).map_err(|_| lacks())?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options).await.map_err(failed)?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), [column]);
    let mut batches = builder.with_projection(mask).build().map_err(failed)?;
    let (mut kinds, mut position) = (HashMap::<String, RoaringTreemap>::new(), 0_u64);
    while let Some(batch) = batches.try_next().await.map_err(failed)? {
        let texts = arrow::compute::cast(batch.column(0), &DataType::Utf8).map_err(|_| lacks())?;
        let texts: Vec<_> = texts.as_string::<i32>().iter().collect();
        for run in texts.chunk_by(|a, b| a == b) {
            let end = position + run.len() as u64;
            if let Some(kind) = run[0] {
                kinds.entry(kind.to_owned()).or_default().insert_range(position..end);
            }
            position = end;
        }
    }
    Ok(kinds)
}

impl Feed {
    /// From the version after the last, there are no changes yet.
    pub(super) async fn open(table: DeltaTable, from: At) -> Result<Self> {
        let (layout, listing, last) =
            (layout_of(&table.shape.layout)?, table.log.list().await?, table.snapshot.version);
        let times = Times::new(&listing, &table.snapshot);
        let first = match from {
            At::Version(text) => parse_version(&text)?,
            At::Time(time_ms) => {
                times.last_until(&table.log, time_ms.saturating_sub(1), last).await?.map_or(0, |at| at + 1)
            }
        };
        if first > last + 1 {
            return Err(Error::invalid(format!(
                "the changes cannot start at version {first} and end at version {last}"
            )));
        }
        let pieces = if first > last { Vec::new() } else { pieces(&table, &listing, &times, first).await? };
        Ok(Self { table, layout, pieces })
    }

    /// The file once for each kind of change that it has.
    async fn split(&self, piece: &Piece, file: ListedFile, wanted: &Wanted) -> Result<Vec<ListedFile>> {
        let log = &self.table.log;
        let as_kind = |kind: &str, deleted: Arc<RoaringTreemap>| {
            let mut own = ListedFile { deleted, ..file.clone() };
            own.partition.push(Some(Value::Text(kind.to_owned())));
            own
        };
        let deleted = vectors::deleted(log, &piece.file, file.rows, wanted).await?;
        if let Role::Whole(kind) = piece.role {
            return Ok(vec![as_kind(kind, deleted)]);
        }
        wanted.may_read(&file.location)?;
        let reader = FooterCache::default().open(&log.io.storage, &file.location, file.bytes, "").await?;
        let rows = reader.footer.metadata.file_metadata().num_rows() as u64;
        let mut kinds: Vec<(String, RoaringTreemap)> = match &piece.role {
            Role::After(before) => {
                let before = vectors::deleted(log, before, Some(rows), wanted).await?;
                vec![(DELETE.to_owned(), &*deleted - &*before), (INSERT.to_owned(), &*before - &*deleted)]
            }
            _ => kinds(&file, reader).await?.into_iter().collect(),
        };
        kinds.retain(|(_, positions)| !positions.is_empty());
        kinds.sort_by(|a, b| a.0.cmp(&b.0));
        let mut all = RoaringTreemap::new();
        all.insert_range(0..rows);
        let only = |(kind, positions): &(String, RoaringTreemap)| ListedFile {
            rows: Some(rows),
            ..as_kind(kind, Arc::new(&all - positions))
        };
        Ok(kinds.iter().map(only).collect())
    }
}

impl ExternalTable for Feed {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn files<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Listed> {
        Box::pin(async move {
            let mut partitions = Partitions::new(&self.table.shape, &self.table.zone);
            let mut reads = Vec::<Running<'_, Vec<ListedFile>>>::new();
            for piece in &self.pieces {
                let mut partition = partitions.of(&piece.file)?;
                partition.extend(
                    [piece.version, piece.time_ms.saturating_mul(1_000)].map(|it| Some(Value::Long(it))),
                );
                if wanted.keeps_partition(&partition) {
                    // After a change to its vector, a file's bounds may leave out the very rows that were deleted.
                    let mut file = describe(&self.table, &piece.file, partition)?;
                    if !matches!(piece.role, Role::Whole(_)) {
                        file.columns.clear();
                    }
                    reads.push(Box::pin(self.split(piece, file, wanted)));
                }
            }
            let skipped = self.pieces.len() - reads.len();
            Ok(Listed { files: in_order(reads).await?.into_iter().flatten().collect(), skipped })
        })
    }

    fn committer(&self) -> Result<&dyn Committer> {
        Err(Error::unsupported("a Delta table's changes can only be read"))
    }
}
