//! One version of a table, and the way to its files.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use vatn_base::{Ambient, Error, Result};
use vatn_storage::{Location, Storage};

use crate::manifest::{ManifestCache, read_list, read_unlisted};
use crate::{Cache, Entry, ManifestFile, Snapshot, SnapshotId, TableMetadata, Update};

const LIST_CACHE_BYTES: usize = 32 << 20;
pub(crate) const MANIFESTS_IN_FLIGHT: usize = 32;

type ListKey = (Location, SnapshotId);

/// What every table of a process shares: the store, the clock, and caches of parsed manifests.
#[derive(Debug, Clone)]
pub struct TableIo {
    pub storage: Storage,
    pub ambient: Ambient,
    pub(crate) manifests: Arc<ManifestCache>,
    lists: Arc<Cache<ListKey, Arc<[ManifestFile]>>>,
}

impl TableIo {
    pub fn new(storage: Storage, ambient: Ambient) -> Self {
        Self { storage, ambient, manifests: Arc::default(), lists: Arc::new(Cache::new(LIST_CACHE_BYTES)) }
    }

    pub fn clear_caches(&self) {
        self.manifests.clear();
        self.lists.clear();
    }

    pub async fn read_metadata(&self, file: &Location) -> Result<TableMetadata> {
        TableMetadata::parse(&self.storage.read(file).await?)
            .map_err(|e| e.context(format!("cannot read {file}")))
    }
}

/// How a path stored in a table's files becomes today's location.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum PathMap {
    /// The table's folder has a name that no other folder has, so a path into `data` or `metadata`
    /// under a folder of that name is in the table's folder, wherever that is now.
    Home(Location),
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
            Self::Home(folder) | Self::Moved { to: folder, .. } => folder,
        }
    }

    pub fn locate(&self, stored: &str) -> Result<Location> {
        let inside = match self {
            Self::Home(home) => {
                // Iceberg's object-store layout repeats the folder's name under a `write.data.path` elsewhere.
                let rest = stored.split_once(&format!("/{}/", home.file_name())).map(|(_, rest)| rest);
                rest.filter(|rest| rest.starts_with("data/") || rest.starts_with("metadata/"))
                    .map(str::to_owned)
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
            // A table copied from a store that vatn cannot reach, such as HDFS.
            Self::Moved { from, .. } => {
                stored.strip_prefix(from.trim_end_matches('/'))?.strip_prefix('/').map(str::to_owned)
            }
            Self::Home(_) => None,
        };
        inside.or_else(literal).map_or_else(|| Location::parse(stored), |rest| Ok(self.folder().join(&rest)))
    }
}

/// A table's metadata at one version. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Table {
    pub metadata: Arc<TableMetadata>,
    pub paths: Arc<PathMap>,
    pub io: TableIo,
}

impl Table {
    pub fn locate(&self, stored: &str) -> Result<Location> {
        self.paths.locate(stored)
    }

    /// The path from the table's folder to a stored path, if it lies inside.
    pub fn path_inside(&self, stored: &str) -> Option<String> {
        self.locate(stored).ok()?.relative_to(self.paths.folder()).map(str::to_owned)
    }

    /// The same table after `updates`, which are not yet stored anywhere.
    pub fn updated(&self, updates: Vec<Update>, now_ms: i64) -> Result<Self> {
        Ok(Self { metadata: Arc::new(self.metadata.updated(updates, now_ms)?), ..self.clone() })
    }

    /// A new, unique place in the table's `metadata` folder.
    pub fn new_metadata_location(&self, prefix: &str, suffix: &str) -> Location {
        self.paths.folder().join(&format!("metadata/{prefix}{}{suffix}", self.io.ambient.uuid()))
    }

    /// Refuses a table that vatn could read but must not write to.
    pub fn check_writable(&self) -> Result<()> {
        if self.metadata.format_version < 2 {
            return Err(Error::unsupported("writing to a table of format version 1 is not supported")
                .with_hint("upgrade it with ALTER TABLE … SET TBLPROPERTIES ('format-version' = '2')"));
        }
        if self.metadata.properties.contains_key("encryption.key-id") {
            return Err(Error::unsupported("writing to an encrypted table is not supported"));
        }
        Ok(())
    }

    /// The manifests of a snapshot.
    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Arc<[ManifestFile]>> {
        let Some(list) = &snapshot.manifest_list else {
            let paths = snapshot
                .manifests
                .as_ref()
                .ok_or_else(|| Error::corrupt("a snapshot has no manifest list"))?;
            let mut manifests = Vec::new();
            for path in paths {
                let file = self.io.storage.read(&self.locate(path)?).await?;
                manifests.push(read_unlisted(file, path, snapshot.snapshot_id)?);
            }
            return Ok(manifests.into());
        };
        let key = (self.locate(list)?, snapshot.snapshot_id);
        if let Some(manifests) = self.io.lists.get(&key) {
            return Ok(manifests);
        }
        let unreadable = |e: Error| e.context(format!("cannot read the manifest list {}", key.0));
        let manifests: Arc<[_]> = read_list(self.io.storage.read(&key.0).await?).map_err(unreadable)?.into();
        // A list cut between two blocks is still valid Avro. Only vatn's own summaries are trusted.
        let listed = manifests.iter().filter_map(ManifestFile::live_files).sum::<i64>();
        let expected =
            ["total-data-files", "total-delete-files"].map(|name| snapshot.figure(name).unwrap_or(0));
        if snapshot.is_vatns() && listed < expected.iter().sum() {
            return Err(unreadable(Error::corrupt("the file has been cut short")));
        }
        self.remember_list(key.0, snapshot.snapshot_id, manifests.clone());
        Ok(manifests)
    }

    pub(crate) fn remember_list(&self, list: Location, id: SnapshotId, manifests: Arc<[ManifestFile]>) {
        let weight = 200 + 500 * manifests.len();
        self.io.lists.insert((list, id), manifests, weight);
    }

    /// Each manifest with its entries, in order, several being read at a time.
    pub fn read_all(
        &self,
        manifests: Vec<ManifestFile>,
    ) -> impl Stream<Item = Result<(ManifestFile, Arc<[Arc<Entry>]>)>> + Send + Unpin + 'static {
        let table = self.clone();
        let read = move |manifest: ManifestFile| {
            let table = table.clone();
            async move { table.entries(&manifest).await.map(|entries| (manifest, entries)) }
        };
        futures::stream::iter(manifests).map(read).buffered(MANIFESTS_IN_FLIGHT).boxed()
    }

    /// The data and delete files of a snapshot. No snapshot has none.
    pub async fn live_entries(&self, snapshot: Option<SnapshotId>) -> Result<Vec<Arc<Entry>>> {
        let Some(snapshot) = snapshot else {
            return Ok(Vec::new());
        };
        let mut manifests = self.read_all(self.manifests(self.metadata.snapshot(snapshot)?).await?.to_vec());
        let mut live = Vec::new();
        while let Some(read) = manifests.next().await {
            live.extend(read?.1.iter().filter(|entry| entry.is_live()).cloned());
        }
        Ok(live)
    }
}
