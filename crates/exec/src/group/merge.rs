//! The second step: finishes the groups of one pile.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::collect::Collected;
use super::exec::Run;
use super::keys::from_plain;
use super::piles::{Pile, Piles, codes_of};
use super::table::Table;

/// How often a pile is divided before its groups are taken to be too large one by one.
const DEEPEST: u64 = 4;
/// The most groups that a table makes room for before it has seen them.
const EXPECTED_GROUPS: usize = 1 << 14;

/// Piles that hold all there is of their keys.
pub(super) struct Job {
    set: usize,
    depth: u64,
    piles: Vec<Pile>,
}

pub(super) enum Merged {
    /// Rows of the result, and their memory.
    Done(RecordBatch, [MemoryReservation; 2]),
    Divided(Vec<Job>),
}

/// The jobs for what each thread has collected of one set.
pub(super) fn jobs(run: &Run, set: usize, threads: Vec<Collected>) -> Result<Vec<Job>> {
    let is_divided = threads.iter().any(|thread| matches!(thread, Collected::Divided(_)));
    let mut jobs: Vec<Job> = Vec::new();
    for thread in threads {
        let piles = match thread {
            Collected::Divided(piles) => piles,
            Collected::Few(pile) if !is_divided => vec![pile],
            Collected::Few(mut pile) => {
                let mut piles = Piles::new(&run.context, 0);
                pile.batches.iter().try_for_each(|batch| piles.add(batch))?;
                piles.finish(&pile.take_reservation().unwrap_or_else(|| run.reserve(true)))
            }
        };
        jobs.resize_with(piles.len(), || Job { set, depth: is_divided.into(), piles: Vec::new() });
        jobs.iter_mut().zip(piles).for_each(|(job, pile)| job.piles.push(pile));
    }
    jobs.retain(|job| job.piles.iter().any(|pile| pile.rows > 0));
    if jobs.is_empty() && run.grouping.sets[set].keys.is_empty() && !run.grouping.gives_states {
        jobs.push(Job { set, depth: 0, piles: Vec::new() });
    }
    Ok(jobs)
}

pub(super) async fn merge(run: &Run, job: Job) -> Result<Merged> {
    let Job { set, depth, piles } = job;
    let mut merger = Merger {
        run,
        keys: run.grouping.sets[set].keys.len(),
        table: Table::new(&run.grouping, set)?,
        overflow: (depth < DEEPEST).then(|| Piles::new(&run.context, depth)),
        reservations: [run.reserve(true), run.reserve(false)],
    };
    merger.table.reserve(piles.iter().map(|pile| pile.rows).sum::<usize>().min(EXPECTED_GROUPS));
    let disk = run.disk(&merger.table.schema);
    for mut pile in piles {
        for file in pile.files.drain(..) {
            let mut batches = disk.read_spill_as_stream_unbuffered(file, None)?;
            while let Some(batch) = batches.try_next().await? {
                merger.add(&batch)?;
            }
        }
        for batch in pile.batches.drain(..) {
            merger.add(&batch)?;
            tokio::task::consume_budget().await;
        }
    }
    let _timer = run.metrics.elapsed_compute().timer();
    if merger.overflow.as_ref().is_some_and(Piles::has_spilled) {
        merger.spill()?;
        let piles = merger.overflow.into_iter().flat_map(|piles| piles.finish(&merger.reservations[0]));
        let jobs =
            piles.filter(|pile| pile.rows > 0).map(|pile| Job { set, depth: depth + 1, piles: vec![pile] });
        return Ok(Merged::Divided(jobs.collect()));
    }
    Ok(Merged::Done(result(run, set, merger.table)?, merger.reservations))
}

struct Merger<'a> {
    run: &'a Run,
    keys: usize,
    table: Table,
    overflow: Option<Piles>,
    /// For a table that can be divided, and for one that cannot.
    reservations: [MemoryReservation; 2],
}

impl Merger<'_> {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let _timer = self.run.metrics.elapsed_compute().timer();
        let feeds = self.table.feeds_of(batch);
        self.table.add(&batch.columns()[1..=self.keys], codes_of(batch), &feeds)?;
        let [loose, fixed] = &self.reservations;
        fixed.free();
        if loose.try_resize(self.table.size()).is_ok() {
            return Ok(());
        }
        loose.free();
        if self.table.len() > 1 && self.overflow.is_some() {
            self.spill()
        } else {
            fixed.try_resize(self.table.size())
        }
    }

    fn spill(&mut self) -> Result<()> {
        let Some(piles) = self.overflow.as_mut().filter(|_| self.table.len() > 0) else { return Ok(()) };
        piles.add(&self.table.drain()?)?;
        self.table.shrink();
        piles.spill(&self.run.disk(&self.table.schema))
    }
}

fn result(run: &Run, set: usize, table: Table) -> Result<RecordBatch> {
    let (grouping, rows) = (&run.grouping, table.len().max(1));
    let (plain, results) = if table.len() > 0 {
        table.finish()?
    } else {
        // A set without keys has its one group even when there is no row.
        let of_nothing =
            grouping.calls.iter().map(|call| call.function.create_accumulator()?.evaluate()?.to_array());
        (Vec::new(), of_nothing.collect::<Result<_>>()?)
    };
    let set = &grouping.sets[set];
    let key = |key: usize| {
        let ty = grouping.schema.field(key).data_type();
        set.keys
            .binary_search(&key)
            .map_or_else(|_| Ok(new_null_array(ty, rows)), |at| from_plain(&plain[at], ty))
    };
    let id = set.id.iter().map(|id| id.to_array_of_size(rows));
    let columns = (0..grouping.keys.len()).map(key).chain(id).chain(results.into_iter().map(Ok));
    let columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(grouping.schema.clone(), columns, &options)?)
}
