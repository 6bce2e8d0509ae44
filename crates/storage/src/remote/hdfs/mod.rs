//! HDFS, through a client that speaks its protocols without a JVM.

mod config;
mod diagnose;
mod staged;
mod store;

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, HdfsError};
use object_store::GetRange;
use object_store::path::Path;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::Instant;
use vatn_base::{Error, Result};

use config::Cluster;
pub(super) use config::SETTINGS;
pub(super) use diagnose::explain;
use diagnose::{is_absent, may_pass};

use super::StoreSettings;
use super::client::Patience;
use crate::Location;

/// How long a cluster that has never answered may take to do so. Its first NameNode may be the one that is down.
const FIRST_CONTACT: Duration = Duration::from_secs(12);
/// The waits before each further attempt.
const PAUSES_MS: [u64; 4] = [100, 400, 1_600, 5_000];
/// After this long no further attempt is made: the library itself has then been waiting for a NameNode.
const LONGEST_TRYING: Duration = Duration::from_secs(60);
const FOLDERS_IN_FLIGHT: usize = 16;
/// Under this name HDFS shows every file again, by its number.
const RESERVED: &str = ".reserved";

type Answer<T> = Result<T, HdfsError>;

/// Connections and the renewal of leases must outlive the runtime that first needed them, and not wait for queries.
fn runtime() -> std::io::Result<Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().thread_name("hdfs").enable_all().build());
    match &*RUNTIME {
        Ok(runtime) => Ok(runtime.handle().clone()),
        Err(error) => Err(std::io::Error::other(error.to_string())),
    }
}

/// `attempt` must do no harm if an earlier one has had its effect.
async fn retrying<T, F: Future<Output = Answer<T>>>(attempt: impl Fn() -> F) -> Answer<T> {
    let start = Instant::now();
    for pause in PAUSES_MS {
        match attempt().await {
            Err(error) if may_pass(&error) && start.elapsed() < LONGEST_TRYING => {
                tracing::debug!(%error, "trying HDFS again")
            }
            done => return done,
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    attempt().await
}

fn name_of(path: &Path) -> Answer<String> {
    let name = format!("/{path}");
    let fault = match name.split('/').nth(1) {
        Some(RESERVED) => "paths under /.reserved are not supported",
        _ if name.contains(':') => "a name in HDFS cannot hold a colon",
        _ => return Ok(name),
    };
    Err(HdfsError::InvalidPath(fault.to_owned()))
}

/// One name service, as one user. Clones share their connections.
#[derive(Clone)]
pub(super) struct Hdfs {
    client: Client,
    runtime: Handle,
}

impl Hdfs {
    /// Makes one impatient request first, so that a wrong address or ticket shows in seconds.
    pub(super) async fn connect(settings: &StoreSettings, location: &Location) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::internal(format!("cannot set up the store for {location}")).because(cause)
        };
        let runtime = runtime().map_err(|e| unusable(&e))?;
        let (own, place, handle) = (settings.clone(), location.clone(), runtime.clone());
        // This reads files, and may ask DNS and Kerberos.
        let built = runtime.spawn_blocking(move || {
            let cluster = Cluster::find(&own, &place)?;
            let brief = cluster.client(Patience::Brief, &handle)?;
            Ok::<_, Error>((brief, cluster.client(Patience::Long, &handle)?, cluster))
        });
        let (brief, client, cluster) = built.await.map_err(|e| unusable(&e))??;
        let answer = tokio::time::timeout(FIRST_CONTACT, brief.get_file_info("/")).await;
        match answer {
            Ok(Ok(_)) => Ok(Self { client, runtime }),
            Ok(Err(error)) => Err(diagnose::no_contact(&cluster, location, &error)),
            Err(_) => {
                let waited = format!("timed out: no answer in {} seconds", FIRST_CONTACT.as_secs());
                Err(diagnose::unreached(&cluster, location, &waited))
            }
        }
    }

    /// Describes a file. A folder counts as absent, as it does in an object store.
    async fn file(&self, name: &str) -> Answer<FileStatus> {
        match self.client.get_file_info(name).await? {
            status if status.isdir => Err(HdfsError::FileNotFound(name.to_owned())),
            status => Ok(status),
        }
    }

    /// A range as far as the file goes, and the description of the very file that it came from.
    async fn read(&self, name: &str, range: Option<&GetRange>) -> Answer<(FileStatus, Range<u64>, Bytes)> {
        // A file's blocks come without its time, so only a look before and after tells whose they are.
        let before = self.file(name).await?;
        let reader = self.client.read(name).await?;
        let status = self.file(name).await?;
        if (before.modification_time, before.length) != (status.modification_time, status.length) {
            return Err(HdfsError::DataTransferError("it changed while it was being opened".to_owned()));
        }
        let size = status.length as u64;
        let range = range.map_or(Ok(0..size), |range| range.as_range(size));
        let range =
            range.map_err(|_| HdfsError::OperationFailed("the file has been cut short".to_owned()))?;
        // The library panics beyond the last finished block.
        if range.end > reader.file_length() as u64 {
            return Err(HdfsError::OperationFailed("another program is still writing it".to_owned()));
        }
        let length = (range.end - range.start) as usize;
        let bytes = match length {
            0 => Bytes::new(),
            _ => reader.read_range(range.start as usize, length).await?,
        };
        if bytes.len() != length {
            return Err(HdfsError::DataTransferError("the answer broke off".to_owned()));
        }
        Ok((status, range, bytes))
    }

    /// What lies directly in a folder. One that is missing, or is a file, is empty.
    async fn level(&self, folder: String) -> Answer<Vec<FileStatus>> {
        let listed = retrying(|| self.client.list_status(&folder, false)).await;
        match listed {
            Ok(entries) => Ok(entries.into_iter().filter(|entry| entry.path != folder).collect()),
            Err(error) if is_absent(&error) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// The files and folders down to `depth` folders below `folder`, each folder before what it holds.
    async fn walk(&self, folder: &Path, depth: usize) -> Answer<Vec<FileStatus>> {
        let (mut found, mut folders) = (Vec::new(), vec![name_of(folder)?]);
        for _ in 0..=depth {
            let mut levels = Vec::new();
            for folder in std::mem::take(&mut folders) {
                levels.push(self.level(folder).boxed());
            }
            let mut levels = futures::stream::iter(levels).buffered(FOLDERS_IN_FLIGHT).boxed();
            while let Some(entries) = levels.try_next().await? {
                folders.extend(entries.iter().filter(|entry| entry.isdir).map(|entry| entry.path.clone()));
                found.extend(entries);
            }
            if folders.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    /// Removes `folder` and the folders under it, as far as they hold no file.
    pub(super) async fn remove_empty_folders(&self, folder: &Path) -> Answer<()> {
        let top = self.client.get_file_info(&name_of(folder)?).await?;
        let mut entries = vec![top];
        entries.extend(self.walk(folder, usize::MAX).await?);
        let mut holding = std::collections::HashSet::from(["/".to_owned()]);
        while let Some(entry) = entries.pop() {
            // The NameNode refuses if a file has come meanwhile.
            let is_empty = entry.isdir && !holding.contains(&entry.path);
            if !is_empty || self.client.delete(&entry.path, false).await.is_err() {
                holding.extend(entry.path.rsplit_once('/').map(|(parent, _)| parent.to_owned()));
            }
        }
        Ok(())
    }
}
