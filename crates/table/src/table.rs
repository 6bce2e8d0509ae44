//! One version of a table, and the way to its files.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use vatn_base::{Ambient, Error, Result};
use vatn_storage::{Location, Storage};

use crate::manifest::{ManifestCache, read_list, read_unlisted};
use crate::{Cache, Entry, ManifestFile, PathMap, Snapshot, SnapshotId, TableMetadata, Update};
use crate::{is_written_once, new_file_id};

const LIST_CACHE_BYTES: usize = 32 << 20;
pub(crate) const MANIFESTS_IN_FLIGHT: usize = 32;

type ListKey = (Location, SnapshotId);
/// Something parsed, and the version of its file. That is empty for a file that is never replaced.
pub type Versioned<T> = (T, Arc<str>);

type Versions = HashMap<Location, Arc<str>>;
type ListCache = Cache<ListKey, Versioned<Arc<[ManifestFile]>>>;

/// What every table of a process shares: the store, the clock, and caches of parsed manifests.
#[derive(Debug, Clone)]
pub struct TableIo {
    pub storage: Storage,
    pub ambient: Ambient,
    pub(crate) manifests: Arc<ManifestCache>,
    lists: Arc<ListCache>,
    /// The versions that one piece of work has found, which it need not ask for again.
    seen: Option<Arc<Mutex<Versions>>>,
}

impl TableIo {
    pub fn new(storage: Storage, ambient: Ambient) -> Self {
        let lists = Arc::new(Cache::new(LIST_CACHE_BYTES));
        Self { storage, ambient, manifests: Arc::default(), lists, seen: None }
    }

    /// The same for one short piece of work, which checks each of another engine's manifests only once.
    #[must_use]
    pub fn for_one_use(&self) -> Self {
        Self { seen: Some(Arc::default()), ..self.clone() }
    }

    fn note(&self, file: &Location, version: String) -> Arc<str> {
        let version = Arc::<str>::from(version);
        self.seen.iter().for_each(|seen| drop(seen.lock().insert(file.clone(), version.clone())));
        version
    }

    pub async fn read_versioned(&self, file: &Location) -> Result<Versioned<Bytes>> {
        if is_written_once(file) {
            return Ok((self.storage.read(file).await?, Arc::default()));
        }
        let (bytes, version) = Box::pin(self.storage.read_latest(file, None)).await?;
        Ok((bytes, self.note(file, version)))
    }

    /// What was cached of a file, unless that has been replaced since, or cannot be asked about.
    pub async fn if_current<T>(&self, file: &Location, cached: Option<Versioned<T>>) -> Option<T> {
        let (value, version) = cached?;
        let is_seen = || self.seen.as_ref().is_some_and(|seen| seen.lock().get(file) == Some(&version));
        if version.is_empty() || is_seen() {
            return Some(value);
        }
        let now = Box::pin(self.storage.version(file)).await.ok()?;
        (self.note(file, now) == version).then_some(value)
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

    /// The path from the table's folders to a stored path, if it lies inside.
    pub fn path_inside(&self, stored: &str) -> Option<String> {
        self.paths.inside(&self.locate(stored).ok()?).map(str::to_owned)
    }

    /// The same table after `updates`, which are not yet stored anywhere.
    pub fn updated(&self, updates: Vec<Update>, now_ms: i64) -> Result<Self> {
        Ok(Self { metadata: Arc::new(self.metadata.updated(updates, now_ms)?), ..self.clone() })
    }

    /// A new, unique place in the table's `metadata` folder.
    pub fn new_metadata_location(&self, prefix: &str, suffix: &str) -> Location {
        self.paths.folder().join(&format!("metadata/{prefix}{}{suffix}", self.new_file_id()))
    }

    pub fn new_file_id(&self) -> uuid::Uuid {
        new_file_id(self.paths.folder(), &self.io.ambient)
    }

    /// Refuses a table that vatn could read but must not write to.
    pub fn check_writable(&self) -> Result<()> {
        self.metadata.check_iceberg()?;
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
        if let Some(manifests) = self.io.if_current(&key.0, self.io.lists.get(&key)).await {
            return Ok(manifests);
        }
        let unreadable = |e: Error| e.context(format!("cannot read the manifest list {}", key.0));
        let (file, version) = self.io.read_versioned(&key.0).await?;
        let manifests: Arc<[_]> = read_list(file).map_err(unreadable)?.into();
        // A list cut between two blocks is still valid Avro. Only vatn's own summaries are trusted.
        let listed = manifests.iter().filter_map(ManifestFile::live_files).sum::<i64>();
        let expected =
            ["total-data-files", "total-delete-files"].map(|name| snapshot.figure(name).unwrap_or(0));
        if snapshot.is_vatns() && listed < expected.iter().sum() {
            return Err(unreadable(Error::corrupt("the file has been cut short")));
        }
        self.remember_list(key.0, snapshot.snapshot_id, (manifests.clone(), version));
        Ok(manifests)
    }

    pub(crate) fn remember_list(
        &self,
        list: Location,
        id: SnapshotId,
        manifests: Versioned<Arc<[ManifestFile]>>,
    ) {
        let weight = 200 + 500 * manifests.0.len();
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
