//! Cutting a table's history into the stretches that separate the snapshots which runs read.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::TryStreamExt;
use vatn_base::Result;
use vatn_table::{Content, Operation, Predicate, Pruner, ScanTask, Snapshot, SnapshotId, Table};

use crate::job::{CHAIN, WINDOW_START};

/// The way from one snapshot to another.
#[derive(Debug)]
pub(super) struct Stretch {
    pub(super) from: Option<SnapshotId>,
    pub(super) to: Option<SnapshotId>,
    /// Its snapshots, if all of them only added files.
    appends: Option<HashSet<SnapshotId>>,
    /// The positions of the bases that lie before it.
    pub(super) after: Vec<usize>,
}

/// What a run read, and the start of its window.
#[derive(Debug, Clone, Copy)]
pub(super) struct Base {
    pub(super) snapshot: Option<SnapshotId>,
    pub(super) window_ms: i64,
}

/// If a run of the job with this id made the snapshot, the start of its window.
fn own_window(snapshot: &Snapshot, job: &str) -> Option<i64> {
    snapshot.summary.get(CHAIN).filter(|jobs| jobs.ends_with(job))?;
    Some(snapshot.summary.get(WINDOW_START).and_then(|ms| ms.parse().ok()).unwrap_or(i64::MAX))
}

/// Together, those that lie after a base give all that has changed since, but for what does not count. Each is
/// as long as it can be, so that what was added and taken out again is never read.
///
/// What a job writes itself counts only for its later windows. So a running total follows a correction, and no
/// two windows can outdate each other for ever.
pub(super) fn stretches(table: &Table, head: Option<SnapshotId>, bases: &[Base], job: &str) -> Vec<Stretch> {
    let mut at_base = BTreeMap::<_, Vec<_>>::new();
    for (position, base) in bases.iter().enumerate().filter(|(_, base)| base.snapshot != head) {
        at_base.entry(base.snapshot).or_default().push(position);
    }
    let (mut stretches, mut after) = (Vec::<Stretch>::new(), Vec::<usize>::new());
    // While a stretch is open, the window of the job's own run that it consists of, if any.
    let mut open: Option<Option<i64>> = None;
    for snapshot in table.metadata.ancestry(head).into_iter().rev() {
        if let Some(more) = at_base.remove(&snapshot.parent_snapshot_id) {
            after.extend(more);
            open = None;
        }
        if snapshot.operation() == Operation::Replace || snapshot.only_expires_rows() {
            open = None;
            continue;
        }
        let own = own_window(snapshot, job);
        if open != Some(own) {
            let is_later = |at: &usize| own.is_none_or(|own_ms| own_ms < bases[*at].window_ms);
            let after = Vec::from_iter(after.iter().copied().filter(is_later));
            open = (!after.is_empty()).then_some(own);
            if open.is_none() {
                continue;
            }
            let from = snapshot.parent_snapshot_id;
            stretches.push(Stretch { from, to: from, appends: Some(HashSet::new()), after });
        }
        let Some(last) = stretches.last_mut() else { continue };
        last.to = Some(snapshot.snapshot_id);
        last.appends.take_if(|_| snapshot.operation() != Operation::Append);
        last.appends.iter_mut().for_each(|ids| ids.extend([snapshot.snapshot_id]));
    }
    // After a rollback, a replacement or a gap, the two ends can still be compared.
    let aside = at_base.into_iter().map(|(from, after)| Stretch { from, to: head, appends: None, after });
    stretches.extend(aside);
    stretches
}

/// Finds the files that stretches change, among those that may hold a row that matches.
pub(super) struct Differ<'a> {
    table: &'a Table,
    predicate: &'a Predicate,
    /// Where the last stretch ended, since the next one often starts there.
    last: Option<(Option<SnapshotId>, Vec<ScanTask>)>,
}

/// The tasks of each side that the other lacks.
pub(super) fn unlike(before: &[ScanTask], after: &[ScanTask]) -> [Vec<ScanTask>; 2] {
    fn key(task: &ScanTask) -> (&str, Vec<(&str, Option<i64>)>) {
        let deletes =
            task.deletes.iter().map(|delete| (delete.location.as_str(), delete.entry.file.content_offset));
        let mut deletes: Vec<_> = deletes.collect();
        deletes.sort_unstable();
        (task.location.as_str(), deletes)
    }
    let mut unmatched = HashMap::<_, Vec<_>>::new();
    for task in before {
        unmatched.entry(key(task)).or_default().push(task);
    }
    let new = after.iter().filter(|task| unmatched.get_mut(&key(task)).and_then(Vec::pop).is_none());
    let new = new.cloned().collect();
    [unmatched.into_values().flatten().cloned().collect(), new]
}

impl<'a> Differ<'a> {
    pub(super) fn new(table: &'a Table, predicate: &'a Predicate) -> Self {
        Self { table, predicate, last: None }
    }

    async fn tasks(&mut self, snapshot: Option<SnapshotId>) -> Result<Vec<ScanTask>> {
        match self.last.take_if(|(known, _)| *known == snapshot) {
            Some((_, tasks)) => Ok(tasks),
            None => Ok(self.table.plan(snapshot, self.predicate).await?.tasks),
        }
    }

    /// Opens only the manifests that the snapshots wrote.
    async fn appended(&self, last: SnapshotId, snapshots: &HashSet<SnapshotId>) -> Result<Vec<ScanTask>> {
        let (table, mut tasks) = (self.table, Vec::new());
        let pruner = Pruner::new(self.predicate, &table.metadata);
        let mut manifests = table.manifests(table.metadata.snapshot(last)?).await?.to_vec();
        manifests
            .retain(|list| snapshots.contains(&list.added_snapshot_id) && pruner.manifest_may_match(list));
        let mut manifests = table.read_all(manifests);
        while let Some((_, entries)) = manifests.try_next().await? {
            for entry in
                entries.iter().filter(|entry| entry.is_live() && snapshots.contains(&entry.snapshot_id))
            {
                if entry.file.content == Content::Data && pruner.may_match(&entry.file) {
                    let location = table.locate(&entry.file.path)?;
                    tasks.push(ScanTask { location, entry: entry.clone(), deletes: Vec::new() });
                }
            }
        }
        Ok(tasks)
    }

    /// The changed files as they were before the stretch, and after it.
    pub(super) async fn files(&mut self, stretch: &Stretch) -> Result<[Vec<ScanTask>; 2]> {
        if let Some((snapshots, last)) = stretch.appends.as_ref().zip(stretch.to) {
            return Ok([Vec::new(), self.appended(last, snapshots).await?]);
        }
        let (before, after) = (self.tasks(stretch.from).await?, self.tasks(stretch.to).await?);
        let changed = unlike(&before, &after);
        self.last = Some((stretch.to, after));
        Ok(changed)
    }
}
