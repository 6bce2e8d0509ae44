//! The cache's disk.
//!
//! No reader waits long for it. A disk that fails is left alone for a while, and then tried again.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use foyer::{CacheEntry, DefaultHasher, HybridCacheProperties, Load};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use vatn_base::{Error, Result};

use super::block::{Block, Key};
use super::engine::{BATCH_BLOCKS, Engine};
use super::folder::{self, Folder};
use super::{CacheSettings, Forgotten};

/// The longest that a reader waits for the disk.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a disk that has failed is left alone.
const PAUSE: Duration = Duration::from_secs(30);
const WAITING_BLOCKS: u32 = 256;

pub(super) type Entry = CacheEntry<Key, Block, DefaultHasher, HybridCacheProperties>;

#[derive(Default)]
struct State {
    engine: Option<Arc<Engine>>,
    /// The last failure, and when it came.
    problem: Option<(String, Instant)>,
    is_closed: bool,
    /// Counts the engines, so that a block which waited for one is not given to the next.
    epoch: u64,
}

pub(super) struct Disk {
    path: PathBuf,
    bytes: u64,
    forgotten: Forgotten,
    /// The erasure that the lake has told of, and the one that the folder is known to have followed.
    erasure_ms: AtomicI64,
    followed_ms: AtomicI64,
    /// Held while the disk is opened, written or wiped.
    folder: tokio::sync::Mutex<Option<Arc<Folder>>>,
    state: Mutex<State>,
    room: Arc<Semaphore>,
    errors: AtomicU64,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

impl Disk {
    pub(super) fn new(path: PathBuf, bytes: u64, forgotten: Forgotten) -> Arc<Self> {
        let (erasure_ms, followed_ms, folder, state, errors) = Default::default();
        let room = Arc::new(Semaphore::new(WAITING_BLOCKS as usize));
        Arc::new(Self { path, bytes, forgotten, erasure_ms, followed_ms, folder, state, room, errors })
    }

    /// The bytes that it takes, its errors, and its present problem.
    pub(super) fn state(&self) -> (u64, u64, Option<String>) {
        let (is_open, problem) = {
            let state = self.state.lock();
            (state.engine.is_some(), state.problem.as_ref().map(|(problem, _)| problem.clone()))
        };
        (if is_open { folder::bytes_in(&self.path) } else { 0 }, self.errors.load(Relaxed), problem)
    }

    fn fail(&self, cause: impl std::fmt::Display) {
        let problem = format!("cannot use {}: {cause}", self.path.display());
        self.errors.fetch_add(1, Relaxed);
        let before = self.state.lock().problem.replace((problem.clone(), Instant::now()));
        if before.is_none_or(|(before, _)| before != problem) {
            tracing::warn!(problem, "the data cache goes on without its disk");
        }
    }

    fn is_resting(&self) -> bool {
        let state = self.state.lock();
        state.is_closed || state.problem.as_ref().is_some_and(|(_, since)| since.elapsed() < PAUSE)
    }

    fn engine(&self) -> Option<Arc<Engine>> {
        self.state.lock().engine.clone()
    }

    /// Takes the folder, and deletes its blocks if they must go, or if told to `wipe`.
    async fn claim(&self, held: &mut Option<Arc<Folder>>, wipe: bool) -> io::Result<Arc<Folder>> {
        let (path, bytes, erasure_ms) = (self.path.clone(), self.bytes, self.erasure_ms.load(Relaxed));
        let folder = match held {
            Some(folder) => folder.clone(),
            None => held.insert(Arc::new(blocking(move || Folder::take(&path, bytes)).await?)).clone(),
        };
        let own = folder.clone();
        let followed_ms = match blocking(move || Ok(own.notes())).await? {
            Some(notes) if !wipe && notes.erasure_ms >= erasure_ms => {
                let mut forgotten = self.forgotten.write();
                for (folder, times) in notes.forgotten {
                    let known = forgotten.entry(folder).or_default();
                    *known = times.max(*known);
                }
                notes.erasure_ms
            }
            _ => {
                self.stop().await;
                let (own, forgotten) = (folder.clone(), self.forgotten.read().clone());
                blocking(move || own.delete_blocks().map(|()| drop(own.note(erasure_ms, forgotten)))).await?;
                erasure_ms
            }
        };
        self.followed_ms.store(followed_ms, Relaxed);
        Ok(folder)
    }

    async fn stop(&self) {
        let engine = {
            let mut state = self.state.lock();
            state.epoch += 1;
            state.engine.take()
        };
        if let Some(engine) = engine {
            drop(timeout(PATIENCE, engine.store().close()).await);
        }
    }

    async fn open(self: Arc<Self>) {
        let mut held = self.folder.lock().await;
        if self.engine().is_some() || self.is_resting() {
            return;
        }
        let opened = async {
            if self.bytes < CacheSettings::LEAST_DISK_BYTES {
                return Err(io::Error::other("its size must be 16MB or more"));
            }
            let folder = self.claim(&mut held, false).await?;
            let blocks = blocking(move || folder.make_room()).await?;
            Engine::start(blocks, self.bytes).await
        };
        match opened.await {
            Ok(engine) => {
                let mut state = self.state.lock();
                (state.engine, state.problem) = (Some(Arc::new(engine)), None);
            }
            Err(error) => self.fail(error),
        }
    }

    /// Opens it, unless it is open or has lately failed.
    pub(super) async fn prepare(self: &Arc<Self>) {
        if self.state.lock().engine.is_some() || self.is_resting() {
            return;
        }
        if timeout(PATIENCE, tokio::spawn(self.clone().open())).await.is_err() {
            self.fail("it is taking long to open");
        }
    }

    pub(super) fn holds(&self, key: &Key) -> bool {
        self.engine().is_some_and(|engine| engine.store().may_contains(key))
    }

    pub(super) async fn load(&self, key: &Key) -> Option<Bytes> {
        let engine = self.engine().filter(|engine| engine.store().may_contains(key))?;
        let loaded = timeout(PATIENCE, engine.store().load(key)).await;
        match loaded {
            Ok(Ok(Load::Entry { value, .. })) => return Some(value.bytes),
            Ok(Ok(Load::Piece { piece, .. })) => return Some(piece.value().bytes.clone()),
            // It was damaged, and the store has it.
            Ok(_) => {
                engine.store().delete(key);
                self.errors.fetch_add(1, Relaxed);
            }
            Err(_) => {
                self.state.lock().engine = None;
                self.fail("it does not answer");
            }
        }
        None
    }

    pub(super) fn epoch(&self) -> u64 {
        self.state.lock().epoch
    }

    /// Queues blocks for the disk, unless it has been wiped since `epoch`. It waits while the queue is full.
    pub(super) async fn store(self: &Arc<Self>, entries: &[Entry], epoch: u64) {
        for batch in entries.chunks(BATCH_BLOCKS) {
            if self.is_resting() || self.engine().is_none() {
                return;
            }
            let room = timeout(PATIENCE, self.room.clone().acquire_many_owned(batch.len() as u32)).await;
            let Ok(room) = room else { return self.fail("it does not keep up") };
            let (disk, batch) = (self.clone(), batch.to_vec());
            tokio::spawn(async move {
                disk.write(batch, epoch).await;
                drop(room);
            });
        }
    }

    async fn write(&self, batch: Vec<Entry>, epoch: u64) {
        let _held = self.folder.lock().await;
        let Some(engine) = self.engine().filter(|_| self.epoch() == epoch && !self.is_resting()) else {
            return;
        };
        let store = engine.store();
        batch.iter().for_each(|entry| store.enqueue(entry.piece(), true));
        let has_ended = timeout(PATIENCE, store.wait()).await.is_ok();
        if has_ended && batch.last().is_none_or(|last| store.may_contains(last.key())) {
            self.state.lock().problem = None;
            return;
        }
        // The library only logs why. A failed write can cost it a file for good, and so leave it waiting for one.
        if !has_ended {
            self.state.lock().engine = None;
        }
        self.fail("what is written does not arrive, so the disk may be full");
    }

    pub(super) async fn flush(&self) {
        drop(timeout(PATIENCE, self.room.acquire_many(WAITING_BLOCKS)).await);
    }

    /// Stores which folders have been forgotten.
    pub(super) async fn save(&self) {
        let held = self.folder.lock().await;
        let (erasure_ms, forgotten) = (self.followed_ms.load(Relaxed), self.forgotten.read().clone());
        if let Some(folder) = held.clone()
            && let Err(error) = blocking(move || folder.note(erasure_ms, forgotten)).await
        {
            self.fail(error);
        }
    }

    /// Deletes the blocks: all, or only if some may be from before an erasure.
    pub(super) async fn wipe(self: &Arc<Self>, erasure_ms: Option<i64>) -> Result<()> {
        self.erasure_ms.fetch_max(erasure_ms.unwrap_or(0), Relaxed);
        if erasure_ms.is_some_and(|erasure_ms| erasure_ms <= self.followed_ms.load(Relaxed)) {
            return Ok(());
        }
        let disk = self.clone();
        let wiped = tokio::spawn(async move {
            let mut held = disk.folder.lock().await;
            if held.is_none() && !folder::blocks_in(&disk.path).exists() {
                return Ok(());
            }
            disk.claim(&mut held, erasure_ms.is_none()).await.map(drop)
        });
        match wiped.await.unwrap_or_else(|e| Err(e.into())) {
            // The process that has the folder hears of the erasure too.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && erasure_ms.is_some() => Ok(()),
            Err(error) => {
                self.fail(&error);
                Err(Error::unavailable(format!("cannot empty the data cache in {}", self.path.display()))
                    .because(error)
                    .with_hint("stop the process that uses the folder, and delete it"))
            }
            Ok(()) => Ok(()),
        }
    }

    pub(super) async fn close(&self) {
        self.flush().await;
        self.state.lock().is_closed = true;
        if let Ok(mut held) = timeout(PATIENCE, self.folder.lock()).await {
            self.stop().await;
            *held = None;
        }
    }
}
