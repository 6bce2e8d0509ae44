//! A condition on one row, compiled to run on batches with no plan around it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema as ArrowSchema, SchemaRef};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExprRef;
use vatn_base::{Error, Result};
use vatn_table::Schema;

use super::Examiner;
use crate::Lift;
use crate::query::KeptFunction;

#[derive(Debug)]
pub struct Condition {
    /// The positions of the table's columns that it reads.
    pub reads: Vec<usize>,
    /// Each takes columns of this schema, and gives those of the next.
    stages: Vec<(SchemaRef, Vec<PhysicalExprRef>)>,
}

impl Examiner {
    /// `sql` is an expression over the columns of `schema`.
    pub fn condition(&self, schema: &Schema, sql: &str, functions: &[KeptFunction]) -> Result<Condition> {
        // Else the optimizer would take a NOT NULL column at its word.
        let loose =
            schema.fields.iter().map(|field| Ok(field.query_field(self.0.zone())?.with_nullable(true)));
        let table = EmptyTable::new(Arc::new(ArrowSchema::new(loose.collect::<Result<Vec<_>>>()?)));
        let plan = self.plan_calling(
            &format!("SELECT\n{sql}\nAS holds FROM new"),
            &[("new", Arc::new(table))],
            functions,
        )?;
        let ty = plan.schema().field(0).data_type();
        if *ty != DataType::Boolean {
            return Err(Error::invalid(format!(
                "it is of type {}, not BOOLEAN",
                vatn_dialect::type_name(ty)
            )));
        }
        let optimized = self.0.state.optimize(&plan).lift()?;
        let (mut node, mut stages) = (&optimized, Vec::new());
        loop {
            node = match node {
                LogicalPlan::SubqueryAlias(alias) => &alias.input,
                LogicalPlan::Projection(projection) => {
                    if projection.expr.iter().any(|expr| expr.is_volatile()) {
                        return Err(Error::invalid("it would not give the same answer twice"));
                    }
                    let input = projection.input.schema();
                    let compile =
                        |expr: &_| self.0.state.create_physical_expr(Clone::clone(expr), input).lift();
                    let exprs = projection.expr.iter().map(compile).collect::<Result<_>>()?;
                    stages.insert(0, (input.inner().clone(), exprs));
                    &projection.input
                }
                LogicalPlan::TableScan(scan) => {
                    let reads = scan.projection.clone().unwrap_or_else(|| (0..schema.fields.len()).collect());
                    return Ok(Condition { reads, stages });
                }
                _ => {
                    return Err(Error::invalid("it must read one row, with no aggregate or window function"));
                }
            };
        }
    }
}

impl Condition {
    /// `rows` start with the table's columns, in the query form of any zone.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let count = rows.num_rows();
        let mut columns: Vec<ArrayRef> = self.reads.iter().map(|at| rows.column(*at).clone()).collect();
        for (schema, exprs) in &self.stages {
            for (column, field) in columns.iter_mut().zip(schema.fields()) {
                if column.data_type() != field.data_type() {
                    *column = cast(column, field.data_type()).lift()?;
                }
            }
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options).lift()?;
            let evaluate = |expr: &PhysicalExprRef| expr.evaluate(&batch)?.into_array(count);
            columns = exprs.iter().map(evaluate).collect::<Result<_, _>>().lift()?;
        }
        let answer = columns.first().and_then(|column| column.as_boolean_opt());
        answer.cloned().ok_or_else(|| Error::internal("a condition gave no BOOLEAN"))
    }
}
