//! A lake: its folder, catalog and warehouse, and what its sessions share.

mod audit;
mod cache;
mod chores;
mod config;
mod digest;
mod garbage;
mod pin;
mod relocate;
mod secrets;
mod stores;
mod tiers;
mod turns;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;
use vatn_base::{Ambient, Error, Result};
use vatn_catalog::{Catalog, CommitNumber, Object};
use vatn_storage::{DataCache, Faults, Location, Storage};
use vatn_table::read::FooterCache;
use vatn_table::{Cache, Table, TableIo, TableMetadata, Versioned};

pub use audit::blank_event;
pub use cache::{CachePeers, cache_settings};
pub(crate) use chores::POINTER_FILE;
pub use digest::{Digest, Totals};
pub(crate) use garbage::CLOCK_SLACK_MS;
pub(crate) use pin::Pin;
pub(crate) use stores::{home_id, without_links};
pub use tiers::Tier;
pub(crate) use turns::Turn;

use crate::{Extensions, Principal, Session};

pub(crate) const CATALOG_FILE: &str = "catalog.db";
const METADATA_CACHE_BYTES: usize = 128 << 20;
/// How many versions of a table stay cached behind its latest, for statements that began before it.
const VERSIONS_CACHED: usize = 16;

/// What opening a lake needs from its surroundings.
#[derive(Clone)]
pub struct LakeOptions {
    pub folder: PathBuf,
    /// `VATN_*` and the stores' variables, such as `AWS_REGION`. Others are passed over.
    pub environment: BTreeMap<String, String>,
    pub ambient: Ambient,
    /// For tests: makes calls to the store, and commits, fail.
    pub faults: Option<Faults>,
    pub extensions: Extensions,
}

impl LakeOptions {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            environment: BTreeMap::new(),
            ambient: Ambient::system(),
            faults: None,
            extensions: Extensions::default(),
        }
    }
}

/// An open lake. Clones share everything.
#[derive(Debug, Clone)]
pub struct Lake(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    folder: PathBuf,
    root: Location,
    warehouse: Location,
    config: config::Own,
    extensions: Extensions,
    activity: crate::Activity,
    io: TableIo,
    stores: Arc<stores::Stores>,
    catalogs: crate::remote::catalog::Catalogs,

    footers: FooterCache,
    cache: DataCache,
    cache_peers: cache::Peers,
    metadata: Cache<Location, Versioned<Arc<TableMetadata>>>,
    digests: digest::Digests,
    catalog: OnceCell<Catalog>,
    ownership: OnceCell<()>,
    turns: turns::Turns,
    chores: chores::Chores,
    journal: audit::Journal,
    faults: Option<Faults>,
    runner: crate::ship::Attached,
    /// Work that must end before the process does, such as letting go of pins.
    background: TaskTracker,
}

/// The path without links, also where its last parts do not exist yet.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_path(parent).join(name),
        _ => path.to_owned(),
    })
}

impl Lake {
    /// Opens the lake in a folder. One that does not exist reads as empty, and is made by the first write.
    pub async fn open(options: LakeOptions) -> Result<Self> {
        let LakeOptions { folder, environment, ambient, faults, extensions } = options;
        let folder = real_path(Location::from_path(&folder)?.local_path().unwrap_or(&folder));
        if folder.exists() && !folder.is_dir() {
            return Err(Error::invalid(format!("the lake {} is not a folder", folder.display())));
        }
        let config = config::Config::load(&folder, &environment)?;
        let stores = Arc::<stores::Stores>::default();
        let cache = DataCache::with_clock(config.cache, ambient.clone());
        let storage = Storage::new(config.stores, faults.clone()).with_cache(cache.clone());
        let lake = Self(Arc::new(Shared {
            root: Location::from_path(&folder)?,
            folder,
            warehouse: config.warehouse,
            config: config.own,
            activity: crate::Activity::new((ambient.now_ms() / 10 % 100_000) * 1_000_000),
            extensions,
            io: TableIo::new(storage.routed(stores.clone()), ambient),
            stores,
            catalogs: Default::default(),
            footers: FooterCache::default(),
            cache,
            cache_peers: cache::Peers::default(),
            metadata: Cache::new(METADATA_CACHE_BYTES),
            digests: Cache::new(digest::CACHE_BYTES),
            catalog: OnceCell::new(),
            ownership: OnceCell::new(),
            turns: turns::Turns::default(),
            chores: chores::Chores::default(),
            journal: audit::Journal::default(),
            faults,
            runner: Default::default(),
            background: TaskTracker::new(),
        }));
        lake.0.stores.attach(&lake);
        if let Some(catalog) = lake.catalog().await?
            && let Err(moved) = catalog.last_commit().await
        {
            catalog.close().await;
            return Err(moved);
        }
        // The cache's folder may be from before an erasure, and an old one must not pass for news later. A failure
        // shows in `system.cache`.
        drop(Box::pin(lake.follow_clearings()).await);
        Ok(lake)
    }

    /// A section of `vatn.toml`. One that is absent reads as empty.
    pub fn config_section<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.0.config.section(name)
    }

    /// A variable of the environment that the lake was opened with. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.0.config.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub(crate) fn attached(&self) -> &crate::ship::Attached {
        &self.0.runner
    }

    pub fn spill_folder(&self) -> Option<PathBuf> {
        self.0.config.spill_folder.clone()
    }

    pub fn activity(&self) -> &crate::Activity {
        &self.0.activity
    }

    /// Limits the statements of the sessions made from now on.
    pub fn set_query_limits(&self, limits: crate::QueryLimits) {
        self.0.activity.set_limits(limits);
    }

    pub(crate) fn extensions(&self) -> &Extensions {
        &self.0.extensions
    }

    /// A session for a user who needs no proof, as the caller has the lake's folder. Its statements fail
    /// if there is no such user.
    pub fn session(&self, user: &str) -> Result<Session> {
        self.session_as(Principal::named(user))
    }

    pub fn session_as(&self, principal: Principal) -> Result<Session> {
        Session::new(self.clone(), principal)
    }

    /// Lets go of pins, deletes what was waiting for them, and closes the catalog. Drop sessions first.
    pub async fn close(&self) {
        drop(self.close_and_tell().await);
    }

    /// As [`close`](Self::close), and fails if the audit log's last events could not be written.
    pub async fn close_and_tell(&self) -> Result<()> {
        self.0.journal.closing.cancel();
        self.0.background.close();
        // A session that is still open holds its pin for ever, so the wait has a limit.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(5), self.0.background.wait()).await;
        let recorded = self.close_audit().await;
        if self.0.cache.has_disk() && self.0.catalog.get().is_some() {
            // Only a server looks while it runs.
            drop(Box::pin(self.follow_clearings()).await);
        }
        Box::pin(self.0.cache.close()).await;
        if let Some(catalog) = self.0.catalog.get() {
            // What cannot be deleted now stays listed, for the next process.
            let _ = self.collect_garbage().await;
            catalog.close().await;
        }
        recorded
    }

    pub(crate) fn io(&self) -> &TableIo {
        &self.0.io
    }

    pub fn storage(&self) -> &Storage {
        &self.0.io.storage
    }

    pub fn ambient(&self) -> &Ambient {
        &self.0.io.ambient
    }

    pub(crate) fn catalogs(&self) -> &crate::remote::catalog::Catalogs {
        &self.0.catalogs
    }

    pub(crate) fn footers(&self) -> &FooterCache {
        &self.0.footers
    }

    pub(crate) fn faults(&self) -> Option<&Faults> {
        self.0.faults.as_ref()
    }

    pub fn warehouse(&self) -> &Location {
        &self.0.warehouse
    }

    /// Spawns work that [`close`](Self::close) waits for, for a few seconds.
    pub fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.0.background.spawn_on(work, &runtime);
        }
    }

    async fn open_catalog(&self) -> Result<&Catalog> {
        if let Some(url) = &self.0.config.catalog_url {
            return self.0.catalog.get_or_try_init(|| Box::pin(Catalog::connect(url))).await;
        }
        let path = self.0.folder.join(CATALOG_FILE);
        let opened = self.0.catalog.get_or_try_init(|| Catalog::open(&path, self.0.root.as_str())).await;
        opened.map_err(|e| e.context(format!("cannot open the lake {}", self.0.root)))
    }

    /// The catalog, unless nothing has ever been written.
    pub async fn catalog(&self) -> Result<Option<&Catalog>> {
        let exists = self.0.catalog.initialized()
            || self.0.config.catalog_url.is_some()
            || !matches!(self.0.folder.join(CATALOG_FILE).try_exists(), Ok(false));
        if exists { self.open_catalog().await.map(Some) } else { Ok(None) }
    }

    pub async fn create_catalog(&self) -> Result<&Catalog> {
        if self.catalog().await?.is_none() {
            self.write_config().await?;
        }
        self.open_catalog().await
    }

    /// Makes the lake folder and its `vatn.toml`, unless it has one.
    async fn write_config(&self) -> Result<()> {
        if self.0.folder.join(config::FILE_NAME).exists() {
            return Ok(());
        }
        let (root, warehouse) = (&self.0.root, &self.0.warehouse);
        let text = config::template(warehouse.relative_to(root).unwrap_or(warehouse.as_str()));
        self.storage().write(&root.join(config::FILE_NAME), text.into()).await
    }

    /// How the catalog records a location: relative if it is inside the lake folder, which can then move.
    /// A catalog in PostgreSQL is not in the folder, and each of its servers may have another.
    pub(crate) fn stored_path(&self, location: &Location) -> String {
        let relative = location.relative_to(&self.0.root).filter(|_| self.0.config.catalog_url.is_none());
        relative.unwrap_or(location.as_str()).to_owned()
    }

    fn is_outside(stored: &str) -> bool {
        stored.contains("://")
    }

    /// Today's location of a path in the catalog.
    pub(crate) fn locate(&self, stored: &str) -> Result<Location> {
        if Self::is_outside(stored) { Location::parse(stored) } else { Ok(self.0.root.join(stored)) }
    }

    /// Refuses if this catalog is a copy, whose original may still own the same files.
    pub async fn check_ownership(&self) -> Result<()> {
        let Some(catalog) = self.catalog().await? else {
            return Ok(());
        };
        let check = || async {
            let place = catalog.place().await?;
            if place == catalog.here() {
                return Ok(());
            }
            let mut owners = catalog.all(CommitNumber::LATEST).await?;
            for garbage in catalog.garbage(self.ambient().now_ms()).await? {
                owners.extend(catalog.last_state(garbage.object).await?);
            }
            let mut homes = Vec::new();
            for object in owners {
                homes.extend(Tier::of(&object).into_iter().map(|tier| tier.folder).chain(object.home));
            }
            match homes.into_iter().find(|home| Self::is_outside(home)) {
                None => self.claim().await,
                Some(home) => Err(Error::denied("this lake is read-only")
                    .because(format!("it was moved or copied from {place}, and has files outside its folder, such as {home}"))
                    .with_hint("if the original is no longer in use, run CALL system.claim_warehouse()")),
            }
        };
        self.0.ownership.get_or_try_init(check).await.map(drop)
    }

    /// Makes this catalog the owner of its tables' files.
    pub(crate) async fn claim(&self) -> Result<()> {
        self.create_catalog().await?.claim().await
    }

    pub(crate) fn metadata_location(&self, object: &Object) -> Result<Location> {
        let pointer = object.pointer.as_ref();
        self.locate(
            &pointer
                .ok_or_else(|| Error::internal(format!("{} has no metadata", object.name)))?
                .metadata_file,
        )
    }

    pub(crate) fn remember(&self, file: Location, (metadata, version): Versioned<Arc<TableMetadata>>) {
        let weight = 20_000
            + 2_000 * metadata.snapshots.len()
            + 200 * metadata.external.as_ref().map_or(0, |external| external.partitions.len())
            + 200 * metadata.schemas.len() * metadata.last_column_id.0 as usize;
        // Otherwise one busy table's past would crowd out every other table.
        let superseded = metadata.metadata_log.iter().nth_back(VERSIONS_CACHED);
        if let Some(old) = superseded.and_then(|old| Location::parse(&old.metadata_file).ok()) {
            self.0.metadata.remove(&old);
        }
        self.0.metadata.insert(file, (metadata, version), weight);
    }

    pub(crate) fn clear_caches(&self) {
        self.0.metadata.clear();
        self.0.digests.clear();
        self.0.footers.clear();
        self.0.io.clear_caches();
    }

    /// The table that a catalog object points at.
    pub async fn load_table(&self, object: &Object) -> Result<Table> {
        let file = self.metadata_location(object)?;
        let metadata = match self.io().if_current(&file, self.0.metadata.get(&file)).await {
            Some(metadata) => metadata,
            None => {
                let (bytes, version) = self.io().read_versioned(&file).await?;
                let metadata =
                    TableMetadata::parse(&bytes).map_err(|e| e.context(format!("cannot read {file}")));
                let metadata = Arc::new(metadata?);
                self.remember(file.clone(), (metadata.clone(), version));
                metadata
            }
        };
        let paths = self.paths_of(object, &file, &metadata)?;
        Ok(Table { metadata, paths: Arc::new(paths), io: self.io_of(&file) })
    }
}
