//! Requests for ranges of a file, with the version that each was answered from.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStoreExt};
use vatn_base::{Error, Result};

use super::Bucket;
use crate::Location;
use crate::cache::digest;

pub(crate) const REQUESTS_IN_FLIGHT: usize = 10;

/// The ranges to ask for, in order: those that lie close together go in one.
pub(crate) fn requests(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let joins = next.start <= last.end.saturating_add(OBJECT_STORE_COALESCE_DEFAULT);
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    ranges
}

pub(super) fn version_of(meta: &ObjectMeta) -> String {
    let tag = meta.e_tag.as_deref().or(meta.version.as_deref());
    let tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned());
    format!("{} {}", tag.unwrap_or_else(|| meta.last_modified.to_rfc3339()), meta.size)
}

/// A file replaced between two requests would be read as a mixture of both versions.
pub(crate) fn check_version(location: &Location, expected: &str, found: &str) -> Result<()> {
    if expected.is_empty() || expected == found {
        return Ok(());
    }
    Err(Error::unavailable(format!("{location} changed while it was being read")).with_hint("try again"))
}

impl Bucket {
    /// Tells this bucket from those of the same name in other stores.
    pub(crate) fn place(&self, location: &Location) -> [u8; 32] {
        let protocol = [location.protocol() as u8];
        digest([&protocol[..], location.bucket().as_bytes(), &self.identity.address])
    }

    /// Tells the keys that it is read with now from all others.
    pub(crate) fn reader(&self) -> [u8; 32] {
        self.identity.reader()
    }

    pub(crate) async fn version(&self, location: &Location) -> Result<String> {
        let (store, path) = self.open(location).await?;
        Ok(version_of(&store.head(&path).await.map_err(|e| self.error("read", location, &e))?))
    }

    /// A range as far as the file goes, in pieces of `size` that share no memory.
    pub(crate) async fn fetch(
        &self,
        location: &Location,
        range: Range<u64>,
        size: u64,
    ) -> Result<(Vec<Bytes>, String)> {
        let (store, path) = self.open(location).await?;
        let failed = |e| self.error("read", location, &e);
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let answer = store.get_opts(&path, options).await.map_err(failed)?;
        let (version, mut left) = (version_of(&answer.meta), answer.range.end - answer.range.start);
        let (mut body, mut pieces, mut piece) = (answer.into_stream(), Vec::new(), Vec::new());
        while let Some(mut chunk) = body.try_next().await.map_err(failed)? {
            while !chunk.is_empty() && left > 0 {
                let length = size.min(left) as usize;
                piece.reserve_exact(length - piece.len());
                piece.extend_from_slice(&chunk.split_to(chunk.len().min(length - piece.len())));
                if piece.len() == length {
                    pieces.push(Bytes::from(std::mem::take(&mut piece)));
                    left -= length as u64;
                }
            }
        }
        if left > 0 {
            return Err(Error::unavailable(format!("cannot read {location}")).because("the answer broke off"));
        }
        Ok((pieces, version))
    }
}
