//! The first step: one thread turns its rows into piles of unfinished groups.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use hashbrown::HashSet;

use super::exec::Run;
use super::keys::{codes, mix, to_plain};
use super::piles::{Pile, Piles, codes_of};
use super::table::{Feed, Table};
use super::{Call, CallInput, Source};

/// A table is emptied once it has this many groups, unless the same keys keep coming back.
const CACHED_GROUPS: usize = 54_000;
/// With so few groups from all threads together, one thread finishes them.
const FEW_GROUPS: usize = 16_384;
/// One code in so many is remembered, to see whether keys come back.
const SAMPLE_RATE: usize = 256;
const SAMPLE_LIMIT: usize = 1 << 15;
/// How many tables' worth of rows go ungrouped, after one in which grouping saved little.
const PAUSE: u8 = 7;

/// One thread's groups of one grouping set.
pub(super) enum Collected {
    Few(Pile),
    Divided(Vec<Pile>),
}

pub(super) async fn collect(run: &Run, mut input: SendableRecordBatchStream) -> Result<Vec<Collected>> {
    let sets = (0..run.grouping.sets.len()).map(|set| {
        Ok(Set {
            table: Table::new(&run.grouping, set)?,
            piles: Piles::new(&run.context, 0),
            pace: Pace::new(),
        })
    });
    let mut collector = Collector { run, sets: sets.collect::<Result<_>>()?, reservation: run.reserve(true) };
    if run.grouping.gives_states {
        collector.add_totals(&input.schema())?;
    }
    while let Some(batch) = input.try_next().await? {
        let _timer = run.metrics.elapsed_compute().timer();
        if batch.num_rows() > 0 {
            collector.add_rows(&batch)?;
        }
        if collector.reservation.try_resize(collector.size()).is_err() {
            collector.spill()?;
        }
    }
    drop(input);
    let _timer = run.metrics.elapsed_compute().timer();
    collector.finish()
}

struct Collector<'a> {
    run: &'a Run,
    sets: Vec<Set>,
    reservation: MemoryReservation,
}

struct Set {
    table: Table,
    piles: Piles,
    pace: Pace,
}

fn feed<'a>(call: &Call, batch: &'a RecordBatch) -> Result<Feed<'a>> {
    let filter = match &call.input {
        CallInput::States(columns) => return Ok(Feed::States(&batch.columns()[columns.clone()])),
        CallInput::Arguments(filter) => filter,
    };
    let rows = batch.num_rows();
    let values = call.arguments().map(|argument| argument.evaluate(batch)?.into_array(rows));
    let filter = filter.as_ref().map(|filter| -> Result<_> {
        Ok(as_boolean_array(&filter.evaluate(batch)?.into_array(rows)?)?.clone())
    });
    Ok(Feed::Rows(values.collect::<Result<_>>()?, filter.transpose()?))
}

impl Collector<'_> {
    fn size(&self) -> usize {
        self.sets.iter().map(|set| set.table.size() + set.piles.size()).sum()
    }

    /// Opens the one group of each set without keys, by a row that no function sees. A `ROLLUP` of no rows then has
    /// its total, in states that mean nothing to whoever merges them.
    fn add_totals(&mut self, input: &Schema) -> Result<()> {
        let (grouping, mut feeds) = (&self.run.grouping, Vec::new());
        for call in &grouping.calls {
            if matches!(call.input, CallInput::States(_)) {
                return Ok(());
            }
            let nulls =
                call.arguments().map(|argument| argument.data_type(input).map(|ty| new_null_array(&ty, 1)));
            feeds.push(Feed::Rows(nulls.collect::<Result<_>>()?, Some(BooleanArray::from(vec![false]))));
        }
        for (at, _) in grouping.sets.iter().enumerate().filter(|(_, set)| set.keys.is_empty()) {
            self.add(at, &[], &feeds, 1)?;
        }
        Ok(())
    }

    fn add_rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let (grouping, rows) = (&self.run.grouping, batch.num_rows());
        let keys = grouping.keys.iter().map(|key| to_plain(key.evaluate(batch)?.into_array(rows)?));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut feeds = grouping.calls.iter().map(|call| feed(call, batch)).collect::<Result<Vec<_>>>()?;
        for source in [Source::Rows, Source::Keys] {
            for (at, set) in grouping.sets.iter().enumerate().filter(|(_, set)| set.source == source) {
                for feed in feeds.iter_mut().filter(|_| source == Source::Keys) {
                    if let Feed::Rows(_, filter) = feed {
                        *filter = Some(BooleanArray::new(BooleanBuffer::new_unset(rows), None));
                    }
                }
                let keys: Vec<_> = set.keys.iter().map(|key| keys[*key].clone()).collect();
                self.add(at, &keys, &feeds, rows)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, at: usize, keys: &[ArrayRef], feeds: &[Feed], rows: usize) -> Result<()> {
        let Set { table, pace, .. } = &mut self.sets[at];
        pace.rows += rows;
        if pace.pause > 0 && self.run.has_light_states {
            table.add_apart(keys, &codes(keys, rows), feeds)?;
        } else {
            table.add(keys, &codes(keys, rows), feeds)?;
        }
        if table.len() >= pace.most_groups { self.pile_up(at) } else { Ok(()) }
    }

    /// Empties a set's table, and hands the groups to the coarser sets that are computed from it.
    fn drain(&mut self, at: usize) -> Result<Option<RecordBatch>> {
        if self.sets[at].table.len() == 0 {
            return Ok(None);
        }
        let groups = self.sets[at].table.drain()?;
        let (sets, step) = (&self.run.grouping.sets, self.run.context.session_config().batch_size());
        for (coarser, set) in sets.iter().enumerate().filter(|(_, set)| set.source == Source::Set(at)) {
            for start in (0..groups.num_rows()).step_by(step) {
                let part = groups.slice(start, step.min(groups.num_rows() - start));
                let columns = sets[at].keys.iter().zip(&part.columns()[1..]);
                let kept = columns.filter(|(key, _)| set.keys.contains(key));
                let keys: Vec<_> = kept.map(|(_, column)| column.clone()).collect();
                let feeds = self.sets[coarser].table.feeds_of(&part);
                self.add(coarser, &keys, &feeds, part.num_rows())?;
            }
        }
        Ok(Some(groups))
    }

    fn pile_up(&mut self, at: usize) -> Result<()> {
        let Some(groups) = self.drain(at)? else { return Ok(()) };
        self.sets[at].pace.learn(codes_of(&groups));
        self.sets[at].piles.add(&groups)
    }

    fn spill(&mut self) -> Result<()> {
        for at in 0..self.sets.len() {
            self.pile_up(at)?;
            let Set { table, piles, .. } = &mut self.sets[at];
            table.shrink();
            piles.spill(&self.run.disk(&table.schema))?;
        }
        self.reservation.free();
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Collected>> {
        let has_spilled = self.sets.iter().any(|set| set.piles.has_spilled());
        let mut few = Vec::new();
        for at in 0..self.sets.len() {
            let Set { table, piles, .. } = &self.sets[at];
            if piles.is_empty() && table.len() <= FEW_GROUPS / self.run.inputs {
                few.push(Some(self.drain(at)?.map(Pile::of).unwrap_or_default()));
            } else {
                self.pile_up(at)?;
                few.push(None);
            }
            self.sets[at].table.shrink();
        }
        let kept = few.iter().flatten().map(Pile::bytes).sum::<usize>();
        // What has not fitted so far had better leave the second step all the room there is.
        if has_spilled || self.reservation.try_resize(kept + self.size()).is_err() {
            self.spill()?;
            self.reservation.resize(kept);
        }
        let collected = self.sets.into_iter().zip(few).map(|(set, few)| match few {
            Some(pile) => Collected::Few(pile.reserved_from(&self.reservation)),
            None => Collected::Divided(set.piles.finish(&self.reservation)),
        });
        Ok(collected.collect())
    }
}

/// Decides from the groups so far how large a table grows, and whether grouping is worth its time yet.
struct Pace {
    most_groups: usize,
    pause: u8,
    /// The rows in the table now.
    rows: usize,
    sample: HashSet<u64>,
    repeats: usize,
}

impl Pace {
    fn new() -> Self {
        Self { most_groups: CACHED_GROUPS, pause: 0, rows: 0, sample: HashSet::new(), repeats: 0 }
    }

    fn learn(&mut self, groups: &[u64]) {
        if self.sample.len() > SAMPLE_LIMIT {
            (self.sample, self.repeats) = Default::default();
        }
        for code in groups.iter().filter(|code| mix(**code) < u64::MAX / SAMPLE_RATE as u64) {
            self.repeats += usize::from(!self.sample.insert(*code));
        }
        if self.repeats > self.sample.len() / 2 {
            self.most_groups = self.most_groups.max(2 * SAMPLE_RATE * self.sample.len());
            (self.pause, self.repeats) = (0, 0);
        } else if self.pause > 0 {
            self.pause -= 1;
        } else if self.rows < groups.len() + groups.len() / 8 {
            self.pause = PAUSE;
        }
        self.rows = 0;
    }
}
