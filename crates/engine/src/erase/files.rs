//! Reading a table's files as they are stored, whatever has been deleted from them, and copying one.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field as ArrowField, Int64Type};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_table::read::BatchReader;
use vatn_table::schema::file_field_id;
use vatn_table::write::{FileCopy, NewFiles};
use vatn_table::{Content, DataFile, Entry, Field, FieldId, FilePlace, ScanTask, Schema, StoredFile, Type};

use crate::Lift;
use crate::scan::{FILE_COLUMN, FileWork, POSITION_COLUMN, TableScan};
use crate::session::{Rows, Session};
use crate::syntax::Fragment;
use crate::transaction::OpenTable;
use crate::write::columns_of;

/// What the files are called in a query.
pub(super) const STORED: &str = "__vatn_stored";

pub(super) struct Files {
    pub(super) open: OpenTable,
    /// Every column that the table has had. A dropped one whose name is taken has its id after the name.
    pub(super) schema: Arc<Schema>,
}

/// The ids that a file gives a field and all inside it.
fn add_ids(field: &ArrowField, ids: &mut Vec<FieldId>) {
    ids.extend(file_field_id(field));
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().for_each(|field| add_ids(field, ids)),
        DataType::List(inner) | DataType::Map(inner, _) => add_ids(inner, ids),
        _ => {}
    }
}

/// A file of equality deletes is read as if it held rows.
pub(super) fn work(file: &StoredFile) -> FileWork {
    let mut entry = file.entry.clone();
    if entry.file.content != Content::Data {
        let file = DataFile { content: Content::Data, columns: Vec::new(), ..entry.file.clone() };
        entry = Arc::new(Entry { file, ..Entry::clone(&entry) });
    }
    FileWork::new(ScanTask { location: file.place.0.clone(), entry, deletes: Vec::new() })
}

/// Older files, and those of deletes, may lack any column.
fn optional(mut field: Field) -> Field {
    field.required = false;
    if let Type::Struct(children) = &mut field.ty {
        *children = std::mem::take(children).into_iter().map(optional).collect();
    }
    field
}

impl Files {
    pub(super) fn new(open: OpenTable) -> Self {
        let (metadata, mut fields) = (&open.table.metadata, Vec::<Field>::new());
        for schema in std::iter::once(metadata.schema()).chain(metadata.schemas.iter().rev()) {
            for field in schema.fields.iter().filter(|field| field.query_field("UTC").is_ok()) {
                if fields.iter().all(|known| known.id != field.id) {
                    let mut field = optional(field.clone());
                    if Field::position(&fields, &field.name).is_some() {
                        field.name = format!("{}_{}", field.name, field.id.0);
                    }
                    fields.push(field);
                }
            }
        }
        Self { schema: Arc::new(Schema { fields, ..Schema::default() }), open }
    }

    pub(super) fn scan(
        &self,
        session: &Session,
        schema: Arc<Schema>,
        files: Vec<FileWork>,
    ) -> Result<Arc<TableScan>> {
        let scan = TableScan::new(session, &self.open.name, &self.open.table, schema, None)?;
        scan.positions_of(&[FieldId::FILE, FieldId::POSITION])?;
        Ok(Arc::new(scan.only(files)))
    }

    /// Runs `SELECT columns` over some files. `columns` is SQL of our own.
    pub(super) async fn select(
        &self,
        session: &mut Session,
        columns: &str,
        files: Vec<FileWork>,
    ) -> Result<Rows> {
        let query = Fragment::of(&format!("SELECT {columns} FROM {STORED}"))?.query(&session.sql)?;
        let scan = self.scan(session, self.schema.clone(), files)?;
        let plan = session.plan_query_over(&query, &[(STORED, scan)]).await?;
        session.stream(&plan).await
    }

    /// The same, with each row's file and position first.
    pub(super) async fn select_placed(
        &self,
        session: &mut Session,
        columns: &str,
        files: Vec<FileWork>,
    ) -> Result<Rows> {
        self.select(session, &format!("{FILE_COLUMN}, {POSITION_COLUMN}, {columns}"), files).await
    }

    /// Gives `each` the number, file and position of the rows that are `wanted`, of a batch that starts with those.
    pub(super) fn places(
        &self,
        batch: &RecordBatch,
        wanted: impl Fn(usize) -> bool,
        mut each: impl FnMut(usize, &FilePlace, u64),
    ) -> Result<()> {
        let paths = arrow::compute::cast(batch.column(0), &DataType::Utf8View).lift()?;
        let (paths, positions) = (paths.as_string_view(), batch.column(1).as_primitive::<Int64Type>());
        let mut last: Option<(&str, FilePlace)> = None;
        for row in (0..batch.num_rows()).filter(|row| wanted(*row)) {
            let path = paths.value(row);
            let known = match last.take().filter(|(known, _)| *known == path) {
                Some(known) => known,
                None => (path, (self.open.table.locate(path)?, None)),
            };
            each(row, &last.insert(known).1, positions.value(row) as u64);
        }
        Ok(())
    }

    /// The columns and types in which a copy serves every snapshot that has the file.
    pub(super) async fn schema_of(&self, session: &Session, file: &StoredFile) -> Result<Schema> {
        let (table, bytes) = (&self.open.table, file.entry.file.bytes as u64);
        let (storage, mut ids, mut seen) = (&table.io.storage, Vec::new(), None);
        if BatchReader::reads(&file.entry.file) {
            let reader =
                Box::pin(BatchReader::open(storage, &file.place.0, &file.entry.file, &mut seen)).await?;
            reader.fields().iter().for_each(|field| add_ids(field, &mut ids));
        } else {
            let reader = session.lake.footers().open(storage, &file.place.0, bytes, "").await?;
            reader.footer.schema.fields().iter().for_each(|field| add_ids(field, &mut ids));
        }
        let oldest = table.metadata.schema_by_id(file.schema_id)?;
        // Some writers name a schema in their snapshot that is older than their files.
        let is_later =
            |id: &FieldId| *id > oldest.highest_id() && table.metadata.schema().field(*id).is_some();
        let later: Vec<_> = ids.into_iter().filter(is_later).collect();
        let since = table.metadata.schemas.iter().filter(|schema| schema.schema_id > oldest.schema_id);
        let fitting = std::iter::once(oldest)
            .chain(since)
            .find(|schema| later.iter().all(|id| schema.field(*id).is_some()));
        Ok(Schema::clone(fitting.unwrap_or(table.metadata.schema())))
    }

    /// Writes the file's other rows, in their order and with their row ids.
    pub(super) async fn copy(
        &self,
        session: &Session,
        file: &StoredFile,
        mut schema: Schema,
        gone: &RoaringTreemap,
        written: &NewFiles,
    ) -> Result<Option<DataFile>> {
        let (old, mut work) = (&file.entry.file, work(file));
        let left = old.rows - gone.len() as i64;
        if left <= 0 {
            return Ok(None);
        }
        work.also_deleted = Arc::new(gone.clone());
        schema.fields = schema.fields.into_iter().map(optional).collect();
        let scan = self.scan(session, Arc::new(schema.clone()), vec![work])?;
        if old.content == Content::Data && old.first_row_id.is_some() {
            schema.fields.extend(Field::lineage());
        }
        let ids: Vec<_> = schema.fields.iter().map(|field| field.id).chain([FieldId::POSITION]).collect();
        let projection = scan.positions_of(&ids)?;
        let rows = LogicalPlanBuilder::scan(STORED, provider_as_source(scan), Some(projection)).lift()?;
        let order = columns_of(rows.plan()).pop().map(|position| position.sort(true, false));
        let plan = rows.sort(order).and_then(LogicalPlanBuilder::build).lift()?;
        let (mut rows, mut copy) =
            (session.stream(&plan).await?, FileCopy::new(&self.open.table, old, schema, written.clone())?);
        while let Some(batch) = rows.try_next().await? {
            session.monitor.report(|progress| progress.rows_written += batch.num_rows() as u64);
            copy.write(&batch).await?;
        }
        match copy.finish().await? {
            Some(new) if new.rows == left => Ok(Some(new)),
            _ => {
                Err(Error::corrupt(format!("{} does not have the rows that its manifest says", file.place.0)))
            }
        }
    }
}
