//! What the planner may assume of a scan.
//!
//! Only the row count is ever exact, and only without deletes: bounds may be truncated, and counts include
//! deleted rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::scalar::ScalarValue;
use vatn_table::{Content, DataFile, DistinctCount, Field, FieldId, ScanTask, Type, Value};

use super::{FileSet, FileWork};

/// Columns are judged by about this many files, at most.
const SAMPLED_FILES: usize = 2048;
/// A guess at the bytes of a value of which nothing is known.
const UNKNOWN_WIDTH: usize = 32;
/// The bytes of a view, and the longest text that needs no more.
const VIEW_BYTES: usize = 16;
const INLINE_BYTES: usize = 12;
/// How many times smaller text is taken to be in a file than in memory.
const COMPRESSION: usize = 3;
/// A column with more than this share of distinct values is taken to gain values as it gains rows.
const GROWING_SHARE: f64 = 0.1;

/// The statistics by which a scan skips rows, while it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Belief {
    #[default]
    All,
    /// Only what a file says of itself.
    Footers,
    Nothing,
}

/// What is known of a table besides its files.
#[derive(Debug, Default)]
pub(super) struct Known {
    pub(super) distinct: BTreeMap<FieldId, DistinctCount>,
    /// Set so that not even `count(*)` is answered from metadata.
    pub(super) never_exact: bool,
    pub(super) belief: Belief,
}

pub(super) fn estimate(set: &FileSet, files: &[FileWork], wanted: &[usize]) -> Statistics {
    let also_deleted = files.iter().map(|file| file.also_deleted.len() as usize).sum();
    let known = of_tasks(set, &files.iter().map(|file| &file.task).collect::<Vec<_>>(), also_deleted, wanted);
    if files.iter().any(|file| file.is_guessed) { known.to_inexact() } else { known }
}

fn rows_of<'a>(files: impl Iterator<Item = &'a DataFile>) -> usize {
    files.map(|file| file.rows.max(0) as usize).fold(0, usize::saturating_add)
}

pub(super) fn of_tasks(
    set: &FileSet,
    tasks: &[&ScanTask],
    also_deleted: usize,
    wanted: &[usize],
) -> Statistics {
    let stored = rows_of(tasks.iter().map(|task| &task.entry.file));
    let mut seen = HashSet::new();
    let deletes = tasks.iter().flat_map(|task| &task.deletes).map(|delete| &delete.entry);
    let (by_position, by_value): (Vec<_>, Vec<_>) = (deletes.filter(|entry| seen.insert(Arc::as_ptr(entry))))
        .map(|entry| &entry.file)
        .partition(|file| file.content == Content::PositionDeletes);
    // An upsert writes an equality delete whether or not there is a row for it.
    let rows = (stored.saturating_sub(also_deleted))
        .saturating_sub(rows_of(by_position.into_iter()))
        .saturating_sub(rows_of(by_value.into_iter()).min(stored / 2))
        .max(stored.min(1));
    let exact = seen.is_empty() && also_deleted == 0 && !set.known.never_exact;

    let some = tasks.iter().step_by(tasks.len() / SAMPLED_FILES + 1);
    let last = tasks.last().filter(|_| tasks.len() >= SAMPLED_FILES);
    let sample = Sample { files: some.chain(last).map(|task| &task.entry.file).collect(), rows };
    let mut columns = vec![ColumnStatistics::new_unknown(); set.fields.len()];
    for &index in wanted {
        let field = &set.fields[index];
        columns[index] =
            sample.column(field, set.schema.field(index).data_type(), set.known.distinct.get(&field.id));
    }
    let sizes = columns.iter().filter_map(|column| column.byte_size.get_value().copied());
    Statistics {
        num_rows: if exact { Precision::Exact(rows) } else { Precision::Inexact(rows) },
        total_byte_size: Precision::Inexact(sizes.fold(0, usize::saturating_add)),
        column_statistics: columns,
    }
}

/// A value in the type that queries see it in.
pub(super) fn scalar(value: &Value, ty: &Type, target: &DataType) -> Option<ScalarValue> {
    ScalarValue::try_from_array(&Value::column([Some(value)].into_iter(), ty, target).ok()?, 0).ok()
}

/// Files that stand for a scan of so many rows.
struct Sample<'a> {
    files: Vec<&'a DataFile>,
    rows: usize,
}

impl Sample<'_> {
    fn column(&self, field: &Field, ty: &DataType, counted: Option<&DistinctCount>) -> ColumnStatistics {
        fn inexact<T: std::fmt::Debug + Clone + Eq + PartialOrd>(value: Option<T>) -> Precision<T> {
            value.map_or(Precision::Absent, Precision::Inexact)
        }
        let nulls = self.per_row(field, |stats| stats.nulls).map(|share| (share * self.rows as f64).round());
        let nulls = if field.required { Some(0) } else { nulls.map(|nulls| self.rows.min(nulls as usize)) };
        let bounds = self.bounds(field);
        let span = match &bounds {
            Some((Value::Long(lower), Value::Long(upper))) => upper.abs_diff(*lower).saturating_add(1),
            Some((Value::Decimal(lower), Value::Decimal(upper))) => {
                upper.abs_diff(*lower).saturating_add(1).try_into().unwrap_or(u64::MAX)
            }
            Some((lower, upper)) if lower == upper => 1,
            _ => u64::MAX,
        };
        let most = span.min((self.rows - nulls.unwrap_or(0)) as u64).max(1);
        let distinct = counted.map(|counted| among(counted, self.rows).clamp(1, most) as usize);
        let width = ty.primitive_width().unwrap_or_else(|| self.width(field, counted));
        let (min, max) = bounds
            .and_then(|(lower, upper)| scalar(&lower, &field.ty, ty).zip(scalar(&upper, &field.ty, ty)))
            .unzip();
        ColumnStatistics {
            null_count: inexact(nulls),
            min_value: inexact(min),
            max_value: inexact(max),
            distinct_count: inexact(distinct),
            byte_size: Precision::Inexact(self.rows.saturating_mul(width)),
            ..ColumnStatistics::new_unknown()
        }
    }

    /// A figure's average for a row, in the files that have it.
    fn per_row(&self, field: &Field, figure: fn(&vatn_table::ColumnStats) -> Option<i64>) -> Option<f64> {
        let known = self.files.iter().filter_map(|file| Some((figure(file.column(field.id)?)?, file.rows)));
        let (sum, rows) = known.fold((0.0, 0.0), |(a, b), (sum, rows)| (a + sum as f64, b + rows as f64));
        (rows > 0.0).then(|| sum / rows)
    }

    fn bounds(&self, field: &Field) -> Option<(Value, Value)> {
        let is_less = |a: &Value, b: &Value| a.compare(b).is_some_and(std::cmp::Ordering::is_lt);
        let each = self.files.iter().filter_map(|file| file.bounds(field.id, &field.ty));
        let all = each.reduce(|(least, greatest), (lower, upper)| {
            (
                if is_less(&lower, &least) { lower } else { least },
                if is_less(&greatest, &upper) { upper } else { greatest },
            )
        });
        all.filter(|(lower, upper)| !is_less(upper, lower))
    }

    /// The bytes in memory of a value whose type has no fixed width.
    fn width(&self, field: &Field, counted: Option<&DistinctCount>) -> usize {
        if field.ty == Type::Boolean {
            return 1;
        }
        let guess = || {
            let stored = self.per_row(field, |stats| stats.bytes)?;
            let bound = self.files.iter().find_map(|file| file.column(field.id)?.lower.as_ref());
            Some((stored as usize).saturating_mul(COMPRESSION).max(bound.map_or(0, |bound| bound.len())))
        };
        match counted.and_then(|counted| Some(counted.average_length? as usize)).or_else(guess) {
            Some(..=INLINE_BYTES) => VIEW_BYTES,
            Some(length) => length.saturating_add(VIEW_BYTES),
            None => UNKNOWN_WIDTH,
        }
    }
}

/// The distinct values to expect among `rows` rows, from a count among more or fewer.
fn among(counted: &DistinctCount, rows: usize) -> u64 {
    let Some(then) = counted.rows.filter(|then| *then > 0 && counted.values > 0) else {
        return counted.values;
    };
    let (values, then) = (counted.values as f64, then as f64);
    let share = rows as f64 / then;
    let expected = if share < 1.0 {
        // A value is missing only if each of its rows is.
        values * (1.0 - (1.0 - share).powf((then / values).max(1.0)))
    } else if values > then * GROWING_SHARE {
        values * share
    } else {
        values
    };
    expected.round() as u64
}
