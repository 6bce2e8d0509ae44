//! Reading one version of a file, which is what can be cached.
//!
//! The empty version stands for a file that is never replaced. Others come from [`Storage::version`] and
//! [`Storage::read_latest`], and are not those of a listing.

use std::ops::Range;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::{Error, Result};

use super::Storage;
use crate::remote::{REQUESTS_IN_FLIGHT, check_version, requests};
use crate::{DataCache, Faults, Location, Parts, local};

/// No file is this long, so a range that is has come from a damaged one.
const LONGEST_RANGE: u64 = 1 << 36;

fn cut_short(location: &Location) -> Error {
    Error::corrupt(format!("cannot read {location}")).because("the file has been cut short")
}

impl Storage {
    /// The same, reading remote files' versions through `cache`.
    #[must_use]
    pub fn with_cache(self, cache: DataCache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    pub fn cache(&self) -> Option<&DataCache> {
        self.cache.as_ref()
    }

    /// The same for work that reads files once, such as compaction, and would push out what queries need.
    #[must_use]
    pub fn one_off(self) -> Self {
        Self { is_one_off: true, ..self }
    }

    pub fn is_one_off(&self) -> bool {
        self.is_one_off
    }

    fn cache_in_use(&self) -> Option<&DataCache> {
        self.cache.as_ref().filter(|cache| !self.is_one_off && !cache.is_off())
    }

    /// What a cache of something parsed must add to a location, so that it serves only those who read the same
    /// store with the same keys. It fails for a remote location that is forbidden.
    pub async fn reader_of(&self, location: &Location) -> Result<u128> {
        let bucket = if location.local_path().is_some() { None } else { self.bucket(location).await? };
        let reader = bucket.and_then(|bucket| Some(u128::from_le_bytes(*bucket.reader().first_chunk()?)));
        Ok(reader.unwrap_or(0) ^ u128::from(self.realm))
    }

    /// The file's version now.
    pub async fn version(&self, location: &Location) -> Result<String> {
        if let Some(path) = location.local_path() {
            return local::version(path).map_err(|e| local::error("read", location, &e));
        }
        let version = async { self.store(location).await?.bucket(location).version(location).await };
        Faults::around(self.faults.as_ref(), version).await
    }

    /// A file, or a range of it, and the version that it came from. It always asks the store.
    pub async fn read_latest(
        &self,
        location: &Location,
        range: Option<Range<u64>>,
    ) -> Result<(Bytes, String)> {
        let Some(bucket) = self.bucket(location).await? else {
            let version = self.version(location).await?;
            return Ok(match range {
                Some(range) => (self.read_range(location, range).await?, version),
                None => (self.read(location).await?, version),
            });
        };
        let read = async {
            let Some(range) = range else { return bucket.read(location).await };
            if range.is_empty() || range.end - range.start > LONGEST_RANGE {
                return Err(cut_short(location));
            }
            let (parts, version) = match self.cache_in_use() {
                Some(cache) => cache.read_latest(bucket, location, &range).await?,
                None => {
                    let (bytes, version) = bucket.fetch(location, range.clone(), u64::MAX).await?;
                    (bytes.into_iter().map(|bytes| (range.start, bytes)).collect(), version)
                }
            };
            Ok((parts.get(range).ok_or_else(|| cut_short(location))?, version))
        };
        Faults::around(self.faults.as_ref(), read.boxed()).await
    }

    /// At least the `ranges` of one version of a remote file. It fails if the store is asked and has another.
    pub async fn read_parts(
        &self,
        location: &Location,
        version: &str,
        ranges: &[Range<u64>],
    ) -> Result<Parts> {
        let read = async {
            if ranges.iter().any(|range| range.end.saturating_sub(range.start) > LONGEST_RANGE) {
                return Err(cut_short(location));
            }
            let bucket = self.store(location).await?.bucket(location);
            if let Some(cache) = self.cache_in_use() {
                return cache.read(bucket, location, version, ranges).await;
            }
            let bucket = &bucket;
            let fetch = |range: Range<u64>| async move {
                let (mut bytes, found) = bucket.fetch(location, range.clone(), u64::MAX).await?;
                check_version(location, version, &found)
                    .map(|()| (range.start, bytes.pop().unwrap_or_default()))
            };
            let fetches: Vec<_> = requests(ranges).into_iter().map(|range| fetch(range).boxed()).collect();
            let parts = futures::stream::iter(fetches).buffered(REQUESTS_IN_FLIGHT).boxed();
            Ok(parts.try_collect::<Vec<_>>().await?.into_iter().collect())
        };
        let parts = Faults::around(self.faults.as_ref(), read.boxed()).await?;
        let is_whole = |range: &Range<u64>| range.is_empty() || parts.starting_at(range.end - 1).is_some();
        if ranges.iter().all(is_whole) { Ok(parts) } else { Err(cut_short(location)) }
    }

    /// Each range whole, of one version of any file.
    pub async fn read_version(
        &self,
        location: &Location,
        version: &str,
        ranges: Vec<Range<u64>>,
    ) -> Result<Vec<Bytes>> {
        if location.local_path().is_some() {
            return self.read_ranges(location, ranges).await;
        }
        let parts = self.read_parts(location, version, &ranges).await?;
        ranges.into_iter().map(|range| parts.get(range).ok_or_else(|| cut_short(location))).collect()
    }
}
