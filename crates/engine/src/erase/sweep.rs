//! Deleting, without the usual delays, every file in some tables' folders that they do not need.

use std::collections::HashSet;
use std::time::Duration;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Catalog, CommitNumber, Garbage, ObjectId, Reader};
use vatn_storage::Location;
use vatn_table::PathMap;

use crate::extend::{CommitGuard, Landing};
use crate::lake::CLOCK_SLACK_MS;
use crate::procedure::SIGNPOSTS;
use crate::session::Session;
use crate::syntax::Running;

/// How long it waits for statements that were running already.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(10);
/// The property that says when a table last lost orphans that another engine may have been about to commit.
const SWEPT: &str = "vatn.swept-ms";
/// Other engines' files count as orphans after three days in any case.
const WATCHED_MS: i64 = 3 * 86_400_000;

#[derive(Debug, Default)]
pub struct Swept {
    pub orphans: u64,
    /// Files that no snapshot has, but that a running statement may be about to commit.
    pub spared: u64,
    /// Files that are deleted once running statements have ended.
    pub waiting: u64,
    /// Why they could not all be deleted.
    pub error: Option<Error>,
}

/// Waits for the statements that are running now, and gives those that outlast its patience.
async fn outlasting(session: &mut Session, catalog: &Catalog, patience: Duration) -> Result<Vec<Reader>> {
    session.transaction.roll_back().await;
    let (ambient, started) = (session.lake.ambient(), tokio::time::Instant::now());
    let mut waited = catalog.readers(ambient.now_ms()).await?;
    while !waited.is_empty() && started.elapsed() < patience {
        tokio::time::sleep(PAUSE.max(started.elapsed() / 8)).await;
        let running = catalog.readers(ambient.now_ms()).await?;
        waited.retain(|reader| running.contains(reader));
    }
    Ok(waited)
}

impl Session {
    /// Gives up the listed files that the table does not reach, and says how many it gave up and spared.
    async fn give_up_orphans(
        &mut self,
        id: ObjectId,
        paths: &PathMap,
        listed: &[(Location, i64)],
        settled_ms: i64,
    ) -> Result<(u64, u64)> {
        let Some((catalog, at)) = self.transaction.catalog().await? else { return Ok((0, 0)) };
        let Some(object) = catalog.object(at, id).await? else { return Ok((0, 0)) };
        let (table, now) = (self.transaction.table(&object).await?, self.lake.ambient().now_ms());
        let (reach, current) = (table.reach().await?, self.lake.metadata_location(&object)?);
        let garbage = catalog.garbage(now).await?.into_iter().filter(|garbage| garbage.object == id);
        let mut known: HashSet<_> = garbage.flat_map(|garbage| garbage.files).flatten().collect();
        known.extend(
            SIGNPOSTS.map(str::to_owned).into_iter().chain([format!("metadata/{}", current.file_name())]),
        );
        let is_drafted = !catalog.positions_named(&crate::intake::Draft::key_of(id)).await?.is_empty();
        let (mut orphans, mut spared) = (Vec::new(), 0);
        for (location, modified_ms) in listed.iter().filter(|(location, _)| *location != current) {
            match paths.inside(location).filter(|path| !known.contains(*path) && !reach.may_hold(path)) {
                Some(path) if *modified_ms < settled_ms && !is_drafted => orphans.push(path.to_owned()),
                // Earlier metadata files, which commits have given up and deleted meanwhile.
                Some(path) if path.ends_with(".metadata.json") => {}
                Some(_) => spared += 1,
                None => {}
            }
        }
        let count = orphans.len() as u64;
        if count > 0 {
            self.transaction
                .update(&object, |object| drop(object.properties.insert(SWEPT.to_owned(), now.to_string())));
            self.transaction.give_up(&object, orphans);
        }
        self.transaction.commit("ERASE").await.map(|_| (count, spared))
    }

    /// Sweeps tables whose files vatn may delete. Also gives the statements that it has waited for in vain.
    pub fn sweep<'a>(&'a mut self, tables: &'a [ObjectId]) -> Running<'a, (Vec<Swept>, Vec<Reader>)> {
        Box::pin(async move {
            let lake = self.lake.clone();
            let (catalog, mut folders) = (lake.create_catalog().await?, Vec::new());
            // As for any orphans: files, then pins, then metadata.
            for id in tables {
                let table = catalog.object(CommitNumber::LATEST, *id).await?;
                let paths = table.map(|table| lake.own_paths(&table)).transpose()?.flatten();
                let paths = paths.ok_or_else(|| Error::not_found("a table was dropped meanwhile"))?;
                let listed = paths.list(lake.storage()).await?.into_iter();
                folders.push((
                    *id,
                    Vec::from_iter(listed.map(|file| (file.location, file.modified_ms))),
                    paths,
                ));
            }
            let mut readers = outlasting(self, catalog, PATIENCE).await?;
            let settled_ms =
                readers.iter().map(|reader| reader.started_ms - CLOCK_SLACK_MS).min().unwrap_or(i64::MAX);
            let mut swept = Vec::new();
            for (id, listed, paths) in &folders {
                let mut attempt = 0;
                let (orphans, spared) = loop {
                    match Box::pin(self.give_up_orphans(*id, paths, listed, settled_ms)).await {
                        Err(e) if e.kind() == ErrorKind::Conflict && attempt < super::ROUNDS => attempt += 1,
                        given => break given?,
                    }
                };
                swept.push(Swept { orphans, spared, ..Swept::default() });
            }
            if readers.is_empty() && swept.iter().any(|swept| swept.orphans > 0) {
                readers = outlasting(self, catalog, PATIENCE).await?;
            }
            let garbage = catalog.garbage(lake.ambient().now_ms()).await?;
            for ((id, _, paths), swept) in folders.iter().zip(&mut swept) {
                for garbage in garbage.iter().filter(|garbage| garbage.object == *id) {
                    // What was given up after the wait began has been read from the new history.
                    if garbage.pinned {
                        swept.waiting +=
                            garbage.files.iter().flatten().filter(|_| !readers.is_empty()).count() as u64;
                    } else if let Err(error) =
                        lake.delete_garbage(&Garbage { delayed: false, ..garbage.clone() }).await
                    {
                        swept.error = Some(error);
                    }
                }
                // A partition's folder is named after its value.
                let tiers = (0..paths.tiers().len()).map(vatn_table::lifecycle::tier_folder);
                for inside in tiers.chain(["data".to_owned()]) {
                    lake.storage().remove_empty_folders(&paths.place(&format!("{inside}/"))).await;
                }
            }
            lake.clear_caches();
            Ok((swept, readers))
        })
    }
}

/// Refuses another engine's commit of files that a sweep has taken for orphans. Such engines hold no pins.
#[derive(Debug)]
pub struct SweptFiles;

impl CommitGuard for SweptFiles {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            let now = landing.lake.ambient().now_ms();
            for table in landing.tables.iter().filter(|table| table.changes.is_empty()) {
                let swept_ms = table.object.properties.get(SWEPT).and_then(|time| time.parse::<i64>().ok());
                let Some(before) =
                    table.before.as_ref().filter(|_| swept_ms.is_some_and(|swept| now - swept < WATCHED_MS))
                else {
                    continue;
                };
                let after = &table.after;
                let known: HashSet<_> =
                    before.metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
                let checked = async {
                    for snapshot in
                        after.metadata.snapshots.iter().filter(|new| !known.contains(&new.snapshot_id))
                    {
                        for entry in after.changes_in(snapshot).await?.iter().filter(|entry| entry.is_live())
                        {
                            after.io.storage.head(&after.locate(&entry.file.path)?).await?;
                        }
                    }
                    Ok(())
                };
                checked.await.map_err(|e: Error| match e.kind() {
                    ErrorKind::NotFound => e
                        .with_kind(ErrorKind::Invalid)
                        .context(format!(
                            "ERASE has deleted files of {} that were not yet committed",
                            table.object.name
                        ))
                        .with_hint("run the write again"),
                    _ => e,
                })?;
            }
            Ok(())
        })
    }
}
