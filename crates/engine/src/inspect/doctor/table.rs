//! Whether every file that a table names is there, whole, and where other engines will look for it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Kind, Object};
use vatn_storage::Location;
use vatn_table::view::ViewMetadata;
use vatn_table::{ManifestFile, Snapshot, Table, TableIo};

use super::{Finding, Report, Status};
use crate::{Lake, counted};

const FILES_AT_ONCE: usize = 16;
const RESTORE: &str = "restore the file from a copy, or go back with system.rollback_to_snapshot";
const EXPIRE: &str = "only older snapshots need it: restore the file, or run system.expire_snapshots";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Unreadable,
    Missing,
    WrongSize,
    Outside,
    Moved,
}

/// How many files have each fault, and the first of them.
#[derive(Default)]
struct Tally(BTreeMap<(Fault, Status), (u64, Error)>);

impl Tally {
    fn add(&mut self, fault: Fault, status: Status, example: impl FnOnce() -> Error) {
        self.0.entry((fault, status)).or_insert_with(|| (0, example())).0 += 1;
    }

    fn failure(&mut self, status: Status, error: Error) {
        let fault = if error.kind() == ErrorKind::NotFound { Fault::Missing } else { Fault::Unreadable };
        self.add(fault, status, || error);
    }

    fn report(self, report: &mut Report) {
        for ((fault, status), (count, example)) in self.0 {
            let mend = if status == Status::Error { RESTORE } else { EXPIRE };
            let (what, hint) = match fault {
                Fault::Unreadable => ("unreadable", mend),
                Fault::Missing => ("missing", mend),
                Fault::WrongSize => ("of the wrong size", mend),
                Fault::Outside => (
                    "outside the table's location",
                    "keys scoped to the table do not reach them: system.rewrite_data_files with rewrite-all copies them in",
                ),
                Fault::Moved => (
                    "named by a former location",
                    "vatn finds them, and other engines do not: run system.rewrite_table_path",
                ),
            };
            report.fault(status, &example.context(format!("{} {what}", counted(count, "file"))), hint);
        }
    }
}

/// A file that the table names, with its size if that is recorded, and how much its loss would matter.
struct Named {
    stored: String,
    bytes: Option<i64>,
    status: Status,
}

/// The table as the store has it now. A cache would answer for files that have since been lost.
async fn read_afresh(lake: &Lake, object: &Object, file: &Location) -> Result<Table> {
    let io = TableIo::new(lake.io_of(file).storage, lake.ambient().clone());
    let metadata = Arc::new(io.read_metadata(file).await?);
    let paths = lake.paths_of(object, file, &metadata)?;
    Ok(Table { metadata, paths: Arc::new(paths), io })
}

struct Walk {
    table: Table,
    tally: Tally,
    seen: HashSet<String>,
    files: Vec<Named>,
}

impl Walk {
    async fn snapshots(&mut self, snapshots: Vec<Arc<Snapshot>>, status: Status) {
        let table = self.table.clone();
        let list = move |snapshot: Arc<Snapshot>| {
            let table = table.clone();
            async move { table.manifests(&snapshot).await }
        };
        let mut lists = futures::stream::iter(snapshots).map(list).buffered(FILES_AT_ONCE).boxed();
        let mut manifests = Vec::new();
        while let Some(list) = lists.next().await {
            match list {
                Ok(list) => {
                    manifests.extend(list.iter().filter(|one| self.seen.insert(one.path.clone())).cloned())
                }
                Err(error) => self.tally.failure(status, error),
            }
        }
        let table = self.table.clone();
        let read = move |manifest: ManifestFile| {
            let table = table.clone();
            async move { (table.entries(&manifest).await, manifest.path) }
        };
        let mut opened = futures::stream::iter(manifests).map(read).buffered(FILES_AT_ONCE).boxed();
        while let Some((entries, path)) = opened.next().await {
            let entries = match entries {
                Ok(entries) => entries,
                Err(error) => {
                    self.tally.failure(status, error);
                    continue;
                }
            };
            self.files.push(Named { stored: path, bytes: None, status });
            for entry in entries.iter().filter(|entry| entry.is_live()) {
                if self.seen.insert(entry.file.path.clone()) {
                    self.files.push(Named {
                        stored: entry.file.path.clone(),
                        bytes: Some(entry.file.bytes),
                        status,
                    });
                }
            }
        }
    }

    async fn look_for_files(&mut self) {
        let (folder, storage) = (self.table.paths.folder().clone(), self.table.io.storage.clone());
        // One listing answers for most files. Any that it lacks, even if it fails, is asked for by name.
        let listed = self.table.paths.list(&storage).await.unwrap_or_default();
        let sizes: HashMap<_, _> = listed.into_iter().map(|file| (file.location, file.size)).collect();
        let mut located = Vec::new();
        for file in std::mem::take(&mut self.files) {
            let location = match self.table.locate(&file.stored) {
                Ok(location) => location,
                Err(error) => {
                    self.tally.failure(file.status, error);
                    continue;
                }
            };
            let is_as_named = |named: Location| named == location;
            if file.status == Status::Error && self.table.paths.inside(&location).is_none() {
                self.tally.add(Fault::Outside, Status::Warning, || {
                    Error::invalid(format!("{location} is not in {folder}"))
                });
            } else if file.status == Status::Error && !Location::parse(&file.stored).is_ok_and(is_as_named) {
                self.tally.add(Fault::Moved, Status::Warning, || {
                    Error::invalid(format!("{} is now {location}", file.stored))
                });
            }
            located.push((sizes.get(&location).copied(), location, file));
        }
        let measure = move |(size, location, file): (Option<u64>, Location, Named)| {
            let storage = storage.clone();
            async move {
                let size = match size {
                    Some(size) => Ok(size),
                    None => storage.head(&location).await.map(|found| found.size),
                };
                (size, location, file)
            }
        };
        let mut measured = futures::stream::iter(located).map(measure).buffered(FILES_AT_ONCE).boxed();
        while let Some((size, location, file)) = measured.next().await {
            match (size, file.bytes) {
                (Err(error), _) => self.tally.failure(file.status, error),
                (Ok(size), Some(recorded)) if size as i64 != recorded => {
                    let example = || Error::corrupt(format!("{location} has {size} bytes, not {recorded}"));
                    self.tally.add(Fault::WrongSize, file.status, example);
                }
                (Ok(_), _) => {}
            }
        }
    }
}

/// Reports the table's faults, and returns what to say if it has none.
async fn check(lake: &Lake, object: &Object, silent: &[Location], report: &mut Report) -> Result<String> {
    let file = lake.metadata_location(object)?;
    if let Some(place) = silent.iter().find(|place| file.is_within(place)) {
        let detail = format!("not examined, because {place} does not answer");
        report.add(Status::Warning, detail, Some("mend the store first"));
        return Ok(String::new());
    }
    if object.kind == Kind::View {
        ViewMetadata::parse(&lake.storage().read(&file).await?)?.definition()?;
        return Ok("its definition can be read".to_owned());
    }
    let table = read_afresh(lake, object, &file).await?;
    if crate::external::is_external(object) {
        return Ok("its definition can be read; an external table's files are not examined".to_owned());
    }
    let metadata = table.metadata.clone();
    let heads: HashSet<_> = metadata.refs.values().map(|reference| reference.snapshot_id).collect();
    let (current, older) =
        metadata.snapshots.iter().cloned().partition(|snapshot| heads.contains(&snapshot.snapshot_id));
    let mut walk = Walk { table, tally: Tally::default(), seen: HashSet::new(), files: Vec::new() };
    walk.snapshots(current, Status::Error).await;
    walk.snapshots(older, Status::Warning).await;
    let files = walk.files.iter().filter(|file| file.bytes.is_some()).count();
    walk.look_for_files().await;
    walk.tally.report(report);
    Ok(format!(
        "{} in {}",
        counted(files as u64, "file"),
        counted(metadata.snapshots.len() as u64, "snapshot")
    ))
}

/// Whatever goes wrong is a finding, so that one table cannot hide the others.
pub(super) fn examine(
    lake: Lake,
    name: String,
    object: Object,
    silent: Vec<Location>,
) -> BoxFuture<'static, Vec<Finding>> {
    Box::pin(async move {
        let mut report = Report::on(object.kind.as_str(), name);
        match check(&lake, &object, &silent, &mut report).await {
            Ok(healthy) => report.or(healthy),
            Err(error) => {
                let hint =
                    "restore the file from a copy, or drop the name and register an earlier metadata file";
                report.fault(Status::Error, &error.context("its metadata is unreadable"), hint);
                report.findings
            }
        }
    })
}
