//! Matching batches against a table, and giving the rows that result.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, make_comparator,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{BatchCoalescer, SortOptions, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, JoinSide, JoinType, Result};
use datafusion::execution::TryEmitter;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};

use super::index::{Candidate, Found, Pairs, places};
use super::spec::{Singles, Spec};
use super::table::Table;

/// Which rows of a side make up a batch.
enum Picked<'a> {
    All(&'a [ArrayRef]),
    At(&'a [ArrayRef], UInt32Array),
    Nulls,
}

impl<'a> Picked<'a> {
    fn at(columns: &'a [ArrayRef], rows: &[u32]) -> Self {
        let is_all = columns.first().is_none_or(|column| column.len() == rows.len())
            && rows.iter().zip(0..).fold(true, |all, (row, place)| all & (*row == place));
        if is_all { Self::All(columns) } else { Self::At(columns, rows.to_vec().into()) }
    }
}

/// `marks` make the column that belongs to neither side.
fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    rows: usize,
    sides: [Picked; 2],
    marks: impl Fn() -> BooleanArray,
) -> Result<RecordBatch> {
    let arrays = columns.iter().zip(schema.fields()).map(|(column, field)| {
        if column.side == JoinSide::None {
            return Ok(Arc::new(marks()) as ArrayRef);
        }
        Ok(match &sides[usize::from(column.side == JoinSide::Right)] {
            Picked::All(columns) => columns[column.index].clone(),
            Picked::At(columns, rows) => take(&columns[column.index], rows, None)?,
            Picked::Nulls => new_null_array(field.data_type(), rows),
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}

fn no_marks() -> BooleanArray {
    BooleanArray::new_null(0)
}

impl Pairs {
    fn keep(self, kept: &BooleanBuffer) -> Self {
        if kept.count_set_bits() == kept.len() {
            return self;
        }
        let (build, probe) = kept.set_indices().map(|at| (self.build[at], self.probe[at])).unzip();
        Self { build, probe }
    }

    fn sides<'a>(&self, build: &'a [ArrayRef], probe: &'a [ArrayRef]) -> [Picked<'a>; 2] {
        [Picked::at(build, &self.build), Picked::at(probe, &self.probe)]
    }

    /// Which pairs have equal keys, and not just equal hashes.
    fn are_equal(&self, table: &Table, keys: &[ArrayRef]) -> Result<BooleanBuffer> {
        let mut equal = BooleanBuffer::new_set(self.build.len());
        if table.coder.span().is_some() {
            return Ok(equal);
        }
        let (build, probe) = (UInt32Array::from(self.build.clone()), UInt32Array::from(self.probe.clone()));
        for (ours, theirs) in table.keys.iter().zip(keys) {
            let (ours, theirs) = (take(ours, &build, None)?, take(theirs, &probe, None)?);
            equal &= &if ours.data_type().is_nested() {
                let compare = make_comparator(&ours, &theirs, SortOptions::default())?;
                BooleanBuffer::collect_bool(ours.len(), |row| compare(row, row).is_eq())
            } else {
                not_distinct(&ours, &theirs)?.into_parts().0
            };
        }
        Ok(equal)
    }
}

/// One output partition.
pub(super) struct Prober {
    spec: Arc<Spec>,
    batch_size: usize,
    small: BatchCoalescer,
    emitter: TryEmitter<RecordBatch, DataFusionError>,
    pub(super) metrics: BaselineMetrics,
}

impl Prober {
    pub(super) fn new(
        spec: Arc<Spec>,
        batch_size: usize,
        emitter: TryEmitter<RecordBatch, DataFusionError>,
        metrics: BaselineMetrics,
    ) -> Self {
        let small = BatchCoalescer::new(spec.schema.clone(), batch_size)
            .with_biggest_coalesce_batch_size(Some(batch_size / 8));
        Self { spec, batch_size, small, emitter, metrics }
    }

    async fn give(&mut self, batch: Option<RecordBatch>) -> Result<()> {
        match batch {
            Some(batch) => self.small.push_batch(batch)?,
            None => self.small.finish_buffered_batch()?,
        }
        while let Some(batch) = self.small.next_completed_batch() {
            self.emitter.emit(batch.record_output(&self.metrics)).await;
        }
        Ok(())
    }

    pub(super) async fn finish(&mut self) -> Result<()> {
        self.give(None).await
    }

    /// A large build side is met in several tables. `earlier` tells which of the batch's rows those before
    /// have matched, and `is_last` that no table follows. Returns which rows have a match by now.
    pub(super) async fn probe(
        &mut self,
        table: &Table,
        batch: &RecordBatch,
        earlier: Option<BooleanBuffer>,
        is_last: bool,
    ) -> Result<Vec<bool>> {
        let (spec, time) = (self.spec.clone(), self.metrics.elapsed_compute().clone());
        let mut timer = time.timer();
        let keys = spec.probe.keys(batch.columns());
        let codes = table.coder.codes(&keys)?;
        let singles = spec.singles(JoinSide::Right);
        let mut matched = match &earlier {
            Some(earlier) => earlier.iter().collect(),
            None => vec![false; singles.map_or(0, |_| batch.num_rows())],
        };
        let (mut only, mut candidates) = match table.index.find(&codes) {
            Found::Pairs(pairs) => (Some(pairs), Vec::new()),
            Found::Candidates(candidates) => (None, candidates),
        };
        let pads =
            spec.kind == JoinType::Right && only.is_some() && earlier.is_none() && is_last && table.rows > 0;
        if !spec.gives_pairs() && spec.filter.is_none() {
            self.settle(table, &keys, &codes, &mut candidates, &mut matched)?;
        }
        let mut rest = &mut candidates[..];
        while only.is_some() || !rest.is_empty() {
            let pairs = only.take().unwrap_or_else(|| table.index.expand(&mut rest, &codes, self.batch_size));
            let pairs = self.confirm(table, batch, &keys, pairs, &mut matched)?;
            let sides = match pads {
                true => {
                    Some((batch.num_rows(), [padded(table, &pairs, &matched), Picked::All(batch.columns())]))
                }
                false if spec.gives_pairs() && !pairs.build.is_empty() => {
                    Some((pairs.build.len(), pairs.sides(&table.columns, batch.columns())))
                }
                false => None,
            };
            let joined =
                sides.map(|(rows, sides)| assemble(&spec.schema, &spec.outputs, rows, sides, no_marks));
            timer.stop();
            if let Some(joined) = joined {
                self.give(Some(joined?)).await?;
            }
            // One batch can have billions of pairs, and the statement must stay open to cancelling.
            tokio::task::consume_budget().await;
            timer.restart();
        }
        if let Some(singles) = singles.filter(|_| is_last && !pads) {
            let rows = singles.among(&matched);
            let sides = [Picked::Nulls, Picked::at(batch.columns(), &rows)];
            let given = assemble(&spec.schema, &spec.outputs, rows.len(), sides, || matched.clone().into())?;
            timer.stop();
            self.give(Some(given)).await?;
        }
        Ok(matched)
    }

    /// Where only the existence of a match counts, a probe row's first match settles it, and only the first
    /// probe row of a key has to mark that key's other rows. Leaves the candidates that still have work.
    fn settle(
        &self,
        table: &Table,
        keys: &[ArrayRef],
        codes: &[u64],
        candidates: &mut Vec<Candidate>,
        matched: &mut [bool],
    ) -> Result<()> {
        let firsts = table.index.firsts(candidates, codes);
        let equal = firsts.are_equal(table, keys)?;
        let mut firsts = firsts.build.iter().zip(&equal);
        candidates.retain(|candidate| match (firsts.next(), matched.get_mut(candidate.probe as usize)) {
            (Some((_, true)), Some(matched)) => {
                *matched = true;
                false
            }
            (Some((first, true)), None) => table.mark(*first),
            _ => true,
        });
        Ok(())
    }

    /// Keeps the pairs that match, and marks their rows.
    fn confirm(
        &self,
        table: &Table,
        batch: &RecordBatch,
        keys: &[ArrayRef],
        pairs: Pairs,
        matched: &mut [bool],
    ) -> Result<Pairs> {
        let equal = pairs.are_equal(table, keys)?;
        let mut pairs = pairs.keep(&equal);
        if let Some(filter) = self.spec.filter.as_ref().filter(|_| !pairs.build.is_empty()) {
            let (rows, sides) = (pairs.build.len(), pairs.sides(&table.columns, batch.columns()));
            let joined = assemble(filter.schema(), filter.column_indices(), rows, sides, no_marks)?;
            let holds = filter.expression().evaluate(&joined)?.into_array(rows)?;
            pairs = pairs.keep(&crate::true_rows(&holds)?);
        }
        if self.spec.singles(JoinSide::Left).is_some() {
            for row in &pairs.build {
                table.mark(*row);
            }
        }
        if !matched.is_empty() {
            pairs.probe.iter().for_each(|row| matched[*row as usize] = true);
        }
        Ok(pairs)
    }

    /// Gives the build side's own rows, once every probe row has met the table.
    pub(super) async fn give_build_rows(&mut self, table: &Table, without_null_keys: bool) -> Result<()> {
        let spec = self.spec.clone();
        let Some(singles) = spec.singles(JoinSide::Left) else { return Ok(()) };
        let nulls = table.keys.first().filter(|_| without_null_keys).and_then(|key| key.logical_nulls());
        for start in (0..table.rows).step_by(self.batch_size) {
            let timer = self.metrics.elapsed_compute().timer();
            let part = start..table.rows.min(start + self.batch_size);
            let is_settled =
                |row| table.is_matched(row as u32) || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let matched: Vec<bool> = part.map(is_settled).collect();
            let rows: Vec<u32> = singles.among(&matched).into_iter().map(|row| row + start as u32).collect();
            let sides = [Picked::at(&table.columns, &rows), Picked::Nulls];
            let given = assemble(&spec.schema, &spec.outputs, rows.len(), sides, || matched.clone().into())?;
            timer.done();
            self.give(Some(given)).await?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

/// For each row of a probe batch, its one match or none.
fn padded<'a>(table: &'a Table, pairs: &Pairs, matched: &[bool]) -> Picked<'a> {
    let mut rows = vec![0; matched.len()];
    pairs.probe.iter().zip(&pairs.build).for_each(|(probe, build)| rows[*probe as usize] = *build);
    let nulls = (pairs.probe.len() < matched.len()).then(|| NullBuffer::from(matched));
    Picked::At(&table.columns, UInt32Array::new(rows.into(), nulls))
}

impl Singles {
    fn among(self, matched: &[bool]) -> Vec<u32> {
        places(matched, |matched| self == Self::All || *matched == (self == Self::Matched))
    }
}
