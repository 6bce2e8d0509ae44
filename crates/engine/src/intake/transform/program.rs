//! A transform that is planned for rows of some columns, and finding the rows on which it fails.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, collect};
use parking_lot::Mutex;
use vatn_base::{Error, Result, same_name};

use super::carry::{Carrier, Flow, ORIGIN, has_node, is_plain};
use crate::Lift;
use crate::intake::conform::{Faults, Traced, is_of_rows};
use crate::session::Session;

/// The rows that the plan reads when it next runs.
#[derive(Debug)]
pub(super) struct Input {
    schema: SchemaRef,
    rows: Mutex<RecordBatch>,
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = Some(self.rows.lock().clone()).filter(|rows| rows.num_rows() > 0);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(rows.map(Ok))))
    }
}

impl Input {
    pub(super) fn new(columns: &Schema) -> Arc<Self> {
        let hidden = HashMap::from([("vatn.hidden".to_owned(), "true".to_owned())]);
        let origin = Field::new(ORIGIN, DataType::Int64, false).with_metadata(hidden);
        let own =
            columns.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(own.chain([origin]).collect::<Vec<_>>()));
        Arc::new(Self { rows: Mutex::new(RecordBatch::new_empty(schema.clone())), schema })
    }

    pub(super) fn provider(self: &Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(StreamingTable::try_new(self.schema.clone(), vec![self.clone()]).lift()?))
    }
}

pub(crate) struct Program {
    input: Arc<Input>,
    plan: LogicalPlan,
    /// As the user wrote it.
    pub(crate) written: LogicalPlan,
    state: SessionState,
    /// Kept if it can run more than once, which a join cannot.
    physical: Option<Arc<dyn ExecutionPlan>>,
    /// Each column that it gives, with what that is made of.
    pub(super) outputs: Vec<(String, Flow)>,
    pub(super) deciding: BTreeSet<usize>,
}

impl Program {
    /// `plan` reads `input`. For `deletes`, only the named columns are worked out.
    pub(super) fn new(
        session: &Session,
        input: Arc<Input>,
        plan: &LogicalPlan,
        deletes: Option<(&RecordBatch, &[String])>,
    ) -> Result<Self> {
        let mut carrier = Carrier::default();
        carrier.deletes = deletes.map(|(rows, _)| rows.clone());
        let (carried, mut columns) = (carrier.carry(plan)?, plan.schema().columns());
        if let Some((_, names)) = deletes {
            columns.retain(|column| names.iter().any(|name| same_name(name, &column.name)));
        }
        let flows =
            columns.iter().map(|own| (own.name.clone(), carried.flows.get(own).cloned().unwrap_or_default()));
        let (outputs, mut state) = (flows.collect(), session.state.clone());
        state.config_mut().options_mut().execution.target_partitions = 1;
        let written = plan.clone();
        let (plan, deciding) = (carried.narrowed(columns)?, carrier.deciding);
        Ok(Self { input, plan, written, state, physical: None, outputs, deciding })
    }

    /// Each column that it gives as it arrives, with its position in the source. It has none if a row can
    /// become several by `explode`.
    pub(in crate::intake) fn copies(&self) -> Vec<(String, usize)> {
        let explodes = has_node(&self.plan, |node| matches!(node, LogicalPlan::Unnest(_)));
        let copies = self.outputs.iter().filter(|(_, flow)| flow.is_copy && !explodes);
        copies.filter_map(|(name, flow)| Some((name.clone(), *flow.from.first()?))).collect()
    }

    pub(super) fn takes(&self, columns: &Schema) -> bool {
        self.input.schema == Input::new(columns).schema
    }

    async fn run_once(&mut self, rows: RecordBatch) -> Result<Vec<RecordBatch>> {
        *self.input.rows.lock() = rows;
        let physical = match &self.physical {
            Some(physical) => physical.clone(),
            None => self.state.create_physical_plan(&self.plan).await.lift()?,
        };
        if self.physical.is_none() && !has_node(&self.plan, |node| !is_plain(node)) {
            self.physical = Some(physical.clone());
        }
        let schema = physical.schema();
        let mut batches = collect(physical, self.state.task_ctx()).await.lift()?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema));
        }
        Ok(batches)
    }

    /// The rows that come out, in the order of those that they come from.
    pub(super) async fn run(
        &mut self,
        Traced { rows, origins }: Traced,
        faults: &mut Faults,
    ) -> Result<Traced> {
        let mut columns = rows.columns().to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(0..origins.len() as i64)));
        let rows = RecordBatch::try_new(self.input.schema.clone(), columns).lift()?;
        let (mut batches, mut suspects) = (Vec::new(), Vec::from_iter(Some(0..origins.len())));
        while let Some(Range { start, end }) = suspects.pop() {
            let error = match self.run_once(rows.slice(start, end - start)).await {
                Ok(given) => {
                    batches.extend(given);
                    continue;
                }
                Err(error) if is_of_rows(&error) => error,
                Err(error) => return Err(error),
            };
            if batches.is_empty() {
                // What fails with no rows at all is no row's fault.
                batches = self.run_once(rows.slice(0, 0)).await?;
            }
            match end - start {
                0 => return Err(error),
                1 => faults.add(origins[start], None, &error.context("the transform failed")),
                _ => suspects.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
            }
        }
        let first = batches.first().ok_or_else(|| Error::internal("a transform gave nothing"))?.schema();
        let loose = first.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let mut rows = concat_batches(&Arc::new(Schema::new(loose.collect::<Vec<_>>())), &batches).lift()?;
        let places = rows.remove_column(rows.num_columns() - 1);
        let mut places = places.as_primitive::<Int64Type>().values().to_vec();
        if !places.is_sorted() {
            let mut order: Vec<_> = (0..places.len() as u32).collect();
            order.sort_by_key(|row| places[*row as usize]);
            places.sort_unstable();
            if rows.num_columns() > 0 {
                rows = take_record_batch(&rows, &UInt32Array::from(order)).lift()?;
            }
        }
        Ok(Traced { rows, origins: places.into_iter().map(|place| origins[place as usize]).collect() })
    }
}
