//! A table's log: reading a version from it, and adding the next.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::{Location, Storage};
use vatn_table::{Cache, TableIo};

use super::actions::{self, Action};
use super::checkpoint;
use super::listing::Listing;
use super::paths::commit_file;
use super::snapshot::Snapshot;

const SNAPSHOT_CACHE_BYTES: usize = 512 << 20;
const VECTOR_CACHE_BYTES: usize = 128 << 20;
pub(super) const READS_IN_FLIGHT: usize = 16;
/// A cached version is brought up to date over at most so many commits, where there is a newer checkpoint.
const CATCH_UP: i64 = 20;
/// How often the store is asked about a commit whose outcome is in doubt.
const TRIES: u32 = 6;

/// Each key starts with [`Storage::reader_of`].
pub(super) struct Caches {
    /// The latest version that was seen of each table.
    snapshots: Cache<(u128, Location), Arc<Snapshot>>,
    /// By file and offset. Such a file is never replaced.
    pub(super) vectors: Cache<(u128, Location, u64), Arc<RoaringTreemap>>,
}

impl Default for Caches {
    fn default() -> Self {
        Self { snapshots: Cache::new(SNAPSHOT_CACHE_BYTES), vectors: Cache::new(VECTOR_CACHE_BYTES) }
    }
}

#[derive(Clone)]
pub(super) struct Log {
    pub(super) root: Location,
    pub(super) io: TableIo,
    pub(super) caches: Arc<Caches>,
}

pub(super) async fn read_commit(storage: &Storage, root: &Location, version: i64) -> Result<Vec<Action>> {
    let file = commit_file(root, version);
    match storage.read(&file).await {
        Ok(bytes) => actions::parse(&file, &bytes),
        Err(e) if e.kind() == ErrorKind::NotFound => {
            Err(Error::corrupt(format!("version {version} is missing from the Delta log of {root}"))
                .with_hint(format!("restore {file} from a backup")))
        }
        Err(e) => Err(e),
    }
}

impl Log {
    pub(super) async fn list(&self) -> Result<Listing> {
        Listing::of(&self.io.storage, &self.root).await
    }

    pub(super) async fn commit(&self, version: i64) -> Result<Vec<Action>> {
        read_commit(&self.io.storage, &self.root, version).await
    }

    /// In order. They are read by name, since a listing may miss one that lands while it runs.
    pub(super) fn commits(&self, versions: RangeInclusive<i64>) -> BoxStream<'_, Result<(i64, Vec<Action>)>> {
        let read =
            move |version: i64| async move { self.commit(version).await.map(|actions| (version, actions)) };
        futures::stream::iter(versions).map(read).buffered(READS_IN_FLIGHT).boxed()
    }

    /// Logs are trimmed from their oldest end. So if a version has no successor and is itself still there, it is the last.
    async fn is_latest(&self, known: &Snapshot) -> bool {
        let (storage, next) = (&self.io.storage, commit_file(&self.root, known.version + 1));
        let Some(anchor) = &known.anchor else { return false };
        if !storage.head(&next).await.is_err_and(|e| e.kind() == ErrorKind::NotFound) {
            return false;
        }
        storage
            .head(&anchor.location)
            .await
            .is_ok_and(|now| now.version == anchor.version && now.size == anchor.size)
    }

    pub(super) async fn latest(&self) -> Result<Arc<Snapshot>> {
        let key = (self.io.storage.reader_of(&self.root).await?, self.root.clone());
        let known = self.caches.snapshots.get(&key);
        if let Some(known) = &known
            && self.is_latest(known).await
        {
            return Ok(known.clone());
        }
        let listing = self.list().await?;
        let latest = self.load(&listing, listing.latest(), known).await?;
        self.caches.snapshots.remove(&key);
        self.caches.snapshots.insert(key, latest.clone(), latest.weight());
        Ok(latest)
    }

    /// `known` is any version that was read before, which may save work.
    pub(super) async fn load(
        &self,
        listing: &Listing,
        version: i64,
        known: Option<Arc<Snapshot>>,
    ) -> Result<Arc<Snapshot>> {
        let anchor = listing.anchor(version).ok_or_else(|| listing.lacks(version))?;
        let serves = |known: &Arc<Snapshot>| {
            let is_overtaken =
                listing.checkpoints.iter().any(|(at, _)| (known.version + 1..=version).contains(at));
            known.version <= version
                && known.anchor.as_ref() == listing.anchor(known.version)
                && (version - known.version <= CATCH_UP || !is_overtaken)
        };
        let mut snapshot = match known.filter(serves) {
            Some(known) if known.version == version => return Ok(known),
            Some(known) => Snapshot::clone(&known),
            None => self.start(listing, version).await?,
        };
        let mut commits = self.commits(snapshot.version + 1..=version);
        while let Some((_, actions)) = commits.try_next().await? {
            snapshot.apply(&self.root, actions)?;
        }
        if !snapshot.is_defined() {
            return Err(Error::corrupt(format!(
                "the Delta log of {} gives no protocol or no columns",
                self.root
            )));
        }
        Ok(Arc::new(Snapshot { version, anchor: Some(anchor.clone()), ..snapshot }))
    }

    /// The newest sound checkpoint up to `version`, or else the state before the first commit.
    async fn start(&self, listing: &Listing, version: i64) -> Result<Snapshot> {
        let mut damage = None;
        let usable = listing.checkpoints.partition_point(|(at, _)| *at <= version);
        for (at, files) in listing.checkpoints[..usable].iter().rev() {
            match checkpoint::read(self, files).await {
                Ok(snapshot) => return Ok(Snapshot { version: *at, ..snapshot }),
                Err(e) if matches!(e.kind(), ErrorKind::Corrupt | ErrorKind::NotFound) => {
                    tracing::warn!("passing over a checkpoint of {}: {e}", self.root);
                    damage = damage.or(Some(e.with_kind(ErrorKind::Corrupt)));
                }
                Err(e) => return Err(e),
            }
        }
        match listing.commits.contains_key(&0) {
            true => Ok(Snapshot { version: -1, ..Snapshot::default() }),
            false => Err(damage.unwrap_or_else(|| listing.lacks(version))),
        }
    }

    /// Makes `bytes` the commit `version`, unless another has that number. They must be like no other commit's.
    ///
    /// The store's client repeats a request whose answer was lost, so even a name that is taken may be taken by these.
    pub(super) async fn append(&self, version: i64, bytes: Bytes) -> Result<bool> {
        let (storage, file) = (&self.io.storage, commit_file(&self.root, version));
        let mut attempt = 0;
        loop {
            let Err(failure) = storage.create(&file, bytes.clone()).await else { return Ok(true) };
            let is_refused = matches!(
                failure.kind(),
                ErrorKind::Denied | ErrorKind::Unauthenticated | ErrorKind::Unsupported
            );
            match storage.read(&file).await {
                Ok(stored) => return Ok(stored == bytes),
                Err(e) if e.kind() == ErrorKind::NotFound && is_refused && attempt == 0 => {
                    return Err(failure);
                }
                Err(_) if attempt + 1 == TRIES => {
                    return Err(failure
                        .with_kind(ErrorKind::CommitUnknown)
                        .context(format!(
                            "version {version} of the Delta table at {} may or may not have been committed",
                            self.root
                        ))
                        .with_hint("look at the table's history before running it again"));
                }
                Err(_) => {}
            }
            tokio::time::sleep(self.io.ambient.backoff(attempt)).await;
            attempt += 1;
        }
    }
}
