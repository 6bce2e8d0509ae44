//! Avro and ORC files. As with Parquet, their columns are matched by name, each file by its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use vatn_base::Result;
use vatn_formats::{Format, Input, ReadOptions, TypedFile};
use vatn_table::Field;
use vatn_table::read::{Binder, Source};
use vatn_table::schema::NameMapping;

use super::input::blocking;
use crate::Lift;
use crate::scan::UnitedColumns;

const SCHEMAS_IN_FLIGHT: usize = 16;

#[derive(Debug)]
pub(super) struct TypedFiles {
    files: Vec<TypedFile>,
    fields: Vec<Field>,
    mapping: NameMapping,
    pub(super) schema: SchemaRef,
    zone: String,
}

impl TypedFiles {
    pub(super) async fn open(
        inputs: Vec<Input>,
        format: Format,
        options: &ReadOptions,
        zone: &str,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let open = |input| {
            let options = options.clone();
            blocking(move || TypedFile::open(input, format, &options))
        };
        let opening = futures::stream::iter(inputs.into_iter().map(open).collect::<Vec<_>>());
        let files: Vec<_> = opening.buffered(SCHEMAS_IN_FLIGHT).boxed().try_collect().await?;
        let mut columns = UnitedColumns::default();
        for file in &files {
            let own = file.schema().fields().iter().map(Field::from_arrow).collect::<Result<_>>();
            own.and_then(|own| columns.add(own))
                .map_err(|e| e.context(format!("cannot read {}", file.input().name)))?;
        }
        let (fields, schema) = columns.finish(target, zone)?;
        Ok(Self {
            files,
            mapping: NameMapping::of(&fields),
            fields,
            schema: Arc::new(schema),
            zone: zone.to_owned(),
        })
    }

    pub(super) fn has_column(&self, file: usize, name: &str) -> bool {
        super::reader::has_column(self.files[file].schema(), name)
    }

    fn bind(&self, columns: &[usize], stored: &Fields) -> Result<Vec<Source>> {
        let binder = Binder::by_name(&self.zone, &self.mapping);
        columns.iter().map(|column| binder.bind(&self.fields[*column], stored)).collect()
    }

    /// Some columns of one file, batch by batch, each with its number of rows. It blocks.
    pub(super) fn read(
        &self,
        file: usize,
        columns: &[usize],
    ) -> Result<impl Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + use<>> {
        let file = &self.files[file];
        let context = format!("cannot read {}", file.input().name);
        let whole = self.bind(columns, file.schema().fields()).map_err(|e| e.context(&context))?;
        let mut stored: Vec<_> = whole.iter().filter_map(|source| Some(source.stored()?.0)).collect();
        stored.sort_unstable();
        stored.dedup();
        let sources = self.bind(columns, file.schema().project(&stored).lift()?.fields())?;
        Ok(file.batches(&stored)?.map(move |batch| {
            let batch: RecordBatch = batch?;
            let arrays = sources
                .iter()
                .map(|source| source.read(|at| batch.columns().get(at), batch.num_rows()).lift());
            Ok((arrays.collect::<Result<_>>().map_err(|e| e.context(&context))?, batch.num_rows()))
        }))
    }
}
