//! `tier_partitions`: copying old files to a tier, byte for byte, and committing the copies in their place.
//!
//! A copy keeps its file's sequence number and first row id, so equality deletes and row lineage hold as they did.
//! Position deletes name their file, and are written anew. The old files go when their snapshots expire.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::{Arguments, TableEditor};
use vatn_engine::{Outcome, Session};
use vatn_storage::{Location, Storage};
use vatn_table::lifecycle::MOVED_TO;
use vatn_table::properties::GC_ENABLED;
use vatn_table::write::{DeleteWriter, NewFiles};
use vatn_table::{Change, Check, DataFile, Operation, Removal, ScanTask, Table};

use super::by_partition;
use super::rule::Tiering;

const COPIES_IN_FLIGHT: usize = 4;
/// A commit moves at most this much, so that a failure loses little work.
const COMMIT_BYTES: i64 = 8 << 30;
const COMMIT_FILES: usize = 2_000;
/// How often a commit is tried, and after how many tries this process's other writers wait for it.
const TRIES: u32 = 50;
const TRIES_WITHOUT_TURN: u32 = 2;

/// Files that no commit refers to. They are deleted when this is dropped, and else are orphans.
struct Uncommitted(Storage, NewFiles);

impl Uncommitted {
    fn of(table: &Table) -> Self {
        Self(table.io.storage.clone(), NewFiles::default())
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        let (storage, files) = (self.0.clone(), self.1.take());
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !files.is_empty()) {
            runtime.spawn(async move { storage.delete_all(files).await });
        }
    }
}

/// Where each file's copy is, by the file's stored path.
type Copies = HashMap<String, Location>;

async fn copy(table: &Table, rule: &Tiering, files: &[ScanTask], written: &NewFiles) -> Result<Copies> {
    let (storage, mut work) = (&table.io.storage.clone().in_class(rule.class), Vec::new());
    for task in files {
        let (file, from) = (&task.entry.file, &task.location);
        let name =
            format!("{}{}.{}", table.partition_path(file)?, table.new_file_id(), file.format.to_lowercase());
        let to = rule.folder.join(&name);
        let one = async move {
            written.record(to.clone());
            match storage.copy(from, &to).await? {
                bytes if bytes as i64 == file.bytes => Ok((file.path.clone(), to)),
                bytes => Err(Error::corrupt(format!(
                    "{from} has {bytes} bytes, where {} were recorded",
                    file.bytes
                ))),
            }
        };
        work.push(one.boxed());
    }
    futures::stream::iter(work).buffer_unordered(COPIES_IN_FLIGHT).boxed().try_collect().await
}

/// The change that puts their copies in the place of `files`, with the deletes that those have now.
async fn swap(
    session: &mut Session,
    editor: &TableEditor,
    files: &[ScanTask],
    copies: &Copies,
    written: &NewFiles,
) -> Result<Change> {
    let (table, reader) = (editor.table(), editor.delete_reader(session));
    let (mut change, mut positions) = (Change::new(table, editor.branch(), Operation::Replace), Vec::new());
    for ScanTask { entry, deletes, .. } in files {
        let path = copies[&entry.file.path].as_str().to_owned();
        change.kept_sequence_numbers.insert(path.clone(), entry.sequence_number);
        change.added.push(DataFile { path, ..entry.file.clone() });
        positions.push(reader.positions(&entry.file.path, deletes).await?);
    }
    let deletes: Vec<_> = change.added.iter().zip(positions).collect();
    let deletes = DeleteWriter::new(table, written.clone())?.write(deletes).await?;
    change.added.extend(deletes);
    change.removed = Removal::Files(files.iter().map(|task| task.entry.file.key()).collect());
    change.checks = vec![Check::SamePositions(files.iter().map(|task| task.entry.clone()).collect())];
    Ok(change)
}

/// Moves some files in one commit, and gives those that were still there to be moved.
async fn land(
    session: &mut Session,
    editor: &mut TableEditor,
    rule: &Tiering,
    files: &[ScanTask],
) -> Result<Vec<ScanTask>> {
    let written = Uncommitted::of(editor.table());
    let copies = copy(editor.table(), rule, files, &written.1).await?;
    for tries in 0..TRIES {
        let turn = if tries >= TRIES_WITHOUT_TURN { Some(editor.take_turn(session).await?) } else { None };
        editor.catch_up(session).await?;
        let mut present = editor.files().await?;
        present.retain(|task| copies.contains_key(&task.entry.file.path));
        if present.is_empty() {
            return Ok(present);
        }
        let deletes = Uncommitted::of(editor.table());
        let mut change = swap(session, editor, &present, &copies, &deletes.1).await?;
        change.summary.insert(MOVED_TO.to_owned(), rule.tier.to_string());
        editor.change(session, change);
        // From here the files may be the table's, until the commit is known to have failed.
        let released = [&written, &deletes].map(|owner| (owner, owner.1.take()));
        let committed = editor.commit(session).await;
        if committed.as_ref().is_err_and(|e| e.kind() != ErrorKind::CommitUnknown) {
            for (owner, files) in released {
                files.into_iter().for_each(|file| owner.1.record(file));
            }
        }
        match committed {
            Ok(()) => {
                let mut unused = copies;
                present.iter().for_each(|task| drop(unused.remove(&task.entry.file.path)));
                unused.into_values().for_each(|copy| written.1.record(copy));
                return Ok(present);
            }
            Err(e) if e.kind() == ErrorKind::Conflict => drop(turn),
            Err(e) => return Err(e),
        }
        tokio::time::sleep(session.lake().ambient().backoff(tries.min(3))).await;
    }
    Err(Error::limit("other commits kept changing the files that were being moved")
        .with_hint("run it again when fewer old rows are being changed"))
}

async fn tier(
    session: &mut Session,
    editor: &mut TableEditor,
    is_dry: bool,
    most_bytes: i64,
) -> Result<Outcome> {
    let table = editor.table().clone();
    let rule = Tiering::of(editor.object(), &table)?.ok_or_else(|| {
        Error::invalid("it has no tiering rule")
            .with_hint(format!("ALTER TABLE {} SET TIERING AFTER '90 days' LOCATION '…'", editor.name()))
    })?;
    let shared = (!GC_ENABLED.get(&table.metadata.properties)?)
        .then(|| format!("its property {} is false", GC_ENABLED.name));
    if let Some(why) = editor.why_not_owned(session).await?.or(shared) {
        return Err(
            Error::denied("its old files could never be deleted, so they would be stored twice").because(why)
        );
    }
    let due = rule.select(&table, &editor.files().await?, session.lake().ambient().now_ms())?;
    if let Some(warning) = due.warning() {
        session.warn(warning);
    }
    let (mut batches, mut total, mut held) = (Vec::<Vec<ScanTask>>::new(), 0, 0);
    for task in due.files {
        let bytes = task.entry.file.bytes;
        total += bytes;
        match batches.last_mut() {
            Some(_) if total > most_bytes => break,
            Some(batch) if held < COMMIT_BYTES && batch.len() < COMMIT_FILES => {
                batch.push(task);
                held += bytes;
            }
            _ => {
                batches.push(vec![task]);
                held = bytes;
            }
        }
    }
    let mut moved = Vec::new();
    for batch in batches {
        moved.extend(if is_dry { batch } else { land(session, editor, &rule, &batch).boxed().await? });
    }
    by_partition(editor.table(), &moved)
}

pub(super) async fn tier_partitions(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction("tier_partitions")?;
    let (is_dry, most_bytes) = (arguments.flag("dry_run")? == Some(true), arguments.long("max_bytes")?);
    if most_bytes.is_some_and(|bytes| bytes < 1) {
        return Err(Error::invalid("max_bytes must be 1 or more"));
    }
    let mut editor = TableEditor::of(session, &arguments).await?;
    let moved = tier(session, &mut editor, is_dry, most_bytes.unwrap_or(i64::MAX)).boxed().await;
    moved.map_err(|e| e.context(format!("cannot tier {}", editor.name())))
}
