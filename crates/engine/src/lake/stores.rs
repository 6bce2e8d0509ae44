//! Which credentials reach which files: those of the named storage with the longest URL, else the lake's own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;
use vatn_base::{Error, Result, quote_name};
use vatn_catalog::{CommitNumber, Family, Object, ObjectId};
use vatn_storage::{DataCache, Location, Routes, Store, Vended};
use vatn_table::{PathMap, TableIo};

use super::{CATALOG_FILE, Lake, Shared, config, real_path, secrets};
use crate::remote::storage::{self, may_be_named};

/// How long running work may go on with keys that another process has replaced.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What `CREATE STORAGE` made.
#[derive(Debug, Clone)]
pub(crate) struct NamedStorage {
    pub(crate) object: Object,
    pub(crate) url: Location,
    /// One whose secrets cannot be read still holds its URL, so that no other keys are tried there.
    store: Result<Store>,
}

#[derive(Debug)]
struct Loaded {
    storages: Arc<[NamedStorage]>,
    generation: u64,
    at: Instant,
}

/// The lake's named storages, read from the catalog only by work that touches an object store.
#[derive(Debug, Default)]
pub(super) struct Stores {
    lake: OnceLock<Weak<Shared>>,
    generation: AtomicU64,
    loaded: tokio::sync::Mutex<Option<Loaded>>,
}

impl Stores {
    pub(super) fn attach(&self, lake: &Lake) {
        self.lake.get_or_init(|| Arc::downgrade(&lake.0));
    }

    fn lake(&self) -> Result<Lake> {
        let lake = self.lake.get().and_then(Weak::upgrade).map(Lake);
        lake.ok_or_else(|| Error::unavailable("the lake is closed"))
    }

    async fn covering(&self, location: &Location) -> Result<Option<NamedStorage>> {
        self.lake()?.storage_covering(location).await
    }
}

impl Routes for Stores {
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>> {
        Box::pin(async move {
            if !may_be_named(location) {
                return Ok(None);
            }
            self.covering(location).await?.map(|storage| storage.store).transpose()
        })
    }
}

/// The routes of one table. Whoever writes its manifests chooses the paths in them, and must not thereby
/// borrow credentials that the table was not given, or read another table's rows.
#[derive(Debug)]
struct Confined {
    stores: Arc<Stores>,
    anchor: Location,
    /// The folders of the table's tiers, once a file may be in one.
    tiers: tokio::sync::OnceCell<Vec<Location>>,
    /// The folder that the table was migrated from, once a file may be in it.
    source: tokio::sync::OnceCell<Option<Location>>,
}

impl Confined {
    /// Whoever gave the table the tier was allowed its place, and that place's credentials.
    async fn is_in_a_tier(&self, location: &Location) -> Result<bool> {
        let mut names = self.anchor.parts().filter(|part| home_id(part).is_some());
        let is_named = |name: &str| {
            let mut pairs = location.parts().zip(location.parts().skip(1));
            pairs.any(|(part, next)| part == name && next != "data" && next != "metadata")
        };
        if !names.any(is_named) {
            return Ok(false);
        }
        let find = || async {
            let owner = self.stores.lake()?.owner_of(&without_links(&self.anchor)).await?;
            Ok::<_, Error>(owner.map_or(Vec::new(), |(_, paths)| paths.tiers().to_vec()))
        };
        Ok(self.tiers.get_or_try_init(find).await?.iter().any(|folder| location.is_within(folder)))
    }

    /// That folder, if it holds the file. As with a tier, whoever migrated the table was allowed the place.
    async fn source_around(&self, location: &Location) -> Result<Option<&Location>> {
        let find = || async {
            let lake = self.stores.lake()?;
            let owner = lake.owner_of(&without_links(&self.anchor)).await?;
            owner.map_or(Ok::<_, Error>(None), |(table, _)| lake.source_location(&table))
        };
        Ok(self.source.get_or_try_init(find).await?.as_ref().filter(|folder| location.is_within(folder)))
    }

    /// A check at the commit would not hold, since the writer can replace a manifest afterwards.
    async fn check_not_anothers(&self, location: &Location) -> Result<()> {
        let is_at_home = |anchor: &Location, location: &Location| {
            let upward = std::iter::successors(Some(anchor.clone()), |place| Some(place.parent()));
            let home = upward.take(anchor.parts().count()).find(|place| home_id(place.file_name()).is_some());
            home.is_some_and(|home| location.is_within(&home))
        };
        if is_at_home(&self.anchor, location)
            || !self.stores.lake()?.is_own_file(location).await?
            || is_at_home(&without_links(&self.anchor), &without_links(location))
        {
            return Ok(());
        }
        Err(Error::denied(format!("{location} cannot belong to this table"))
            .because("it is a file of another table, or of the lake itself"))
    }
}

impl Routes for Confined {
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>> {
        Box::pin(async move {
            if self.is_in_a_tier(location).await? {
                return self.stores.route(location).await;
            }
            self.check_not_anothers(location).await?;
            if !may_be_named(location) && !may_be_named(&self.anchor) {
                return Ok(None);
            }
            let (own, wanted) =
                (self.stores.covering(&self.anchor).await?, self.stores.covering(location).await?);
            if let Err(refusal) = check_same(location, wanted.as_ref(), own.as_ref()) {
                let source = self.source_around(location).await?.ok_or(refusal)?;
                check_same(location, wanted.as_ref(), self.stores.covering(source).await?.as_ref())?;
            }
            wanted.map(|storage| storage.store).transpose()
        })
    }
}

/// The lake's credentials, for paths that another catalog gives. Whoever can write there must not thereby read the
/// lake's own tables or secrets.
#[derive(Debug)]
struct Outside(Arc<Stores>);

impl Routes for Outside {
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>> {
        Box::pin(async move {
            if self.0.lake()?.is_own_file(location).await? {
                return Err(Error::denied(format!("{location} cannot belong to another catalog's table"))
                    .because("it is a file of the lake, or of one of its tables"));
            }
            self.0.route(location).await
        })
    }
}

fn check_same(location: &Location, wanted: Option<&NamedStorage>, own: Option<&NamedStorage>) -> Result<()> {
    if wanted.map(|storage| storage.object.id) == own.map(|storage| storage.object.id) {
        return Ok(());
    }
    let place = |storage: Option<&NamedStorage>| match storage {
        Some(storage) => format!("in the storage {}", quote_name(&storage.object.name)),
        None => "outside every storage".to_owned(),
    };
    Err(Error::denied(format!("{location} cannot belong to this table")).because(format!(
        "it lies {}, and the table {}",
        place(wanted),
        place(own)
    )))
}

/// The id in the name of a folder that vatn could have made for a table or view.
pub(crate) fn home_id(folder: &str) -> Option<ObjectId> {
    let (_, id) = folder.rsplit_once('-').filter(|(_, id)| id.len() == 32)?;
    uuid::Uuid::parse_str(id).ok().map(ObjectId)
}

/// The location without links, by which a local file could have a second name.
pub(crate) fn without_links(location: &Location) -> Location {
    let real = location.local_path().and_then(|path| Location::from_path(&real_path(path)).ok());
    real.unwrap_or_else(|| location.clone())
}

impl Lake {
    /// Makes the next use of a store see every storage that has been committed by now.
    pub(crate) fn expire_storages(&self) {
        self.0.stores.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Every named storage, oldest first.
    pub(crate) async fn storages(&self) -> Result<Arc<[NamedStorage]>> {
        let stores = &self.0.stores;
        let wanted = stores.generation.load(Ordering::SeqCst);
        let mut loaded = stores.loaded.lock().await;
        if let Some(loaded) =
            loaded.as_ref().filter(|old| old.generation >= wanted && old.at.elapsed() < FRESH_FOR)
        {
            return Ok(loaded.storages.clone());
        }
        let (generation, at) = (stores.generation.load(Ordering::SeqCst), Instant::now());
        let read = match self.catalog().await? {
            Some(catalog) => catalog.of_family(CommitNumber::LATEST, Family::Storage).await,
            None => Ok(Vec::new()),
        };
        let mut objects = match (read, loaded.as_mut()) {
            // Running work needs no newer list, and should outlive a hiccup of the catalog.
            (Err(_), Some(old)) if old.generation >= wanted => {
                old.at = Instant::now();
                return Ok(old.storages.clone());
            }
            (read, _) => read?,
        };
        objects.sort_by_key(|object| (storage::created_ms(object), object.id));
        let named = |object: Object| {
            let before =
                loaded.iter().flat_map(|old| old.storages.iter()).find(|old| old.object.id == object.id);
            let store = match before.and_then(|old| Some((old.object.version, old.store.as_ref().ok()?))) {
                Some((version, store)) if version == object.version => Ok(store.clone()),
                old => storage::connect(self, &object, old.map(|(_, store)| store)),
            };
            Ok(NamedStorage { url: storage::url(&object)?, object, store })
        };
        let storages: Arc<[_]> = objects.into_iter().map(named).collect::<Result<_>>()?;
        *loaded = Some(Loaded { storages: storages.clone(), generation, at });
        Ok(storages)
    }

    /// The storage whose credentials reach `location`. The warehouse keeps the lake's own.
    pub(crate) async fn storage_covering(&self, location: &Location) -> Result<Option<NamedStorage>> {
        if !may_be_named(location) {
            return Ok(None);
        }
        let storages = self.storages().await?;
        let around = storages.iter().rev().filter(|storage| location.is_within(&storage.url));
        let in_warehouse = location.is_within(self.warehouse());
        let longest = around.max_by_key(|storage| storage.url.parts().count());
        Ok(longest.filter(|storage| !in_warehouse || storage.url.is_within(self.warehouse())).cloned())
    }

    /// The storage that covers a path, folder or pattern, and those that lie inside it.
    pub(crate) async fn storages_reached(&self, path: &str) -> Result<Vec<Object>> {
        let fixed =
            path.find(['*', '?', '[', '{']).map(|at| path[..at].rfind('/').map_or("", |at| &path[..=at]));
        let Some(folder) = Location::parse(fixed.unwrap_or(path)).ok().filter(may_be_named) else {
            return Ok(Vec::new());
        };
        self.expire_storages();
        let (covering, storages) = (self.storage_covering(&folder).await?, self.storages().await?);
        let inside = storages.iter().filter(|storage| storage.url.is_within(&folder));
        Ok(covering.iter().chain(inside).map(|storage| storage.object.clone()).collect())
    }

    /// Refuses a file or folder that a table with files at `anchor` could not reach.
    pub(crate) async fn check_same_storage(&self, location: &Location, anchor: &Location) -> Result<()> {
        let (wanted, own) = (self.storage_covering(location).await?, self.storage_covering(anchor).await?);
        check_same(location, wanted.as_ref(), own.as_ref())
    }

    /// The way to the files of the table whose folder or metadata file is `anchor`.
    pub(crate) fn io_of(&self, anchor: &Location) -> TableIo {
        let (mut io, stores) = (self.io().for_one_use(), self.0.stores.clone());
        let routes = Confined {
            stores,
            anchor: anchor.clone(),
            tiers: Default::default(),
            source: Default::default(),
        };
        io.storage = io.storage.routed(Arc::new(routes));
        io
    }

    pub(crate) fn routes_outside(&self) -> Arc<dyn Routes> {
        Arc::new(Outside(self.0.stores.clone()))
    }

    /// The object, even one since dropped, for which this lake made a folder around `location`, and its folders.
    pub async fn owner_of(&self, location: &Location) -> Result<Option<(Object, PathMap)>> {
        let Some(catalog) = self.catalog().await? else { return Ok(None) };
        let ids: Vec<_> = location.parts().filter_map(home_id).collect();
        for id in ids {
            if let Some(object) = catalog.last_state(id).await?
                && let Some(paths) = self.own_paths(&object)?
                && paths.folders().iter().any(|folder| location.may_be_within(&without_links(folder)))
            {
                return Ok(Some((object, paths)));
            }
        }
        Ok(None)
    }

    /// Whether a file at `location` could be one of the lake's own.
    pub async fn is_own_file(&self, location: &Location) -> Result<bool> {
        let location = without_links(location);
        let at_top = location.relative_to(&self.0.root).is_some_and(|name| {
            [CATALOG_FILE, secrets::KEY_FILE].iter().any(|own| name.starts_with(own))
                || name == config::FILE_NAME
        });
        let warehouse = without_links(self.warehouse());
        let in_warehouse = location.may_be_within(&warehouse)
            && location.parts().skip(warehouse.parts().count()).any(|part| home_id(part).is_some());
        Ok(at_top
            || in_warehouse
            || DataCache::may_hold(&location)
            || self.owner_of(&location).await?.is_some())
    }

    /// Where the objects of the latest commit keep their files, or will.
    pub(crate) async fn places_in_use(&self) -> Result<Vec<(Location, String)>> {
        let Some(catalog) = self.catalog().await? else { return Ok(Vec::new()) };
        let mut places = Vec::new();
        for object in catalog.all(CommitNumber::LATEST).await? {
            let place = match (&object.home, &object.pointer) {
                (Some(home), _) => Some(self.locate(home)?),
                (None, None) if object.kind == vatn_catalog::Kind::Volume => {
                    Some(self.volume_folder(&object)?)
                }
                (None, Some(_)) => Some(self.metadata_location(&object)?),
                (None, None) => crate::ddl::location::of_namespace(&object)?,
            };
            let tiers = self.own_paths(&object)?.map_or(Vec::new(), |paths| paths.tiers().to_vec());
            let what = format!("the {} {}", object.kind.as_str(), quote_name(&object.name));
            let external = self.source_location(&object)?;
            places.extend(place.into_iter().chain(tiers).chain(external).map(|place| (place, what.clone())));
        }
        Ok(places)
    }

    /// How another engine reaches one of a table's folders, with keys for nothing but `all` of them. The caller has
    /// authorized it.
    pub(crate) async fn vend(&self, folder: &Location, all: &[Location], write: bool) -> Result<Vended> {
        if folder.is_s3() && !self.holds_one_table(folder).await? {
            tracing::warn!(%folder, "no temporary S3 keys are given out for a folder that holds other tables");
            return self.storage().client_config(folder).await;
        }
        self.storage().vend_with(folder, all, write, self.ambient().now_ms()).await
    }

    /// A registered table's metadata may give any folder as its own.
    async fn holds_one_table(&self, folder: &Location) -> Result<bool> {
        if self.is_own_file(folder).await? {
            return Ok(home_id(folder.file_name()).is_some());
        }
        let storages = self.storages().await?;
        let mut roots = storages.iter().map(|storage| &storage.url).chain([self.warehouse()]);
        if roots.any(|root| root.is_within(folder)) {
            return Ok(false);
        }
        let own = folder.join("metadata");
        let places = self.places_in_use().await?;
        Ok(!places.iter().any(|(place, _)| place.is_within(folder) && place.parent() != own))
    }
}
