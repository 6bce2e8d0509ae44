//! Writing a file under a hidden name and then renaming it, since HDFS shows a file from its first byte.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, UploadPart};

use super::diagnose::{failure, is_absent};
use super::{Answer, Hdfs, name_of, retrying};

pub(super) const STORED: PutResult = PutResult { e_tag: None, version: None };

/// A file being written. Dropping it unfinished removes it.
pub(super) struct Staged {
    hdfs: Hdfs,
    name: String,
    target: String,
    /// It is gone after a write that failed or was cancelled, which may have left a gap.
    writer: Option<FileWriter>,
    length: usize,
    is_there: bool,
}

fn broken() -> HdfsError {
    HdfsError::OperationFailed("an earlier part was not written".to_owned())
}

impl Staged {
    pub(super) async fn create(hdfs: &Hdfs, path: &Path) -> Answer<Self> {
        let target = name_of(path)?;
        let folder = target.rsplit_once('/').map_or("", |(folder, _)| folder);
        let name = format!("{folder}/.vatn-{:016x}.tmp", RandomState::new().hash_one(&target));
        let mut staged = Self { hdfs: hdfs.clone(), name, target, writer: None, length: 0, is_there: true };
        let writer = hdfs.client.create(&staged.name, WriteOptions::default()).await?;
        staged.writer = Some(writer);
        Ok(staged)
    }

    pub(super) async fn write(&mut self, bytes: Bytes) -> Answer<()> {
        let mut writer = self.writer.take().ok_or_else(broken)?;
        self.length += writer.write_bytes(bytes).await?;
        self.writer = Some(writer);
        Ok(())
    }

    /// Waits until the DataNodes have every byte.
    pub(super) async fn close(&mut self) -> Answer<()> {
        let mut writer = self.writer.take().ok_or_else(broken)?;
        writer.close().await
    }

    /// Gives the closed file its name, in one step. Unless it may `replace` another, it fails if there is one.
    pub(super) async fn publish(&mut self, replace: bool) -> Answer<()> {
        let (hdfs, name, target) = (&self.hdfs, self.name.as_str(), self.target.as_str());
        match retrying(move || hdfs.client.rename(name, target, replace)).await {
            // The NameNode looks for the source first, so this is how a rename shows whose answer was lost.
            Err(error) if is_absent(&error) => {
                if retrying(move || hdfs.file(target)).await?.length != self.length {
                    return Err(error);
                }
            }
            renamed => renamed?,
        }
        self.is_there = false;
        Ok(())
    }

    pub(super) async fn discard(&mut self) {
        self.writer = None;
        self.is_there = self.is_there && self.hdfs.client.delete(&self.name, false).await.is_err();
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.is_there {
            let (client, name) = (self.hdfs.client.clone(), std::mem::take(&mut self.name));
            // A leftover is only wasted space, which orphan removal reclaims.
            self.hdfs.runtime.spawn(async move { client.delete(&name, false).await });
        }
    }
}

/// A file has one writer, so parts go in the order in which they were given, whichever is awaited first.
#[derive(Clone)]
pub(super) struct InOrder {
    path: Path,
    waiting: Arc<parking_lot::Mutex<VecDeque<Bytes>>>,
    file: Arc<tokio::sync::Mutex<Staged>>,
}

impl fmt::Debug for InOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an upload to {}", self.path)
    }
}

impl InOrder {
    pub(super) fn new(path: Path, file: Staged) -> Self {
        Self { path, waiting: Arc::default(), file: Arc::new(tokio::sync::Mutex::new(file)) }
    }

    fn next_part(&self) -> Option<Bytes> {
        self.waiting.lock().pop_front()
    }

    async fn send(&self) -> object_store::Result<()> {
        let mut file = self.file.lock().await;
        while let Some(bytes) = self.next_part() {
            file.write(bytes).await.map_err(|e| failure(&self.path, e))?;
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl MultipartUpload for InOrder {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.waiting.lock().extend(data);
        let upload = self.clone();
        Box::pin(async move { upload.send().await })
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        self.send().await?;
        let mut file = self.file.lock().await;
        file.close().await.map_err(|e| failure(&self.path, e))?;
        file.publish(true).await.map_err(|e| failure(&self.path, e))?;
        Ok(STORED)
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.waiting.lock().clear();
        self.file.lock().await.discard().await;
        Ok(())
    }
}
