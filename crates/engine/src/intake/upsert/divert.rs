//! Taking the rows that a screen diverts out of the contest, as if they had never arrived.

use std::collections::HashSet;

use arrow::compute::interleave_record_batch;
use vatn_base::Result;

use super::Upserts;
use super::contest::{Act, At, Current};
use crate::Lift;
use crate::intake::index::KeyIndex;
use crate::transaction::OpenTable;
use crate::write::{Leaving, Screening};

/// How often an earlier row of a key may take the place of one that clashes with other rows. The guard of the
/// commit sees to what is left.
const ROUNDS: usize = 16;

impl Upserts {
    pub(super) async fn divert(
        &mut self,
        screening: &Screening,
        index: &mut KeyIndex,
        open: &OpenTable,
    ) -> Result<()> {
        let is_write = |(_, act): &(u32, Act)| if let Act::Write(at) = act { Some(*at) } else { None };
        let mut diverted = HashSet::new();
        let standing: HashSet<At> = self.events.acts.iter().filter_map(is_write).collect();
        for (number, batch) in self.batches.iter().enumerate() {
            // A row that was refused is among the rejects already.
            let rows: Vec<_> =
                (0..batch.num_rows()).filter(|row| standing.contains(&(number, *row))).collect();
            let chosen = (0..batch.num_rows()).map(|row| rows.binary_search(&row).is_ok()).collect();
            if let Some(sent) = screening.divert(&crate::write::only(batch, chosen)?, None).await? {
                diverted.extend(sent.set_indices().map(|row| (number, rows[row])));
            }
        }
        self.withdraw(&diverted);
        if !screening.screen.compares() {
            return Ok(());
        }
        let found = index.find(&open.table, open.head(), &self.reader, &self.keys, self.index_room()).await?;
        let mut judged = HashSet::new();
        for _ in 0..ROUNDS {
            let standings = self.events.play(self.keys.keys.len(), &found, |_, _| true);
            let currents: Vec<_> = standings.iter().map(|standing| standing.current).collect();
            let arrived =
                |current: &Current| if let Current::Arrived(at) = current { Some(*at) } else { None };
            let mut winners: Vec<_> =
                currents.iter().filter_map(arrived).filter(|at| judged.insert(*at)).collect();
            if winners.is_empty() {
                break;
            }
            winners.sort_unstable();
            let mut leaving = Leaving::default();
            for hit in &found.hits {
                let (current, file) = (&currents[hit.key as usize], &hit.file.file.path);
                match arrived(current).and_then(|at| winners.binary_search(&at).ok()) {
                    Some(row) => leaving.replace(file, hit.position, row),
                    None if matches!(current, Current::Stored(_)) => {}
                    None => _ = leaving.gone.entry(file.clone()).or_default().insert(hit.position),
                }
            }
            let rows = interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), &winners).lift()?;
            let Some(sent) = screening.divert(&rows, Some(&leaving)).await? else { break };
            self.withdraw(&sent.set_indices().map(|row| winners[row]).collect());
        }
        Ok(())
    }

    /// A row that would have moved to another key stays under its old one.
    fn withdraw(&mut self, diverted: &HashSet<At>) {
        let acts = &mut self.events.acts;
        for index in 0..acts.len() {
            if matches!(acts[index].1, Act::Write(at) if diverted.contains(&at)) {
                acts[index].1 = Act::Nothing;
                if index > 0 && matches!(acts[index - 1].1, Act::Delete { is_move: true }) {
                    acts[index - 1].1 = Act::Nothing;
                }
            }
        }
    }
}
