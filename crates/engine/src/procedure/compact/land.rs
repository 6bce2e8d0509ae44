//! Committing rewritten groups to a table that other writers keep changing.
//!
//! Each try compares the groups' old files with the table as it is now. Positions deleted since, and the rows
//! of files that have left, are deleted from bin-packed files too. Any other group that has changed is rewritten again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::read::DeleteReader;
use vatn_table::write::DeleteWriter;
use vatn_table::{Change, Check, Content, DataFile, FileKey, Operation, Removal, ScanTask};

use super::{Job, Rewritten, Totals, Uncommitted, all_files, delete_reader, path};
use crate::procedure::open_to_alter;
use crate::session::Session;
use crate::transaction::OpenTable;

/// How often groups are rewritten again, and how often the commit, which costs far less, is tried.
const REDOS: u32 = 20;
const TRIES: u32 = 300;
/// After so many conflicts, this process's other writers of the table wait from its last look to its commit.
const TRIES_WITHOUT_TURN: u32 = 2;

/// The table as it is now, with its data files by path.
struct Present {
    open: OpenTable,
    files: HashMap<String, ScanTask>,
}

/// Positions to delete, by the index of a group's new file.
type Carried = BTreeMap<usize, RoaringTreemap>;

fn deletes_of(task: &ScanTask, content: Content) -> HashMap<FileKey, i64> {
    let deletes = task.deletes.iter().filter(|delete| delete.entry.file.content == content);
    deletes.map(|delete| (delete.entry.file.key(), delete.entry.sequence_number)).collect()
}

impl Present {
    /// Those of `tasks` that are still in the table, with today's deletes.
    fn remaining<'a>(&self, tasks: impl Iterator<Item = &'a ScanTask>) -> Vec<ScanTask> {
        let now = |old: &ScanTask| {
            self.files.get(path(old)).filter(|now| now.entry.sequence_number == old.entry.sequence_number)
        };
        tasks.filter_map(now).cloned().collect()
    }
}

impl Rewritten {
    fn tasks(&self) -> impl Iterator<Item = &ScanTask> {
        self.sources.iter().map(|(task, _)| task)
    }
}

impl Job {
    async fn present(&self, session: &mut Session) -> Result<Present> {
        session.transaction.catch_up(self.pin.clone()).await?;
        let open = open_to_alter(session, &self.name).await?;
        let shape = |open: &OpenTable| {
            let metadata = &open.table.metadata;
            (open.object.id, metadata.format_version, metadata.current_schema_id, metadata.default_spec_id)
        };
        if shape(&open) != shape(&self.start) {
            return Err(Error::conflict("the table's columns, partitions or format version changed"));
        }
        let tasks = all_files(&open).await?;
        Ok(Present { open, files: tasks.into_iter().map(|task| (path(&task).to_owned(), task)).collect() })
    }

    /// What must be deleted from a group's new files for them to hold the rows that its old files hold
    /// now, or `None` if that cannot be told.
    async fn carry(
        &self,
        group: &Rewritten,
        now: &Present,
        reader: &DeleteReader,
    ) -> Result<Option<Carried>> {
        let ends: Vec<u64> = running_total(group.files.iter().map(|file| file.rows as u64));
        let taken_ends = running_total(group.taken.iter().flatten().map(RoaringTreemap::len));
        let mut carried = Carried::new();
        let mut carry = |index: usize, taken: &RoaringTreemap, positions: &RoaringTreemap| {
            let first = taken_ends[index] - taken.len();
            for position in positions & taken {
                let row = first + taken.rank(position) - 1;
                let file = ends.partition_point(|end| *end <= row);
                let start = file.checked_sub(1).map_or(0, |before| ends[before]);
                carried.entry(file).or_default().insert(row - start);
            }
        };
        let (mut lost, mut is_any_left) = (0, false);
        for (index, (old, deleted)) in group.sources.iter().enumerate() {
            let taken = group.taken.as_ref().map(|taken| &taken[index]);
            let Some(new) = now.remaining([old].into_iter()).pop() else {
                // Upserts empty a small file at every commit, so waiting for a try without that may never end.
                let Some(taken) = taken.filter(|_| !now.files.contains_key(path(old))) else {
                    return Ok(None);
                };
                carry(index, taken, taken);
                lost += taken.len();
                continue;
            };
            let new = &new;
            is_any_left = true;
            let [before, after] = [old, new].map(|task| deletes_of(task, Content::EqualityDeletes));
            // Newer equality deletes reach the new files by themselves, within one spec.
            let follows = |number: i64| number > self.sequence_number && self.is_current(old);
            if before.keys().any(|key| !after.contains_key(key))
                || after.iter().any(|(key, number)| !before.contains_key(key) && !follows(*number))
            {
                return Ok(None);
            }
            if deletes_of(old, Content::PositionDeletes) == deletes_of(new, Content::PositionDeletes) {
                continue;
            }
            let positions = reader.positions(path(new), &new.deletes).await?;
            if positions == *deleted {
                continue;
            }
            // A rollback may have brought back rows that the new files lack.
            let Some(taken) = taken.filter(|_| deleted.is_subset(&positions)) else { return Ok(None) };
            carry(index, taken, &positions);
        }
        // If most rows have left, as after another compaction, the rest are quickly rewritten.
        let is_worthwhile = is_any_left && 2 * lost <= ends.last().copied().unwrap_or(0);
        Ok(is_worthwhile.then_some(carried))
    }

    /// The change that swaps the groups' files, and takes out the delete files that are then of no use.
    async fn change(&self, now: &Present, groups: &[Rewritten]) -> Result<(Change, usize)> {
        let old: Vec<_> = groups.iter().flat_map(|group| now.remaining(group.tasks())).collect();
        let leaving: HashSet<_> = old.iter().map(path).collect();
        let staying = now.files.values().filter(|task| !leaving.contains(path(task)));
        let needed: HashSet<_> =
            staying.flat_map(|task| &task.deletes).map(|delete| delete.entry.file.key()).collect();
        let mut removed = HashSet::new();
        for entry in now.open.table.live_entries(now.open.head()).await? {
            let may_go = match entry.file.content {
                Content::Data => false,
                Content::PositionDeletes => true,
                Content::EqualityDeletes => entry.sequence_number <= self.sequence_number,
            };
            removed.extend(Some(entry.file.key()).filter(|key| may_go && !needed.contains(key)));
        }
        let removed_deletes = removed.len();
        removed.extend(old.iter().map(|task| task.entry.file.key()));
        let mut change = Change::new(&now.open.table, &now.open.branch, Operation::Replace);
        change.added = groups.iter().flat_map(|group| group.files.iter().cloned()).collect();
        change.removed = Removal::Files(removed);
        change.data_sequence_number = Some(self.sequence_number);
        let moved = old.iter().filter(|task| !self.is_current(task));
        change.checks = vec![
            Check::SamePositions(old.iter().map(|task| task.entry.clone()).collect()),
            Check::NoNewEqualityDeletes(moved.map(|task| task.entry.clone()).collect()),
        ];
        Ok((change, removed_deletes))
    }

    /// Rewrites the groups and commits them all at once. An error of kind `Limit` means that it gave up.
    pub(super) async fn rewrite_and_land(
        &self,
        session: &mut Session,
        mut waiting: Vec<Vec<ScanTask>>,
        totals: &mut Totals,
    ) -> Result<()> {
        let (mut groups, mut redos, mut tries) = (Vec::new(), 0, 0);
        while redos <= REDOS && tries <= TRIES {
            if !waiting.is_empty() {
                let now = self.present(session).await?;
                let mut work: Vec<_> = waiting.drain(..).map(|tasks| now.remaining(tasks.iter())).collect();
                work.retain(|tasks| !tasks.is_empty());
                groups.extend(self.rewrite_all(session, &now.open, work).await?);
            }
            let mut turn = None;
            if tries >= TRIES_WITHOUT_TURN {
                let taken = turn.insert(Arc::new(session.lake.take_turn(self.start.object.id).await));
                session.transaction.early_turn = Arc::downgrade(taken);
            }
            let now = self.present(session).await?;
            let (reader, mut deletes) = (delete_reader(session, &now.open), Vec::new());
            for group in std::mem::take(&mut groups) {
                let Some(carried) = self.carry(&group, &now, &reader).await? else {
                    waiting.push(group.tasks().cloned().collect());
                    continue;
                };
                deletes.extend(carried.into_iter().map(|(file, rows)| (group.files[file].clone(), rows)));
                groups.push(group);
            }
            if !waiting.is_empty() {
                redos += 1;
                continue;
            }
            match self.commit(session, &now, &groups, deletes, totals).await {
                Err(e) if e.kind() == ErrorKind::Conflict => tries += 1,
                ended => return ended,
            }
            drop(turn);
            tokio::time::sleep(session.lake.ambient().backoff(tries.min(3))).await;
        }
        Err(Error::new(ErrorKind::Limit, "other commits kept changing the files that were being rewritten")
            .with_hint(
                "use the strategy binpack, partial-progress.enabled, or a where that leaves out busy rows",
            ))
    }

    async fn commit(
        &self,
        session: &mut Session,
        now: &Present,
        groups: &[Rewritten],
        deletes: Vec<(DataFile, RoaringTreemap)>,
        totals: &mut Totals,
    ) -> Result<()> {
        let (mut change, removed_deletes) = self.change(now, groups).await?;
        if groups.is_empty() && removed_deletes == 0 {
            return Ok(());
        }
        let (added, carried) = (change.added.len(), Uncommitted::new(session, &self.start));
        let (files, positions): (Vec<_>, Vec<_>) = deletes.into_iter().unzip();
        let deletes: Vec<_> = files.iter().zip(positions).collect();
        change.added.extend(DeleteWriter::new(&now.open.table, carried.files.clone())?.write(deletes).await?);
        session.transaction.change(&now.open, change);

        // From here the files may be the table's, until the commit is known to have failed.
        let owners = groups.iter().map(|group| &group.written).chain([&carried]);
        let released: Vec<_> = owners.map(|owner| (owner, owner.files.take())).collect();
        let committed = session.transaction.commit("CALL").await;
        if committed.as_ref().is_err_and(|e| e.kind() != ErrorKind::CommitUnknown) {
            for (owner, files) in released {
                files.into_iter().for_each(|file| owner.files.record(file));
            }
        }
        session.warnings.extend(committed?);
        for task in groups.iter().flat_map(Rewritten::tasks) {
            totals.rewritten += 1;
            totals.bytes += task.entry.file.bytes;
        }
        totals.added += added;
        totals.removed_deletes += removed_deletes;
        Ok(())
    }
}

fn running_total(numbers: impl Iterator<Item = u64>) -> Vec<u64> {
    let add = |total: &mut u64, number| {
        *total += number;
        Some(*total)
    };
    numbers.scan(0, add).collect()
}
