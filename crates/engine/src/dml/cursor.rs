//! A consumer's place in a table's changes, and the rows that lie between that place and the present.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use serde::{Deserialize, Serialize};
use vatn_catalog::Object;
use vatn_table::read::DeleteReader;
use vatn_table::{MAIN, Predicate, Snapshot, SnapshotId, TableMetadata};

use super::changes::differing;
use crate::scan::{FileWork, TableScan};
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::Break;

/// The property of a table's object that changes with each erasure of some of its rows.
pub(crate) const ERASED: &str = "vatn.erased";

/// A text that differs after each erasure. Snapshots keep their ids through one, so no change shows it.
pub fn erasure_mark(table: &Object) -> &str {
    table.properties.get(ERASED).map_or("", String::as_str)
}

/// How far a consumer has followed `main`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// `None` stands before the table's first rows.
    pub snapshot: Option<SnapshotId>,
    /// The table's [`Break::mark_of`] at that time.
    pub mark: String,
}

impl Cursor {
    pub fn at_head(table: &Object, metadata: &TableMetadata) -> Self {
        Self { snapshot: metadata.head(MAIN), mark: Break::mark_of(table).to_owned() }
    }

    /// The value for a position under [`hold_key`](crate::extend::hold_key), which keeps its place from expiring.
    pub fn hold(&self) -> String {
        self.snapshot.map_or("none".to_owned(), |id| id.to_string())
    }

    /// The snapshots since, oldest first, or why they cannot be told. Before the first rows there is one step,
    /// to the present.
    pub fn steps<'a>(
        &self,
        table: &Object,
        metadata: &'a TableMetadata,
    ) -> Result<Vec<&'a Arc<Snapshot>>, String> {
        let head = metadata.head(MAIN);
        let Some(from) = self.snapshot else {
            return Ok(Vec::from_iter(head.and_then(|head| metadata.snapshot(head).ok())));
        };
        let broken = Break::last_of(table).filter(|_| Break::mark_of(table) != self.mark);
        if broken == Some(Break::Replaced) {
            return Err("it has been replaced".to_owned());
        }
        match metadata.snapshots_between(Some(from), head) {
            Some(steps) if metadata.snapshot(from).is_ok() => Ok(steps.into_iter().rev().collect()),
            _ if broken.is_some() => {
                Err(format!("it has been rolled back, and snapshot {from} is no longer an ancestor"))
            }
            _ if metadata.snapshot(from).is_err() => Err(format!("its snapshot {from} has expired")),
            _ => Err(format!("a snapshot after {from} has expired, or that one is no longer an ancestor")),
        }
    }
}

/// Scans with the columns of any other scan of the table. A row that was only carried over to another file
/// may be among both those that have gone and those that have come.
pub struct Changes {
    pub before: Arc<dyn TableProvider>,
    pub gone: Option<Arc<dyn TableProvider>>,
    pub come: Option<Arc<dyn TableProvider>>,
    /// How many rows the last two hold at most.
    pub rows: u64,
}

impl Session {
    /// What `steps` have done to a table since `from`, but for those that `skips` picks. It is read raw, so
    /// the caller has made sure that no policy binds the principal.
    pub fn changes_of<'a>(
        &'a mut self,
        object: &'a Object,
        from: Option<SnapshotId>,
        steps: &'a [&'a Arc<Snapshot>],
        skips: &'a (dyn Fn(&Snapshot) -> bool + Sync),
    ) -> Running<'a, Changes> {
        Box::pin(async move {
            let table = self.transaction.table(object).await?;
            let (storage, footers) = (table.io.storage.clone(), self.lake.footers().clone());
            let reader = DeleteReader::new(storage, footers, table.metadata.clone());
            let is_skipped = |step: &Snapshot| from.is_some() && skips(step);
            // Only the two ends of each unbroken run are compared, however many snapshots it has.
            let (mut runs, mut start) = (Vec::new(), from);
            for run in steps.chunk_by(|a, b| is_skipped(a) == is_skipped(b)) {
                let end = run.last().map(|last| last.snapshot_id);
                runs.extend((!is_skipped(run[0])).then_some((start, end)));
                start = end;
            }
            let (mut gone, mut come) = (Vec::new(), Vec::new());
            for (start, end) in runs {
                let before = table.plan(start, &Predicate::Always).await?.tasks;
                let after = table.plan(end, &Predicate::Always).await?.tasks;
                gone.extend(differing(&reader, &before, &after).await?);
                come.extend(differing(&reader, &after, &before).await?);
            }
            let left = |file: &FileWork| {
                (file.task.entry.file.rows.max(0) as u64).saturating_sub(file.also_deleted.len())
            };
            let rows = gone.iter().chain(&come).map(left).sum();
            let scan = TableScan::new(self, &object.name, &table, table.metadata.schema().clone(), from)?;
            let only = |files: Vec<FileWork>| {
                (!files.is_empty()).then(|| Arc::new(scan.clone().only(files)) as Arc<dyn TableProvider>)
            };
            let (gone, come) = (only(gone), only(come));
            Ok(Changes { before: Arc::new(scan), gone, come, rows })
        })
    }
}
