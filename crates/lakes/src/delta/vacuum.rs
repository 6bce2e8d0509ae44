//! `VACUUM`: deleting the files in a table's folder that no version within the retention needs.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use serde_json::json;
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_engine::extend::Columns;
use vatn_engine::external::Vacuum;
use vatn_storage::{FileInfo, Location};

use super::actions::{Remove, Vector};
use super::commit::{self, Entry};
use super::conflicts::Claims;
use super::log::Log;
use super::paths::{self, CHANGES, LOG};
use super::snapshot::RETENTION;
use super::table::DeltaTable;
use super::{features, vectors};

const HOUR_MS: i64 = 3_600_000;
/// A younger file that the log does not know may be one that a running writer will commit.
const UNKNOWN_FILES_MS: i64 = 24 * HOUR_MS;
/// How far this machine's clock is believed to run ahead of the store's.
const SKEW_MS: i64 = 300_000;

/// What the log says of files.
#[derive(Default)]
struct Known {
    needed: HashSet<Location>,
    /// Removed before the retention began, unless they are needed too.
    expired: HashSet<Location>,
}

fn files_of(root: &Location, path: &str, vector: Option<&Vector>) -> Result<Vec<Location>> {
    let mut files = vec![paths::resolve(root, path)?];
    if let Some(vector) = vector {
        files.extend(vectors::file_of(root, vector)?);
    }
    Ok(files)
}

impl Known {
    fn note(&mut self, root: &Location, remove: &Remove, since_ms: i64) -> Result<()> {
        let files = files_of(root, &remove.path, remove.deletion_vector.as_ref());
        match remove.deletion_timestamp {
            Some(time) if time > since_ms => self.needed.extend(files?),
            Some(_) => self.expired.extend(files.unwrap_or_default()),
            None => {}
        }
        Ok(())
    }

    /// The retention begins at `since_ms`. Every removal after `horizon_ms`, which is no later, is looked at.
    async fn read(log: &Log, now_ms: i64, since_ms: i64, horizon_ms: i64) -> Result<Self> {
        let (snapshot, root, mut known) = (log.latest().await?, &log.root, Self::default());
        features::check_writer(&snapshot)?;
        for add in snapshot.files.values() {
            known.needed.extend(files_of(root, &add.path, add.deletion_vector.as_ref())?);
        }
        for remove in snapshot.tombstones.values() {
            known.note(root, remove, since_ms)?;
        }
        // A checkpoint forgets the files that were removed before the table's own retention began.
        if horizon_ms < now_ms.saturating_sub(snapshot.metadata.retention_ms()?) {
            let listing = log.list().await?;
            let first = listing.commits.iter().find(|(_, file)| file.modified_ms > horizon_ms);
            let mut commits = log.commits(first.map_or(i64::MAX, |(version, _)| *version)..=snapshot.version);
            while let Some((_, actions)) = commits.try_next().await? {
                for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
                    known.note(root, remove, since_ms)?;
                }
            }
        }
        Ok(known)
    }
}

/// The folder of the table that a file defines, if it is in another Delta log, a Hudi timeline or Iceberg's metadata.
/// It is empty for the table's own folder, and otherwise ends in a slash.
fn other_table(inside: &str) -> Option<&str> {
    let mut start = 0;
    for part in inside.split('/') {
        let is_iceberg = part == "metadata" && inside.contains(".metadata.json");
        if is_iceberg || part == ".hoodie" || part == LOG && start > 0 {
            return Some(&inside[..start]);
        }
        start += part.len() + 1;
    }
    None
}

fn is_hidden(inside: &str) -> bool {
    inside.split('/').any(|part| part.starts_with(['.', '_']) && part != CHANGES && !part.contains('='))
}

/// Whether a file is named and placed as Delta's writers do it: with a UUID, in the folder of a partition or of a
/// random prefix. An export or a backup that someone has put beside them is not.
fn looks_own(inside: &str) -> bool {
    let (folders, name) = inside.rsplit_once('/').unwrap_or(("", inside));
    let is_usual =
        |folder: &str| folder.len() <= 2 || folder.contains('=') || ["data", CHANGES].contains(&folder);
    (name.ends_with(".parquet") || name.starts_with("deletion_vector_") && name.ends_with(".bin"))
        && name.as_bytes().windows(36).any(|part| Uuid::try_parse_ascii(part).is_ok())
        && folders.split('/').all(is_usual)
}

fn unneeded(root: &Location, stored: &[FileInfo], known: &Known, unknown_since_ms: i64) -> Vec<FileInfo> {
    let others: HashSet<_> =
        stored.iter().filter_map(|file| other_table(file.location.relative_to(root)?)).collect();
    let listed: HashSet<_> = stored.iter().map(|file| &file.location).collect();
    // The log may reach a file by a link, by another name of its store, or in another spelling.
    let elsewhere: HashSet<_> =
        known.needed.iter().filter(|file| !listed.contains(*file)).map(Location::file_name).collect();
    let may_go = |file: &&FileInfo| {
        let (location, name) = (&file.location, file.location.file_name());
        let Some(inside) = location.relative_to(root) else { return false };
        let is_nested = inside.match_indices('/').any(|(at, _)| others.contains(&inside[..=at]));
        if known.needed.contains(location) || elsewhere.contains(name) || is_hidden(inside) || is_nested {
            return false;
        }
        known.expired.contains(location)
            || looks_own(inside) && !others.contains("") && file.modified_ms < unknown_since_ms
    };
    stored.iter().filter(may_go).cloned().collect()
}

async fn find(log: &Log, stored: &[FileInfo], now_ms: i64, retain_ms: i64) -> Result<Vec<FileInfo>> {
    let horizon_ms = now_ms.saturating_sub(retain_ms.max(UNKNOWN_FILES_MS));
    let known = Known::read(log, now_ms, now_ms.saturating_sub(retain_ms), horizon_ms).await?;
    Ok(unneeded(&log.root, stored, &known, horizon_ms))
}

/// The files that it has deleted, or would.
pub(super) async fn run(table: &DeltaTable, vacuum: Vacuum) -> Result<RecordBatch> {
    let (log, storage, least_ms) =
        (&table.log, &table.log.io.storage, table.snapshot.metadata.retention_ms()?);
    let retain_ms = vacuum.retain_ms.unwrap_or(least_ms);
    if retain_ms < least_ms {
        return Err(Error::invalid(format!(
            "the table keeps removed files for {} hours",
            least_ms as f64 / HOUR_MS as f64
        ))
        .because("with less, running queries and time travel could lose their files")
        .with_hint(format!("leave out RETAIN, or lower {RETENTION} with ALTER TABLE … SET TBLPROPERTIES")));
    }
    // The log is read after the folder, so it knows every committed file in this list.
    let (stored, now_ms) = (storage.list(&log.root).await?, log.io.ambient.now_ms());
    let mut files = find(log, &stored, now_ms, retain_ms).await?;
    if !vacuum.dry_run && !files.is_empty() {
        let info = commit::info(log, "VACUUM", json!({"retentionMillis": retain_ms.to_string()}));
        let version = commit::publish(table, Entry::remark(info), &Claims::default()).await?;
        // Its file tells the store's time, so a clock that runs fast deletes nothing early.
        let stores_ms = storage.head(&paths::commit_file(&log.root, version)).await?.modified_ms;
        files = find(log, &stored, now_ms.min(stores_ms.saturating_add(SKEW_MS)), retain_ms).await?;
        let locations: Vec<_> = files.iter().map(|file| file.location.clone()).collect();
        storage.delete_all(locations).await?;
    }
    Columns::of(&files)
        .text("path", |file| Some(file.location.as_str()))
        .long("size_in_bytes", |file| Some(file.size as i64))
        .finish()
}
