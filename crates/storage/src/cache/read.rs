//! Reading through the cache: from memory, from a reader who is ahead, from the disk, and last from the store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use vatn_base::{Error, Result};

use super::DataCache;
use super::block::{BLOCK_BYTES, Block, Digest, Key, digest};
use crate::remote::{Bucket, REQUESTS_IN_FLIGHT, check_version, requests};
use crate::{Location, Parts};

/// How long keys that have reached a file are taken to reach it, although the store may revoke them.
const PROOF_MS: i64 = 3_600_000;
/// One request goes on over so many blocks that it does not need.
const SPANNED_BLOCKS: u64 = 32;
const LOADS_IN_FLIGHT: usize = 8;

/// One version of one file, as one set of keys reads it.
struct Source {
    cache: DataCache,
    bucket: Arc<Bucket>,
    location: Arc<Location>,
    version: String,
    file: Digest,
    /// Of an entry that says when these keys last reached the file. Blocks are shared, and this is not.
    proof: Key,
    /// Whether this very read has reached it, which holds even if there is no room for that entry.
    has_reached: AtomicBool,
    /// Of the memory and of the disk, when the read began.
    epochs: (u64, u64),
}

/// A reader's promise to load a block. Once it is dropped, kept or not, nobody waits for it.
struct Claim {
    cache: DataCache,
    key: Key,
    /// Which of the requests that an uncached read would make holds the block.
    request: usize,
    loaded: watch::Sender<Option<Bytes>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.cache.0.coming.lock().remove(&self.key);
    }
}

type Blocks = BTreeMap<u64, Bytes>;

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES)
}

fn bytes_of(blocks: &Range<u64>) -> Range<u64> {
    blocks.start * BLOCK_BYTES..blocks.end.saturating_mul(BLOCK_BYTES)
}

fn parts(blocks: Blocks) -> Parts {
    blocks.into_iter().map(|(number, bytes)| (number * BLOCK_BYTES, bytes)).collect()
}

impl DataCache {
    async fn epochs(&self) -> (u64, u64) {
        let Some(disk) = &self.0.disk else { return (*self.0.epoch.read(), 0) };
        disk.prepare().await;
        (*self.0.epoch.read(), disk.epoch())
    }

    fn source(&self, bucket: Arc<Bucket>, location: &Location, version: &str, epochs: (u64, u64)) -> Source {
        let times: u64 = {
            let forgotten = self.0.forgotten.read();
            let folders = std::iter::successors(Some(location.parent()), |folder| Some(folder.parent()));
            let depth = if forgotten.is_empty() { 0 } else { location.parts().count() };
            folders.take(depth).filter_map(|folder| forgotten.get(&folder).copied()).sum()
        };
        let place = bucket.place(location);
        let file = digest([&place[..], location.key().as_bytes(), version.as_bytes(), &times.to_le_bytes()]);
        let proof = Key { file: digest([&file[..], &bucket.reader()]), number: u64::MAX };
        let (location, version) = (Arc::new(location.clone()), version.to_owned());
        let has_reached = AtomicBool::new(false);
        Source { cache: self.clone(), bucket, location, version, file, proof, has_reached, epochs }
    }

    /// The blocks that hold `ranges`, as far as the file goes.
    pub(crate) async fn read(
        &self,
        bucket: Arc<Bucket>,
        location: &Location,
        version: &str,
        ranges: &[Range<u64>],
    ) -> Result<Parts> {
        let source = Arc::new(self.source(bucket, location, version, self.epochs().await));
        let (mut wanted, requests) = (BTreeMap::new(), requests(ranges));
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            let request = requests.partition_point(|request| request.end <= range.start);
            wanted.extend(blocks_of(range).map(|number| (number, request)));
        }
        let mut found = Blocks::new();
        // A block that another reader has failed to bring is asked for again.
        while !wanted.is_empty() {
            let (mut claims, mut awaited) = (Vec::new(), Vec::new());
            {
                let mut coming = self.0.coming.lock();
                for (&number, &request) in &wanted {
                    let key = Key { file: source.file, number };
                    if let Some(entry) = self.0.memory.get(&key) {
                        found.insert(number, source.hit(entry.value().bytes.clone()));
                    } else if let Some(loaded) = coming.get(&key) {
                        awaited.push((number, loaded.clone()));
                    } else {
                        let (loaded, receiver) = watch::channel(None);
                        coming.insert(key, receiver);
                        claims.push(Claim { cache: self.clone(), key, request, loaded });
                    }
                }
            }
            if !claims.is_empty() {
                // In a task, so that other readers do not wait on whoever is to poll this one.
                let mut task = JoinSet::new();
                task.spawn(source.clone().load(claims));
                if let Some(loaded) = task.join_next().await {
                    let failed = |e| Error::internal(format!("cannot read {location}")).because(e);
                    found.extend(loaded.map_err(failed)??);
                }
            }
            for (number, mut loaded) in awaited {
                let bytes = loaded.wait_for(Option::is_some).await.ok().and_then(|bytes| bytes.clone());
                found.extend(bytes.map(|bytes| (number, source.hit(bytes))));
            }
            wanted.retain(|number, _| !found.contains_key(number));
        }
        if !found.is_empty() && !source.has_reached.load(Relaxed) && !source.is_proven().await {
            check_version(location, version, &source.bucket.version(location).await?)?;
            source.prove().await;
        }
        Ok(parts(found))
    }

    /// Fetches a range of whatever version the store has now, and tells which that is.
    pub(crate) async fn read_latest(
        &self,
        bucket: Arc<Bucket>,
        location: &Location,
        range: &Range<u64>,
    ) -> Result<(Parts, String)> {
        let (epochs, numbers) = (self.epochs().await, blocks_of(range));
        let (blocks, version) = bucket.fetch(location, bytes_of(&numbers), BLOCK_BYTES).await?;
        let (source, blocks): (_, Blocks) =
            (self.source(bucket, location, &version, epochs), numbers.zip(blocks).collect());
        source.prove().await;
        source.keep_fetched(&blocks).await;
        Ok((parts(blocks), version))
    }
}

impl Source {
    fn hit(&self, bytes: Bytes) -> Bytes {
        self.cache.0.counts.hits.fetch_add(1, Relaxed);
        self.cache.0.counts.hit_bytes.fetch_add(bytes.len() as u64, Relaxed);
        bytes
    }

    fn remember(&self, key: Key, bytes: Bytes) -> Option<super::disk::Entry> {
        let epoch = self.cache.0.epoch.read();
        let block = Block { bytes, file: Some(self.location.clone()) };
        (*epoch == self.epochs.0).then(|| self.cache.0.memory.insert(key, block))
    }

    async fn keep(&self, blocks: Vec<(Key, Bytes)>) {
        let mut entries: Vec<_> =
            blocks.into_iter().filter_map(|(key, bytes)| self.remember(key, bytes)).collect();
        if let Some(disk) = &self.cache.0.disk {
            // Each new process fetches the end of others' files, to learn their versions. Storing that again would
            // push other blocks out.
            entries.retain(|entry| *entry.key() == self.proof || !disk.holds(entry.key()));
            disk.store(&entries, self.epochs.1).await;
        }
    }

    async fn keep_fetched(&self, blocks: &Blocks) {
        let counts = &self.cache.0.counts;
        counts.misses.fetch_add(blocks.len() as u64, Relaxed);
        counts.miss_bytes.fetch_add(blocks.values().map(|bytes| bytes.len() as u64).sum(), Relaxed);
        let keyed = blocks.iter().map(|(&number, bytes)| (Key { file: self.file, number }, bytes.clone()));
        self.keep(keyed.collect()).await;
    }

    async fn on_disk(&self, key: Key) -> Option<Bytes> {
        let bytes = self.cache.0.disk.as_ref()?.load(&key).await?;
        self.remember(key, bytes.clone());
        Some(bytes)
    }

    async fn is_proven(&self) -> bool {
        let in_memory = self.cache.0.memory.get(&self.proof).map(|entry| entry.value().bytes.clone());
        let proof = match in_memory {
            None => self.on_disk(self.proof).await,
            found => found,
        };
        let since_ms = proof.and_then(|bytes| Some(i64::from_le_bytes(bytes[..].try_into().ok()?)));
        let age_ms = since_ms.map(|since| self.cache.0.ambient.now_ms().saturating_sub(since));
        age_ms.is_some_and(|age| (0..PROOF_MS).contains(&age))
    }

    /// Notes that the store has just let these keys read the file.
    async fn prove(&self) {
        if !self.has_reached.swap(true, Relaxed) && !self.is_proven().await {
            let now = self.cache.0.ambient.now_ms().to_le_bytes();
            self.keep(vec![(self.proof, Bytes::copy_from_slice(&now))]).await;
        }
    }

    async fn load(self: Arc<Self>, claims: Vec<Claim>) -> Result<Blocks> {
        let loads: Vec<_> = claims.iter().map(|claim| self.on_disk(claim.key).boxed()).collect();
        let stored: Vec<_> = futures::stream::iter(loads).buffered(LOADS_IN_FLIGHT).boxed().collect().await;
        let (mut found, mut runs) = (Blocks::new(), Vec::<Vec<Claim>>::new());
        for (claim, stored) in claims.into_iter().zip(stored) {
            if let Some(bytes) = stored {
                self.cache.0.counts.disk_hits.fetch_add(1, Relaxed);
                found.insert(claim.key.number, self.hit(bytes.clone()));
                claim.loaded.send_replace(Some(bytes));
                continue;
            }
            let goes_on = |last: &Claim| {
                last.request == claim.request && claim.key.number - last.key.number <= SPANNED_BLOCKS
            };
            match runs.last_mut().filter(|run| run.last().is_some_and(goes_on)) {
                Some(run) => run.push(claim),
                None => runs.push(vec![claim]),
            }
        }
        let fetches: Vec<_> = runs.into_iter().map(|run| self.fetch(run).boxed()).collect();
        let mut fetched = futures::stream::iter(fetches).buffer_unordered(REQUESTS_IN_FLIGHT).boxed();
        while let Some(blocks) = fetched.try_next().await? {
            found.extend(blocks);
        }
        Ok(found)
    }

    /// Fetches rising blocks in one request. One past the end of the file is empty, and is not kept.
    async fn fetch(&self, run: Vec<Claim>) -> Result<Blocks> {
        let Some((first, last)) = run.first().zip(run.last()) else { return Ok(Blocks::new()) };
        let numbers = first.key.number..last.key.number + 1;
        let (fetched, version) = self.bucket.fetch(&self.location, bytes_of(&numbers), BLOCK_BYTES).await?;
        check_version(&self.location, &self.version, &version)?;
        // Before anyone who waits looks for it.
        self.prove().await;
        let mut blocks: Blocks = numbers.zip(fetched).collect();
        blocks.retain(|number, _| run.binary_search_by_key(number, |claim| claim.key.number).is_ok());
        self.keep_fetched(&blocks).await;
        for claim in &run {
            claim.loaded.send_replace(Some(blocks.entry(claim.key.number).or_default().clone()));
        }
        Ok(blocks)
    }
}
