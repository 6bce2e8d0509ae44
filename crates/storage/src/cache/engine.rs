//! foyer's block engine, which checks each entry's checksum and key when it reads one.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use foyer::{
    BlockEngineConfig, DefaultHasher, Device, DeviceBuilder, FsDeviceBuilder, HybridCache,
    HybridCacheProperties, RecoverMode, Store,
};
use tokio::runtime::{Builder, Runtime};

use super::block::{Block, Key};

/// The library drops what does not fit its buffer, so it is given only this many blocks at a time.
pub(super) const BATCH_BLOCKS: usize = 16;
const BUFFER_BYTES: usize = 8 << 20;
/// The disk is about this many files, each always open, and the oldest is emptied whole.
const FILES: u64 = 128;

pub(super) struct Engine {
    cache: HybridCache<Key, Block>,
    _threads: Threads,
}

/// The library's tasks never end by themselves, and hold its files open. So they get a runtime that can.
struct Threads(Option<Runtime>, Option<Arc<dyn Device>>);

impl Drop for Threads {
    fn drop(&mut self) {
        let (runtime, files) = (self.0.take(), self.1.take());
        // Its threads use bare descriptors, so the files close only after them.
        std::thread::spawn(move || {
            drop(runtime);
            drop(files);
        });
    }
}

impl Engine {
    /// It works in tasks of its own, also because the library panics at some faults of a disk.
    pub(super) async fn start(blocks: PathBuf, bytes: u64) -> io::Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("cache").enable_time().build()?;
        let (handle, mut threads) = (runtime.handle().clone(), Threads(Some(runtime), None));
        let device =
            handle.spawn_blocking(move || FsDeviceBuilder::new(blocks).with_capacity(bytes as usize).build());
        let device = threads.1.insert(device.await?.map_err(io::Error::other)?).clone();
        let config = BlockEngineConfig::new(device)
            .with_block_size((((bytes / FILES) >> 20).clamp(4, 2048) << 20) as usize)
            .with_buffer_pool_size(BUFFER_BYTES);
        let spawner = handle.clone().into();
        let built = handle.spawn(async move {
            // Its memory is left empty: the cache has its own, which outlives any engine.
            let builder =
                HybridCache::builder().with_flush_on_close(false).memory(1).with_shards(1).storage();
            let builder = builder.with_spawner(spawner).with_recover_mode(RecoverMode::Quiet);
            builder.with_engine_config(config).build().await
        });
        Ok(Self { cache: built.await?.map_err(io::Error::other)?, _threads: threads })
    }

    pub(super) fn store(&self) -> &Store<Key, Block, DefaultHasher, HybridCacheProperties> {
        self.cache.storage()
    }
}
