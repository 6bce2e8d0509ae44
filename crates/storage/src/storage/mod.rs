//! The one door to every store.

mod batch;
mod class;
mod probe;
mod upload;
mod versions;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::RwLock;
use vatn_base::{Error, Result};

pub use probe::Probe;
pub use upload::Upload;

use crate::local::{self, StagedFile};
use crate::remote::{Bucket, Uploads};
use crate::{
    DataCache, Faults, LocalFile, Location, OpenUpload, OpenUploads, Routes, Store, StoreSettings, Vended,
};

const DELETES_IN_FLIGHT: usize = 16;

/// A stored file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    pub location: Location,
    pub size: u64,
    /// By the store's clock.
    pub modified_ms: i64,
    /// Changes whenever the file is replaced.
    pub version: String,
}

/// Reads and writes any [`Location`]. Clones share their connections.
#[derive(Debug, Clone, Default)]
pub struct Storage {
    own: Store,
    routes: Option<Arc<dyn Routes>>,
    realm: u64,
    faults: Option<Faults>,
    cache: Option<DataCache>,
    is_one_off: bool,
    /// The storage class of what it writes.
    class: Option<&'static str>,
    /// A write to disk goes on after its caller is cancelled. It holds the lock that its name hashes to, so
    /// that deleting the file waits for it.
    disk_writes: [Arc<RwLock<()>>; 16],
}

/// Runs blocking file work on the path of a local location.
async fn on_disk<T: Send + 'static>(
    verb: &str,
    location: &Location,
    work: impl FnOnce(&Location, &Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let owned = location.clone();
    let task = tokio::task::spawn_blocking(move || {
        work(&owned, owned.local_path().ok_or(io::ErrorKind::InvalidInput)?)
    });
    task.await.unwrap_or_else(|e| Err(io::Error::other(e))).map_err(|e| local::error(verb, location, &e))
}

impl Storage {
    pub fn new(settings: StoreSettings, faults: Option<Faults>) -> Self {
        Self { own: Store::new(settings, None), faults, ..Self::default() }
    }

    /// The same, with `routes` choosing the store of each location.
    #[must_use]
    pub fn routed(&self, routes: Arc<dyn Routes>) -> Self {
        Self { routes: Some(routes), ..self.clone() }
    }

    /// The same, for a world in which a location may name other bytes than it does here.
    #[must_use]
    pub fn in_realm(self, realm: u64) -> Self {
        Self { realm, ..self }
    }

    /// What a cache must add to a location to know a file.
    pub fn realm(&self) -> u64 {
        self.realm
    }

    /// The store of the settings that this was made with.
    pub fn own_store(&self) -> &Store {
        &self.own
    }

    /// How another engine reaches `folder`, without keys.
    pub async fn client_config(&self, folder: &Location) -> Result<Vended> {
        Ok(Vended { config: self.store(folder).await?.client_config(folder), keys: None })
    }

    /// The same with temporary keys for that folder alone, where the store can make them.
    pub async fn vend(&self, folder: &Location, write: bool, now_ms: i64) -> Result<Vended> {
        self.vend_with(folder, &[], write, now_ms).await
    }

    /// The same with keys that also reach those of `others` that are in the same store, since some clients take
    /// only one set.
    pub async fn vend_with(
        &self,
        folder: &Location,
        others: &[Location],
        write: bool,
        now_ms: i64,
    ) -> Result<Vended> {
        let (store, mut folders) = (self.store(folder).await?, vec![folder.clone()]);
        for other in others.iter().filter(|other| other.is_s3() && *other != folder) {
            if self.store(other).await?.is_same(&store) {
                folders.push(other.clone());
            }
        }
        folders.sort();
        let keys = if folder.is_s3() { store.temporary_keys(&folders, write, now_ms).await } else { None };
        Ok(Vended { config: store.client_config(folder), keys })
    }

    /// The multipart uploads into a folder on S3 that have been neither finished nor aborted.
    pub async fn open_uploads(&self, folder: &Location) -> Result<OpenUploads> {
        let listed = async { Uploads::of(self.store(folder).await?, folder)?.list(folder).await };
        Faults::around(self.faults.as_ref(), listed).await
    }

    /// Aborts uploads into one folder. One that has ended meanwhile is no error.
    pub async fn abort_uploads(&self, folder: &Location, uploads: &[OpenUpload]) -> Result<()> {
        let client = Uploads::of(self.store(folder).await?, folder)?;
        for upload in uploads.iter().filter(|upload| upload.location.is_within(folder)) {
            Faults::around(self.faults.as_ref(), client.abort(upload)).await?;
        }
        Ok(())
    }

    fn disk_lock(&self, location: &Location) -> Arc<RwLock<()>> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(location);
        self.disk_writes[hash as usize % self.disk_writes.len()].clone()
    }

    async fn write_on_disk<T: Send + 'static>(
        &self,
        location: &Location,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let writing = self.disk_lock(location).read_owned().await;
        // If nobody waits any more, a half-written file in the result is dropped before the lock.
        let ended = on_disk("write", location, |_, path| Ok((work(path)?, writing))).await;
        ended.map(|(result, _)| result)
    }

    /// The store that has a location. It fails if the location is forbidden.
    pub async fn store(&self, location: &Location) -> Result<Store> {
        let routed = match &self.routes {
            Some(routes) => routes.route(location).await?,
            None => None,
        };
        Ok(routed.unwrap_or_else(|| self.own.clone()))
    }

    /// `None` for a local location.
    async fn bucket(&self, location: &Location) -> Result<Option<Arc<Bucket>>> {
        let store = self.store(location).await?;
        Ok(location.local_path().is_none().then(|| store.bucket(location)))
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes> {
        Faults::around(self.faults.as_ref(), async {
            match self.bucket(location).await? {
                Some(bucket) => Ok(bucket.read(location).await?.0),
                None => on_disk("read", location, |_, path| std::fs::read(path).map(Bytes::from)).await,
            }
        })
        .await
    }

    /// Reads each range whole. A range past the end of the file is an error.
    pub async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        Faults::around(self.faults.as_ref(), async {
            match self.bucket(location).await? {
                Some(bucket) => bucket.read_ranges(location, &ranges).await,
                None => on_disk("read", location, move |_, path| local::read_ranges(path, &ranges)).await,
            }
        })
        .await
    }

    pub async fn read_range(&self, location: &Location, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(location, Vec::from([range])).await?.pop().unwrap_or_default())
    }

    /// Opens a file for many small reads, unless it is remote.
    pub async fn open_local(&self, location: &Location) -> Result<Option<LocalFile>> {
        if location.local_path().is_none() {
            return Ok(None);
        }
        Faults::around(self.faults.as_ref(), async {
            self.store(location).await?;
            LocalFile::open(location).map(Some).map_err(|e| local::error("read", location, &e))
        })
        .await
    }

    pub async fn head(&self, location: &Location) -> Result<FileInfo> {
        Faults::around(self.faults.as_ref(), async {
            match self.bucket(location).await? {
                Some(bucket) => bucket.head(location).await,
                None => on_disk("read", location, local::head).await,
            }
        })
        .await
    }

    /// Every file under `folder`, in order of name. A missing folder is empty.
    pub async fn list(&self, folder: &Location) -> Result<Vec<FileInfo>> {
        self.list_to_depth(folder, usize::MAX).await
    }

    /// Like [`list`](Self::list), but free to skip what lies more than `depth` folders down.
    pub(crate) async fn list_to_depth(&self, folder: &Location, depth: usize) -> Result<Vec<FileInfo>> {
        let walk = move |folder: &Location, path: &Path| {
            let mut found = Vec::new();
            local::list(folder, path, depth, &mut found).map(|()| found)
        };
        let mut files = Faults::around(self.faults.as_ref(), async {
            match self.bucket(folder).await? {
                Some(bucket) => bucket.list(folder, depth).await,
                None => on_disk("list", folder, walk).await,
            }
        })
        .await?;
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// The files and the folders that lie directly in `folder`, each in order of name. An object store has no empty
    /// folders.
    pub async fn list_level(&self, folder: &Location) -> Result<(Vec<FileInfo>, Vec<Location>)> {
        let look = |folder: &Location, path: &Path| -> io::Result<(Vec<FileInfo>, Vec<Location>)> {
            let mut files = Vec::new();
            local::list(folder, path, 0, &mut files)?;
            Ok((files, local::folders(folder, path)?))
        };
        let (mut files, mut folders) = Faults::around(self.faults.as_ref(), async {
            match self.bucket(folder).await? {
                Some(bucket) => bucket.list_level(folder).await,
                None => on_disk("list", folder, look).await,
            }
        })
        .await?;
        files.sort_by(|a, b| a.location.cmp(&b.location));
        folders.sort();
        Ok((files, folders))
    }

    /// Writes a whole file, durably, unless its name is taken: of several who try at once, one succeeds and the
    /// others get [`AlreadyExists`](vatn_base::ErrorKind::AlreadyExists). After another error the file may be there.
    pub async fn create(&self, location: &Location, bytes: Bytes) -> Result<()> {
        let is_made = Faults::around(self.faults.as_ref(), async {
            if let Some(bucket) = self.bucket(location).await? {
                return bucket.create(location, bytes, self.attributes()).await;
            }
            self.write_on_disk(location, move |path| {
                let mut file = StagedFile::create(path)?;
                file.write(&bytes)?;
                file.finish_if_new()
            })
            .await
        })
        .await?;
        if is_made { Ok(()) } else { Err(Error::already_exists(format!("{location} already exists"))) }
    }

    /// Writes or replaces a whole file, durably.
    pub async fn write(&self, location: &Location, bytes: Bytes) -> Result<()> {
        self.put(location, vec![bytes], true).await
    }

    /// Replaces a file that is only a hint, without waiting for the disk.
    pub async fn write_hint(&self, location: &Location, bytes: Bytes) -> Result<()> {
        self.put(location, vec![bytes], false).await
    }

    async fn put(&self, location: &Location, parts: Vec<Bytes>, durable: bool) -> Result<()> {
        Faults::around(self.faults.as_ref(), async {
            if let Some(bucket) = self.bucket(location).await? {
                return bucket.write(location, parts, self.attributes()).await;
            }
            self.write_on_disk(location, move |path| {
                let mut file = StagedFile::create(path)?;
                parts.iter().try_for_each(|part| file.write(part))?;
                file.finish(durable)
            })
            .await
        })
        .await
    }

    /// Starts a file of any size, which appears when it is finished.
    pub fn upload(&self, location: Location) -> Upload {
        Upload::new(self.clone(), location)
    }

    /// Deletes a file. One that is already gone is no error.
    pub async fn delete(&self, location: &Location) -> Result<()> {
        Faults::around(self.faults.as_ref(), async {
            match self.bucket(location).await? {
                Some(bucket) => bucket.delete(location).await,
                None => {
                    drop(self.disk_lock(location).write().await);
                    on_disk("delete", location, |_, path| local::delete(path)).await
                }
            }
        })
        .await
    }

    /// Deletes several files at once, and stops at the first failure.
    pub async fn delete_all(&self, locations: Vec<Location>) -> Result<()> {
        let deletes = futures::stream::iter(locations).map(|file| async move { self.delete(&file).await });
        deletes.buffer_unordered(DELETES_IN_FLIGHT).try_collect().await
    }

    /// Makes a local folder, for a writer that would not. Writers to other stores need none.
    pub async fn make_folder(&self, folder: &Location) -> Result<()> {
        match folder.local_path() {
            Some(_) => on_disk("make", folder, |_, path| local::create_folders(path)).await,
            None => Ok(()),
        }
    }

    /// Removes what is left of a folder tree once its files are gone. Object stores have none.
    pub async fn remove_empty_folders(&self, folder: &Location) {
        if let Some(path) = folder.local_path().map(Path::to_owned) {
            // Empty folders do no harm, so a failure is not worth reporting.
            let _ = tokio::task::spawn_blocking(move || local::remove_empty_folders(&path)).await;
        } else if folder.is_hdfs()
            && let Ok(store) = self.store(folder).await
        {
            store.bucket(folder).remove_empty_folders(folder).await;
        }
    }
}
