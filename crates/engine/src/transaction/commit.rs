//! The upper layer of the commit path: replay the steps on fresh metadata, store it, and swap the pointers.

use std::sync::Arc;

use bytes::Bytes;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Catalog, Commit, CommitNumber, Edit, Object, ObjectId, Pointer};
use vatn_storage::{Faults, Location, Storage};
use vatn_table::write::NewFiles;
use vatn_table::{Change, MAIN, STATISTICS_SUFFIX, Table, Update, properties};

use super::guard::LandingTable;
use super::positions::{BREAK, Break};
use super::{Pending, Step, Transaction, is_temporary};
use crate::lake::Turn;

/// What must be durable before a commit may refer to it.
#[derive(Default)]
struct Unwritten {
    files: Vec<(Location, Bytes)>,
    /// Data files that are written, and may not have reached the disk.
    unsynced: Vec<Location>,
}

async fn store(storage: &Storage, unwritten: Unwritten, written: &NewFiles) -> Result<()> {
    unwritten.files.iter().for_each(|(location, _)| written.record(location.clone()));
    storage.write_all(unwritten.files, unwritten.unsynced).await
}

async fn stage_change(
    table: &Table,
    change: &Change,
    now: i64,
    unwritten: &mut Unwritten,
) -> Result<Vec<Update>> {
    let staged = table.stage(change, now).await?;
    // Deletion vectors share a file, which is always durable.
    let unsynced = change.added.iter().filter(|file| change.unsynced && !file.is_deletion_vector());
    let unsynced = unsynced.map(|file| table.locate(&file.path)).collect::<Result<_>>()?;
    *unwritten = Unwritten { files: staged.files, unsynced };
    Ok(staged.updates)
}

/// The table after `steps`, the last step's files, which are yet to be stored, and the steps' last break.
async fn stage(
    mut table: Table,
    steps: &[Step],
    written: &NewFiles,
) -> Result<(Table, Unwritten, Option<Break>)> {
    let (mut unwritten, mut broken) = (Unwritten::default(), None);
    for step in steps {
        store(&table.io.storage, std::mem::take(&mut unwritten), written).await?;
        let now = table.io.ambient.now_ms();
        let updates = match step {
            Step::Edit(edit) => edit(&table)?,
            Step::Change(change) => stage_change(&table, change, now, &mut unwritten).await?,
            Step::Rebasing(_, rebase) => {
                let change = rebase(table.clone(), written.clone()).await?;
                stage_change(&table, &change, now, &mut unwritten).await?
            }
        };
        let before = table.metadata.head(MAIN);
        table = table.updated(updates, now)?;
        let after = table.metadata.head(MAIN);
        if matches!(step, Step::Edit(_))
            && before.is_some()
            && table.metadata.snapshots_between(before, after).is_none()
        {
            broken = Some(Break::WentTo(after));
        }
    }
    Ok((table, unwritten, broken))
}

pub(super) async fn replay(table: Table, steps: &[Step], written: &NewFiles) -> Result<Table> {
    let (table, unwritten, _) = stage(table, steps, written).await?;
    store(&table.io.storage, unwritten, written).await?;
    Ok(table)
}

/// One try at a commit.
#[derive(Default)]
struct Attempt {
    edits: Vec<Edit>,
    tables: Vec<LandingTable>,
    /// From the guards.
    warnings: Vec<String>,
    /// Beside those that were staged.
    moves: Vec<vatn_catalog::Move>,
    garbage: Vec<(ObjectId, Option<Vec<String>>)>,
    /// The manifests and metadata files that only this attempt refers to.
    files: NewFiles,
    /// Whether the user asked for files to be deleted, and so should hear if they must wait.
    asked_to_delete: bool,
}

impl Transaction {
    /// Commits and ends the transaction, and returns warnings. After an unknown outcome nothing is deleted.
    pub(crate) async fn commit(&mut self, operation: &str) -> Result<Vec<String>> {
        self.keep_statement();
        let landed = self.land(operation).await;
        let mut unrecorded = None;
        if matches!(landed, Ok(None)) && !self.riders.notes.is_empty() {
            unrecorded = Box::pin(self.tell_guards(operation)).await.err();
        }
        match &landed {
            Err(e) if e.kind() != ErrorKind::CommitUnknown => self.roll_back().await,
            _ => {
                let scratch = self.scratch_files.take();
                self.end();
                self.discard(scratch).await;
            }
        }
        let Some(attempt) = landed? else {
            return Ok(Vec::from_iter(
                unrecorded.map(|e| format!("the work is done, but not on record: {e}")),
            ));
        };
        let changed = attempt.edits.iter().filter_map(|edit| match edit {
            Edit::Create(object) | Edit::Update(object) => object.home.as_ref().map(|_| object.id),
            Edit::Drop(_) | Edit::Expect(_) => None,
        });
        let changed: Vec<_> = changed.collect();
        let drops = attempt.edits.iter().any(|edit| matches!(edit, Edit::Drop(_)));
        let is_awaited = drops || attempt.asked_to_delete && self.mandate.is_none();
        if !is_awaited && self.lake.hand_over_chores(&changed) {
            return Ok(attempt.warnings);
        }
        self.lake.write_pointers(&changed).await;
        let waiting = match (attempt.garbage.is_empty(), attempt.asked_to_delete) {
            (true, _) => Ok(false),
            (false, true) => self.lake.collect_garbage_patiently().await,
            (false, false) => self.lake.collect_garbage().await.map(|_| false),
        };
        let late = match waiting {
            Ok(false) => None,
            Ok(true) => Some(
                "work that is still running may need the files; they will be deleted after it ends"
                    .to_owned(),
            ),
            Err(e) => Some(format!("the commit is done, but its old files will be deleted later: {e}")),
        };
        Ok(attempt.warnings.into_iter().chain(late).collect())
    }

    async fn land(&mut self, operation: &str) -> Result<Option<Attempt>> {
        if Box::pin(self.land_remotely()).await? {
            return Ok(None);
        }
        let mut temporary = self.temporary.clone();
        for pending in self.pending.values().filter(|pending| is_temporary(&pending.object)) {
            let old = temporary.remove(&pending.object.id).and_then(|(_, table)| table);
            let table = match pending.start.clone() {
                Some(start) => Some(replay(start, &pending.steps, &self.kept_files).await?),
                None => old,
            };
            if !pending.dropped {
                temporary.insert(pending.object.id, (pending.object.clone(), table));
            }
        }
        let mut landed = None;
        // The positions of a temporary table would outlive it.
        self.riders.moves.retain(|(owner, _), _| !temporary.contains_key(owner));
        if self.pending.values().any(|pending| !is_temporary(&pending.object))
            || !self.riders.moves.is_empty()
            || !self.riders.records.is_empty()
        {
            landed = Some(self.race(operation).await?);
        }
        self.temporary = temporary;
        Ok(landed)
    }

    /// Tries until the commit lands, conflicts, or has lost races for longer than its tables allow.
    async fn race(&mut self, operation: &str) -> Result<Attempt> {
        let (lake, pin) = (self.lake.clone(), self.moment().await?.pin);
        let mut patience_ms = properties::COMMIT_TIMEOUT_MS.get(&properties::Properties::new())?;
        for table in self.pending.values().filter_map(|pending| pending.start.as_ref()) {
            patience_ms = patience_ms.min(properties::COMMIT_TIMEOUT_MS.get(&table.metadata.properties)?);
        }
        let (early, mut turns) = (self.early_turn.upgrade(), Vec::new());
        for base in self.pending.values().filter_map(|pending| pending.base.as_ref()) {
            if !is_temporary(base) && early.as_ref().is_none_or(|turn| turn.object != base.id) {
                turns.push(lake.take_turn(base.id).await);
            }
        }
        let grace_ms = self.mandate.as_ref().map(|mandate| mandate.grace_ms).filter(|grace| *grace > 0);
        let started = tokio::time::Instant::now();
        let mut round = 0;
        loop {
            let mut attempt = Attempt::default();
            let tried = async {
                self.prepare(&mut attempt).await?;
                let catalog = lake.create_catalog().await?;
                let (edits, tables) = (attempt.edits.clone(), std::mem::take(&mut attempt.tables));
                let landing = Box::pin(self.pass_guards(operation, edits, tables)).await?;
                attempt.warnings = landing.warnings;
                let commit = Commit {
                    id: landing.id,
                    principal: self.principal.clone(),
                    operation: operation.to_owned(),
                    now_ms: lake.ambient().now_ms(),
                    edits: landing.edits,
                    garbage: attempt.garbage.clone(),
                    garbage_due_ms: grace_ms.map_or(0, |grace| lake.ambient().now_ms().saturating_add(grace)),
                    pin: pin.as_ref().map(|pin| pin.id),
                    lease: self.lease.clone(),
                    moves: self.riders.moves.values().chain(&attempt.moves).cloned().collect(),
                    tallies: self.riders.tallies.clone(),
                    records: landing.records,
                };
                match send(catalog, &commit, lake.faults()).await {
                    Err(e) if e.kind() == ErrorKind::Conflict && is_stale(catalog, &commit.edits).await? => {
                        Ok(Some(e))
                    }
                    sent => sent.map(|()| None),
                }
            };
            let lost = match tried.await {
                Ok(None) => return Ok(attempt),
                Err(e) if e.kind() == ErrorKind::CommitUnknown => return Err(e),
                lost => lost,
            };
            self.discard(attempt.files.take()).await;
            if let Some(race) = lost?.filter(|_| started.elapsed().as_millis() as u64 > patience_ms) {
                return Err(race
                    .with_kind(ErrorKind::Limit)
                    .context(format!("the commit lost every race for {patience_ms} ms"))
                    .with_hint(format!(
                        "try again, or raise the table property {}",
                        properties::COMMIT_TIMEOUT_MS.name
                    )));
            }
            // One commit races for all that wait behind it, so it must not stand back for long.
            let is_awaited = turns.iter().any(Turn::is_awaited);
            tokio::time::sleep(lake.ambient().backoff(if is_awaited { round.min(1) } else { round })).await;
            round += 1;
        }
    }

    async fn prepare(&self, attempt: &mut Attempt) -> Result<()> {
        for pending in self.pending.values().filter(|pending| !is_temporary(&pending.object)) {
            self.prepare_object(pending, attempt).await?;
        }
        if self.validates_reads && self.unattended.is_none() {
            attempt.edits.extend(self.validate_other_tables().await?.into_iter().map(Edit::Expect));
        }
        let expected = self.expectations(&attempt.edits).await?;
        attempt.edits.extend(expected);
        Ok(())
    }

    /// The object as it is now.
    pub(super) async fn fresh(&self, base: &Object) -> Result<Object> {
        let fresh = self.lake.create_catalog().await?.object(CommitNumber::LATEST, base.id).await?;
        fresh.ok_or_else(|| {
            Error::conflict(format!("another commit dropped the {} {}", base.kind.as_str(), base.name))
        })
    }

    async fn prepare_object(&self, pending: &Pending, attempt: &mut Attempt) -> Result<()> {
        let (mut object, mut garbage) = (pending.object.clone(), pending.garbage.clone());
        attempt.asked_to_delete |= garbage.is_some()
            && !pending.rewritten
            && matches!(object.kind, vatn_catalog::Kind::Table | vatn_catalog::Kind::Volume);
        let mut start = pending.start.clone();
        if let Some(base) = &pending.base {
            let mut fresh = self.fresh(base).await?;
            if !pending.rewritten {
                fresh = self.lake.once_released(fresh).await?;
            }
            if fresh.version != base.version {
                object = rebased(base, object, &fresh)?;
                start = self.revalidate(pending, base, &fresh).await?;
            }
            // Only registering or adopting another metadata file moves a table's pointer by itself.
            let is_adopted = pending.adopted.is_some();
            let snapshot = |table: &Object| table.pointer.as_ref()?.snapshot_id;
            if snapshot(&pending.object) != snapshot(base) && !is_adopted {
                object.properties.insert(BREAK.to_owned(), Break::Replaced.mark(self.lake.ambient().uuid()));
            }
            if base.kind == vatn_catalog::Kind::Table
                && pending.object.pointer != base.pointer
                && start.is_none()
                && !is_adopted
            {
                let (before, after) =
                    (self.lake.load_table(&fresh).await.ok(), self.lake.load_table(&object).await?);
                attempt.tables.push(LandingTable {
                    object: object.clone(),
                    before,
                    after,
                    changes: Vec::new(),
                });
            }
        }
        if let Some(adopted) = &pending.adopted {
            let broken = adopted.broken();
            if let Some(broken) = broken {
                object.properties.insert(BREAK.to_owned(), broken.mark(self.lake.ambient().uuid()));
            }
            attempt.tables.push(adopted.landing(&object));
            attempt.moves.extend(self.follow_rows(object.id, broken).await?);
            garbage = adopted.expired().map(Some);
        }
        if let Some(start) = start.filter(|_| !pending.dropped) {
            let last_break = Break::mark_of(&object).to_owned();
            let before = object.pointer.as_ref().map(|_| start.clone());
            let (after, expired) = self.store_metadata(&mut object, start, pending, &attempt.files).await?;
            let changes = pending.steps.iter().filter_map(|step| match step {
                Step::Change(change) | Step::Rebasing(change, _) => Some(change.clone()),
                Step::Edit(_) => None,
            });
            attempt.tables.push(LandingTable {
                object: object.clone(),
                before,
                after,
                changes: changes.collect(),
            });
            let broken = Break::last_of(&object).filter(|_| Break::mark_of(&object) != last_break);
            attempt.moves.extend(self.follow_rows(object.id, broken).await?);
            if !expired.is_empty() {
                garbage
                    .get_or_insert(Some(Vec::new()))
                    .iter_mut()
                    .for_each(|files| files.extend(expired.clone()));
            }
        }
        let (id, owns_files) = (object.id, object.home.is_some());
        match (pending.base.is_some(), pending.dropped) {
            (false, true) => return Ok(()),
            (false, false) => attempt.edits.push(Edit::Create(object)),
            (true, false) => attempt.edits.push(Edit::Update(object)),
            (true, true) => attempt.edits.push(Edit::Drop(object)),
        }
        attempt.garbage.extend(garbage.filter(|_| owns_files).map(|files| (id, files)));
        Ok(())
    }

    /// Stores the table's next metadata file and points `object` at it. Returns the table, and old files to
    /// delete.
    async fn store_metadata(
        &self,
        object: &mut Object,
        start: Table,
        pending: &Pending,
        written: &NewFiles,
    ) -> Result<(Table, Vec<String>)> {
        let steps = pending.steps_after_validation();
        let (table, mut unwritten, broken) = stage(start.clone(), &steps, written).await?;
        if let Some(broken) = pending.replaced.then_some(Break::Replaced).or(broken) {
            object.properties.insert(BREAK.to_owned(), broken.mark(self.lake.ambient().uuid()));
        }
        let mut metadata = Arc::unwrap_or_clone(table.metadata);
        metadata.forget_steps_since(&start.metadata);
        let mut folder = start.paths.folder().clone();
        if object.home.is_some() {
            crate::protocol::follow_home(&mut metadata.location, &folder);
        } else if metadata.location != start.metadata.location {
            // A table without a home is wherever its metadata file is.
            folder = Location::parse(&metadata.location)?;
        }
        let (mut version, mut expired) = (0, Vec::new());
        if object.pointer.is_some() {
            let previous = self.lake.metadata_location(object)?;
            let digits = previous.file_name().trim_start_matches('v').split(['-', '.']).next();
            version = digits
                .and_then(|digits| digits.parse::<u32>().ok())
                .map_or(0, |version| u64::from(version) + 1);
            if !pending.rewritten {
                expired = metadata.succeed(previous.as_str(), &start.metadata)?;
            }
            let deletes = [&properties::DELETE_OLD_METADATA, &properties::GC_ENABLED]
                .map(|flag| flag.get(&metadata.properties));
            if deletes != [Ok(true), Ok(true)] {
                expired.clear();
            }
            if properties::GC_ENABLED.get(&metadata.properties) == Ok(true) {
                let own = start.metadata.statistics_files().filter(|path| path.ends_with(STATISTICS_SUFFIX));
                let gone = own.filter(|path| metadata.statistics_files().all(|kept| kept != *path));
                expired.extend(gone.map(str::to_owned));
            }
        }
        let id = vatn_table::new_file_id(&folder, self.lake.ambient());
        let file = folder.join(&format!("metadata/{version:05}-{id}.metadata.json"));
        unwritten.files.push((file.clone(), metadata.to_json()?.into()));
        store(self.lake.storage(), unwritten, written).await?;
        object.pointer = Some(Pointer {
            metadata_file: self.lake.stored_path(&file),
            snapshot_id: metadata.current_snapshot_id.map(|id| id.0),
            schema_id: metadata.current_schema_id.into(),
        });
        let metadata = Arc::new(metadata);
        self.lake.remember(file, (metadata.clone(), Arc::default()));
        let expired = expired.iter().filter_map(|path| start.path_inside(path)).collect();
        Ok((Table { metadata, ..start }, expired))
    }
}

/// The transaction's changes to an object's own fields, on top of someone else's.
fn rebased(base: &Object, mine: Object, fresh: &Object) -> Result<Object> {
    let same_entry =
        |a: &Object, b: &Object| (a.parent, &a.name, &a.properties) == (b.parent, &b.name, &b.properties);
    if mine.pointer != base.pointer || !same_entry(base, &mine) && !same_entry(base, fresh) {
        return Err(Error::conflict(format!(
            "another commit changed the {} {}",
            base.kind.as_str(),
            base.name
        )));
    }
    Ok(if same_entry(base, &mine) {
        fresh.clone()
    } else {
        Object { version: fresh.version, pointer: fresh.pointer.clone(), ..mine }
    })
}

/// Whether the commit lost only because an object moved on, so that a replay may win.
async fn is_stale(catalog: &Catalog, edits: &[Edit]) -> Result<bool> {
    for edit in edits {
        if let Edit::Update(object) | Edit::Drop(object) | Edit::Expect(object) = edit
            && catalog
                .object(CommitNumber::LATEST, object.id)
                .await?
                .is_some_and(|now| now.version != object.version)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sends the commit, and looks in the log if the answer leaves any doubt.
async fn send(catalog: &Catalog, commit: &Commit, faults: Option<&Faults>) -> Result<()> {
    let doubt = match Faults::around(faults, catalog.commit(commit)).await {
        Err(e) if matches!(e.kind(), ErrorKind::CommitUnknown | ErrorKind::Unavailable) => e,
        answered => return answered.map(drop),
    };
    match Faults::around(faults, catalog.find(commit.id)).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) => {
            Err(doubt.with_kind(ErrorKind::Unavailable).context("the commit failed, and changed nothing"))
        }
        Err(_) => Err(doubt
            .with_kind(ErrorKind::CommitUnknown)
            .context("it is not known whether the commit landed")
            .with_hint(format!("before running it again, look for the id {} in system.commits", commit.id))),
    }
}
