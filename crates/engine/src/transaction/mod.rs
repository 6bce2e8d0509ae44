//! The lake as one statement or transaction sees it: one commit's state, with its own changes on top.
//!
//! A statement outside `BEGIN` is a transaction of one statement, so both take the same path.

mod adopt;
mod commit;
pub(crate) mod guard;
mod loads;
mod names;
mod positions;
mod remote;
pub(crate) mod restore;
pub(crate) mod statements;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Catalog, CommitNumber, Family, Kind, Lease, Object, ObjectId};
use vatn_table::write::NewFiles;
use vatn_table::{Change, Predicate, ScanTask, SnapshotId, Table, Update};

pub(crate) use names::{CATALOG, Listing, OpenTable, RESERVED_NAMESPACES};
pub use positions::Break;
pub use remote::ForeignTarget;
pub(crate) use remote::{OpenForeign, RemoteNamespace, Start};

use crate::lake::{Lake, Pin, Turn};
use crate::procedure::upkeep::{MAINTENANCE, Mandate};

/// The parent of a session's temporary tables and views, which the catalog never hears of.
pub(crate) const TEMPORARY: ObjectId = ObjectId(Uuid::max());

pub(crate) fn is_temporary(object: &Object) -> bool {
    object.parent == TEMPORARY
}

type Edit = dyn Fn(&Table) -> Result<Vec<Update>> + Send + Sync;
/// Works a change out for the table as it is now, and records the files that only the result refers to.
type Rebase = dyn Fn(Table, NewFiles) -> crate::syntax::Running<'static, Change> + Send + Sync;

/// One thing done to a table. A commit replays the steps on whatever the table is by then.
#[derive(Clone)]
enum Step {
    Change(Arc<Change>),
    /// A table's only change, which needs no checks while that is so.
    Rebasing(Arc<Change>, Arc<Rebase>),
    Edit(Arc<Edit>),
}

/// An object that the transaction has changed.
#[derive(Clone)]
struct Pending {
    /// As the transaction found it, unless it made it.
    base: Option<Object>,
    object: Object,
    dropped: bool,
    replaced: bool,
    /// Whether `start` has another history than the stored table, and so cannot be replayed on a later version.
    rewritten: bool,
    /// Paths inside its home that it gives up, or `Some(None)` for all of it.
    garbage: Option<Option<Vec<String>>>,
    /// The table before the steps.
    start: Option<Table>,
    steps: Vec<Step>,
    /// The table after so many of the steps, worked out when a later statement reads it.
    staged: Option<(usize, Table)>,
    /// Set if its next metadata file is one that another engine has written.
    adopted: Option<adopt::Adopted>,
}

/// A scan that a statement has planned.
#[derive(Debug, Clone)]
pub(crate) struct Read {
    pub(crate) object: ObjectId,
    /// The branch whose head it read, or `None` for a fixed snapshot.
    pub(crate) branch: Option<String>,
    pub(crate) predicate: Predicate,
    pub(crate) snapshot: Option<SnapshotId>,
    pub(crate) tasks: Arc<[ScanTask]>,
}

pub(crate) type Reads = Arc<Mutex<Vec<Read>>>;

#[derive(Clone)]
struct Moment {
    /// `None` while the lake does not exist.
    catalog: Option<Catalog>,
    at: CommitNumber,
    pin: Option<Pin>,
}

/// The transaction's changes before a statement, to go back to if it fails.
pub struct Savepoint(BTreeMap<ObjectId, Pending>, positions::Riders);

pub(crate) struct Transaction {
    lake: Lake,
    principal: String,
    pub(crate) learnt: crate::session::access::Learnt,
    /// Set while the session maintains a table.
    pub(crate) mandate: Option<Mandate>,
    pub(crate) watching: Option<crate::watch::Watching>,
    lease: Option<Lease>,
    /// A turn to commit that the running statement has taken ahead of time, for as long as it holds it.
    pub(crate) early_turn: std::sync::Weak<Turn>,
    explicit: bool,
    /// Whether `BEGIN` started it, which stays true through `COMMIT`.
    validates_reads: bool,
    /// Set for work that nobody is there to run again: what each of its snapshots says in its summary.
    unattended: Option<Vec<(String, String)>>,
    as_of_ms: Option<i64>,
    moment: Option<Moment>,
    pending: BTreeMap<ObjectId, Pending>,
    riders: positions::Riders,
    /// See [`guard::Landing::copies`].
    copies: Mutex<std::collections::HashSet<String>>,
    temporary: BTreeMap<ObjectId, (Object, Option<Table>)>,
    temporary_folder: Option<tempfile::TempDir>,
    remotes: remote::Remotes,
    reads: Reads,
    /// Where this statement's reads start.
    first_read: usize,
    /// Files of the running statement, of those before it, and those that only let it read its own writes.
    statement_files: NewFiles,
    kept_files: NewFiles,
    scratch_files: NewFiles,
}

impl Transaction {
    pub(crate) fn new(lake: Lake, principal: &str) -> Self {
        Self {
            lake,
            principal: principal.to_owned(),
            learnt: Default::default(),
            mandate: None,
            watching: None,
            lease: None,
            early_turn: std::sync::Weak::new(),
            explicit: false,
            validates_reads: false,
            unattended: None,
            as_of_ms: None,
            moment: None,
            pending: BTreeMap::new(),
            riders: Default::default(),
            copies: Mutex::default(),
            temporary: BTreeMap::new(),
            temporary_folder: None,
            remotes: Default::default(),
            reads: Reads::default(),
            first_read: 0,
            statement_files: NewFiles::default(),
            kept_files: NewFiles::default(),
            scratch_files: NewFiles::default(),
        }
    }

    pub(crate) fn act_under(&mut self, mandate: Mandate) {
        MAINTENANCE.clone_into(&mut self.principal);
        self.lease = Some(mandate.lease.clone());
        self.mandate = Some(mandate);
    }

    pub(crate) fn is_explicit(&self) -> bool {
        self.explicit
    }

    pub(crate) fn start_statement(&mut self, as_of_ms: Option<i64>) -> Savepoint {
        if !self.explicit {
            // The caller may have dropped the last statement halfway. Its files are left, to be safe.
            self.end();
            self.remotes.forget();
        }
        self.as_of_ms = as_of_ms;
        self.learnt = Default::default();
        self.first_read = self.reads.lock().len();
        self.savepoint()
    }

    pub(crate) fn savepoint(&self) -> Savepoint {
        Savepoint(self.pending.clone(), self.riders.clone())
    }

    pub(crate) fn keep_statement(&mut self) {
        self.statement_files.take().into_iter().for_each(|file| self.kept_files.record(file));
    }

    pub(crate) async fn undo_statement(&mut self, before: Savepoint) {
        (self.pending, self.riders) = (before.0, before.1);
        self.statement_files.settle().await;
        self.discard(self.statement_files.take()).await;
    }

    /// Forgets the transaction, and returns the files that it wrote.
    fn end(&mut self) -> Vec<vatn_storage::Location> {
        (self.explicit, self.validates_reads, self.moment, self.reads) =
            (false, false, None, Reads::default());
        self.pending.clear();
        (self.riders, self.copies) = Default::default();
        self.remotes.ask_again();
        [&self.statement_files, &self.kept_files, &self.scratch_files]
            .into_iter()
            .flat_map(NewFiles::take)
            .collect()
    }

    /// Deletes files that no commit refers to. One that stays is an orphan, which does no harm.
    async fn discard(&self, files: Vec<vatn_storage::Location>) {
        // A statement writes to one table of another catalog, or else to the lake.
        let remote = files.first().and_then(|file| self.remotes.storage_of(file));
        let _ = remote.as_ref().unwrap_or(self.lake.storage()).delete_all(files).await;
    }

    pub(crate) async fn roll_back(&mut self) {
        self.statement_files.settle().await;
        let made = self.pending.values().filter(|pending| pending.base.is_none() && pending.start.is_some());
        let homes: Vec<_> =
            made.filter_map(|pending| self.lake.locate(pending.object.home.as_ref()?).ok()).collect();
        let files = self.end();
        self.discard(files).await;
        for home in homes {
            self.lake.storage().remove_empty_folders(&home).await;
        }
    }

    /// What a stream of rows must hold to keep its files in place. A procedure's rows are already made.
    pub(crate) fn pin_for_rows(&self) -> Option<Pin> {
        self.moment.as_ref()?.pin.clone().filter(|_| self.explicit || self.pending.is_empty())
    }

    pub(crate) fn new_files(&self) -> NewFiles {
        self.statement_files.clone()
    }

    pub(crate) fn reads(&self) -> Reads {
        self.reads.clone()
    }

    /// The scans of a table that the running statement has planned.
    pub(crate) fn statement_reads(&self, object: ObjectId) -> Vec<Read> {
        self.reads.lock().iter().skip(self.first_read).filter(|read| read.object == object).cloned().collect()
    }

    /// The size of the files of each scan that the running statement has planned.
    pub(crate) fn planned_bytes(&self) -> Vec<(ObjectId, u64)> {
        let bytes = |read: &Read| read.tasks.iter().map(|task| task.entry.file.bytes.max(0) as u64).sum();
        self.reads.lock().iter().skip(self.first_read).map(|read| (read.object, bytes(read))).collect()
    }

    /// The tables and views that the transaction has made since a savepoint.
    pub(crate) fn relations_since(&self, before: &Savepoint) -> Vec<Object> {
        let made =
            self.pending.values().filter(|pending| pending.base.is_none()).map(|pending| &pending.object);
        made.filter(|made| made.kind.family() == Family::Relation && !before.0.contains_key(&made.id))
            .cloned()
            .collect()
    }

    pub(crate) fn changed_since(&self, before: &Savepoint) -> Vec<Object> {
        let differs = |now: &&Pending| {
            let then = match before.0.get(&now.object.id) {
                Some(then) => Some(&then.object).filter(|_| !then.dropped),
                None => now.base.as_ref(),
            };
            then.map(|then| &then.properties) != Some(&now.object.properties).filter(|_| !now.dropped)
        };
        self.pending.values().filter(differs).map(|pending| pending.object.clone()).collect()
    }

    pub(crate) fn temporary_folder(&mut self) -> Result<vatn_storage::Location> {
        let folder = match &mut self.temporary_folder {
            Some(folder) => folder,
            none => none.insert(
                tempfile::tempdir()
                    .map_err(|e| Error::unavailable("cannot make a temporary folder").because(e))?,
            ),
        };
        vatn_storage::Location::from_path(folder.path())
    }

    /// The commit that the transaction reads, fixed and pinned by its first look-up.
    async fn moment(&mut self) -> Result<Moment> {
        if let Some(moment) = &self.moment {
            return Ok(moment.clone());
        }
        let mut moment =
            Moment { catalog: self.lake.catalog().await?.cloned(), at: CommitNumber::START, pin: None };
        if let Some(catalog) = &moment.catalog {
            (moment.at, moment.pin) = self.lake.pin(catalog, &self.principal).await?;
            if let Some(time) = self.as_of_ms {
                moment.at = moment.at.min(catalog.commit_at(time).await?);
            }
        }
        self.lake.expire_storages();
        Ok(self.moment.insert(moment).clone())
    }

    /// Moves a statement that has staged nothing on to the latest commit. It keeps `pin`, an earlier one
    /// of its own, which holds all that a newer one would and the files written since.
    pub(crate) async fn catch_up(&mut self, pin: Option<Pin>) -> Result<()> {
        if let Some(catalog) = self.lake.catalog().await?.cloned() {
            self.moment = Some(Moment { at: catalog.last_commit().await?, catalog: Some(catalog), pin });
        }
        self.lake.expire_storages();
        self.remotes.ask_again();
        Ok(())
    }

    /// Has the next look-up of a table that is not Iceberg's find it as it is by then.
    pub(crate) fn look_again(&mut self) {
        self.learnt.external.clear();
        self.remotes.ask_again();
    }

    /// Moves a statement that has staged nothing back to an earlier commit.
    pub(crate) async fn rewind(&mut self, at: CommitNumber) -> Result<()> {
        let moment = self.moment().await?;
        if at < moment.at {
            (self.moment, self.as_of_ms) =
                (Some(Moment { at, ..moment }), Some(self.lake.ambient().now_ms()));
        }
        Ok(())
    }

    pub(crate) fn is_rewound(&self) -> bool {
        self.as_of_ms.is_some()
    }

    /// The catalog, if there is one yet, and the commit at which to read it.
    pub(crate) async fn catalog(&mut self) -> Result<Option<(Catalog, CommitNumber)>> {
        let moment = self.moment().await?;
        Ok(moment.catalog.map(|catalog| (catalog, moment.at)))
    }

    /// Puts the transaction's own changes on top of what the catalog gave.
    fn overlay(&self, stored: Vec<Object>, wanted: impl Fn(&Object) -> bool) -> Vec<Object> {
        let untouched = stored.into_iter().chain(self.temporary.values().map(|(object, _)| object.clone()));
        let changed =
            self.pending.values().filter(|pending| !pending.dropped).map(|pending| pending.object.clone());
        untouched
            .filter(|object| !self.pending.contains_key(&object.id))
            .chain(changed)
            .filter(wanted)
            .collect()
    }

    pub(crate) async fn child(
        &mut self,
        parent: ObjectId,
        family: Family,
        name: &str,
    ) -> Result<Option<Object>> {
        if self.remotes.holds(parent) {
            return self.remote_child(parent, family, name).await;
        }
        let stored = match self.catalog().await? {
            _ if parent == TEMPORARY => None,
            Some((catalog, at)) => catalog.child(at, parent, family, name).await?,
            None => Some(Object::default_namespace()),
        };
        let wanted = |object: &Object| {
            object.parent == parent && object.kind.family() == family && same_name(&object.name, name)
        };
        Ok(self.overlay(stored.into_iter().collect(), wanted).pop())
    }

    /// Every object, the session's temporary ones too.
    pub(crate) async fn list(&mut self) -> Result<Listing> {
        let stored = match self.catalog().await? {
            Some((catalog, at)) => catalog.all(at).await?,
            None => vec![Object::default_namespace()],
        };
        Ok(Listing::new(self.overlay(stored, |_| true)))
    }

    pub(crate) async fn of_family(&mut self, family: Family) -> Result<Vec<Object>> {
        let stored = match self.catalog().await? {
            Some((catalog, at)) => catalog.of_family(at, family).await?,
            None => Vec::new(),
        };
        Ok(self.overlay(stored, |object| object.kind.family() == family))
    }

    /// Whether the table is, to this transaction, what the metadata file that it points at says.
    pub(crate) fn sees_as_stored(&self, object: &Object) -> bool {
        self.as_of_ms.is_none()
            && !self.pending.contains_key(&object.id)
            && !self.temporary.contains_key(&object.id)
            && !self.remotes.holds(object.parent)
    }

    /// A table as the transaction found it.
    async fn stored_table(&mut self, object: &Object) -> Result<Table> {
        if let Some((_, Some(table))) = self.temporary.get(&object.id) {
            return Ok(table.clone());
        }
        if let Some(table) = self.remotes.table(object) {
            return table;
        }
        let past = self.catalog().await?.filter(|_| self.as_of_ms.is_some()).zip(object.pointer.as_ref());
        let Some(((catalog, _), then)) = past else {
            return self.lake.load_table(object).await;
        };
        // The old metadata file may be gone. The log knows the snapshot and schema, and today's file has both.
        let mut table = self
            .lake
            .load_table(&catalog.last_state(object.id).await?.unwrap_or_else(|| object.clone()))
            .await?;
        if crate::external::is_external(object) && table.metadata.external.is_none() {
            // Today's file would make it an Iceberg table with no rows.
            let lost =
                |e: Error| e.context("it has been migrated since, and its definition of that time is gone");
            return self.lake.load_table(object).await.map_err(lost);
        }
        table.metadata =
            Arc::new(table.metadata.as_it_was(then.snapshot_id.map(SnapshotId), then.schema_id as i32)?);
        Ok(table)
    }

    /// A table, with what the transaction has done to it.
    pub(crate) async fn table(&mut self, object: &Object) -> Result<Table> {
        let Some(Pending { start: Some(start), steps, staged, .. }) = self.pending.get(&object.id).cloned()
        else {
            return self.stored_table(object).await;
        };
        let (done, table) = staged.unwrap_or((0, start));
        let table = commit::replay(table, &steps[done..], &self.scratch_files).await?;
        self.pending_for(object).staged = Some((steps.len(), table.clone()));
        Ok(table)
    }

    fn pending_for(&mut self, object: &Object) -> &mut Pending {
        self.pending.entry(object.id).or_insert_with(|| Pending {
            base: Some(object.clone()),
            object: object.clone(),
            dropped: false,
            replaced: false,
            rewritten: false,
            garbage: None,
            start: None,
            steps: Vec::new(),
            staged: None,
            adopted: None,
        })
    }

    /// Adds an object. `table` is a new table's metadata, which the commit will store.
    pub(crate) fn create(&mut self, object: &Object, table: Option<Table>) {
        self.tell_watcher(object, None);
        let pending = self.pending_for(object);
        (pending.base, pending.start) = (None, table);
    }

    /// Changes an object's name, parent, properties or pointer.
    pub(crate) fn update(&mut self, object: &Object, change: impl FnOnce(&mut Object)) {
        change(&mut self.pending_for(object).object);
    }

    pub(crate) fn drop_object(&mut self, object: &Object, purge: bool) {
        let pending = self.pending_for(object);
        pending.dropped = true;
        pending.garbage = (purge || object.kind == Kind::View || is_temporary(object)).then_some(None);
    }

    /// Notes that a table has a new definition and new rows, which nothing in its snapshots tells.
    pub(crate) fn mark_replaced(&mut self, object: &Object) {
        self.tell_watcher(object, None);
        self.pending_for(object).replaced = true;
    }

    /// Gives a table another history. It is a conflict if anything else changes the table first.
    pub(crate) fn rewrite(&mut self, object: &Object, rewritten: vatn_table::Rewritten) {
        let pending = self.pending_for(object);
        (pending.rewritten, pending.start) = (true, Some(rewritten.table));
        pending.steps = rewritten.changes.into_iter().map(|change| Step::Change(Arc::new(change))).collect();
    }

    /// Lets the files of a dropped view stay.
    pub(crate) fn keep_files(&mut self, object: &Object) {
        self.pending_for(object).garbage = None;
    }

    /// Gives up files inside a table's home, to be deleted once no pin needs them.
    pub(crate) fn give_up(&mut self, object: &Object, files: Vec<String>) {
        if let Some(listed) = self.pending_for(object).garbage.get_or_insert(Some(Vec::new())) {
            listed.extend(files);
        }
    }

    fn push(&mut self, open: &OpenTable, step: Step) {
        let pending = self.pending_for(&open.object);
        pending.start.get_or_insert_with(|| open.table.clone());
        // A later step may refer to the change's files, which must then stay as they are.
        if let Some(last) = pending.steps.last_mut()
            && let Step::Rebasing(change, _) = last
        {
            *last = Step::Change(change.clone());
        }
        pending.steps.push(step);
    }

    fn tell_watcher(&self, object: &Object, change: Option<&Change>) {
        if let Some(watching) = &self.watching {
            watching.watcher.wrote(object, change, watching.operation);
        }
    }

    pub(crate) fn change(&mut self, open: &OpenTable, mut change: Change) {
        self.tell_watcher(&open.object, Some(&change));
        change.summary.extend(self.unattended.iter().flatten().cloned());
        self.push(open, Step::Change(Arc::new(change)));
    }

    /// Stages a change that, where its checks might find a conflict, `rebase` can work out again.
    pub(crate) fn change_or_rebase(&mut self, open: &OpenTable, mut change: Change, rebase: Arc<Rebase>) {
        self.tell_watcher(&open.object, Some(&change));
        change.summary.extend(self.unattended.iter().flatten().cloned());
        let rebase = statements::tagging(rebase, self.unattended.clone());
        let (steps, change) = (&self.pending_for(&open.object).steps, Arc::new(change));
        let is_alone = steps.iter().all(|step| matches!(step, Step::Edit(_)));
        self.push(open, if is_alone { Step::Rebasing(change, rebase) } else { Step::Change(change) });
    }

    /// Changes a table's metadata, and returns the result. The commit calls `edit` again, on the table as
    /// it is by then.
    pub(crate) async fn edit(
        &mut self,
        open: &OpenTable,
        edit: impl Fn(&Table) -> Result<Vec<Update>> + Send + Sync + 'static,
    ) -> Result<OpenTable> {
        self.push(open, Step::Edit(Arc::new(edit)));
        Ok(OpenTable { table: self.table(&open.object).await?, ..open.clone() })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // Outside a transaction, files here are those of a commit whose end nobody waited for.
        if self.explicit {
            let (storage, files) = (self.lake.storage().clone(), self.end());
            self.lake.in_background(async move { drop(storage.delete_all(files).await) });
        }
    }
}
