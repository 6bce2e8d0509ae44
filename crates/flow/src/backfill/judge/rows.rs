//! Testing a batch of rows against many conditions.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{cmp, comparison};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use vatn_base::{Error, Result};
use vatn_table::{Comparison, FieldId, Predicate, Type, Value};

use crate::backfill::bounds::{Bounds, Range};

fn fault(error: ArrowError) -> Error {
    Error::internal("cannot compare its rows").because(error)
}

/// The values that conditions ask about, for some rows.
pub(super) struct Tested<'a> {
    pub(super) rows: usize,
    pub(super) fields: HashMap<FieldId, (&'a ArrayRef, &'a Type)>,
}

/// Arrow orders floats by their bits, which tell the two zeros apart, and NaNs too.
fn comparable(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    let doubles = cast(values, &DataType::Float64)?;
    let plain = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
    Ok(std::sync::Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain)))
}

fn trues(answers: &BooleanArray) -> BooleanBuffer {
    answers.nulls().map_or_else(|| answers.values().clone(), |known| answers.values() & known.inner())
}

impl Tested<'_> {
    pub(super) fn bounds(&self) -> Bounds {
        let range = |values: &ArrayRef, ty: &Type| {
            let order = make_comparator(values, values, SortOptions::default()).ok()?;
            let known = || (0..values.len()).filter(|row| values.is_valid(*row));
            let edge = |row: Option<usize>| Some((Value::from_array(values, row?, ty)?, 0));
            let (least, greatest) =
                (known().min_by(|a, b| order(*a, *b)), known().max_by(|a, b| order(*a, *b)));
            Some(Range { lower: edge(least), upper: edge(greatest) })
        };
        let ordered = self.fields.iter().filter(|(_, (_, ty))| ty.is_primitive() && !ty.is_floating());
        Bounds(
            ordered
                .filter_map(|(id, (values, ty))| Some((*id, range(values, ty)?)))
                .collect::<BTreeMap<_, _>>(),
        )
    }

    /// The rows that pass. What is not known counts as true.
    pub(super) fn passing(&self, predicate: &Predicate) -> Result<BooleanBuffer> {
        let (all, none) = (|| BooleanBuffer::new_set(self.rows), || BooleanBuffer::new_unset(self.rows));
        let (id, value) = match predicate {
            Predicate::Always | Predicate::Unknown => return Ok(all()),
            Predicate::Never => return Ok(none()),
            Predicate::And(parts) => {
                return parts.iter().try_fold(all(), |so_far, part| Ok(&so_far & &self.passing(part)?));
            }
            Predicate::Or(parts) => {
                return parts.iter().try_fold(none(), |so_far, part| Ok(&so_far | &self.passing(part)?));
            }
            Predicate::IsNull(id) | Predicate::NotNull(id) => (id, None),
            Predicate::Compare(id, _, value) => (id, Some(value.clone())),
            Predicate::StartsWith(id, start) => (id, Some(Value::Text(start.clone()))),
        };
        let Some((values, ty)) = self.fields.get(id) else { return Ok(all()) };
        let Some(value) = value else {
            let known = values.logical_nulls().map_or_else(all, |nulls| nulls.into_inner());
            return Ok(if matches!(predicate, Predicate::IsNull(_)) { !&known } else { known });
        };
        let values = comparable(values).map_err(fault)?;
        let constant = Value::column([Some(&value)].into_iter(), ty, values.data_type())?;
        let constant = Scalar::new(comparable(&constant).map_err(fault)?);
        let compare = match predicate {
            Predicate::Compare(_, Comparison::Eq, _) => cmp::eq,
            Predicate::Compare(_, Comparison::NotEq, _) => cmp::neq,
            Predicate::Compare(_, Comparison::Lt, _) => cmp::lt,
            Predicate::Compare(_, Comparison::LtEq, _) => cmp::lt_eq,
            Predicate::Compare(_, Comparison::Gt, _) => cmp::gt,
            Predicate::Compare(_, Comparison::GtEq, _) => cmp::gt_eq,
            _ => comparison::starts_with,
        };
        Ok(trues(&compare(&values, &constant).map_err(fault)?))
    }
}

/// A hash of each row, which is the same wherever and however the row is stored.
pub(super) fn hashes(columns: &[ArrayRef]) -> Result<Vec<u64>> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let rows = RowConverter::new(fields).and_then(|converter| converter.convert_columns(columns));
    let hash = |row: arrow::row::Row<'_>| {
        let mut hasher = DefaultHasher::new();
        hasher.write(row.as_ref());
        hasher.finish()
    };
    Ok(rows.map_err(fault)?.iter().map(hash).collect())
}
