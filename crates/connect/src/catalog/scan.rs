//! A [`Select`] as a table in a query.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, internal_datafusion_err, project_schema};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use vatn_base::Result;

use super::Source;
use super::exec::DatabaseScanExec;
use crate::{Output, Select, SourceTable};

/// The rows of a table whose database gives no estimate.
const UNKNOWN_ROWS: u64 = 100_000;
/// By how much each condition, and a grouping, is taken to divide the rows.
const THINNING: u64 = 4;

pub(crate) struct Scan {
    pub(crate) source: Source,
    pub(crate) select: Select,
    /// Whether nothing has been pushed into it.
    pub(crate) is_whole: bool,
    schema: SchemaRef,
}

impl Scan {
    /// No column is trusted to have no nulls, since the table can change between its description and its reading.
    pub(super) fn of_table(source: Source, table: Arc<SourceTable>, zone: &str) -> Result<Self> {
        let fields = table
            .columns
            .iter()
            .map(|column| Ok(Field::new(&column.name, column.ty.query_type(zone)?, true)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let width = table.columns.len();
        Ok(Self { source, select: Select::of(table, 0..width), is_whole: true, schema })
    }

    /// Its columns are named for their outputs, and numbered so that no two are alike.
    pub(crate) fn of_select(source: Source, select: Select) -> Result<Self> {
        let field = |(at, output): (usize, &Output)| {
            let column = select.result_of(*output);
            let is_count = matches!(output, Output::CountRows | Output::Count(_) | Output::CountDistinct(_));
            Ok(Field::new(format!("{}_{at}", column.name), column.ty.query_type(crate::ZONE)?, !is_count))
        };
        let fields = select.outputs.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
        Ok(Self { source, select, is_whole: false, schema: Arc::new(Schema::new(fields)) })
    }

    fn estimated_rows(&self) -> u64 {
        let select = &self.select;
        let largest = (0..=select.joins.len()).map(|at| select.table(at).rows.unwrap_or(UNKNOWN_ROWS)).max();
        let passing = select.filter.iter().take(3).fold(largest.unwrap_or(0), |rows, _| rows / THINNING);
        let rows = match select.group_by.as_deref() {
            Some([]) => 1,
            Some(_) => passing / THINNING,
            None => passing,
        };
        rows.min(select.limit.unwrap_or(u64::MAX)).max(1)
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("catalog", &self.source.name).finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let num_rows = Precision::Inexact(self.estimated_rows() as usize);
        Some(Statistics { num_rows, ..Statistics::new_unknown(&self.schema) })
    }

    /// Only the columns are chosen here. All else is the work of `pushdown`, which a session can turn off.
    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let mut select = self.select.clone();
        if let Some(projection) = projection {
            select.outputs = projection.iter().map(|at| self.select.outputs[*at]).collect();
        }
        let request = self.source.database.prepare(&select);
        let request =
            request.ok_or_else(|| internal_datafusion_err!("a database declined to give its columns"))?;
        let schema = project_schema(&self.schema, projection)?;
        Ok(Arc::new(DatabaseScanExec::new(self.source.clone(), request, &select, schema)))
    }
}
