//! Arrow rows that a client sends, into a table in one commit.
//!
//! They are received whole before the statement starts. So a slow client holds no pin and no place in the
//! queue, and a statement that loses a race can read them again.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tempfile::{NamedTempFile, TempPath};
use vatn_base::{Error, Result};
use vatn_catalog::Family;
use vatn_dialect::external;
use vatn_table::Field;

use super::input::blocking;
use super::load::{Load, LoadMode, LoadRequest};
use super::plain::{plain_batch, plain_schema};
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Running, Statement};
use crate::transaction::TEMPORARY;
use crate::{Lift, counted};

/// Rows beyond this many bytes wait in a temporary file.
const RECEIVED_IN_MEMORY_BYTES: usize = 8 << 20;

/// Rows that have all arrived, in the types that a table would give them.
#[derive(Debug, Clone)]
pub struct Received {
    schema: SchemaRef,
    first: Vec<RecordBatch>,
    rest: Option<Arc<TempPath>>,
}

fn cannot_keep(error: impl std::fmt::Display) -> Error {
    Error::unavailable("cannot keep the rows in a temporary file")
        .because(error)
        .with_hint("set the server's TMPDIR to a folder with room for them")
}

fn storable(field: &FieldRef) -> Result<ArrowField> {
    let ty = match field.data_type() {
        // A column of nothing but nulls fits a table's column of any type.
        DataType::Null => DataType::Null,
        _ => Field::from_arrow(field)?.ty.nested_query_type("UTC")?,
    };
    Ok(ArrowField::new(field.name(), ty, true))
}

impl Received {
    /// Reads `batches` to their end. The caller bounds how many there are.
    pub async fn read(schema: SchemaRef, mut batches: BoxStream<'_, Result<RecordBatch>>) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::invalid("the rows have no columns"));
        }
        let fields = plain_schema(&schema).fields().iter().map(storable).collect::<Result<Vec<_>>>()?;
        let mut received = Self { schema: Arc::new(Schema::new(fields)), first: Vec::new(), rest: None };
        let (mut bytes, mut spill) = (0, None);
        while let Some(batch) = batches.try_next().await? {
            if batch.schema().fields() != schema.fields() {
                return Err(Error::invalid("the columns changed in the middle of the rows"));
            }
            let batch = plain_batch(&batch, &received.schema)?;
            bytes += size_of_val(&batch) + batch.get_array_memory_size();
            if bytes <= RECEIVED_IN_MEMORY_BYTES {
                received.first.push(batch);
                continue;
            }
            let mut writer = match spill.take() {
                Some(writer) => writer,
                None => {
                    let (file, path) = NamedTempFile::with_prefix("vatn-").map_err(cannot_keep)?.into_parts();
                    received.rest = Some(Arc::new(path));
                    StreamWriter::try_new(BufWriter::new(file), &received.schema).map_err(cannot_keep)?
                }
            };
            spill = Some(blocking(move || writer.write(&batch).map(|()| writer).map_err(cannot_keep)).await?);
        }
        if let Some(mut writer) = spill {
            blocking(move || writer.finish().and_then(|()| writer.flush()).map_err(cannot_keep)).await?;
        }
        Ok(received)
    }
}

fn read_back(path: Arc<TempPath>) -> BoxStream<'static, Result<RecordBatch>> {
    let next = move |reader: Option<StreamReader<BufReader<File>>>| {
        let path = path.clone();
        blocking(move || {
            let mut reader = match reader {
                Some(reader) => reader,
                None => StreamReader::try_new_buffered(File::open(&*path).map_err(cannot_keep)?, None)
                    .map_err(cannot_keep)?,
            };
            Ok(reader.next().transpose().map_err(cannot_keep)?.map(|batch| (batch, Some(reader))))
        })
    };
    futures::stream::try_unfold(None, next).boxed()
}

impl PartitionStream for Received {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rest = futures::stream::iter(self.rest.clone().map(read_back)).flatten();
        let batches = futures::stream::iter(self.first.clone()).map(Ok).chain(rest);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}

/// What to do if the table is already there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    /// Load into it, as the mode says.
    Load,
    Fail,
    /// Give it the rows' columns too, as `CREATE OR REPLACE TABLE` does.
    Replace,
}

/// Where received rows go. The fields that [`LoadRequest`] has mean the same.
#[derive(Debug, Clone)]
pub struct StreamLoad {
    pub table: String,
    pub partition_by: Vec<String>,
    pub key: Vec<String>,
    pub mode: LoadMode,
    pub if_exists: IfExists,
    /// Whether a table that is not there is made.
    pub create: bool,
    pub temporary: bool,
}

impl StreamLoad {
    /// Appends to a table, which is made if need be.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            partition_by: Vec::new(),
            key: Vec::new(),
            mode: LoadMode::Append,
            if_exists: IfExists::Load,
            create: true,
            temporary: false,
        }
    }

    async fn stage(&self, session: &mut Session, rows: Arc<dyn TableProvider>) -> Result<(String, u64)> {
        let request = LoadRequest {
            files: Vec::new(),
            table: self.table.clone(),
            partition_by: self.partition_by.clone(),
            key: self.key.clone(),
            mode: self.mode,
            format: None,
            options: Vec::new(),
        };
        let mut load = Load::parse(&request)?;
        load.temporary = self.temporary;
        let exists = if self.temporary {
            // A lasting table of the same name is not the one meant.
            let (_, _, name) = session.place_for(&load.name, true).await?;
            session.transaction.child(TEMPORARY, Family::Relation, &name).await?.is_some()
        } else {
            load.is_branch() || session.find_relation(&load.name).await?.is_some()
        };
        match (exists, self.if_exists) {
            (false, _) if !self.create => return Err(session.no_relation(&load.name, "table").await),
            (false, _) => {}
            (true, IfExists::Load) => {
                load.existing = Some(session.open_for_writing(&load.name, Action::Insert).await?)
            }
            (true, IfExists::Fail) => {
                let open = session.open_for_writing(&load.name, Action::Insert).await?;
                return Err(Error::already_exists(format!("the table {} already exists", open.name))
                    .with_hint("append to it or replace it"));
            }
            (true, IfExists::Replace) => {
                let old = session.open_table(&load.name, Action::Alter).await?;
                let plan = LogicalPlanBuilder::scan("rows", provider_as_source(rows), None)
                    .and_then(LogicalPlanBuilder::build)
                    .lift()?;
                let rows = session.replace_table(&old, load.definition(), Some(plan)).await?;
                return Ok((old.name, rows.unwrap_or(0)));
            }
        }
        load.check()?;
        load.stage(session, rows).await
    }
}

struct Loading(StreamLoad, Received);

impl Statement for Loading {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let Self(load, rows) = self;
            session.take_turn().await?;

            let rows = StreamingTable::try_new(rows.schema.clone(), vec![Arc::new(rows.clone())]).lift()?;
            let staged = load.stage(session, Arc::new(rows)).await;
            let (name, rows) =
                staged.map_err(|e| e.context(format!("cannot load rows into {}", load.table)))?;
            Ok(Outcome::Done {
                message: format!("Loaded {} into {name}", counted(rows, "row")),
                rows: Some(rows),
            })
        })
    }
}

impl Session {
    /// Loads rows into a table, creating it and its namespace if need be, in one commit.
    pub fn load_stream<'a>(&'a mut self, load: &StreamLoad, rows: &Received) -> Running<'a, Outcome> {
        let loading = Loading(load.clone(), rows.clone());
        Box::pin(async move {
            self.sql = "".into();
            self.run("LOAD", &loading).await
        })
    }
}
