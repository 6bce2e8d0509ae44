//! Z-order: sorting by the interleaved bits of several columns.
//!
//! The bits are those of each value's rank in a sample, so that every column counts the same, whatever its
//! type, range or skew.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{ColumnarValue, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use futures::TryStreamExt;
use vatn_base::Result;
use vatn_table::{FieldId, Schema, Transform};

use crate::Lift;
use crate::session::Session;
use crate::ship::{Kind, Packed, Recipe};
use crate::write::transformed;

const SAMPLE_ROWS: u64 = 32_768;
const RANK_BITS: usize = 16;
/// Values are told apart by this many bytes, which bounds the sample's memory.
const VALUE_BYTES: usize = 64;
/// Multiples of it spread evenly over the range of a `u64`, and follow no period that rows may have.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

struct Axis {
    converter: RowConverter,
    /// Values in the row format, whose bytes sort as the values do.
    sample: Vec<Vec<u8>>,
}

impl Axis {
    fn new(ty: &DataType, sample: Vec<Vec<u8>>) -> Result<Self> {
        Ok(Self { converter: RowConverter::new(vec![SortField::new(ty.clone())]).lift()?, sample })
    }

    fn add(&mut self, column: &ArrayRef) -> PlanResult<()> {
        let values = self.converter.convert_columns(std::slice::from_ref(column))?;
        self.sample.extend(values.iter().map(|value| cut(value.data()).to_vec()));
        Ok(())
    }

    fn ranks(&self, column: &ArrayRef) -> PlanResult<Vec<usize>> {
        let rank = |value: &[u8]| {
            let below = self.sample.partition_point(|other| other.as_slice() < cut(value));
            ((below << RANK_BITS) / self.sample.len().max(1)).min((1 << RANK_BITS) - 1)
        };
        let values = self.converter.convert_columns(std::slice::from_ref(column))?;
        Ok(values.iter().map(|value| rank(value.data())).collect())
    }
}

fn cut(value: &[u8]) -> &[u8] {
    &value[..value.len().min(VALUE_BYTES)]
}

fn interleave(axes: &[Axis], columns: &[ArrayRef]) -> PlanResult<ArrayRef> {
    let ranks = axes.iter().zip(columns).map(|(axis, column)| axis.ranks(column));
    let ranks = ranks.collect::<PlanResult<Vec<_>>>()?;
    let (rows, width) = (ranks.first().map_or(0, Vec::len), axes.len() * RANK_BITS / 8);
    let mut keys = vec![0_u8; rows * width];
    for (axis, ranks) in ranks.iter().enumerate() {
        for (key, rank) in keys.chunks_mut(width).zip(ranks) {
            for bit in 0..RANK_BITS {
                let place = bit * axes.len() + axis;
                key[place / 8] |= (((rank >> (RANK_BITS - 1 - bit)) & 1) as u8) << (7 - place % 8);
            }
        }
    }
    Ok(Arc::new(BinaryArray::from_iter_values(keys.chunks(width))))
}

/// The function that gives a row's place on the curve, from a sorted sample of each column.
pub(crate) fn z_key(recipe: Recipe, samples: Vec<Vec<Packed>>) -> Result<ScalarUDF> {
    let axes = recipe.takes.iter().zip(samples);
    let axes = axes.map(|(ty, sample)| Axis::new(ty, sample.into_iter().map(|value| value.0).collect()));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    Ok(recipe.with_body(move |arguments| {
        interleave(&axes, &ColumnarValue::values_to_arrays(arguments)?).map(ColumnarValue::Array)
    }))
}

/// `plan`, which gives about `rows` rows of `schema`, in the z-order of some columns. It reads those once.
pub(crate) async fn sorted(
    session: &Session,
    plan: LogicalPlan,
    schema: &Schema,
    ids: &[FieldId],
    rows: u64,
) -> Result<LogicalPlan> {
    let (mut columns, mut types, mut axes) = (Vec::new(), Vec::new(), Vec::new());
    for id in ids {
        let column = transformed(&plan, schema, *id, &Transform::Identity)?;
        let ty = column.get_type(plan.schema()).lift()?;
        axes.push(Axis::new(&ty, Vec::new())?);
        columns.push(column);
        types.push(ty);
    }
    let named: Vec<_> =
        columns.iter().enumerate().map(|(at, column)| column.clone().alias(format!("axis{at}"))).collect();
    let narrow = LogicalPlanBuilder::from(plan.clone()).project(named).and_then(LogicalPlanBuilder::build);
    let mut batches = session.stream(&narrow.lift()?).await?;
    let (share, mut turn) = (u64::MAX / rows.div_ceil(SAMPLE_ROWS).max(1), 0_u64);
    while let Some(batch) = batches.try_next().await? {
        let chosen = (0..batch.num_rows()).map(|_| {
            turn = turn.wrapping_add(GOLDEN_RATIO);
            turn <= share
        });
        let chosen = filter_record_batch(&batch, &BooleanArray::from(chosen.collect::<Vec<_>>())).lift()?;
        axes.iter_mut().zip(chosen.columns()).try_for_each(|(axis, column)| axis.add(column)).lift()?;
    }
    axes.iter_mut().for_each(|axis| axis.sample.sort_unstable());
    let samples: Vec<Vec<_>> =
        axes.into_iter().map(|axis| axis.sample.into_iter().map(Packed).collect()).collect();
    let recipe = Recipe::new("zorder", types, DataType::Binary, Kind::ZOrder(samples.clone()));
    let key = z_key(recipe, samples)?.call(columns).sort(true, true);
    LogicalPlanBuilder::from(plan).sort([key]).and_then(LogicalPlanBuilder::build).lift()
}
