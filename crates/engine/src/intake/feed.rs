//! A write that goes on in the background, and is handed its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use vatn_base::{Error, Result};
use vatn_table::Field;

use crate::Lift;
use crate::session::Session;
use crate::transaction::OpenTable;
use crate::write::{Leaving, Screening, Sketching, Write, Written};

const BATCHES_AHEAD: usize = 2;

#[derive(Debug)]
struct Handed(SchemaRef, Mutex<Option<mpsc::Receiver<RecordBatch>>>);

impl PartitionStream for Handed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let next = |rows: Option<mpsc::Receiver<RecordBatch>>| async move {
            let mut rows = rows?;
            Some((Ok(rows.recv().await?), Some(rows)))
        };
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.clone(),
            futures::stream::unfold(self.1.lock().take(), next),
        ))
    }
}

/// The query form of `fields`, any of which may be NULL.
pub(super) fn loose_schema<'a>(fields: impl Iterator<Item = &'a Field>, zone: &str) -> Result<SchemaRef> {
    let fields = fields.map(|field| Ok(field.query_field(zone)?.with_nullable(true)));
    Ok(Arc::new(ArrowSchema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// Dropping it stops the write. Its files have yet to reach the disk, which their change must say.
pub(super) struct Feed {
    task: SpawnedTask<Result<Written>>,
    rows: Option<mpsc::Sender<RecordBatch>>,
    schema: SchemaRef,
    screening: Option<Arc<Screening>>,
}

impl Feed {
    /// For rows that are only added.
    pub(super) async fn appending(session: &mut Session, open: &OpenTable) -> Result<Self> {
        let screening = Screening::start(session, open, Leaving::default()).await?;
        Self::start(session, open, Write { screening, ..Write::sketching(Sketching::IfMany) }).await
    }

    pub(super) async fn start(session: &Session, open: &OpenTable, write: Write) -> Result<Self> {
        let (lineage, screening) = (write.lineage, write.screening.clone());
        let described = Field::lineage();
        let fields = open.table.metadata.schema().fields.iter().chain(described.iter().filter(|_| lineage));
        let (schema, (rows, handed)) = (loose_schema(fields, session.zone())?, mpsc::channel(BATCHES_AHEAD));
        let handed = Arc::new(Handed(schema.clone(), Mutex::new(Some(handed))));
        let source =
            provider_as_source(Arc::new(StreamingTable::try_new(schema.clone(), vec![handed]).lift()?));
        let plan =
            LogicalPlanBuilder::scan("rows", source, None).and_then(LogicalPlanBuilder::build).lift()?;
        let mut state = session.state.clone();
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        let write = Write {
            unsynced: true,
            state: Some(state),
            execution: Some(crate::ship::Execution::Local),
            ..write
        };
        let task = SpawnedTask::spawn(session.plan_write(open, plan, write).await?);
        Ok(Self { task, rows: Some(rows), schema, screening })
    }

    /// `columns` are the table's, in their query form.
    pub(super) async fn send(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).lift()?;
        let stopped = || Error::internal("a write has stopped before its rows");
        if self.rows.as_ref().ok_or_else(stopped)?.send(batch).await.is_err() {
            self.close();
            return Err(self.ended().await.err().unwrap_or_else(stopped));
        }
        Ok(())
    }

    /// Says that no more rows come.
    pub(super) fn close(&mut self) {
        self.rows = None;
    }

    async fn ended(&mut self) -> Result<Written> {
        (&mut self.task).await.unwrap_or_else(|e| Err(Error::internal("a writer failed").because(e)))
    }

    pub(super) async fn finish(mut self, session: &mut Session) -> Result<Written> {
        self.close();
        let written = self.ended().await?;
        if let Some(screening) = &self.screening {
            screening.finish(session, &written.files).await?;
        }
        Ok(written)
    }
}
