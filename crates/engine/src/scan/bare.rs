//! Parquet files that belong to no table. Their columns are matched by name, each file by its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::Session as PlanningState;
use datafusion::error::Result as PlanResult;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_storage::FileInfo;
use vatn_table::schema::NameMapping;
use vatn_table::{DataFile, Entry, Field, ScanPlan, ScanTask, Schema, SnapshotId, Status, Type};

use super::{FileSet, FileWork};
use crate::session::Session;

const FOOTERS_IN_FLIGHT: usize = 16;

type StandIn<'a> = &'a dyn Fn(usize, &arrow::datatypes::Field) -> Option<Result<ArrayRef>>;

#[derive(Debug)]
pub(crate) struct ParquetScan {
    set: Arc<FileSet>,
    files: Vec<FileWork>,
}

/// The columns of several files that carry their own types.
#[derive(Default)]
pub(crate) struct UnitedColumns(Vec<Field>);

impl UnitedColumns {
    pub(crate) fn add(&mut self, fields: Vec<Field>) -> Result<()> {
        unite(&mut self.0, fields)
    }

    /// The columns with ids, and their query form. `target` is the table that the rows are for, if there is one.
    pub(crate) fn finish(
        mut self,
        target: Option<&ArrowSchema>,
        zone: &str,
    ) -> Result<(Vec<Field>, ArrowSchema)> {
        let targets = target.iter().flat_map(|target| target.fields()).map(Field::from_arrow);
        let targets = targets.collect::<Result<Vec<_>>>()?;
        for field in &mut self.0 {
            if let Some(position) = Field::position(&targets, &field.name) {
                order_like(&mut field.ty, &targets[position].ty)
                    .map_err(|e| e.context(format!("cannot read column {}", field.name)))?;
            }
        }
        let fields = Schema::new(self.0).fields;
        let schema = fields.iter().map(|field| field.query_field(zone)).collect::<Result<Vec<_>>>()?;
        Ok((fields, ArrowSchema::new(schema)))
    }
}

/// Adds one file's columns to those of the files before it.
fn unite(known: &mut Vec<Field>, fields: Vec<Field>) -> Result<()> {
    let earlier = known.len();
    for field in fields {
        match Field::position(&known[..earlier], &field.name) {
            Some(position) => unite_types(&mut known[position], field)?,
            None => known.push(field),
        }
    }
    Ok(())
}

fn unite_types(known: &mut Field, other: Field) -> Result<()> {
    match (&mut known.ty, other.ty) {
        (Type::Struct(fields), Type::Struct(others)) => unite(fields, others),
        (Type::List(element), Type::List(other)) => unite_types(element, *other),
        (Type::Map(pair), Type::Map(others)) => {
            pair.iter_mut().zip(*others).try_for_each(|(side, other)| unite_types(side, other))
        }
        (ty, other) if other.widens_to(ty) => Ok(()),
        (ty, other) if ty.widens_to(&other) => {
            *ty = other;
            Ok(())
        }
        (ty, other) => {
            Err(Error::data(format!("column {} is {other} here, and {ty} in an earlier file", known.name))
                .with_hint("read them separately, with a CAST"))
        }
    }
}

/// Puts each struct's fields in the order of the table's, since storing matches them by position.
fn order_like(ty: &mut Type, target: &Type) -> Result<()> {
    if let (Type::Struct(fields), Type::Struct(targets)) = (&mut *ty, target) {
        if let Some(extra) = fields.iter().find(|field| Field::position(targets, &field.name).is_none()) {
            return Err(Error::not_found(format!("the table's struct has no field {}", extra.name)));
        }
        let own =
            |target: &Field| Field::position(fields, &target.name).map(|position| fields[position].clone());
        *fields = targets
            .iter()
            .map(|target| own(target).unwrap_or_else(|| Field::optional(&target.name, target.ty.clone())))
            .collect();
    }
    ty.children_mut()
        .iter_mut()
        .zip(target.children())
        .try_for_each(|(child, target)| order_like(&mut child.ty, &target.ty))
}

/// The type of a file's column. Arrow gives a UUID as 16 bytes, so the Parquet schema is asked.
fn file_field(field: &arrow::datatypes::FieldRef, parquet: &parquet::schema::types::Type) -> Result<Field> {
    let mut field = Field::from_arrow(field)?;
    if parquet.get_basic_info().logical_type_ref() == Some(&parquet::basic::LogicalType::Uuid) {
        field.ty = Type::Uuid;
    }
    Ok(field)
}

impl ParquetScan {
    /// `target` is the table that the rows are for, if there is one.
    pub(crate) async fn open(
        session: &Session,
        name: &str,
        files: Vec<FileInfo>,
        target: Option<&ArrowSchema>,
    ) -> Result<Self> {
        let (lake, storage) = (session.lake.clone(), session.lake.storage().clone());
        // Files are loaded into a table once.
        let storage = if target.is_some() { storage.one_off() } else { storage };
        let reading = storage.clone();
        let open = move |file: FileInfo| {
            let (lake, storage) = (lake.clone(), reading.clone());
            async move {
                lake.footers()
                    .open(&storage, &file.location, file.size, &file.version)
                    .await
                    .map(|reader| (file, reader.footer))
            }
        };
        let mut footers = futures::stream::iter(files).map(open).buffered(FOOTERS_IN_FLIGHT).boxed();
        let (mut columns, mut work) = (UnitedColumns::default(), Vec::new());
        while let Some((file, footer)) = footers.try_next().await? {
            let own =
                footer.schema.fields().iter().zip(footer.metadata.file_metadata().schema().get_fields());
            let united = own
                .map(|(field, parquet)| file_field(field, parquet))
                .collect::<Result<_>>()
                .and_then(|own| columns.add(own));
            united.map_err(|e| e.context(format!("cannot read {}", file.location)))?;
            let described = vatn_table::write::describe_parquet(
                &footer.metadata,
                &[],
                &Schema::default(),
                &Default::default(),
            )?;
            let described =
                DataFile { path: file.location.as_str().to_owned(), bytes: file.size as i64, ..described };
            let entry = Entry {
                status: Status::Added,
                snapshot_id: SnapshotId(0),
                sequence_number: 0,
                file_sequence_number: None,
                file: described,
            };
            let task = ScanTask { location: file.location, entry: Arc::new(entry), deletes: Vec::new() };
            work.push(FileWork { version: file.version, ..FileWork::new(task) });
        }
        let (fields, schema) = columns.finish(target, session.zone())?;
        Ok(Self { set: Self::set(session, name, storage, fields, schema), files: work })
    }

    fn set(
        session: &Session,
        name: &str,
        storage: vatn_storage::Storage,
        fields: Vec<Field>,
        schema: ArrowSchema,
    ) -> Arc<FileSet> {
        Arc::new(FileSet {
            storage,
            mapping: Some(NameMapping::of(&fields)),
            ..FileSet::new(session, name, fields, schema)
        })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.set.schema.clone()
    }

    /// With more columns, whose values for each file are a row of `constants`. `stand_in` may give a file's
    /// value for a column that it lacks and others have.
    pub(crate) fn with_constants(
        &self,
        session: &Session,
        constants: &RecordBatch,
        stand_in: StandIn,
    ) -> Result<Self> {
        let added = constants.schema_ref().fields();
        let fields = self.set.fields.iter().cloned().map(Ok).chain(added.iter().map(Field::from_arrow));
        let fields = Schema::new(fields.collect::<Result<_>>()?).fields;
        let of_file = |(row, file): (usize, &FileWork)| {
            let own = self.set.schema.fields().iter().map(|column| stand_in(row, column));
            let values = own.chain(constants.columns().iter().map(|column| Some(Ok(column.slice(row, 1)))));
            let constants = fields.iter().zip(values).filter_map(|(field, value)| Some((field.id, value?)));
            FileWork { constants: constants.collect(), ..file.clone() }
        };
        let files = self.files.iter().enumerate().map(of_file).collect();
        let schema =
            ArrowSchema::new(self.set.schema.fields().iter().chain(added).cloned().collect::<Vec<_>>());
        Ok(Self { set: Self::set(session, &self.set.name, self.set.storage.clone(), fields, schema), files })
    }

    /// The plan that reads the files at these positions.
    pub(crate) fn plan(
        &self,
        state: &dyn PlanningState,
        files: impl IntoIterator<Item = usize>,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let files: Vec<_> = files.into_iter().map(|file| self.files[file].clone()).collect();
        let pruned = ScanPlan { files_skipped: (self.files.len() - files.len()) as _, ..ScanPlan::default() };
        self.set.scan(state, files, &pruned, projection, limit)
    }
}
