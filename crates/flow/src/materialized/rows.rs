//! Changed rows in memory, and the small plans around them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, Union, lit};
use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_engine::Session;

use super::Lift;

/// The share of `memory_limit` that each set of changed rows may take.
const SHARE: usize = 4;
/// What a row takes in a map beside its values.
const ENTRY_BYTES: usize = 48;
/// Up to so many values of a column are listed, and more are given by their bounds.
const MOST_LISTED: usize = 16;
const BATCH_ROWS: usize = 8_192;

pub(super) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn project(plan: LogicalPlan, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(columns.into_iter().collect(), Arc::new(plan)).map(LogicalPlan::Projection).lift()
}

/// All the rows of plans that have the same columns, or `None` if there is no plan.
pub(super) fn united(mut plans: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    if plans.len() < 2 {
        return Ok(plans.pop());
    }
    let union = Union::try_new_with_loose_types(plans.into_iter().map(Arc::new).collect());
    Ok(Some(LogicalPlan::Union(union.lift()?)))
}

/// A plan's columns, any of which may be NULL.
pub(super) fn schema_of(plan: &LogicalPlan) -> SchemaRef {
    let fields = plan.schema().fields().iter();
    Arc::new(Schema::new(Vec::from_iter(
        fields.map(|own| Field::new(own.name(), own.data_type().clone(), true)),
    )))
}

pub(super) fn in_memory(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<LogicalPlan> {
    let table = Arc::new(MemTable::try_new(schema.clone(), vec![batches]).lift()?);
    LogicalPlanBuilder::scan("changed", provider_as_source(table), None)
        .and_then(LogicalPlanBuilder::build)
        .lift()
}

/// The first of `columns`, in the very types of `schema`. An operator may give another layout than was planned.
pub(super) fn conformed(columns: &[ArrayRef], schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
    let cast = |(column, field): (&ArrayRef, &Arc<Field>)| {
        arrow::compute::cast_with_options(column, field.data_type(), &strict)
    };
    let columns = columns.iter().zip(schema.fields()).map(cast).collect::<Result<_, _>>().lift()?;
    RecordBatch::try_new(schema.clone(), columns).lift()
}

/// What is left of the memory for one set of rows.
pub(super) struct Room(usize);

impl Room {
    pub(super) fn of(session: &Session) -> Self {
        Self(session.memory_limit() / SHARE)
    }

    fn take(&mut self, bytes: usize) -> Result<()> {
        self.0 = self
            .0
            .checked_sub(bytes)
            .ok_or_else(|| Error::limit("the changes need over a quarter of memory_limit"))?;
        Ok(())
    }

    /// Some rows of a batch, which keep no more of it alive than they need.
    pub(super) fn keep(&mut self, batch: &RecordBatch, wanted: &BooleanArray) -> Result<RecordBatch> {
        let kept = filter_record_batch(batch, wanted).lift()?;
        let compact = |column: &ArrayRef| match arrow::array::AsArray::as_string_view_opt(column) {
            Some(texts) => Arc::new(texts.gc()) as ArrayRef,
            None => column.clone(),
        };
        let kept =
            RecordBatch::try_new(kept.schema(), kept.columns().iter().map(compact).collect()).lift()?;
        let bytes = kept.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        self.take(bytes.sum::<usize>() + ENTRY_BYTES * kept.num_rows()).map(|()| kept)
    }
}

/// The rows of a plan that `wanted` picks, as one batch of `schema`. It sees each batch as the plan gives it too.
pub(super) async fn gather(
    session: &Session,
    plan: &LogicalPlan,
    schema: &SchemaRef,
    wanted: &mut (dyn FnMut(&RecordBatch, &RecordBatch) -> Result<BooleanArray> + Send),
) -> Result<RecordBatch> {
    let (mut rows, mut room, mut batches) = (session.rows_of(plan).await?, Room::of(session), Vec::new());
    while let Some(given) = rows.try_next().await? {
        let batch = conformed(given.columns(), schema)?;
        batches.push(room.keep(&batch, &wanted(&batch, &given)?)?);
    }
    concat_batches(schema, &batches).lift()
}

pub(super) fn converter_for(fields: &[Arc<Field>]) -> Result<RowConverter> {
    RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect()).lift()
}

/// Rows, each with how often it is there. They compare bit by bit, so NULL and NaN equal themselves.
pub(super) struct Bag {
    schema: SchemaRef,
    converter: RowConverter,
    counts: HashMap<Box<[u8]>, usize>,
}

impl Bag {
    pub(super) async fn of(session: &Session, plan: &LogicalPlan) -> Result<Self> {
        let (schema, mut room, mut counts) = (schema_of(plan), Room::of(session), HashMap::new());
        let (converter, mut rows) = (converter_for(schema.fields())?, session.rows_of(plan).await?);
        while let Some(batch) = rows.try_next().await? {
            for row in &converter.convert_columns(conformed(batch.columns(), &schema)?.columns()).lift()? {
                match counts.get_mut(row.data()) {
                    Some(count) => *count += 1,
                    None => {
                        room.take(row.data().len() + ENTRY_BYTES)?;
                        counts.insert(Box::from(row.data()), 1);
                    }
                }
            }
        }
        Ok(Self { schema, converter, counts })
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Takes out one equal row for each of these, and tells for which there was one.
    pub(super) fn take(&mut self, rows: &RecordBatch) -> Result<BooleanArray> {
        let rows = self.converter.convert_columns(rows.columns()).lift()?;
        let take = |row: arrow::row::Row| match self.counts.get_mut(row.data()) {
            Some(1) => self.counts.remove(row.data()).is_some(),
            Some(count) => {
                *count -= 1;
                true
            }
            None => false,
        };
        Ok(BooleanArray::from(rows.iter().map(take).collect::<Vec<_>>()))
    }

    /// Cancels its rows against those of `come`, and gives the rest of these.
    pub(super) async fn cancel(&mut self, session: &Session, come: &LogicalPlan) -> Result<RecordBatch> {
        let schema = self.schema.clone();
        gather(session, come, &schema, &mut |rows, _| arrow::compute::not(&self.take(rows)?).lift()).await
    }

    pub(super) fn rows(&self) -> Result<RecordBatch> {
        let parser = self.converter.parser();
        let rows = self.counts.iter().flat_map(|(row, count)| std::iter::repeat_n(parser.parse(row), *count));
        conformed(&self.converter.convert_rows(rows).lift()?, &self.schema)
    }
}

pub(super) fn plan_of(rows: &RecordBatch) -> Result<LogicalPlan> {
    let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
    let batches = starts.map(|start| rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start)));
    in_memory(rows.schema_ref(), batches.collect())
}

/// A condition that these values of a column pass, and that statistics can judge.
fn among(column: Expr, values: &ArrayRef) -> Result<Option<Expr>> {
    if values.data_type().is_nested() || values.data_type().is_floating() || values.data_type().is_null() {
        return Ok(None);
    }
    let value = |row: usize| ScalarValue::try_from_array(values, row).lift();
    let compare = arrow::array::make_comparator(values, values, SortOptions::default()).lift()?;
    let present = || (0..values.len()).filter(|row| values.is_valid(*row));
    let bounds = present().min_by(|a, b| compare(*a, *b)).zip(present().max_by(|a, b| compare(*a, *b)));
    let Some((least, greatest)) = bounds else { return Ok(Some(column.is_null())) };
    #[allow(clippy::mutable_key_type, reason = "the values are plain ones")]
    let mut listed = HashSet::new();
    for row in present() {
        if listed.insert(value(row)?) && listed.len() > MOST_LISTED {
            break;
        }
    }
    let test = match listed.len() > MOST_LISTED {
        true => column.clone().gt_eq(lit(value(least)?)).and(column.clone().lt_eq(lit(value(greatest)?))),
        false => column.clone().in_list(listed.into_iter().map(lit).collect(), false),
    };
    Ok(Some(if values.null_count() > 0 { test.or(column.is_null()) } else { test }))
}

/// The plan without some of the rows whose first columns are none of these rows'. It lets a scan skip files.
pub(super) fn narrowed(plan: LogicalPlan, wanted: &[ArrayRef]) -> Result<LogicalPlan> {
    let tests = columns_of(&plan).into_iter().zip(wanted).map(|(column, values)| among(column, values));
    match tests.collect::<Result<Vec<_>>>()?.into_iter().flatten().reduce(Expr::and) {
        Some(test) => LogicalPlanBuilder::from(plan).filter(test).and_then(LogicalPlanBuilder::build).lift(),
        None => Ok(plan),
    }
}
