//! Privileges on files stop short of the lake's own, or they would stand in for every grant.

use std::path::Path;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind};
use vatn_storage::{DataCache, FileInfo, Hidden, Location};
use vatn_table::{SnapshotId, Table};

use super::{Action, Resource};
use crate::lake::{home_id, without_links as real};
use crate::session::Session;
use crate::syntax::Running;

/// These show the process's own environment and open files.
const SYSTEM_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// The places that a principal who is no administrator may not reach by path.
#[derive(Debug)]
pub(crate) struct Fence(Option<Vec<Location>>);

impl Fence {
    pub(crate) fn allows(&self, location: &Location) -> bool {
        let Some(folders) = &self.0 else { return true };
        let is_closed = |place: &Location| {
            let in_system = |path: &Path| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
            // A store may resolve dots that the comparison takes literally.
            place.as_str().split('/').any(|part| home_id(part).is_some() || part == ".." || part == ".")
                || place.local_path().is_some_and(in_system)
                || DataCache::may_hold(place)
                || folders.iter().any(|folder| place.may_be_within(folder))
        };
        !is_closed(location) && !is_closed(&real(location))
    }

    /// Whether a closed place lies inside the folder.
    pub(crate) fn closes_within(&self, folder: &Location) -> bool {
        self.0.iter().flatten().any(|closed| closed.may_be_within(folder))
    }

    /// Refuses if `given`, the user's own words, led to a closed place. That place is not named.
    pub(crate) fn check<'a>(
        &self,
        given: &str,
        places: impl IntoIterator<Item = &'a Location>,
    ) -> Result<()> {
        if places.into_iter().all(|place| self.allows(place)) {
            return Ok(());
        }
        Err(Error::denied(format!("{given} reaches files of the lake, a table or the system"))
            .because("only an administrator may use those by path")
            .with_hint("name the table or volume, or choose a place outside the lake"))
    }

    /// Checks each file that a snapshot lists, before it is opened. Metadata can name any path.
    pub(crate) async fn check_snapshot(&self, given: &str, table: &Table, id: SnapshotId) -> Result<()> {
        if self.0.is_none() {
            return Ok(());
        }
        let check = |stored: &String| self.check(given, [&table.locate(stored)?]);
        let snapshot = table.metadata.snapshot(id)?;
        snapshot.manifest_list.iter().chain(snapshot.manifests.iter().flatten()).try_for_each(check)?;
        for manifest in table.manifests(snapshot).await?.iter() {
            check(&manifest.path)?;
            table.entries(manifest).await?.iter().try_for_each(|entry| check(&entry.file.path))?;
        }
        Ok(())
    }
}

impl Session {
    pub(crate) async fn file_fence(&mut self) -> Result<Fence> {
        if self.is_administrator().await? {
            return Ok(Fence(None));
        }
        let mut folders = vec![Location::from_path(self.lake.folder())?, real(self.lake.warehouse())];
        // A folder that vatn made shows in its name. That of a registered table is known only to the catalog.
        let tables = match self.lake.catalog().await? {
            Some(catalog) => catalog.of_family(vatn_catalog::CommitNumber::LATEST, Family::Relation).await?,
            None => Vec::new(),
        };
        for table in tables.iter().filter(|table| table.kind == Kind::Table && table.home.is_none()) {
            if !self.may(Action::Own, Resource::Object(table)).await? {
                let folder = self.lake.metadata_location(table)?.parent();
                folders.push(real(&if folder.file_name() == "metadata" { folder.parent() } else { folder }));
            }
        }
        for table in &tables {
            if let Some(folder) = self.lake.source_location(table)?
                && !self.may(Action::Own, Resource::Object(table)).await?
            {
                folders.push(real(&folder));
            }
        }
        let volumes = match self.lake.catalog().await? {
            Some(catalog) => catalog.of_family(vatn_catalog::CommitNumber::LATEST, Family::Volume).await?,
            None => Vec::new(),
        };
        for volume in volumes.iter().filter(|volume| volume.home.is_none()) {
            if !self.may(Action::Own, Resource::Object(volume)).await? {
                folders.push(real(&self.lake.volume_folder(volume)?));
            }
        }
        Ok(Fence(Some(folders)))
    }

    /// Checks the path as it is written. What a pattern, folder or metadata file leads to is checked by the
    /// statement that follows it.
    pub(super) async fn check_path(&mut self, action: Action, path: &str) -> Result<()> {
        for storage in self.lake.storages_reached(path).await? {
            self.authorize(Action::Use, Resource::Object(&storage)).await?;
        }
        self.check_place(action, path).await
    }

    /// The part of that which does not depend on whose credentials reach the path.
    pub(crate) async fn check_place(&mut self, action: Action, path: &str) -> Result<()> {
        let location = Location::parse(path)?;
        if matches!(action, Action::Write | Action::Locate) && self.lake.is_own_file(&location).await? {
            return Err(Error::denied(format!("{path} is among the lake's own files"))
                .with_hint("choose a place outside the lake"));
        }
        self.file_fence().await?.check(path, [&location])
    }

    /// The files that a path, folder or pattern names, if the principal may read them all. Finding none is an error.
    pub fn readable_files<'a>(&'a mut self, pattern: &'a str) -> Running<'a, Vec<FileInfo>> {
        Box::pin(self.readable_files_but(pattern, Hidden::Marks))
    }

    /// The same, passing over what is `hidden`. Where that is not the default, a volume's folder may be empty.
    pub async fn readable_files_but(&mut self, pattern: &str, hidden: Hidden) -> Result<Vec<FileInfo>> {
        if let Some((volume, relative)) = self.volume_in(pattern, Action::Read).await? {
            return match volume.files(relative, hidden).await? {
                none if none.is_empty() && hidden == Hidden::Marks => {
                    Err(Error::not_found(format!("{pattern} holds no file")))
                }
                files => Ok(files),
            };
        }
        self.authorize(Action::Read, Resource::Path(pattern)).await?;
        let files = self.lake.storage().expand_in(None, pattern, hidden).await?;
        self.file_fence().await?.check(pattern, files.iter().map(|file| &file.location))?;
        Ok(files)
    }
}
