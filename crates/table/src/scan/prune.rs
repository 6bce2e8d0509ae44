//! Judging manifests and files by their partitions and statistics. Only what cannot match is skipped.

use std::collections::HashMap;

use super::predicate::{Predicate, Range, Test};
use crate::{Content, DataFile, FieldId, ManifestFile, Partition, PartitionSpec, TableMetadata, Type, Value};

/// A predicate, prepared for files of each of a table's specs.
#[derive(Debug)]
pub struct Pruner(HashMap<i32, Node>);

#[derive(Debug)]
enum Node {
    Fixed { may: bool, must: bool },
    And(Vec<Node>),
    Or(Vec<Node>),
    Leaf(Box<Leaf>),
}

#[derive(Debug)]
struct Leaf {
    column: FieldId,
    ty: Type,
    test: Test,
    /// Tests of partition values, with each value's position and type.
    inclusive: Vec<(usize, Type, Test)>,
    strict: Vec<(usize, Type, Test)>,
}

impl Node {
    fn new(predicate: &Predicate, metadata: &TableMetadata, spec: &PartitionSpec) -> Self {
        let all = |parts: &[Predicate]| parts.iter().map(|part| Self::new(part, metadata, spec)).collect();
        let (column, test) = match predicate {
            Predicate::Always => return Self::Fixed { may: true, must: true },
            Predicate::Never => return Self::Fixed { may: false, must: false },
            Predicate::Unknown => return Self::Fixed { may: true, must: false },
            Predicate::And(parts) => return Self::And(all(parts)),
            Predicate::Or(parts) => return Self::Or(all(parts)),
            Predicate::IsNull(column) => (*column, Test::IsNull),
            Predicate::NotNull(column) => (*column, Test::NotNull),
            Predicate::Compare(column, comparison, value) => {
                (*column, Test::Compare(*comparison, value.clone()))
            }
            Predicate::StartsWith(column, prefix) => (*column, Test::StartsWith(prefix.clone())),
        };
        let Some(ty) = metadata.any_field(column).map(|field| field.ty.clone()).filter(Type::is_primitive)
        else {
            return Self::Fixed { may: true, must: false };
        };
        let (mut inclusive, mut strict) = (Vec::new(), Vec::new());
        for (index, field) in spec.fields.iter().enumerate().filter(|(_, field)| field.source_id == column) {
            let place = |test| (index, field.transform.result_type(&ty), test);
            inclusive.extend(test.inclusive(&field.transform, &ty).map(place));
            strict.extend(test.strict(&field.transform, &ty).map(place));
        }
        Self::Leaf(Box::new(Leaf { column, ty, test, inclusive, strict }))
    }

    fn judge(&self, sure: bool, leaf: &impl Fn(&Leaf) -> bool) -> bool {
        match self {
            Self::Fixed { may, must } => *if sure { must } else { may },
            Self::And(parts) => parts.iter().all(|part| part.judge(sure, leaf)),
            Self::Or(parts) => parts.iter().any(|part| part.judge(sure, leaf)),
            Self::Leaf(one) => leaf(one),
        }
    }
}

/// What a data file's statistics say of one column.
pub(crate) fn column_range(file: &DataFile, column: FieldId, ty: &Type) -> Range {
    let Some(stats) = file.column(column).filter(|_| file.content == Content::Data) else {
        return Range::ANYTHING.bounded(None, None, ty);
    };
    let special = stats.nulls.unwrap_or(0).saturating_add(stats.nans.unwrap_or(0));
    // Some writers count only the values that are not null, so the file's rows are the measure.
    let only = |count: i64| count >= file.rows && stats.lower.is_none();
    let range = Range {
        // ORC counts nothing, not even a null, for a field whose struct is null.
        nulls: stats.nulls != Some(0) || stats.values.is_some_and(|values| values < file.rows),
        nans: stats.nans != Some(0) && !only(stats.nulls.unwrap_or(0)),
        ordinary: !only(special),
        ..Range::ANYTHING
    };
    let mut range = range.bounded(stats.lower.as_deref(), stats.upper.as_deref(), ty);
    // Some writers of ORC cut a timestamp's bounds to the millisecond.
    if let Type::Timestamp { nanos, .. } = ty
        && file.format == "ORC"
    {
        let millisecond = if *nanos { 1_000_000 } else { 1_000 };
        if let Some(Value::Long(lower)) = &mut range.lower
            && *lower < 0
            && *lower % millisecond == 0
        {
            *lower = lower.saturating_sub(millisecond - 1);
        }
        if let Some(Value::Long(upper)) = &mut range.upper
            && *upper % millisecond == 0
        {
            *upper = upper.saturating_add(millisecond - 1);
        }
    }
    range
}

impl DataFile {
    /// Values between which lie all of a column's that are neither null nor NaN.
    pub fn bounds(&self, column: FieldId, ty: &Type) -> Option<(Value, Value)> {
        let range = column_range(self, column, ty);
        range.lower.zip(range.upper)
    }
}

fn partition_range(partition: &Partition, index: usize) -> Range {
    partition.get(index).map_or(Range::ANYTHING, |value| Range::exactly(value.as_ref()))
}

impl Pruner {
    pub fn new(predicate: &Predicate, metadata: &TableMetadata) -> Self {
        Self(
            metadata
                .partition_specs
                .iter()
                .map(|spec| (spec.spec_id, Node::new(predicate, metadata, spec)))
                .collect(),
        )
    }

    fn judge(&self, spec_id: i32, sure: bool, leaf: impl Fn(&Leaf) -> bool) -> bool {
        self.0.get(&spec_id).map_or(!sure, |node| node.judge(sure, &leaf))
    }

    /// False only if no file in the manifest has a matching row.
    pub fn manifest_may_match(&self, manifest: &ManifestFile) -> bool {
        let passes = |(index, ty, test): &(usize, Type, Test)| {
            manifest.partitions.get(*index).is_none_or(|summary| {
                let nans = summary.contains_nan != Some(false);
                let ordinary = summary.lower.is_some() || !summary.contains_null;
                let range = Range { nulls: summary.contains_null, nans, ordinary, ..Range::ANYTHING };
                test.may_pass(&range.bounded(summary.lower.as_deref(), summary.upper.as_deref(), ty))
            })
        };
        self.judge(manifest.spec_id, false, |leaf| leaf.inclusive.iter().all(passes))
    }

    /// Whether a partition value alone can rule out a file of this spec.
    pub(crate) fn judges_partitions(&self, spec_id: i32) -> bool {
        !self.judge(spec_id, false, |leaf| leaf.inclusive.is_empty())
    }

    /// False only if no row of the partition matches.
    pub(crate) fn partition_may_match(&self, spec_id: i32, partition: &Partition) -> bool {
        self.judge(spec_id, false, |leaf| {
            leaf.inclusive.iter().all(|(index, _, test)| test.may_pass(&partition_range(partition, *index)))
        })
    }

    /// False only if no row of the file matches. A delete file is judged by its partition alone.
    pub fn may_match(&self, file: &DataFile) -> bool {
        self.judge(file.spec_id, false, |leaf| {
            leaf.inclusive
                .iter()
                .all(|(index, _, test)| test.may_pass(&partition_range(&file.partition, *index)))
                && leaf.test.may_pass(&column_range(file, leaf.column, &leaf.ty))
        })
    }

    /// True only if every row of the file matches.
    pub fn must_match(&self, file: &DataFile) -> bool {
        self.judge(file.spec_id, true, |leaf| {
            leaf.strict
                .iter()
                .any(|(index, _, test)| test.must_pass(&partition_range(&file.partition, *index)))
                || leaf.test.must_pass(&column_range(file, leaf.column, &leaf.ty))
        })
    }
}
