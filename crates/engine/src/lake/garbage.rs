//! The one deleter of committed files.

use std::time::Duration;

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Garbage, Kind, ObjectId};
use vatn_storage::Location;
use vatn_table::{PathMap, STATISTICS_SUFFIX, properties};

use super::Lake;

/// How far the store's clock may be from ours.
pub(crate) const CLOCK_SLACK_MS: i64 = 60_000;

impl Lake {
    /// Deletes what commits have given up and no pin needs. Tells whether anything must still wait for one.
    ///
    /// It can reach only files inside a folder that vatn made for the object.
    pub(crate) async fn collect_garbage(&self) -> Result<bool> {
        let Some(catalog) = self.catalog().await? else {
            return Ok(false);
        };
        let (free, waiting) = catalog.free_garbage(self.ambient().now_ms()).await?;
        // Maintenance collects the rest, and reports what goes wrong with it.
        let mut ended = Ok(waiting);
        for garbage in free.iter().filter(|garbage| !garbage.delayed) {
            // One storage that fails must not hold up the others.
            let deleted = self.delete_garbage(garbage).await;
            ended = ended.and_then(|waiting| deleted.map(|()| waiting));
        }
        ended
    }

    /// Deletes one commit's garbage, which the catalog has said is free.
    pub async fn delete_garbage(&self, garbage: &Garbage) -> Result<()> {
        self.check_ownership().await?;
        self.expire_storages();
        // Most is what each commit leaves, which is in no tier.
        let paths = match garbage
            .files
            .as_ref()
            .filter(|files| files.iter().all(|file| file.starts_with("metadata/")))
        {
            Some(_) => PathMap::Home(self.locate(&garbage.home)?),
            None => Box::pin(self.paths_of_garbage(garbage)).await?,
        };
        let home = paths.folder();
        if garbage.delayed {
            self.check_clocks(home).await?;
        }
        let mut files: Vec<_> = match &garbage.files {
            Some(files) => {
                let unneeded = Box::pin(self.still_unneeded(garbage.object, home, files)).await?;
                unneeded.into_iter().map(|file| paths.place(file)).collect()
            }
            None => {
                drop(self.0.chores.folders.lock().await);
                paths.list(self.storage()).await?.into_iter().map(|file| file.location).collect()
            }
        };
        files.retain(|file| paths.inside(file).is_some());
        self.storage().delete_all(files).await?;
        for folder in paths.folders().iter().filter(|_| garbage.files.is_none()) {
            self.storage().remove_empty_folders(folder).await;
        }
        self.create_catalog().await?.forget_garbage(garbage).await
    }

    /// Those of `files` that the table has not taken back while they waited, as another engine can make it do.
    async fn still_unneeded<'a>(
        &self,
        id: ObjectId,
        home: &Location,
        files: &'a [String],
    ) -> Result<Vec<&'a String>> {
        let mut files: Vec<_> = files.iter().collect();
        let latest = self.create_catalog().await?.object(CommitNumber::LATEST, id).await?;
        let Some(object) = latest.filter(|object| object.kind == Kind::Table) else { return Ok(files) };
        let current = self.metadata_location(&object)?;
        files.retain(|file| home.join(file) != current);
        // Commits give up old metadata and statistics files, which are not worth reading every manifest for.
        if files.iter().all(|file| file.ends_with(".metadata.json")) {
            return Ok(files);
        }
        let table = self.load_table(&object).await?;
        if !properties::GC_ENABLED.get(&table.metadata.properties)? {
            files.clear();
        } else if files
            .iter()
            .all(|file| file.ends_with(".metadata.json") || file.ends_with(STATISTICS_SUFFIX))
        {
            let reach = table.reach_of_metadata();
            files.retain(|file| !reach.may_hold(file));
        } else {
            let reach = table.reach().await?;
            files.retain(|file| !reach.may_hold(file));
        }
        Ok(files)
    }

    /// Like [`collect_garbage`](Self::collect_garbage), but gives short queries a moment to end.
    pub(crate) async fn collect_garbage_patiently(&self) -> Result<bool> {
        for pause_ms in [2, 10, 50, 200] {
            if !self.collect_garbage().await? {
                return Ok(false);
            }
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        }
        self.collect_garbage().await
    }

    /// Whatever is deleted for its age trusts this machine's clock, so the store's and the catalog
    /// database's must agree with it.
    pub async fn check_clocks(&self, home: &Location) -> Result<()> {
        let (storage, ambient) = (self.storage(), self.ambient());
        let (probe, before) = (home.join(&format!("metadata/{}.clock", ambient.uuid())), ambient.now_ms());
        storage.write_hint(&probe, bytes::Bytes::new()).await?;
        let written = storage.head(&probe).await;
        storage.delete(&probe).await?;
        let (catalogs, after) = (self.create_catalog().await?.clock_ms().await?, ambient.now_ms());
        for (whose, time) in [("store", Some(written?.modified_ms)), ("catalog", catalogs)] {
            let apart = time.map_or(0, |time| (before - time).max(time - after));
            if apart > CLOCK_SLACK_MS / 2 {
                return Err(Error::unavailable(format!(
                    "deletion is paused, because the {whose}'s clock and this machine's disagree"
                ))
                .because(format!("they are {} seconds apart", apart / 1000))
                .with_hint("set the clock right, and run it again"));
            }
        }
        Ok(())
    }
}
