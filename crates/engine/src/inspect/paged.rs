//! System tables that are too long to hold in memory, and are read in order of time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use vatn_base::Result;

use crate::session::Session;
use crate::syntax::Running;

/// A full name, and what opens it.
pub type PagedTable = (&'static str, for<'a> fn(&'a mut Session) -> Running<'a, Pages>);

type Read = dyn Fn(RangeInclusive<i64>) -> BoxStream<'static, Result<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub struct Pages {
    /// Its first column is a time.
    schema: SchemaRef,
    /// Gives at least the rows between two times, in milliseconds.
    read: Arc<Read>,
    between: RangeInclusive<i64>,
}

impl Pages {
    pub fn new(
        schema: SchemaRef,
        read: impl Fn(RangeInclusive<i64>) -> BoxStream<'static, Result<RecordBatch>> + Send + Sync + 'static,
    ) -> Self {
        Self { schema, read: Arc::new(read), between: i64::MIN..=i64::MAX }
    }

    /// How the filter compares the first column with a time, if it does.
    fn bound(&self, filter: &Expr) -> Option<(Operator, i64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let (column, op, value) = match (&**left, &**right) {
            (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
            (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
            _ => return None,
        };
        let ScalarValue::TimestampMicrosecond(Some(micros), _) = value else { return None };
        (column.name == *self.schema.field(0).name()).then_some((op, micros.div_euclid(1000)))
    }
}

impl std::fmt::Debug for Pages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pages").finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for Pages {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if self.bound(filter).is_some() { Inexact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        _: &dyn PlanningState,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (mut first, mut last) = (i64::MIN, i64::MAX);
        for (op, time) in filters.iter().filter_map(|filter| self.bound(filter)) {
            if matches!(op, Operator::Gt | Operator::GtEq | Operator::Eq) {
                first = first.max(time);
            }
            if matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq) {
                last = last.min(time);
            }
        }
        let pages = Arc::new(Self { between: first..=last, ..self.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![pages],
            projection,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for Pages {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = (self.read)(self.between.clone()).map_err(vatn_dialect::external);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}
