//! From the paths that are stored in a table's files to today's locations.

use vatn_base::Result;
use vatn_storage::{FileInfo, Location, Storage};

use crate::TableMetadata;
use crate::lifecycle::{tier_folder, tier_named};

/// How a path stored in a table's files becomes today's location.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum PathMap {
    /// The table's folder has a name that no other folder has, so a path into `data` or `metadata`
    /// under a folder of that name is in the table's folder, wherever that is now.
    Home(Location),
    /// The same, and the files of the tier numbered `n` are in `cold-n` under `cold[n]`, a folder of the same name.
    Tiered { home: Location, cold: Vec<Location> },
    /// Paths under `from` are now under `to`.
    Moved { from: String, to: Location },
}

impl PathMap {
    /// For a table that vatn did not make. If its metadata file lies in a `metadata` folder, the table is
    /// the folder above that, wherever its metadata says that it is.
    pub fn around(metadata_file: &Location, metadata: &TableMetadata) -> Self {
        let (folder, from) = (metadata_file.parent(), metadata.location.clone());
        // A table that vatn once made may hold paths from each place that its lake has been.
        if folder.parent().file_name().ends_with(&metadata.table_uuid.simple().to_string()) {
            return Self::Home(folder.parent());
        }
        // Another engine that wrote a snapshot into this very folder did so with `location` in force.
        let foreign = metadata.snapshots.iter().rfind(|snapshot| !snapshot.is_vatns());
        let list = foreign.and_then(|snapshot| Location::parse(snapshot.manifest_list.as_ref()?).ok());
        let kept_apart = folder.file_name() != "metadata"
            || metadata.properties.contains_key("write.metadata.path")
            || list.is_some_and(|list| list.relative_to(&folder).is_some());
        let declared = Location::parse(&from).ok().filter(|_| kept_apart);
        Self::Moved { to: declared.unwrap_or_else(|| folder.parent()), from }
    }

    /// The table's folder today.
    pub fn folder(&self) -> &Location {
        match self {
            Self::Home(folder) | Self::Tiered { home: folder, .. } | Self::Moved { to: folder, .. } => folder,
        }
    }

    /// The folder of each tier, which may be the table's own.
    pub fn tiers(&self) -> &[Location] {
        if let Self::Tiered { cold, .. } = self { cold } else { &[] }
    }

    /// The table's folder, and then the others that vatn has made for it.
    pub fn folders(&self) -> Vec<Location> {
        let mut folders = vec![self.folder().clone()];
        for folder in self.tiers() {
            if !folders.contains(folder) {
                folders.push(folder.clone());
            }
        }
        folders
    }

    fn folder_of_tier(&self, inside: &str) -> Option<&Location> {
        self.tiers().get(tier_named(inside.split_once('/')?.0)?)
    }

    /// The place of a path inside the table's folders.
    pub fn place(&self, inside: &str) -> Location {
        self.folder_of_tier(inside).unwrap_or(self.folder()).join(inside)
    }

    /// The reverse: the path of a location inside the table's folders, if it lies there.
    pub fn inside<'a>(&self, location: &'a Location) -> Option<&'a str> {
        let is_there =
            |folder: &Location, inside: &str| self.folder_of_tier(inside).unwrap_or(self.folder()) == folder;
        let mut folders = std::iter::once(self.folder()).chain(self.tiers());
        folders.find_map(|folder| location.relative_to(folder).filter(|inside| is_there(folder, inside)))
    }

    /// Every file in the table's folders.
    pub async fn list(&self, storage: &Storage) -> Result<Vec<FileInfo>> {
        let mut files = storage.list(self.folder()).await?;
        for (tier, folder) in self.tiers().iter().enumerate().filter(|(_, cold)| *cold != self.folder()) {
            files.extend(storage.list(&folder.join(&tier_folder(tier))).await?);
        }
        Ok(files)
    }

    pub fn locate(&self, stored: &str) -> Result<Location> {
        let inside = match self {
            Self::Home(home) | Self::Tiered { home, .. } => {
                // Iceberg's object-store layout repeats the folder's name under a `write.data.path` elsewhere.
                let rest = stored.split_once(&format!("/{}/", home.file_name())).map(|(_, rest)| rest);
                let is_usual = |rest: &str| rest.starts_with("data/") || rest.starts_with("metadata/");
                rest.filter(|rest| is_usual(rest) || self.folder_of_tier(rest).is_some()).map(str::to_owned)
            }
            Self::Moved { from, to } => {
                // Nearly every path starts with `from` as it is spelt, and need not be parsed.
                let rest =
                    stored.strip_prefix(from.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
                if let Some(rest) =
                    rest.filter(|rest| rest.split('/').all(|part| !["", ".", ".."].contains(&part)))
                {
                    return Ok(to.join(rest));
                }
                let (stored, from) = (Location::parse(stored), Location::parse(from));
                let parsed = stored.ok().zip(from.ok());
                parsed.and_then(|(stored, from)| stored.relative_to(&from).map(str::to_owned))
            }
        };
        let literal = || match self {
            // A table copied from a store that vatn cannot reach, such as ViewFS.
            Self::Moved { from, .. } => {
                stored.strip_prefix(from.trim_end_matches('/'))?.strip_prefix('/').map(str::to_owned)
            }
            Self::Home(_) | Self::Tiered { .. } => None,
        };
        inside.or_else(literal).map_or_else(|| Location::parse(stored), |rest| Ok(self.place(&rest)))
    }
}
