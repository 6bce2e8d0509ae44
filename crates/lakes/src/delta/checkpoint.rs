//! Checkpoints: reading each kind, and writing the classic one. Their rows pass through JSON, as commits' lines do.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Type as Physical};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;
use serde_json::json;
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::{FileInfo, Location, Storage};

use super::actions::{self, Action, Add, Line, Remove};
use super::log::Log;
use super::paths::{self, LOG};
use super::snapshot::Snapshot;

pub(super) const INTERVAL: &str = "delta.checkpointInterval";
const DEFAULT_INTERVAL: i64 = 10;
const PARTS_IN_FLIGHT: usize = 4;
const BATCH_ROWS: usize = 1024;

/// Of the Parquet or the JSON library.
type Failure = Box<dyn std::error::Error + Send + Sync>;

fn wanted_leaves(schema: &SchemaDescriptor) -> Vec<usize> {
    let has_text = schema.columns().iter().any(|leaf| leaf.path().string() == "add.stats");
    let is_wanted = |leaf: &usize| {
        let column = schema.column(*leaf);
        let path: Vec<_> = column.path().parts().iter().map(String::as_str).collect();
        match path.as_slice() {
            // As nanoseconds, an INT96 bound could wrap around.
            ["add", "stats_parsed", ..] => !has_text && column.physical_type() != Physical::INT96,
            [_, "partitionValues_parsed" | "stats_parsed", ..] => false,
            ["add" | "remove" | "metaData" | "protocol" | "txn" | "domainMetadata" | "sidecar", ..] => true,
            _ => false,
        }
    };
    (0..schema.num_columns()).filter(is_wanted).collect()
}

fn from_parquet(file: &Location, bytes: Bytes) -> Result<Vec<Action>, Failure> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
    let mask = ProjectionMask::leaves(builder.parquet_schema(), wanted_leaves(builder.parquet_schema()));
    let mut all = Vec::new();
    for batch in builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()? {
        // Without them, a NULL partition value would lose its key.
        let mut lines =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::<u8>::new());
        lines.write(&batch?)?;
        lines.finish()?;
        all.extend(actions::parse(file, &lines.into_inner())?);
    }
    Ok(all)
}

async fn read_part(storage: Storage, file: Location) -> Result<Vec<Action>> {
    let (bytes, damaged) =
        (storage.read(&file).await?, Error::corrupt(format!("the checkpoint {file} is damaged")));
    let parse = move || match file.file_name().ends_with(".json") {
        true => actions::parse(&file, &bytes).map_err(Failure::from),
        false => from_parquet(&file, bytes),
    };
    let parsed = tokio::task::spawn_blocking(parse).await;
    parsed.unwrap_or_else(|e| Err(e.into())).map_err(|e| damaged.because(e))
}

/// Takes in the parts, and gives the sidecars that they name.
async fn read_parts(log: &Log, parts: Vec<Location>, snapshot: &mut Snapshot) -> Result<Vec<Location>> {
    let (storage, folder) = (log.io.storage.clone(), log.root.join(&format!("{LOG}/_sidecars")));
    let read = move |file: Location| read_part(storage.clone(), file);
    let mut parts = futures::stream::iter(parts).map(read).buffered(PARTS_IN_FLIGHT).boxed();
    let mut sidecars = Vec::new();
    while let Some(actions) = parts.try_next().await? {
        for sidecar in actions.iter().filter_map(|action| action.sidecar.as_deref()) {
            // They are always in that folder, however they are spelt.
            sidecars.push(folder.join(paths::resolve(&folder, &sidecar.path)?.file_name()));
        }
        snapshot.apply(&log.root, actions)?;
    }
    Ok(sidecars)
}

/// The state that a checkpoint holds, but for its version.
pub(super) async fn read(log: &Log, files: &[FileInfo]) -> Result<Snapshot> {
    let parts: Vec<_> = files.iter().map(|file| file.location.clone()).collect();
    let mut snapshot = Snapshot::default();
    let sidecars = read_parts(log, parts, &mut snapshot).await?;
    read_parts(log, sidecars, &mut snapshot).await?;
    if !snapshot.is_defined() {
        return Err(Error::corrupt(format!("a checkpoint of {} gives no protocol or no columns", log.root)));
    }
    Ok(snapshot)
}

fn schema() -> Schema {
    let plain = |ty: DataType| move |name: &str| Field::new(name, ty.clone(), true);
    let (text, int, long, flag) =
        (plain(DataType::Utf8), plain(DataType::Int32), plain(DataType::Int64), plain(DataType::Boolean));
    let group = |name: &str, fields: Vec<Field>| Field::new(name, DataType::Struct(fields.into()), true);
    let list = |name: &str| Field::new(name, DataType::List(Arc::new(text("element"))), true);
    let map = |name: &str| {
        let entry = group("key_value", vec![text("key").with_nullable(false), text("value")]);
        Field::new(name, DataType::Map(Arc::new(entry.with_nullable(false)), false), true)
    };
    let vector = vec![
        text("storageType"),
        text("pathOrInlineDv"),
        int("offset"),
        int("sizeInBytes"),
        long("cardinality"),
    ];
    let file = vec![
        text("path"),
        map("partitionValues"),
        long("size"),
        flag("dataChange"),
        group("deletionVector", vector),
        long("baseRowId"),
        long("defaultRowCommitVersion"),
    ];
    let added = vec![long("modificationTime"), text("stats"), map("tags"), text("clusteringProvider")];
    let removed = vec![long("deletionTimestamp"), flag("extendedFileMetadata")];
    let metadata = vec![
        text("id"),
        text("name"),
        text("description"),
        group("format", vec![text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        map("configuration"),
        long("createdTime"),
    ];
    let protocol = vec![
        int("minReaderVersion"),
        int("minWriterVersion"),
        list("readerFeatures"),
        list("writerFeatures"),
    ];
    Schema::new(vec![
        group("txn", vec![text("appId"), long("version"), long("lastUpdated")]),
        group("add", [file.clone(), added].concat()),
        group("remove", [file, removed].concat()),
        group("metaData", metadata),
        group("protocol", protocol),
        group("domainMetadata", vec![text("domain"), text("configuration"), flag("removed")]),
    ])
}

/// The file, and how many actions it has. It leaves out the tombstones from before `since_ms`.
fn to_parquet(snapshot: &Snapshot, since_ms: i64) -> Result<(Vec<u8>, usize), Failure> {
    let schema = Arc::new(schema());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::<u8>::new(), schema.clone(), options)?;
    let mut count = 0;
    let mut write = |lines: &[Line<'_>]| -> Result<(), Failure> {
        let text = actions::encode(lines)?;
        for batch in ReaderBuilder::new(schema.clone()).build(text.as_slice())? {
            writer.write(&batch?)?;
        }
        count += lines.len();
        Ok(())
    };
    let mut head = vec![Line::Protocol(&snapshot.protocol), Line::MetaData(&snapshot.metadata)];
    head.extend(snapshot.transactions.values().map(Line::Txn));
    head.extend(snapshot.domains.values().map(Line::DomainMetadata));
    write(&head)?;
    let files: Vec<_> = snapshot.files.values().collect();
    for some in files.chunks(BATCH_ROWS) {
        let some: Vec<_> = some.iter().map(|add| Add { data_change: false, ..Add::clone(add) }).collect();
        write(&some.iter().map(Line::Add).collect::<Vec<_>>())?;
    }
    let is_recent = |remove: &&Arc<Remove>| remove.deletion_timestamp.is_some_and(|time| time > since_ms);
    let tombstones: Vec<_> = snapshot.tombstones.values().filter(is_recent).collect();
    for some in tombstones.chunks(BATCH_ROWS) {
        let some: Vec<_> =
            some.iter().map(|remove| Remove { data_change: false, ..Remove::clone(remove) }).collect();
        write(&some.iter().map(Line::Remove).collect::<Vec<_>>())?;
    }
    Ok((writer.into_inner()?, count))
}

/// Whether a checkpoint should follow the commit that comes after `before`.
pub(super) fn is_due(before: &Snapshot) -> bool {
    let interval = before.metadata.number(INTERVAL).filter(|interval| *interval > 0);
    (before.version + 1) % interval.unwrap_or(DEFAULT_INTERVAL) == 0
}

/// Writes one of the latest version. A table that wants its statistics as structs is left to other writers.
pub(super) async fn write(log: &Log) -> Result<()> {
    let (snapshot, storage) = (log.latest().await?, &log.io.storage);
    super::features::check_writer(&snapshot)?;
    let as_text = snapshot.metadata.setting("delta.checkpoint.writeStatsAsJson");
    if snapshot.metadata.is_on("delta.checkpoint.writeStatsAsStruct")
        || as_text.is_some_and(|wanted| wanted.eq_ignore_ascii_case("false"))
        || snapshot.files.values().any(|add| add.parsed_stats.is_some())
    {
        return Ok(());
    }
    let (version, since_ms) = (snapshot.version, log.io.ambient.now_ms() - snapshot.metadata.retention_ms()?);
    let encoded = tokio::task::spawn_blocking(move || to_parquet(&snapshot, since_ms)).await;
    let encoded = encoded.unwrap_or_else(|e| Err(e.into()));
    let (bytes, count) = encoded.map_err(|e| Error::internal("cannot encode a checkpoint").because(e))?;
    let folder = log.root.join(LOG);
    match storage.create(&folder.join(&format!("{version:020}.checkpoint.parquet")), bytes.into()).await {
        Err(e) if e.kind() == ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    if folder.local_path().is_some() {
        // Hadoop would hold the new pointer against its checksum of the old one.
        storage.delete(&folder.join("._last_checkpoint.crc")).await?;
    }
    let pointer = json!({"version": version, "size": count}).to_string();
    storage.write(&folder.join("_last_checkpoint"), pointer.into()).await
}
