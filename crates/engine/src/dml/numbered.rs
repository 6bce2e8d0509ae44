//! A plan's rows with their order written down, so that "the last row wins" survives any optimiser.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use vatn_base::Result;

use crate::Lift;
use crate::query::loops;
use crate::scan::InOrder;
use crate::session::Session;

/// The name of the added column.
pub(super) const ORDINAL: &str = "__vatn_ordinal";

#[derive(Debug)]
struct Numbered {
    input: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    cancel: CancellationToken,
}

impl PartitionStream for Numbered {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, mut next) = (self.schema.clone(), 0);
        let batches = futures::stream::iter([loops::execute(self.input.clone(), context, &self.cancel)])
            .try_flatten()
            .map(move |batch| {
                let batch: RecordBatch = batch?;
                let mut columns = batch.columns().to_vec();
                columns.push(Arc::new(Int64Array::from_iter_values(next..next + batch.num_rows() as i64)));
                next += batch.num_rows() as i64;
                Ok(RecordBatch::try_new(schema.clone(), columns)?)
            });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// The plan's rows, with [`ORDINAL`] as a last column. It can be read once.
pub(super) async fn numbered(session: &Session, plan: &LogicalPlan) -> Result<Arc<dyn TableProvider>> {
    let mut state = session.state.clone();
    state.config_mut().set_extension(Arc::new(InOrder));
    state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    let input = state.create_physical_plan(plan).await.lift()?;
    let mut fields: Vec<_> = input
        .schema()
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), field.data_type().clone(), true))
        .collect();
    fields.push(Field::new(ORDINAL, DataType::Int64, false));
    let schema = Arc::new(Schema::new(fields));
    let rows = Numbered { input, schema: schema.clone(), cancel: session.monitor.token() };
    Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)]).lift()?))
}
