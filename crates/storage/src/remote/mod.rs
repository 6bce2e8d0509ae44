//! One bucket of an object store, or one name service of HDFS.

mod client;
mod diagnose;
mod fetch;
mod hdfs;
mod multipart;
mod remedy;
mod store;
mod vend;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Attributes, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions};
use tokio::sync::OnceCell;
use vatn_base::{Error, ErrorKind, Result};

pub use client::StoreSettings;
use client::{Patience, connect};
pub(crate) use fetch::{REQUESTS_IN_FLIGHT, check_version, requests};
use hdfs::Hdfs;
pub(crate) use multipart::Uploads;
pub use multipart::{OpenUpload, OpenUploads};
use store::Identity;
pub use store::{Routes, Store};
pub use vend::{TemporaryKeys, Vended};

use crate::location::Protocol;
use crate::{FileInfo, Location};

/// How long a store that has never answered may take to do so.
const FIRST_CONTACT: Duration = Duration::from_secs(6);

#[derive(Debug)]
pub(crate) struct Bucket {
    identity: Arc<Identity>,
    store: OnceCell<Arc<dyn ObjectStore>>,
    hdfs: OnceCell<Hdfs>,
}

fn path(location: &Location) -> Result<Path> {
    // It would be a second name for a place that is closed under its first.
    if location.protocol() == Protocol::Azure && location.key().contains('\\') {
        return Err(Error::invalid(format!("cannot use {location}"))
            .because("Azure Storage reads a backslash as a slash")
            .with_hint("write the path with slashes"));
    }
    // `parse` keeps the key as it is, where `from` would escape it a second time.
    Path::parse(location.key()).map_err(|e| Error::invalid(format!("cannot use {location}")).because(e))
}

fn info(base: &Location, meta: ObjectMeta) -> FileInfo {
    // Azure quotes a tag in a header, but not in a listing.
    let is_azure = base.protocol() == Protocol::Azure;
    let tag = meta.e_tag.map(|tag| if is_azure { format!("\"{}\"", tag.trim_matches('"')) } else { tag });
    FileInfo {
        location: base.with_key(meta.location.as_ref()),
        size: meta.size,
        modified_ms: meta.last_modified.timestamp_millis(),
        version: tag.or(meta.version).unwrap_or_else(|| meta.last_modified.to_rfc3339()),
    }
}

impl Bucket {
    fn new(identity: Arc<Identity>) -> Self {
        Self { identity, store: OnceCell::new(), hdfs: OnceCell::new() }
    }

    fn advised(&self, error: Error) -> Error {
        match &self.identity.advice {
            Some(advice) if error.hint().is_some() && error.kind() != ErrorKind::NotFound => {
                error.with_hint(advice)
            }
            _ => error,
        }
    }

    async fn hdfs(&self, location: &Location) -> Result<&Hdfs> {
        let connect = || Box::pin(Hdfs::connect(&self.identity.settings, location));
        self.hdfs.get_or_try_init(connect).await.map_err(|e| self.advised(e))
    }

    /// The client. The first use makes one impatient request, so that a wrong key, bucket or endpoint
    /// shows in seconds, while a store that has answered once is retried for minutes.
    pub(crate) async fn open(&self, location: &Location) -> Result<(&dyn ObjectStore, Path)> {
        let path = path(location)?;
        if location.is_hdfs() {
            let store: &dyn ObjectStore = self.hdfs(location).await?;
            return Ok((store, path));
        }
        let store = self.store.get_or_try_init(|| async {
            let probe = connect(&self.identity, location, Patience::Brief)?;
            let absent = path.clone().join(".vatn-probe");
            match tokio::time::timeout(FIRST_CONTACT, probe.get(&absent)).await {
                Err(_) => return Err(diagnose::silent(&self.identity.settings, location, FIRST_CONTACT)),
                Ok(Err(e)) => diagnose::check_setup(&self.identity.settings, location, &e)?,
                Ok(Ok(_)) => {}
            }
            connect(&self.identity, location, Patience::Long)
        });
        Ok((store.await.map_err(|e| self.advised(e))?.as_ref(), path))
    }

    pub(crate) fn error(&self, verb: &str, location: &Location, cause: &object_store::Error) -> Error {
        self.advised(match location.is_hdfs() {
            true => hdfs::explain(verb, location, cause),
            false => diagnose::explain(&self.identity.settings, verb, location, cause),
        })
    }

    /// The whole file, and its version.
    pub(crate) async fn read(&self, location: &Location) -> Result<(Bytes, String)> {
        let (store, path) = self.open(location).await?;
        let failed = |e| self.error("read", location, &e);
        let answer = store.get(&path).await.map_err(failed)?;
        let version = fetch::version_of(&answer.meta);
        Ok((answer.bytes().await.map_err(failed)?, version))
    }

    pub(crate) async fn read_ranges(&self, location: &Location, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (store, path) = self.open(location).await?;
        let parts = store.get_ranges(&path, ranges).await.map_err(|e| self.error("read", location, &e))?;
        if parts.iter().zip(ranges).any(|(part, range)| part.len() as u64 != range.end - range.start) {
            return Err(
                Error::corrupt(format!("cannot read {location}")).because("the file has been cut short")
            );
        }
        Ok(parts)
    }

    pub(crate) async fn head(&self, location: &Location) -> Result<FileInfo> {
        if location.key().is_empty() {
            return Err(Error::not_found(format!("{location} is not a file")));
        }
        let (store, path) = self.open(location).await?;
        Ok(info(location, store.head(&path).await.map_err(|e| self.error("read", location, &e))?))
    }

    pub(crate) async fn list(&self, folder: &Location, depth: usize) -> Result<Vec<FileInfo>> {
        let (store, path) = self.open(folder).await?;
        let listed = match depth {
            0 => store.list_with_delimiter(Some(&path)).await.map(|listed| listed.objects),
            _ if folder.is_hdfs() => Box::pin(self.hdfs(folder).await?.files(&path, depth)).await,
            _ => store.list(Some(&path)).try_collect().await,
        };
        let listed = listed.map_err(|e| self.error("list", folder, &e))?;
        Ok(listed.into_iter().map(|meta| info(folder, meta)).collect())
    }

    /// The files and the folders that lie directly in `folder`.
    pub(crate) async fn list_level(&self, folder: &Location) -> Result<(Vec<FileInfo>, Vec<Location>)> {
        let (store, path) = self.open(folder).await?;
        let listed =
            store.list_with_delimiter(Some(&path)).await.map_err(|e| self.error("list", folder, &e))?;
        let folders = listed.common_prefixes.iter().map(|inner| folder.with_key(inner.as_ref())).collect();
        Ok((listed.objects.into_iter().map(|meta| info(folder, meta)).collect(), folders))
    }

    /// Whether the file was made, which it is not if the name is taken.
    pub(crate) async fn create(
        &self,
        location: &Location,
        bytes: Bytes,
        attributes: Attributes,
    ) -> Result<bool> {
        let (store, path) = self.open(location).await?;
        let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        match store.put_opts(&path, bytes.into(), options).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(e) => Err(self.error("write", location, &e)),
        }
    }

    /// Only HDFS has any.
    pub(crate) async fn remove_empty_folders(&self, folder: &Location) {
        if folder.is_hdfs()
            && let Ok(path) = path(folder)
            && let Ok(hdfs) = self.hdfs(folder).await
        {
            let _ = Box::pin(hdfs.remove_empty_folders(&path)).await;
        }
    }

    pub(crate) async fn write(
        &self,
        location: &Location,
        parts: Vec<Bytes>,
        attributes: Attributes,
    ) -> Result<()> {
        let (store, path) = self.open(location).await?;
        let written = store.put_opts(&path, parts.into_iter().collect(), attributes.into()).await;
        written.map(drop).map_err(|e| self.error("write", location, &e))
    }

    pub(crate) async fn delete(&self, location: &Location) -> Result<()> {
        let (store, path) = self.open(location).await?;
        match store.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(e) => Err(self.error("delete", location, &e)),
        }
    }
}
