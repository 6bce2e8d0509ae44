//! What the cache promises of any file.

use std::fs;
use std::ops::Range;
use std::path::Path;

use vatn_base::{Ambient, ErrorKind, Result};
use vatn_cli::block_on;
use vatn_storage::{CacheSettings, DataCache, Location, Storage, StoreSettings};

use super::store::{KEY, Store};
use crate::embedded::Dice;
use crate::sandbox::files_under;

const MIB: u64 = 1 << 20;

struct Bench {
    store: Store,
    /// Clones share its connections, which are slow to set up.
    plain: Storage,
    file: Location,
    bytes: Vec<u8>,
}

fn storage(store: &Store, key: &str) -> Storage {
    let mut settings = StoreSettings::default();
    store.variables(key).iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    Storage::new(settings, None)
}

fn settings(memory_bytes: u64, folder: Option<&Path>) -> CacheSettings {
    CacheSettings { memory_bytes, folder: folder.map(Path::to_owned), disk_bytes: 16 * MIB }
}

impl Bench {
    async fn new(size: u64) -> Self {
        let (store, dice) = (Store::start().await, Dice::new(size));
        // A length that shares no factor with a block's, so that no two blocks are alike.
        let pattern: Vec<_> = (0..1009).map(|_| dice.below(256) as u8).collect();
        let bytes = pattern.repeat(size as usize / 1009 + 1)[..size as usize].to_vec();
        store.put("/b/t/f", bytes.clone());
        Self { plain: storage(&store, KEY), store, file: Location::parse("s3://b/t/f").unwrap(), bytes }
    }

    async fn try_read(&self, storage: &Storage, version: &str, ranges: &[Range<u64>]) -> Result<()> {
        let read = storage.read_version(&self.file, version, ranges.to_vec()).await?;
        for (range, bytes) in ranges.iter().zip(read) {
            assert!(bytes == self.bytes[range.start as usize..range.end as usize], "{range:?}");
        }
        Ok(())
    }

    /// Reads the whole file through a cache, and tells how many requests that took.
    async fn read(&self, cache: &DataCache) -> usize {
        let whole = Vec::from_iter(Some(0..self.bytes.len() as u64));
        self.try_read(&self.plain.clone().with_cache(cache.clone()), "", &whole).await.unwrap();
        cache.flush().await;
        self.store.take().len()
    }
}

#[test]
fn any_ranges_read_right_in_no_more_requests_than_without_a_cache_and_within_its_memory() {
    block_on(|| async {
        let (bench, dice) = (Bench::new(6 * MIB + 17).await, Dice::new(1));
        let small = DataCache::new(settings(MIB, None));
        for _ in 0..25 {
            let range = |_| {
                let start = dice.below(bench.bytes.len());
                start as u64..bench.bytes.len().min(start + dice.below(400_000)) as u64
            };
            let ranges: Vec<_> = (0..1 + dice.below(4)).map(range).collect();
            let (fresh, mut asked) = (DataCache::new(settings(16 * MIB, None)), Vec::new());
            for cache in [None, Some(&fresh), Some(&fresh), Some(&small)] {
                let storage = cache.into_iter().cloned().fold(bench.plain.clone(), Storage::with_cache);
                bench.try_read(&storage, "", &ranges).await.unwrap();
                asked.push(bench.store.take().len());
            }
            assert!(asked[1] <= asked[0] && asked[2] == 0, "{asked:?} for {ranges:?}");
            assert!(small.figures().memory_bytes <= MIB);
        }
        let past = Vec::from_iter(Some(6 * MIB..7 * MIB));
        let error = bench.try_read(&bench.plain.clone().with_cache(small), "", &past).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
    })
    .unwrap();
}

#[test]
fn readers_share_one_fetch_and_its_very_bytes_and_one_off_reads_leave_nothing() {
    block_on(|| async {
        let (bench, cache) = (Bench::new(MIB).await, DataCache::new(settings(8 * MIB, None)));
        let (storage, whole) = (bench.plain.clone().with_cache(cache.clone()), Vec::from_iter(Some(0..MIB)));
        bench.try_read(&storage.clone().one_off(), "", &whole).await.unwrap();
        assert_eq!((bench.store.take().len(), cache.figures().memory_bytes), (1, 0));

        let reads = (0..16).map(|_| storage.read_parts(&bench.file, "", &whole));
        let parts = futures::future::try_join_all(reads).await.unwrap();
        assert_eq!(bench.store.take(), ["GET /b/t/f"]);
        let addresses: Vec<_> = parts.iter().map(|parts| parts.get(10..1000).unwrap().as_ptr()).collect();
        assert!(addresses.iter().all(|address| *address == addresses[0]));
        assert_eq!((cache.figures().misses, cache.figures().hits), (4, 60));
    })
    .unwrap();
}

#[test]
fn cached_bytes_go_only_to_keys_that_reach_them_and_never_mix_with_a_new_version() {
    block_on(|| async {
        let (bench, clock) = (Bench::new(MIB).await, Ambient::simulated(0, 0));
        let cache = DataCache::with_clock(settings(8 * MIB, None), clock.clone());
        let [first, second] = [0..10, MIB - 10..MIB].map(|range| Vec::from_iter(Some(range)));
        let (own, version) =
            (bench.plain.clone().with_cache(cache.clone()), bench.plain.version(&bench.file).await.unwrap());
        bench.try_read(&own, &version, &first).await.unwrap();
        let other = storage(&bench.store, "wrong").with_cache(cache.clone());
        assert_eq!(bench.try_read(&other, &version, &first).await.unwrap_err().kind(), ErrorKind::Denied);
        assert_ne!(own.reader_of(&bench.file).await.unwrap(), other.reader_of(&bench.file).await.unwrap());

        // The store may have revoked the keys, so it is asked again after an hour.
        bench.store.take();
        clock.set_time(3_600_000);
        for _ in 0..2 {
            bench.try_read(&own, &version, &first).await.unwrap();
        }
        assert_eq!(bench.store.take(), ["HEAD /b/t/f"]);

        bench.store.put("/b/t/f", vec![0; MIB as usize]);
        let error = bench.try_read(&own, &version, &second).await.unwrap_err();
        assert!(error.message().contains("changed while it was being read"), "{error}");
    })
    .unwrap();
}

#[test]
fn the_disk_outlives_its_process_and_its_faults_cost_only_requests() {
    block_on(|| async {
        let (bench, folder) = (Bench::new(MIB).await, tempfile::tempdir().unwrap());
        let open = |name: &str| DataCache::new(settings(0, Some(&folder.path().join(name))));
        let (first, rival) = (open("a"), open("a"));
        assert_eq!([bench.read(&first).await, bench.read(&first).await, bench.read(&rival).await], [1, 0, 1]);
        assert!(rival.figures().disk_problem.unwrap().contains("another process"));

        // A copy is what a crash would leave. One of them is then damaged.
        for file in files_under(&folder.path().join("a")) {
            let mut bytes = fs::read(&file).unwrap();
            for name in ["crashed", "damaged"] {
                let copy = folder.path().join(name).join(file.strip_prefix(folder.path().join("a")).unwrap());
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::write(copy, &bytes).unwrap();
                bytes.iter_mut().skip(400_000).take(3).for_each(|byte| *byte ^= 1);
            }
        }
        let (crashed, damaged) = (open("crashed"), open("damaged"));
        assert_eq!(
            [bench.read(&crashed).await, bench.read(&damaged).await, bench.read(&damaged).await],
            [0, 1, 0]
        );
        assert_eq!((crashed.figures().disk_errors, damaged.figures().disk_errors), (0, 1));

        first.forget(&bench.file.parent()).await;
        first.close().await;
        let second = open("a");
        assert_eq!([bench.read(&second).await, bench.read(&second).await], [1, 0]);
        second.close().await;

        // It was not running when rows were erased.
        let third = open("a");
        third.follow_erasures(5).await.unwrap();
        assert!(!folder.path().join("a/vatn-blocks").exists());
        assert_eq!(bench.read(&third).await, 1);
        third.follow_erasures(5).await.unwrap();
        assert_eq!(bench.read(&third).await, 0);

        fs::write(folder.path().join("file"), "").unwrap();
        let unwritable = open("file/inside");
        assert_eq!(bench.read(&unwritable).await, 1);
        assert!(unwritable.figures().disk_problem.is_some());
    })
    .unwrap();
}
