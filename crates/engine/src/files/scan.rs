//! A [`FileReader`] as a table in a query.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::common::{DFSchema, project_schema};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;
use vatn_dialect::external;

use super::batches::Reading;
use super::reader::{Body, FileReader};

/// For each of `rows`, whether it may pass the filters. Those on other columns, and those that fail, are left
/// to the plan above.
pub(super) fn may_pass(state: &dyn PlanningState, rows: &RecordBatch, filters: &[Expr]) -> Vec<bool> {
    let mut passes = vec![true; rows.num_rows()];
    let judge = |filter: &Expr| {
        let condition = state.create_physical_expr(filter.clone(), &DFSchema::try_from(rows.schema())?)?;
        condition.evaluate(rows)?.into_array(rows.num_rows())
    };
    for verdicts in
        filters.iter().filter(|filter| !filter.is_volatile()).filter_map(|filter| judge(filter).ok())
    {
        let verdicts = verdicts.as_boolean_opt().into_iter().flatten();
        passes.iter_mut().zip(verdicts).for_each(|(passes, verdict)| *passes &= verdict == Some(true));
    }
    passes
}

impl FileReader {
    /// The rows for a plan, which has no place for rejects.
    pub fn provider(&self) -> Arc<dyn TableProvider> {
        Arc::new(FileScan(self.clone()))
    }
}

#[derive(Debug)]
struct FileScan(FileReader);

#[async_trait]
impl TableProvider for FileScan {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let uses = matches!(self.0.body, Body::Parquet(..)) || self.0.folders.num_columns() > 0;
        let how = if uses {
            TableProviderFilterPushDown::Inexact
        } else {
            TableProviderFilterPushDown::Unsupported
        };
        Ok(vec![how; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn PlanningState,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let wanted = may_pass(state, &self.0.folders, filters);
        if let Body::Parquet(scan, _) = &self.0.body {
            return scan.plan(state, (0..wanted.len()).filter(|file| wanted[*file]), projection, limit);
        }
        let schema = project_schema(&self.0.schema(), projection)?;
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let stream = Stream {
            schema: schema.clone(),
            reading: Arc::new(Reading { reader: self.0.clone(), columns, wanted }),
        };
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(stream)], None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Stream {
    schema: SchemaRef,
    reading: Arc<Reading>,
}

impl PartitionStream for Stream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.reading.clone().batches().and_then(|batch| {
            std::future::ready(batch.rejects.first().map_or(Ok(batch.rows), |reject| Err(reject.error())))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(external)))
    }
}
