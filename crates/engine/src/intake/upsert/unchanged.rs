//! Filling in the values that a change does not repeat, from the row that it replaces.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_table::FieldId;

use super::Upserts;
use super::contest::{Act, At, Current};
use super::stage::marks_of;
use crate::Lift;
use crate::scan::FileWork;
use crate::transaction::OpenTable;

impl Upserts {
    /// Fills the cells that `masks` name, by column, in the rows that were last added. It drops and returns
    /// the rows whose key has no row to take them from.
    pub(crate) async fn fill_unchanged(
        &mut self,
        open: &OpenTable,
        masks: &[(usize, BooleanBuffer)],
    ) -> Result<BTreeSet<usize>> {
        let (table, last) = (&open.table, self.batches.len() - 1);
        let shared = self.shared.clone();
        let mut index = shared.index.lock().await;
        let found = index.find(table, open.head(), &self.reader, &self.keys, self.index_room()).await?;
        let (mut met, mut refused) = (HashMap::new(), BTreeSet::new());
        self.events.play(self.keys.keys.len(), &found, |(batch, row), current| {
            let lacks = batch == last && masks.iter().any(|(_, mask)| mask.value(row));
            match (lacks, current) {
                (false, _) => {}
                (true, Current::Absent) => _ = refused.insert(row),
                (true, _) => _ = met.insert(row, current),
            }
            !lacks || current != Current::Absent
        });
        for (_, act) in &mut self.events.acts {
            if matches!(act, Act::Write((batch, row)) if *batch == last && refused.contains(row)) {
                *act = Act::Nothing;
            }
        }

        let lenders = met.values().filter_map(|current| match current {
            Current::Stored(hit) => Some(&found.hits[*hit]),
            _ => None,
        });
        let (marks, roots) = (marks_of(lenders.collect()), masks.iter().map(|(root, _)| *root));
        let roots: Vec<_> = roots.collect();
        let (mut stored, mut places) = (Vec::new(), HashMap::new());
        for marked in &marks {
            let file = FileWork::new(index.task(table, &marked.entry)?).only(&marked.positions);
            let mut batches = self.reader.batches(file, roots.clone(), &[FieldId::POSITION]).await?;
            while let Some(batch) = batches.try_next().await? {
                let positions = batch.column(roots.len()).as_primitive::<Int64Type>();
                for (row, position) in positions.values().iter().enumerate() {
                    places
                        .insert((&marked.entry.file.path, *position as u64), (last + 1 + stored.len(), row));
                }
                stored.push(batch);
            }
        }
        self.borrows |= !stored.is_empty();

        let mut columns = self.batches[last].columns().to_vec();
        for (number, (root, mask)) in masks.iter().enumerate() {
            let mut sources: Vec<At> = Vec::with_capacity(mask.len());
            for row in 0..mask.len() {
                let source = match met.get(&row).filter(|_| mask.value(row)) {
                    Some(Current::Arrived((batch, earlier))) if *batch == last => Some(sources[*earlier]),
                    Some(Current::Arrived(at)) => Some(*at),
                    Some(Current::Stored(hit)) => {
                        places.get(&(&found.hits[*hit].file.file.path, found.hits[*hit].position)).copied()
                    }
                    Some(Current::Absent) | None => Some((last, row)),
                };
                sources.push(source.ok_or_else(|| Error::internal("a row is not where the key index says"))?);
            }
            let waiting = self.batches.iter().map(|batch| batch.column(*root).as_ref());
            let values: Vec<_> =
                waiting.chain(stored.iter().map(|batch| batch.column(number).as_ref())).collect();
            columns[*root] = interleave(&values, &sources).lift()?;
        }
        self.batches[last] = RecordBatch::try_new(self.batches[last].schema(), columns).lift()?;
        Ok(refused)
    }
}
