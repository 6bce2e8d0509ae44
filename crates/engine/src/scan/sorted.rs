//! Giving rows in order from files that are sorted, so that they need only be merged.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, make_comparator};
use vatn_base::{Error, Result};
use vatn_table::{Transform, Type};

use super::FileSet;
use super::order::Ranking;
use super::pieces::{Piece, Run};
use crate::Lift;

/// Each run that is merged holds a page and a dictionary of every column.
const MAX_RUNS: usize = 16;

/// Whether the file's manifest entry says that its rows are in the `order`.
fn is_sorted(set: &FileSet, piece: &Piece, order: &[Ranking]) -> bool {
    let file = piece.data_file();
    // Other formats round their bounds.
    let table = set.table.iter().filter(|_| file.format == "PARQUET");
    let orders = table.flat_map(|(metadata, _)| &metadata.sort_orders);
    orders.filter(|own| Some(own.order_id) == file.sort_order_id && own.fields.len() >= order.len()).any(
        |own| {
            own.fields.iter().zip(order).all(|(own, wanted)| {
                // Engines differ on the places of -0.0 and NaN, and on the order of UUIDs.
                let ty = &wanted.field.ty;
                let agreed = ty.is_primitive() && !ty.is_floating() && *ty != Type::Uuid;
                let nulls_agree = own.nulls_first() == wanted.nulls_first || wanted.has_no_nulls(file);
                let same = own.source_id == wanted.field.id && own.transform == Transform::Identity;
                agreed && same && nulls_agree && own.descending() == wanted.descending
            })
        },
    )
}

/// Lines up whole `files` in a few runs whose rows are each in the `order`, if their manifests show a way.
pub(super) fn runs(set: &FileSet, mut files: Vec<Piece>, order: &[Ranking]) -> Option<Vec<Run>> {
    let lead = order.first().filter(|_| files.iter().all(|file| is_sorted(set, file, order)))?;
    // A file's bounds do not cover its nulls, so with any it is a run by itself.
    let bound = |file: &Piece, first| {
        lead.bound(file.data_file(), first).filter(|_| lead.has_no_nulls(file.data_file()))
    };
    files.sort_by_cached_key(|file| bound(file, true));
    if lead.descending {
        files.reverse();
    }
    let mut runs: Vec<Run> = Vec::new();
    for file in files {
        let first = bound(&file, true);
        let precedes = |run: &&mut Run| {
            let last = run.0.last().and_then(|last| bound(last, false));
            last.zip(first.as_ref()).is_some_and(|(last, first)| match last.cmp(first) {
                Ordering::Equal => order.len() == 1,
                apart => apart.is_gt() == lead.descending,
            })
        };
        match runs.iter_mut().find(precedes) {
            Some(run) => run.0.push(file),
            None => runs.push(Run(vec![file])),
        }
        if runs.len() > MAX_RUNS {
            return None;
        }
    }
    Some(runs).filter(|runs| !runs.is_empty())
}

/// Holds a run to its manifests' word, since a wrong one would otherwise be a wrong answer.
#[derive(Debug, Default)]
pub(super) struct OrderCheck {
    /// The last row so far.
    last: Vec<ArrayRef>,
}

impl OrderCheck {
    /// `columns` are those of the `order`, with at least one row.
    pub(super) fn check(&mut self, order: &[Ranking], columns: &[ArrayRef]) -> Result<()> {
        let against = |earlier: &[ArrayRef]| {
            let pairs = earlier.iter().zip(columns).zip(order);
            let each =
                pairs.map(|((earlier, later), ranking)| make_comparator(earlier, later, ranking.options()));
            let each = each.collect::<Result<Vec<_>, _>>().lift()?;
            Ok::<_, Error>(move |a, b| {
                each.iter().map(|compare| compare(a, b)).find(|found| found.is_ne())
                    == Some(Ordering::Greater)
            })
        };
        let (rows, is_after) = (columns.first().map_or(0, |column| column.len()), against(columns)?);
        if against(&self.last)?(0, 0) || (1..rows).any(|row| is_after(row - 1, row)) {
            return Err(Error::corrupt("its rows are not in the sort order that its manifest records")
                .with_hint("SET disabled_optimizations = 'sort_order', and rewrite the table's data files"));
        }
        self.last = columns.iter().map(|column| column.slice(rows - 1, 1)).collect();
        Ok(())
    }
}
