//! Judging row groups and pages by their statistics and Bloom filters. Only what cannot match is skipped.

use std::collections::HashMap;
use std::ops::Range as Span;

use arrow::datatypes::DataType;
use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use parquet::data_type::AsBytes;
use parquet::file::page_index::column_index::ColumnIndexMetaData as Index;
use vatn_base::Result;

use super::{ParquetReader, Source, parquet_error, union};
use crate::scan::{Range, Test};
use crate::{Comparison, DataFile, Field, FieldId, Predicate, Type, Value};

/// A larger Bloom filter costs more to read than the pages that it might spare.
const MAX_BLOOM_BYTES: i32 = 16 << 20;

/// Rows of a row group, in order and apart.
type Spans = Vec<Span<usize>>;

/// A column whose Parquet statistics speak of the table's values.
#[derive(Debug)]
struct Column {
    leaf: usize,
    ty: Type,
    physical: Physical,
    required: bool,
    /// Parquet's statistics say nothing about NaN, but a manifest may.
    nans: bool,
}

impl Column {
    /// The bounds are in Parquet's plain form.
    fn range(&self, nulls: Option<u64>, all_null: bool, bounds: [Option<&[u8]>; 2]) -> Range {
        let range = Range {
            nulls: !self.required && nulls != Some(0),
            nans: self.nans && !all_null,
            ordinary: !all_null,
            ..Range::ANYTHING
        };
        // Iceberg's decimals are big-endian, and Parquet's integers are not.
        let turned =
            matches!((&self.ty, self.physical), (Type::Decimal { .. }, Physical::INT32 | Physical::INT64));
        let turned = bounds.map(|bytes| {
            bytes.filter(|_| turned).map(|bytes| bytes.iter().rev().copied().collect::<Vec<_>>())
        });
        range.bounded(turned[0].as_deref().or(bounds[0]), turned[1].as_deref().or(bounds[1]), &self.ty)
    }

    /// The bytes by which a Bloom filter knows `value`. Equal floats may differ in theirs.
    fn hashed(&self, value: &Value, width: usize) -> Option<Vec<u8>> {
        let number = match value {
            Value::Long(number) => i128::from(*number),
            Value::Decimal(number) => *number,
            Value::Text(text) => return Some(text.as_bytes().to_vec()),
            Value::Bytes(bytes) => return Some(bytes.clone()),
            Value::Boolean(_) | Value::Double(_) => return None,
        };
        match self.physical {
            Physical::INT32 => Some(i32::try_from(number).ok()?.to_le_bytes().to_vec()),
            Physical::INT64 => Some(i64::try_from(number).ok()?.to_le_bytes().to_vec()),
            Physical::FIXED_LEN_BYTE_ARRAY => {
                Some(number.to_be_bytes()[16_usize.checked_sub(width)?..].to_vec())
            }
            _ => None,
        }
    }
}

/// Whether the conditions on single columns, each judged by `leaf`, make the whole true.
fn judge(predicate: &Predicate, unknown: bool, leaf: &mut impl FnMut(FieldId, Test) -> bool) -> bool {
    match predicate {
        Predicate::Always => true,
        Predicate::Never => false,
        Predicate::And(parts) => parts.iter().all(|part| judge(part, unknown, leaf)),
        Predicate::Or(parts) => parts.iter().any(|part| judge(part, unknown, leaf)),
        other => single(other).map_or(unknown, |(id, test)| leaf(id, test)),
    }
}

fn single(predicate: &Predicate) -> Option<(FieldId, Test)> {
    Some(match predicate {
        Predicate::IsNull(id) => (*id, Test::IsNull),
        Predicate::NotNull(id) => (*id, Test::NotNull),
        Predicate::Compare(id, comparison, value) => (*id, Test::Compare(*comparison, value.clone())),
        Predicate::StartsWith(id, prefix) => (*id, Test::StartsWith(prefix.clone())),
        _ => return None,
    })
}

/// The parts of `span` that lie in `spans`.
fn overlap<'a>(span: &'a Span<usize>, spans: &'a [Span<usize>]) -> impl Iterator<Item = Span<usize>> + 'a {
    let near = spans[spans.partition_point(|other| other.end <= span.start)..].iter();
    near.take_while(|other| other.start < span.end)
        .map(|other| other.start.max(span.start)..other.end.min(span.end))
}

/// Judges the parts of one file.
#[derive(Debug)]
pub struct Skipper {
    reader: ParquetReader,
    columns: HashMap<FieldId, Column>,
}

impl Skipper {
    /// `bound` are the top-level columns that predicates may name, each with its place in the `file`.
    pub fn new<'a>(
        reader: &ParquetReader,
        file: &DataFile,
        bound: impl Iterator<Item = (&'a Field, &'a Source)>,
    ) -> Self {
        let footer = &reader.footer;
        let column = |(field, source): (&Field, &Source)| {
            let (root, _) =
                source.stored().filter(|_| field.id < FieldId::LAST_UPDATED && !source.changes_values())?;
            let leaf = footer.only_leaf(root)?;
            let stored = footer.metadata.file_metadata().schema_descr().column(leaf);
            let held = footer.schema.field(root).data_type();
            let same = match (held, &field.ty) {
                _ if stored.physical_type() == Physical::INT96 => false,
                (DataType::FixedSizeBinary(16), Type::Uuid) | (DataType::Int32, Type::Long) => true,
                (DataType::Decimal128(_, held), Type::Decimal { scale, .. }) => *held == *scale as i8,
                (DataType::Timestamp(_, _), Type::Timestamp { .. }) => {
                    matches!((held, field.ty.query_type("UTC")), (DataType::Timestamp(a, _), Ok(DataType::Timestamp(b, _))) if *a == b)
                }
                (_, ty) => *ty != Type::Uuid && ty.query_type("UTC").is_ok_and(|wanted| wanted == *held),
            };
            let nans =
                field.ty.is_floating() && file.column(field.id).is_none_or(|stats| stats.nans != Some(0));
            let (physical, required) = (stored.physical_type(), stored.max_def_level() == 0);
            same.then(|| (field.id, Column { leaf, ty: field.ty.clone(), physical, required, nans }))
        };
        Self { reader: reader.clone(), columns: bound.filter_map(column).collect() }
    }

    fn group_range(&self, group: usize, id: FieldId) -> Option<Range> {
        let (column, group) = (self.columns.get(&id)?, self.reader.footer.metadata.row_group(group));
        let Some(stats) = group.column(column.leaf).statistics() else {
            return Some(column.range(None, false, [None; 2]));
        };
        // The first writers ordered bytes as if they were signed.
        let of_bytes = matches!(column.physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
        let bounds = [stats.min_bytes_opt(), stats.max_bytes_opt()];
        let all_null = stats.null_count_opt() == Some(group.num_rows() as u64) && bounds == [None; 2];
        let bounds = if of_bytes && stats.is_min_max_deprecated() { [None; 2] } else { bounds };
        Some(column.range(stats.null_count_opt(), all_null, bounds))
    }

    /// False only if no row of the group matches.
    pub fn may_match(&self, group: usize, predicate: &Predicate) -> bool {
        judge(predicate, true, &mut |id, test| {
            self.group_range(group, id).is_none_or(|range| test.may_pass(&range))
        })
    }

    /// True only if every row of the group matches.
    pub fn must_match(&self, group: usize, predicate: &Predicate) -> bool {
        judge(predicate, false, &mut |id, test| {
            self.group_range(group, id).is_some_and(|range| test.must_pass(&range))
        })
    }

    fn page_ranges(&self, group: usize, id: FieldId) -> Option<Vec<(Span<usize>, Range)>> {
        let (column, footer) = (self.columns.get(&id)?, &self.reader.footer);
        let pages = footer.page_locations(group, column.leaf)?;
        let index = footer.metadata.column_index()?.get(group)?.get(column.leaf)?;
        if matches!(index, Index::NONE) || index.num_pages() != pages.len() as u64 {
            return None;
        }
        let range = |(page, rows): (usize, Span<usize>)| {
            macro_rules! bounds {
                ($index:ident) => {
                    [$index.min_value(page), $index.max_value(page)].map(|bound| bound.map(AsBytes::as_bytes))
                };
            }
            let bounds = match index {
                Index::BOOLEAN(index) => bounds!(index),
                Index::INT32(index) => bounds!(index),
                Index::INT64(index) => bounds!(index),
                Index::FLOAT(index) => bounds!(index),
                Index::DOUBLE(index) => bounds!(index),
                Index::BYTE_ARRAY(index) | Index::FIXED_LEN_BYTE_ARRAY(index) => bounds!(index),
                Index::NONE | Index::INT96(_) => [None; 2],
            };
            let nulls = index.null_counts().and_then(|counts| u64::try_from(*counts.get(page)?).ok());
            // A page without bounds is marked as null by some writers, whatever it holds.
            let all_null = index.is_null_page(page) && nulls == Some(rows.len() as u64);
            (rows, column.range(nulls, all_null, bounds))
        };
        Some(footer.page_rows(group, pages).enumerate().map(range).collect())
    }

    /// Those of a group's `rows` whose pages may hold a match.
    pub fn rows(&self, group: usize, predicate: &Predicate, rows: Spans) -> Spans {
        let mut pages = HashMap::new();
        narrow(predicate, rows, &mut |id, test, spans| {
            let Some(pages) = pages.entry(id).or_insert_with(|| self.page_ranges(group, id)) else {
                return spans;
            };
            let passing = pages.iter().filter(|(_, range)| test.may_pass(range));
            union(passing.flat_map(|(rows, _)| overlap(rows, &spans)).collect())
        })
    }

    /// False only if the group's Bloom filters show that no row matches.
    pub async fn blooms_allow(&self, group: usize, predicate: &Predicate) -> Result<bool> {
        let (file, chunks) = (&self.reader.file, self.reader.footer.metadata.row_group(group));
        let place = |id: FieldId| {
            let chunk = chunks.column(self.columns.get(&id)?.leaf);
            let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
            let length =
                chunk.bloom_filter_length().filter(|length| (1..=MAX_BLOOM_BYTES).contains(length))?;
            Some(start..start + length as u64)
        };
        // They are worth reading only if they could settle it.
        if judge(predicate, true, &mut |id, test| {
            !matches!(test, Test::Compare(Comparison::Eq, _)) || place(id).is_none()
        }) {
            return Ok(true);
        }
        let mut wanted = Vec::new();
        equated(predicate, &mut wanted);
        let (ids, places): (Vec<_>, Vec<_>) =
            wanted.into_iter().filter_map(|id| Some((id, place(id)?))).unzip();
        let mut filters = HashMap::new();
        for (id, bytes) in ids.into_iter().zip(file.read(places).await?) {
            filters.insert(id, Sbbf::from_bytes(&bytes).map_err(|e| parquet_error(&file.location, &e))?);
        }
        Ok(judge(predicate, true, &mut |id, test| {
            let Test::Compare(Comparison::Eq, value) = test else { return true };
            let Some((column, filter)) = self.columns.get(&id).zip(filters.get(&id)) else { return true };
            let width = chunks.column(column.leaf).column_descr().type_length() as usize;
            filter.num_blocks() == 0
                || column.hashed(&value, width).is_none_or(|bytes| filter.check(bytes.as_slice()))
        }))
    }
}

/// The columns that are compared for equality.
fn equated(predicate: &Predicate, found: &mut Vec<FieldId>) {
    match predicate {
        Predicate::And(parts) | Predicate::Or(parts) => parts.iter().for_each(|part| equated(part, found)),
        Predicate::Compare(id, Comparison::Eq, _) if !found.contains(id) => found.push(*id),
        _ => {}
    }
}

fn narrow(
    predicate: &Predicate,
    spans: Spans,
    leaf: &mut impl FnMut(FieldId, Test, Spans) -> Spans,
) -> Spans {
    match predicate {
        Predicate::Never => Vec::new(),
        Predicate::And(parts) => parts.iter().fold(spans, |spans, part| narrow(part, spans, leaf)),
        Predicate::Or(parts) => {
            union(parts.iter().flat_map(|part| narrow(part, spans.clone(), leaf)).collect())
        }
        other => match single(other) {
            Some((id, test)) => leaf(id, test, spans),
            None => spans,
        },
    }
}
