//! Streaming rows of one partition into Parquet files of the target size.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float32Type, Float64Type, SchemaRef};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;
use vatn_base::{Error, Result};
use vatn_storage::{Location, Upload};

use super::encoder::Encoder;
use super::parquet_schema::parquet_schema;
use super::settings::{ROW_GROUP_ROWS, file_properties};
use super::{ForeignStyle, NewFiles, dictionary, metrics, stored};
use crate::properties::{self, Metrics, Properties};
use crate::schema::leaf_column;
use crate::{DataFile, FieldId, Partition, Schema, Table, Type};

/// The size of a file is looked at after this many rows.
const ROWS_PER_STEP: usize = 8192;
/// This many rows are gathered to choose a file's encodings by, and for each turn of its threads.
const GATHERED_ROWS: usize = 4 * ROWS_PER_STEP;
/// In fewer rows than this, encodings make no difference.
const ROWS_TO_JUDGE: usize = 2048;

fn encoding_error(error: ParquetError) -> Error {
    Error::internal("cannot encode Parquet").because(error)
}

/// What all files of one write have in common.
#[derive(Debug)]
pub(super) struct FileLayout {
    pub(super) table: Table,
    pub(super) schema: Schema,
    pub(super) stored: SchemaRef,
    pub(super) target_bytes: usize,
    pub(super) unsynced: bool,
    pub(super) threads: usize,
    group_bytes: usize,
    new_files: NewFiles,
    parquet: SchemaDescriptor,
    /// The field of each leaf column.
    ids: Vec<Option<FieldId>>,
    style: Option<ForeignStyle>,
    properties: WriterProperties,
    modes: HashMap<FieldId, (Type, Metrics)>,
    floats: Vec<(FieldId, Vec<usize>)>,
}

impl FileLayout {
    pub(super) fn new(
        table: &Table,
        schema: Schema,
        settings: &Properties,
        views: bool,
        new_files: NewFiles,
    ) -> Result<Self> {
        table.check_writable()?;
        let floats = schema.all_fields().into_iter().filter(|field| field.ty.is_floating());
        let mut parquet = parquet_schema(&schema, None).map_err(encoding_error)?;
        let leaves = parquet.columns().iter();
        let ids: Vec<_> = leaves.map(|leaf| Some(FieldId(leaf.self_type().get_basic_info().id()))).collect();
        let style = ForeignStyle::of(settings, &table.metadata.properties)?;
        if style.is_some() {
            parquet = parquet_schema(&schema, style.as_ref()).map_err(encoding_error)?;
        }
        Ok(Self {
            unsynced: false,
            threads: 1,
            group_bytes: properties::ROW_GROUP_BYTES.get(settings)?.get(),
            table: table.clone(),
            stored: stored::stored_schema(&schema, views)?,
            target_bytes: properties::TARGET_FILE_BYTES.get(settings)?.get(),
            new_files,
            properties: file_properties(&schema, &parquet, settings)?,
            parquet,
            ids,
            style,
            modes: metrics::modes(&schema, settings)?,
            floats: floats.filter_map(|field| Some((field.id, schema.struct_path(field.id)?))).collect(),
            schema,
        })
    }

    /// The settings of a file that starts with `rows`, and has `more` after them or not.
    fn properties_for(&self, rows: &[RecordBatch], more: bool) -> WriterProperties {
        let count: usize = rows.iter().map(RecordBatch::num_rows).sum();
        if count < ROWS_TO_JUDGE {
            return self.properties.clone();
        }
        let growth = if more { ROW_GROUP_ROWS as f64 / count as f64 } else { 1.0 };
        let mut builder = self.properties.clone().into_builder();
        for (index, leaf) in self.parquet.columns().iter().enumerate() {
            let column = self.parquet.get_column_root_idx(index);
            let sample = rows.iter().map(|batch| batch.column(column).as_ref());
            if !dictionary::pays(sample, growth, self.properties.dictionary_page_size_limit()) {
                builder = builder.set_column_dictionary_enabled(leaf.path().clone(), false);
            }
        }
        builder.build()
    }

    /// A place for a new file. Its name is a UUID, so no other task or retry can choose it.
    pub(super) fn new_location(&self, spec_id: i32, partition: &Partition, suffix: &str) -> Result<Location> {
        let (table, spec) = (&self.table, self.table.metadata.spec_by_id(spec_id)?);
        let folders = spec.path(partition, &table.metadata.partition_types(spec));
        let (prefix, id) = (&self.new_files.prefix, table.new_file_id());
        let location = table.paths.folder().join(&format!("data/{folders}{prefix}{id}{suffix}"));
        self.new_files.record(location.clone());
        Ok(location)
    }
}

struct OpenFile {
    location: Location,
    upload: Upload,
    encoder: Encoder,
    nans: HashMap<FieldId, i64>,
}

impl OpenFile {
    async fn send(&mut self) -> Result<()> {
        match self.encoder.take() {
            encoded if encoded.is_empty() => Ok(()),
            encoded => self.upload.write(encoded.into()).await,
        }
    }

    fn count_nans(&mut self, batch: &RecordBatch, floats: &[(FieldId, Vec<usize>)]) -> Result<()> {
        for (id, path) in floats {
            let column = leaf_column(batch.columns(), path)?;
            let nans = match column.as_primitive_opt::<Float32Type>() {
                Some(floats) => floats.iter().flatten().filter(|value| value.is_nan()).count(),
                None => column
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .filter(|value| value.is_nan())
                    .count(),
            };
            *self.nans.entry(*id).or_default() += nans as i64;
        }
        Ok(())
    }
}

/// Rows that are not encoded yet.
#[derive(Default)]
struct Gathered {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

/// Writes batches in the stored form, and starts a new file whenever one is full.
pub(super) struct RollingFile {
    layout: Arc<FileLayout>,
    /// The spec, partition and the like that every file gets.
    template: DataFile,
    suffix: &'static str,
    gathered: Gathered,
    open: Option<OpenFile>,
    done: Vec<DataFile>,
}

impl RollingFile {
    pub(super) fn new(layout: Arc<FileLayout>, template: DataFile, suffix: &'static str) -> Self {
        Self { layout, template, suffix, gathered: Gathered::default(), open: None, done: Vec::new() }
    }

    fn start(&self, rows: &[RecordBatch], more: bool) -> Result<OpenFile> {
        let layout = &self.layout;
        let location = layout.new_location(self.template.spec_id, &self.template.partition, self.suffix)?;
        let encoder = Encoder::new(&layout.parquet, layout.stored.clone(), layout.properties_for(rows, more));
        Ok(OpenFile {
            encoder: encoder.map_err(encoding_error)?,
            upload: layout.table.io.storage.upload(location.clone()),
            location,
            nans: HashMap::new(),
        })
    }

    pub(super) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let row_bytes = batch.get_array_memory_size().div_ceil(batch.num_rows().max(1));
        let most_bytes = self.layout.target_bytes.min(self.layout.group_bytes) / 8;
        for start in (0..batch.num_rows()).step_by(ROWS_PER_STEP) {
            let (rows, gathered) = (ROWS_PER_STEP.min(batch.num_rows() - start), &mut self.gathered);
            gathered.batches.push(batch.slice(start, rows));
            gathered.rows += rows;
            gathered.bytes += rows * row_bytes;
            let is_enough = gathered.rows >= GATHERED_ROWS || gathered.bytes >= most_bytes;
            if is_enough || self.open.is_some() && self.layout.threads == 1 {
                self.encode(true).await?;
            }
        }
        Ok(())
    }

    /// Hands the gathered rows to the encoder, once the row group and the file that they go to have room.
    async fn encode(&mut self, more: bool) -> Result<()> {
        let Gathered { batches, rows, .. } = std::mem::take(&mut self.gathered);
        if rows == 0 {
            return Ok(());
        }
        if let Some(file) = &mut self.open {
            let encoder = &mut file.encoder;
            encoder.settle().await.map_err(encoding_error)?;
            if encoder.file_bytes() >= self.layout.target_bytes {
                self.close().await?;
            } else if encoder.group_rows() + rows > ROW_GROUP_ROWS
                || encoder.group_bytes() >= self.layout.group_bytes
            {
                encoder.end_row_group().await.map_err(encoding_error)?;
                file.send().await?;
            }
        }
        let mut file = self.open.take().map_or_else(|| self.start(&batches, more), Ok)?;
        batches.iter().try_for_each(|batch| file.count_nans(batch, &self.layout.floats))?;
        self.open.insert(file).encoder.write(batches, self.layout.threads).await.map_err(encoding_error)
    }

    /// The memory held by the row group in progress.
    pub(super) fn memory(&self) -> usize {
        self.gathered.bytes + self.open.as_ref().map_or(0, |file| file.encoder.memory())
    }

    /// Ends the row group in progress, to free its memory.
    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        self.encode(true).await?;
        let Some(file) = &mut self.open else {
            return Ok(());
        };
        file.encoder.end_row_group().await.map_err(encoding_error)?;
        file.send().await
    }

    async fn close(&mut self) -> Result<()> {
        let Some(mut file) = self.open.take() else {
            return Ok(());
        };
        let footer = file.encoder.finish().await.map_err(encoding_error)?;
        if let Some(style) = &self.layout.style {
            style.check(&footer, &self.layout.ids, &self.layout.schema)?;
        }
        let bytes = file.encoder.file_bytes() as i64;
        file.send().await?;
        match self.layout.unsynced {
            true => file.upload.finish_unsynced().await?,
            false => file.upload.finish().await?,
        }
        let DataFile { format, rows, split_offsets, columns, .. } =
            metrics::describe(&footer, &self.layout.ids, &self.layout.modes, &file.nans);
        let path = file.location.as_str().to_owned();
        self.done.push(DataFile {
            path,
            bytes,
            format,
            rows,
            split_offsets,
            columns,
            ..self.template.clone()
        });
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Vec<DataFile>> {
        self.encode(false).await?;
        self.close().await?;
        Ok(self.done)
    }
}
