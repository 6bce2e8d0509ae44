//! The data cache: blocks of remote files, in memory and on a local disk.
//!
//! A block's key holds the version of its file, so nothing ever has to be invalidated. [`read`] finds, fetches
//! and shares blocks, and [`disk`] keeps them across restarts. A fault of the cache is never a reader's error.

mod block;
mod disk;
mod engine;
mod folder;
mod read;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use foyer::{DefaultHasher, HybridCacheProperties, S3FifoConfig};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use vatn_base::{Ambient, Result};

pub(crate) use block::digest;
use block::{Block, Key};
use disk::Disk;

use crate::Location;

/// Each shard has a lock, and an equal share of the memory.
const SHARD_BYTES: u64 = 64 << 20;
/// With more forgotten folders than this, the cache starts again from nothing.
const FORGOTTEN_FOLDERS: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CacheSettings {
    pub memory_bytes: u64,
    /// Without one, nothing is kept on disk.
    pub folder: Option<PathBuf>,
    pub disk_bytes: u64,
}

impl CacheSettings {
    pub const LEAST_DISK_BYTES: u64 = 16 << 20;
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { memory_bytes: 512 << 20, folder: None, disk_bytes: 10 << 30 }
    }
}

/// What a cache holds, and has done since its process began. Hits and misses count blocks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheFigures {
    pub hits: u64,
    /// Those of the hits that were not in memory.
    pub disk_hits: u64,
    pub misses: u64,
    pub hit_bytes: u64,
    pub miss_bytes: u64,
    pub memory_bytes: u64,
    pub memory_limit: u64,
    pub disk_bytes: u64,
    pub disk_limit: u64,
    pub disk_errors: u64,
    /// Why the disk is not in use, if it should be.
    pub disk_problem: Option<String>,
}

impl CacheFigures {
    pub fn hit_rate(&self) -> Option<f64> {
        let reads = self.hits + self.misses;
        (reads > 0).then(|| self.hits as f64 / reads as f64)
    }
}

#[derive(Default)]
struct Counts {
    hits: AtomicU64,
    disk_hits: AtomicU64,
    misses: AtomicU64,
    hit_bytes: AtomicU64,
    miss_bytes: AtomicU64,
}

type Memory = foyer::Cache<Key, Block, DefaultHasher, HybridCacheProperties>;
/// How often each folder has been forgotten, which is part of the keys of its files.
type Forgotten = Arc<RwLock<HashMap<Location, u64>>>;

struct Shared {
    settings: CacheSettings,
    ambient: Ambient,
    memory: Memory,
    disk: Option<Arc<Disk>>,
    /// The blocks that some reader is loading.
    coming: Mutex<HashMap<Key, watch::Receiver<Option<Bytes>>>>,
    forgotten: Forgotten,
    /// Counts the times that it was emptied. What was asked for before one of them is not kept.
    epoch: RwLock<u64>,
    erasure: AtomicI64,
    counts: Counts,
}

/// Clones share everything.
#[derive(Clone)]
pub struct DataCache(Arc<Shared>);

impl fmt::Debug for DataCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DataCache").field(&self.0.settings).finish()
    }
}

impl DataCache {
    /// It opens its folder when it is first used.
    pub fn new(settings: CacheSettings) -> Self {
        Self::with_clock(settings, Ambient::system())
    }

    pub fn with_clock(settings: CacheSettings, ambient: Ambient) -> Self {
        // S3-FIFO lets a block that is read only once pass through a tenth of the memory.
        let memory = foyer::CacheBuilder::new(settings.memory_bytes.max(1) as usize)
            .with_shards((settings.memory_bytes / SHARD_BYTES).clamp(1, 8) as usize)
            .with_eviction_config(S3FifoConfig::default())
            .with_weighter(|_: &Key, block: &Block| block.weight())
            .build();
        let forgotten = Forgotten::default();
        let disk = |folder| Disk::new(folder, settings.disk_bytes, forgotten.clone());
        let disk = settings.folder.clone().map(disk);
        let (coming, epoch, erasure, counts) = Default::default();
        Self(Arc::new(Shared { settings, ambient, memory, disk, coming, forgotten, epoch, erasure, counts }))
    }

    pub fn is_off(&self) -> bool {
        self.0.settings.memory_bytes == 0 && self.0.disk.is_none()
    }

    /// Whether a location may be among the blocks of any process's cache, which no policy has been applied to.
    pub fn may_hold(location: &Location) -> bool {
        location.local_path().is_some() && location.parts().any(|part| part == folder::BLOCKS)
    }

    pub fn has_disk(&self) -> bool {
        self.0.disk.is_some()
    }

    pub fn figures(&self) -> CacheFigures {
        let Shared { counts, settings, memory, disk, .. } = &*self.0;
        let (disk_bytes, disk_errors, disk_problem) = disk.as_deref().map(Disk::state).unwrap_or_default();
        CacheFigures {
            hits: counts.hits.load(Relaxed),
            disk_hits: counts.disk_hits.load(Relaxed),
            misses: counts.misses.load(Relaxed),
            hit_bytes: counts.hit_bytes.load(Relaxed),
            miss_bytes: counts.miss_bytes.load(Relaxed),
            memory_bytes: memory.usage() as u64,
            memory_limit: settings.memory_bytes,
            disk_bytes,
            disk_limit: if disk.is_some() { settings.disk_bytes } else { 0 },
            disk_errors,
            disk_problem,
        }
    }

    /// Waits until the disk has what it has been given.
    pub async fn flush(&self) {
        if let Some(disk) = &self.0.disk {
            disk.flush().await;
        }
    }

    /// Leaves the folder to the next process.
    pub async fn close(&self) {
        if let Some(disk) = &self.0.disk {
            disk.close().await;
        }
    }

    async fn clear_memory(&self) {
        *self.0.epoch.write() += 1;
        // The library's own `clear` goes on counting what it has dropped.
        self.0.memory.flush_if(|_, _| true).await;
    }

    /// Drops everything, and deletes its files. A failure shows in the figures.
    pub async fn clear(&self) {
        drop(self.wipe().await);
    }

    /// The same, for a caller who must know that the files are gone.
    pub async fn wipe(&self) -> Result<()> {
        self.clear_memory().await;
        self.0.forgotten.write().clear();
        let Some(disk) = &self.0.disk else { return Ok(()) };
        let wiped = disk.wipe(None).await;
        // Readers may have taken blocks from the disk meanwhile.
        self.clear_memory().await;
        wiped
    }

    /// Stops serving the files in a folder. Their room on disk is used again in its turn.
    pub async fn forget(&self, folder: &Location) {
        if self.0.forgotten.read().len() >= FORGOTTEN_FOLDERS {
            return self.clear().await;
        }
        if let Some(disk) = &self.0.disk {
            disk.prepare().await;
        }
        *self.0.forgotten.write().entry(folder.clone()).or_default() += 1;
        let is_inside = |file: &Arc<Location>| file.is_within(folder);
        self.0.memory.flush_if(|_, block| block.file.as_ref().is_some_and(is_inside)).await;
        if let Some(disk) = &self.0.disk {
            disk.save().await;
        }
    }

    /// The time of the last erasure that it has heard of.
    pub fn last_erasure(&self) -> i64 {
        self.0.erasure.load(Relaxed)
    }

    /// Tells it the time of the lake's last erasure. If that is news, also to the folder, it drops everything.
    pub async fn follow_erasures(&self, last_ms: i64) -> Result<()> {
        let is_news = self.0.erasure.fetch_max(last_ms, Relaxed) < last_ms;
        if is_news {
            self.clear_memory().await;
        }
        let Some(disk) = &self.0.disk else { return Ok(()) };
        let wiped = disk.wipe(Some(self.last_erasure())).await;
        if is_news {
            self.clear_memory().await;
        }
        wiped
    }
}
