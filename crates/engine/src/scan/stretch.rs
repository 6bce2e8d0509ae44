//! Decoding one row group, or a thread's share of it, a batch at a time: the conditions first, each on the rows
//! that the others left, and then the columns that the scan gives.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::error::Result as PlanResult;
use tokio::sync::OwnedSemaphorePermit;
use vatn_base::Result;
use vatn_table::Predicate;
use vatn_table::read::{GroupReader, Rows};

use super::conditions::{Condition, Kind, Record};
use super::file::{self, Bindings, Made, OpenFile};
use super::opener::Scan;
use crate::Lift;

/// A dictionary is tested in place of its column if that has this many rows left to test for each entry.
const ROWS_PER_ENTRY: usize = 3;

/// What is to be read of a row group.
pub(super) struct Planned {
    pub(super) file: Arc<OpenFile>,
    pub(super) group: usize,
    /// The thread's share of the rows, and those of them in pages that may match.
    pub(super) share: Range<usize>,
    pub(super) rows: Vec<Range<usize>>,
    /// The scan's conditions, less those that statistics show every row to pass.
    pub(super) conditions: Vec<usize>,
    pub(super) roots: Vec<usize>,
    /// That of the knowledge by which the pages were chosen.
    pub(super) generation: u64,
}

/// A condition's answers for a column's dictionary.
#[derive(Clone)]
enum Answers {
    NotAsked,
    /// For each entry, and then for null.
    Known(Vec<bool>),
    /// Every row of the group passes, so no key needs to be read.
    AllPass,
    Failed,
}

pub(super) struct Stretch {
    scan: Arc<Scan>,
    planned: Planned,
    reader: GroupReader,
    /// The position of the row group's first row.
    first: usize,
    /// The rows not yet read, the last first.
    left: Vec<Range<usize>>,
    answers: Vec<Answers>,
    /// The columns made for this batch. Those of its present length are still good, since rows only go.
    made: Vec<(usize, ArrayRef)>,
    _fetched_bytes: Option<OwnedSemaphorePermit>,
}

impl Stretch {
    pub(super) fn new(
        scan: Arc<Scan>,
        planned: Planned,
        reader: GroupReader,
        bytes: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            first: planned.file.reader.footer.group_rows(planned.group).start,
            left: planned.rows.iter().rev().cloned().collect(),
            answers: vec![Answers::NotAsked; scan.conditions.len()],
            made: Vec::new(),
            _fetched_bytes: bytes,
            scan,
            planned,
            reader,
        }
    }

    pub(super) fn is_read(&self) -> bool {
        self.left.is_empty()
    }

    /// The next rows to look at.
    pub(super) fn next_rows(&mut self) -> Option<Rows> {
        let (known, planned) = (self.scan.knowledge(), &mut self.planned);
        if known.generation != std::mem::replace(&mut planned.generation, known.generation) {
            let left = self.left.drain(..).rev().collect();
            self.left.extend(planned.file.skipper.rows(planned.group, &known.wanted, left).into_iter().rev());
        }
        let Some(range) = self.left.pop() else {
            self.scan
                .counts
                .pages_skipped
                .add(self.reader.pages_skipped(&self.planned.roots, &self.planned.share));
            return None;
        };
        let end = range.end.min(range.start + self.scan.source.batch_size);
        self.left.extend((end < range.end).then_some(end..range.end));
        self.scan.counts.rows_scanned.add(end - range.start);
        Some(Rows::all(range.start..end))
    }

    /// Those of the `rows` that are not deleted and pass the conditions, if any are.
    pub(super) fn batch(&mut self, mut rows: Rows) -> PlanResult<Option<RecordBatch>> {
        let (scan, file) = (self.scan.clone(), self.planned.file.clone());
        let mut records = scan.records.lock();
        self.made.clear();
        let (fallible, mut safe): (Vec<usize>, Vec<usize>) =
            self.planned.conditions.iter().partition(|index| scan.conditions[**index].kind == Kind::Fallible);
        safe.retain(|index| records[*index].is_due());
        let price = |index: &usize| records[*index].price(&scan.conditions[*index]);
        safe.sort_by(|a, b| price(a).total_cmp(&price(b)));
        self.apply(&safe, &mut records, &mut rows)?;
        self.remove_deleted(&mut rows).map_err(|e| file.taken.explain(e))?;
        self.apply(&fallible, &mut records, &mut rows)?;
        if rows.count() == 0 {
            return Ok(None);
        }
        if let order @ [_, ..] = scan.source.order.as_slice() {
            let keys =
                self.columns(&order.iter().map(|ranking| ranking.column).collect::<Vec<_>>(), &rows)?;
            scan.order_check.lock().check(order, &keys).map_err(|e| file.taken.explain(e))?;
        }
        let columns = self.columns(&scan.outputs, &rows)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count()));
        let batch = RecordBatch::try_new_with_options(scan.schema.clone(), columns, &options);
        batch.lift().map(Some).map_err(|e| file.taken.explain(e))
    }

    fn remove_deleted(&mut self, rows: &mut Rows) -> Result<()> {
        let OpenFile { deletes, bindings: Bindings { delete_keys, .. }, .. } = self.planned.file.as_ref();
        if rows.count() > 0 {
            deletes.remove_positions(self.first, rows);
        }
        if rows.count() > 0 && !delete_keys.is_empty() {
            let keys = delete_keys.iter().map(|key| file::read(key, &mut self.reader, rows));
            deletes.remove_equal(&keys.collect::<Result<Vec<_>>>()?, rows)?;
        }
        Ok(())
    }

    fn columns(&mut self, columns: &[usize], rows: &Rows) -> PlanResult<Vec<ArrayRef>> {
        self.made.retain(|(_, array)| array.len() == rows.count());
        let file = &self.planned.file;
        let make = |column: &usize| {
            if let Some((_, array)) = self.made.iter().find(|(made, _)| made == column) {
                return Ok(array.clone());
            }
            let array = file.bindings.columns[column]
                .read(&mut self.reader, self.first, rows)
                .map_err(|e| file.taken.explain(e))?;
            self.made.push((*column, array.clone()));
            Ok(array)
        };
        columns.iter().map(make).collect()
    }

    fn apply(&mut self, conditions: &[usize], records: &mut [Record], rows: &mut Rows) -> PlanResult<()> {
        let scan = self.scan.clone();
        for &index in conditions {
            let (condition, seen) = (&scan.conditions[index], rows.count());
            if seen == 0 {
                break;
            }
            let by_keys =
                self.apply_by_keys(index, condition, rows).map_err(|e| self.planned.file.taken.explain(e))?;
            if !by_keys {
                match condition.test(self.columns(&condition.columns, rows)?, seen) {
                    Ok(passed) => rows.keep(&passed),
                    // The plan above may never have shown it these rows.
                    Err(_) if condition.is_optional() => {}
                    Err(error) => return Err(error),
                }
            }
            records[index].note(condition, seen, rows.count(), by_keys);
        }
        Ok(())
    }

    /// Applies a condition on one column by looking up its keys, if the rows have any and that is quicker.
    fn apply_by_keys(&mut self, index: usize, condition: &Condition, rows: &mut Rows) -> Result<bool> {
        let (&[column], answers) = (condition.columns.as_slice(), &mut self.answers[index]) else {
            return Ok(false);
        };
        if matches!(answers, Answers::AllPass) {
            return Ok(true);
        }
        let Made::Bound(bound) = &self.planned.file.bindings.columns[&column] else { return Ok(false) };
        // A dictionary has the values of hidden rows too.
        let is_barred = condition.kind == Kind::Fallible && self.scan.source.hides_rows;
        let open = !is_barred && condition.kind != Kind::Rising && !matches!(answers, Answers::Failed);
        let Some((root, _)) = bound.stored().filter(|_| open) else { return Ok(false) };
        let Some(dictionary) = self.reader.dictionary(root, rows)? else { return Ok(false) };
        if matches!(answers, Answers::NotAsked) {
            let batches = 1 + self.left.iter().map(Range::len).sum::<usize>() / self.scan.source.batch_size;
            if dictionary.len() * ROWS_PER_ENTRY > rows.count() * batches {
                return Ok(false);
            }
            // An entry on which the condition fails may belong only to rows that it must not meet.
            let ask = |stored: ArrayRef| {
                condition.test(vec![bound.read(|_| Some(&stored), stored.len()).ok()?], stored.len()).ok()
            };
            *answers = match ask(new_null_array(dictionary.data_type(), 1)).zip(ask(dictionary)) {
                Some((null, entries)) => Answers::Known(entries.iter().chain(&null).collect()),
                None => Answers::Failed,
            };
            let none_pass = matches!(answers, Answers::Known(passes) if !passes.contains(&true));
            if none_pass && self.reader.has_only_keys(root) {
                self.left.clear();
            }
            let Planned { file, group, .. } = &self.planned;
            let has_no_null = || {
                file.skipper.must_match(*group, &Predicate::NotNull(self.scan.source.set.fields[column].id))
            };
            if let Answers::Known(passes) = answers
                && let Some((null, entries)) = passes.split_last()
                && !entries.contains(&false)
                && (*null || has_no_null())
                && self.reader.has_only_keys(root)
            {
                *answers = Answers::AllPass;
                return Ok(true);
            }
        }
        let Answers::Known(passes) = answers else { return Ok(false) };
        rows.keep_keys(self.reader.keys(root, rows)?, passes);
        Ok(true)
    }
}
