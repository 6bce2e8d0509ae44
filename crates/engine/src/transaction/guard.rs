//! Commit guards: features that see each change just before it lands, and may refuse it or add to it.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use uuid::Uuid;
use vatn_base::Result;
use vatn_catalog::{Edit, Object, ObjectId, Record};
use vatn_table::{Change, DataFile, Table};

use super::Transaction;
use crate::syntax::Running;
use crate::write::Screen;
use crate::{Lake, Session};

/// Something that a statement leaves for a guard. It is forgotten if the statement is undone.
pub(super) type Note = Arc<dyn Any + Send + Sync>;

pub trait CommitGuard: Send + Sync {
    /// Runs for each attempt to commit to the lake, once its files are stored. An error refuses the commit.
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()>;

    /// What is to see the new rows of a write to `main`, so that `inspect` need not read their files. Only the
    /// first guard that gives one is heard.
    fn screen<'a>(
        &'a self,
        _session: &'a mut Session,
        _object: &'a Object,
        _table: &'a Table,
    ) -> Running<'a, Option<Arc<dyn Screen>>> {
        Box::pin(async { Ok(None) })
    }

    /// Runs after work that left notes and ended with no commit to the lake, such as a write to another catalog.
    /// Its records are written on their own.
    fn observe<'a>(&'a self, _landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// A table whose metadata the commit changes, by whatever route.
#[derive(Clone)]
pub struct LandingTable {
    /// As it will be.
    pub object: Object,
    /// The very version that the commit replaces, unless it makes the table.
    pub before: Option<Table>,
    pub after: Table,
    /// The changes of files that vatn itself worked out. Another engine's commit has none.
    pub changes: Vec<Arc<Change>>,
}

/// One attempt at a commit.
pub struct Landing {
    pub lake: Lake,
    /// As in the log.
    pub id: Uuid,
    pub principal: String,
    pub operation: String,
    /// Every object that it makes, changes or drops, and those that must stay as they are.
    pub edits: Vec<Edit>,
    pub tables: Vec<LandingTable>,
    /// Features' rows, which land with it or not at all.
    pub records: Vec<Record>,
    /// For the user, if it lands.
    pub warnings: Vec<String>,
    /// The new files into which vatn has only copied the rows that a change left alone.
    pub copies: HashSet<String>,
    notes: Vec<Note>,
}

impl Landing {
    /// The notes of one type that the transaction's statements left, in order.
    pub fn notes<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        self.notes.iter().filter_map(|note| note.clone().downcast().ok()).collect()
    }

    /// Says that the guard has read this version of an object. If another commit replaces it first, the
    /// attempt is lost, and the guards see the next.
    pub fn expect(&mut self, object: &Object) {
        let is_named =
            |(Edit::Create(own) | Edit::Update(own) | Edit::Drop(own) | Edit::Expect(own)): &Edit| {
                own.id == object.id
            };
        if !self.edits.iter().any(is_named) {
            self.edits.push(Edit::Expect(object.clone()));
        }
    }
}

impl Transaction {
    pub(crate) fn note_copies(&self, files: &[DataFile]) {
        self.copies.lock().extend(files.iter().map(|file| file.path.clone()));
    }

    fn landing(&self, operation: &str, edits: Vec<Edit>, tables: Vec<LandingTable>) -> Landing {
        Landing {
            lake: self.lake.clone(),
            id: self.lake.ambient().uuid(),
            principal: self.principal.clone(),
            operation: operation.to_owned(),
            edits,
            tables,
            records: self.riders.records.clone(),
            warnings: Vec::new(),
            copies: self.copies.lock().clone(),
            notes: self.riders.notes.clone(),
        }
    }

    /// Tells the guards of work that has ended with no commit to the lake, which nothing can undo any more.
    pub(super) async fn tell_guards(&self, operation: &str) -> Result<()> {
        let Some(catalog) = self.lake.catalog().await? else { return Ok(()) };
        let mut landing = self.landing(operation, Vec::new(), Vec::new());
        for guard in &self.lake.extensions().commit_guards {
            guard.observe(&mut landing).await?;
        }
        if landing.records.is_empty() || self.lake.check_ownership().await.is_err() {
            return Ok(());
        }
        catalog.write_records(&landing.records, self.lake.ambient().now_ms()).await
    }

    pub(super) async fn pass_guards(
        &self,
        operation: &str,
        edits: Vec<Edit>,
        tables: Vec<LandingTable>,
    ) -> Result<Landing> {
        let mut landing = self.landing(operation, edits, tables);
        for guard in &self.lake.extensions().commit_guards {
            guard.inspect(&mut landing).await?;
        }
        Ok(landing)
    }
}

impl Session {
    /// An object as the transaction sees it. The caller has authorized this.
    pub fn object_by_id(&mut self, id: ObjectId) -> Running<'_, Option<Object>> {
        Box::pin(async move {
            let stored = match self.transaction.catalog().await? {
                Some((catalog, at)) => catalog.object(at, id).await?,
                None => None,
            };
            Ok(self.transaction.overlay(stored.into_iter().collect(), |object| object.id == id).pop())
        })
    }

    /// The snapshots that the transaction has staged for a table so far.
    pub fn staged_snapshots(&self, table: &Object) -> Vec<vatn_table::SnapshotId> {
        let steps = self.transaction.pending.get(&table.id).into_iter().flat_map(|pending| &pending.steps);
        let snapshot = |step: &super::Step| match step {
            super::Step::Change(change) | super::Step::Rebasing(change, _) => Some(change.snapshot_id),
            super::Step::Edit(_) => None,
        };
        steps.filter_map(snapshot).collect()
    }

    /// Writes a feature's rows when the transaction commits, even if it changes nothing else.
    pub fn stage_record(&mut self, record: Record) {
        self.transaction.riders.records.push(record);
    }

    /// The notes of one type that the transaction holds so far.
    pub fn staged_notes<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        self.transaction.riders.notes.iter().filter_map(|note| note.clone().downcast().ok()).collect()
    }

    /// Leaves something for the guards of the transaction's commit, if it comes to one.
    pub fn stage_note<T: Any + Send + Sync>(&mut self, note: T) {
        self.transaction.riders.notes.push(Arc::new(note));
    }
}
