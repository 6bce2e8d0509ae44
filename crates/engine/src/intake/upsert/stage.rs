//! From the waiting rows to a change, whose deletes the commit works out again if the table has moved on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use futures::FutureExt;
use vatn_base::{Error, Result};
use vatn_table::properties::{MERGE_MODE, RowMode};
use vatn_table::write::NewFiles;
use vatn_table::{Change, Check, Content, Operation, Predicate, Removal, Table};

use super::Upserts;
use super::contest::{At, Current};
use crate::Lift;
use crate::intake::Delivered;
use crate::intake::feed::Feed;
use crate::intake::index::{Hit, KeyIndex, Marked};
use crate::session::Session;
use crate::transaction::OpenTable;
use crate::write::{Leaving, Screening, Sketching, Write, Written};

const ROWS_PER_BATCH: usize = 8192;

/// A row to write, with the id that it keeps.
type Winner = (At, Option<i64>);

/// The rows by file, in order of path.
pub(super) fn marks_of(mut hits: Vec<&Hit>) -> Vec<Marked> {
    hits.sort_unstable_by_key(|hit| (Arc::as_ptr(&hit.file), hit.position));
    let files = hits.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file));
    let marked = |hits: &[&Hit]| Marked {
        entry: hits[0].file.clone(),
        positions: hits.iter().map(|hit| hit.position).collect(),
    };
    let mut marks: Vec<_> = files.map(marked).collect();
    marks.sort_by(|a, b| a.entry.file.path.cmp(&b.entry.file.path));
    marks
}

async fn finish(feed: Option<Feed>, session: &mut Session) -> Result<Written> {
    match feed {
        Some(feed) => feed.finish(session).await,
        None => Ok(Written::default()),
    }
}

/// All that is needed to work a change's deletes out again.
struct Staged {
    /// Without their rows.
    upserts: Upserts,
    table: Table,
    winners: Vec<Winner>,
    change: Change,
    /// Set once the change's own delete files have been given up.
    is_stale: AtomicBool,
}

impl Upserts {
    /// The rows to write, and the stored ones that give way.
    async fn decide(
        &self,
        index: &mut KeyIndex,
        table: &Table,
        branch: &str,
    ) -> Result<(Vec<Winner>, Vec<Marked>)> {
        let head = table.metadata.head(branch);
        let found = index.find(table, head, &self.reader, &self.keys, self.index_room()).await?;
        let standings = self.events.play(self.keys.keys.len(), &found, |_, _| true);
        let winners = standings.iter().filter_map(|standing| match standing.current {
            Current::Arrived(at) => Some((at, standing.row_id)),
            _ => None,
        });
        let mut winners: Vec<_> = winners.collect();
        winners.sort_unstable();
        let gives_way = |hit: &&Hit| !matches!(standings[hit.key as usize].current, Current::Stored(_));
        Ok((winners, marks_of(found.hits.iter().filter(gives_way).collect())))
    }

    /// Starts on writing the winners. The feed has yet to be finished.
    async fn send(
        &mut self,
        session: &Session,
        open: &OpenTable,
        winners: &[Winner],
        screening: Option<Arc<Screening>>,
    ) -> Result<Option<Feed>> {
        let (batches, lineage) = (std::mem::take(&mut self.batches), self.reader.keying.lineage);
        if winners.is_empty() {
            return Ok(None);
        }
        let write = Write { lineage, screening, is_sifted: true, ..Write::sketching(Sketching::IfMany) };
        let (batches, mut feed) =
            (batches.iter().collect::<Vec<_>>(), Feed::start(session, open, write).await?);
        for winners in winners.chunks(ROWS_PER_BATCH) {
            let places: Vec<_> = winners.iter().map(|(at, _)| *at).collect();
            let rows: RecordBatch = interleave_record_batch(&batches, &places).lift()?;
            let mut columns = rows.columns().to_vec();
            if lineage {
                columns.push(Arc::new(winners.iter().map(|(_, id)| *id).collect::<Int64Array>()) as ArrayRef);
                columns.push(Arc::new(Int64Array::new_null(winners.len())));
            }
            feed.send(columns).await?;
        }
        feed.close();
        Ok(Some(feed))
    }

    pub(crate) async fn stage(
        mut self,
        session: &mut Session,
        open: &OpenTable,
        delivered: &mut Delivered,
    ) -> Result<()> {
        let (shared, table) = (self.shared.clone(), &open.table);
        let mut index = shared.index.lock().await;
        let screening = Screening::start(session, open, Leaving::default()).await?;
        if let Some(screening) = screening.as_ref().filter(|screening| screening.diverts()) {
            Box::pin(self.divert(screening, &mut index, open)).await?;
        }
        let (winners, marks) = self.decide(&mut index, table, &open.branch).await?;
        if let Some(screening) = screening.as_ref().filter(|_| winners.is_empty()) {
            screening.finish(session, &[]).await?;
        }
        if winners.is_empty() && marks.is_empty() {
            return Ok(());
        }
        delivered.written += winners.len() as u64;
        delivered.removed += marks.iter().map(|marked| marked.positions.len()).sum::<u64>();
        let feed = self.send(session, open, &winners, screening).await?;
        let touched: Vec<_> = marks.iter().map(|marked| marked.entry.clone()).collect();
        let mut checks = vec![Check::NoNewRows(Predicate::Always), Check::NoLostRows(Predicate::Always)];
        if MERGE_MODE.given(&table.metadata.properties)? == Some(RowMode::CopyOnWrite) {
            let marked = index.with_earlier_deletes(table, &self.reader, marks).await?;
            let written = finish(feed, session).await?;
            let mut change =
                crate::dml::change_of(session, open, written, Vec::new(), marked, RowMode::CopyOnWrite)
                    .await?;
            change.checks.append(&mut checks);
            change.unsynced = true;
            session.transaction.change(open, change);
            return Ok(());
        }
        checks.push(Check::SamePositions(touched));

        let mut change = Change::new(table, &open.branch, Operation::Append);
        self.remove(&mut index, table, marks, session.transaction.new_files(), &mut change).await?;
        drop(index);
        let written = finish(feed, session).await?;
        change.added.extend(written.files);
        (change.sketches, change.unsynced) = (written.sketches, true);
        let mut checked = change.clone();
        checked.checks = checks;
        let staged = Staged { upserts: self, table: table.clone(), winners, change, is_stale: false.into() };
        let staged = Arc::new(staged);
        let rebase = move |table: Table, files: NewFiles| staged.clone().rebase(table, files).boxed();
        session.transaction.change_or_rebase(open, checked, Arc::new(rebase));
        Ok(())
    }

    /// Makes `change`, which so far only adds rows, take the marked ones out.
    async fn remove(
        &self,
        index: &mut KeyIndex,
        table: &Table,
        marks: Vec<Marked>,
        files: NewFiles,
        change: &mut Change,
    ) -> Result<()> {
        if !marks.is_empty() {
            let removed = index.remove(table, &self.reader, marks, files).await?;
            change.operation = Operation::Overwrite;
            change.added.extend(removed.added);
            if !removed.removed.is_empty() {
                change.removed = Removal::Files(removed.removed);
            }
        }
        Ok(())
    }
}

impl Staged {
    /// The change for the very version that the commit replaces. Its data files stay as they are, so it is a
    /// conflict if other rows would now be written.
    async fn rebase(self: Arc<Self>, table: Table, files: NewFiles) -> Result<Change> {
        let (then, now, mut change) = (&self.table.metadata, &table.metadata, self.change.clone());
        if then.schema() != now.schema() || then.properties != now.properties {
            return Err(Error::conflict("the table's columns or properties changed"));
        }
        let head = now.head(&change.branch);
        if head == change.base && !self.is_stale.load(Ordering::Relaxed) {
            return Ok(change);
        }
        if (then.format_version, then.partition_specs.len())
            != (now.format_version, now.partition_specs.len())
        {
            return Err(Error::conflict("the table's partitions or format version changed"));
        }
        let since = now.snapshots_between(change.base, head);
        let since = since.ok_or_else(|| Error::conflict("the table was rolled back or replaced"))?;
        let changed = || Error::conflict("another commit changed rows with the same keys");
        if self.upserts.borrows && since.iter().any(|snapshot| snapshot.operation() != Operation::Replace) {
            return Err(changed());
        }
        let mut index = self.upserts.shared.index.lock().await;
        let (winners, marks) = self.upserts.decide(&mut index, &table, &change.branch).await?;
        if winners != self.winners {
            return Err(changed());
        }
        let stale: Vec<_> = change.added.extract_if(.., |file| file.content != Content::Data).collect();
        if !self.is_stale.swap(true, Ordering::Relaxed) {
            let mut stale: Vec<_> = stale.iter().filter_map(|file| table.locate(&file.path).ok()).collect();
            stale.dedup();
            // One that stays is an orphan, which does no harm.
            let _ = table.io.storage.delete_all(stale).await;
        }
        (change.base, change.operation, change.removed) = (head, Operation::Append, Removal::Nothing);
        self.upserts.remove(&mut index, &table, marks, files, &mut change).await?;
        Ok(change)
    }
}
