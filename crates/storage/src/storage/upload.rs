//! Writing a file of any size, piece by piece.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use object_store::MultipartUpload;
use vatn_base::{Error, Result};

use super::Storage;
use crate::local::StagedFile;
use crate::remote::Bucket;
use crate::{Faults, Location};

/// The size of each part of a multipart upload. With S3's 10,000 parts it allows files of 78 GiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// A file being written. Dropping it unfinished leaves nothing under its name.
pub struct Upload {
    storage: Storage,
    location: Location,
    waiting: Vec<Bytes>,
    waiting_bytes: usize,
    /// Opened only once the file outgrows a single request.
    sink: Option<Sink>,
}

enum Sink {
    Disk(StagedFile),
    Parts(Multipart),
}

struct Multipart {
    bucket: Arc<Bucket>,
    upload: Option<Box<dyn MultipartUpload>>,
    in_flight: tokio::task::JoinSet<object_store::Result<()>>,
}

impl Multipart {
    async fn wait_for(&mut self, at_most: usize, location: &Location) -> Result<()> {
        while self.in_flight.len() > at_most
            && let Some(part) = self.in_flight.join_next().await
        {
            let part = part.map_err(|e| Error::internal(format!("cannot write {location}")).because(e))?;
            part.map_err(|e| self.bucket.error("write", location, &e))?;
        }
        Ok(())
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

impl Upload {
    pub(super) fn new(storage: Storage, location: Location) -> Self {
        Self { storage, location, waiting: Vec::new(), waiting_bytes: 0, sink: None }
    }

    pub async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        // Every part but the last has the same size, which some S3-compatible stores insist on.
        while self.waiting_bytes + bytes.len() > PART_BYTES {
            self.waiting.push(bytes.split_to(PART_BYTES - self.waiting_bytes));
            let faults = self.storage.faults.clone();
            Faults::around(faults.as_ref(), self.send()).await?;
        }
        self.waiting_bytes += bytes.len();
        self.waiting.push(bytes);
        Ok(())
    }

    async fn open(&mut self) -> Result<Sink> {
        let location = &self.location;
        let Some(bucket) = self.storage.bucket(location).await? else {
            return self.storage.write_on_disk(location, StagedFile::create).await.map(Sink::Disk);
        };
        let (store, path) = bucket.open(location).await?;
        let upload = store.put_multipart_opts(&path, self.storage.attributes().into()).await;
        let upload = upload.map_err(|e| bucket.error("write", location, &e))?;
        Ok(Sink::Parts(Multipart { bucket, upload: Some(upload), in_flight: tokio::task::JoinSet::new() }))
    }

    async fn send(&mut self) -> Result<()> {
        let parts = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let sink = match self.sink.take() {
            Some(sink) => sink,
            None => self.open().await?,
        };
        self.sink = Some(match sink {
            Sink::Disk(mut file) => {
                let append = move |_: &Path| {
                    parts.iter().try_for_each(|part| file.write(part)).map(|()| Sink::Disk(file))
                };
                self.storage.write_on_disk(&self.location, append).await?
            }
            Sink::Parts(mut multipart) => {
                multipart.wait_for(PARTS_IN_FLIGHT - 1, &self.location).await?;
                // Routing again renews the keys of a long upload.
                self.storage.store(&self.location).await?;
                if let Some(upload) = &mut multipart.upload {
                    multipart.in_flight.spawn(upload.put_part(parts.into_iter().collect()));
                }
                Sink::Parts(multipart)
            }
        });
        Ok(())
    }

    /// Like [`finish`](Self::finish), but a small file is durable only after [`Storage::write_all`] has
    /// been told of it.
    pub async fn finish_unsynced(self) -> Result<()> {
        match self.sink {
            None => self.storage.put(&self.location, self.waiting, false).await,
            Some(_) => self.finish().await,
        }
    }

    /// Makes the file durable and visible. It must not be called after a failed [`write`](Self::write).
    pub async fn finish(mut self) -> Result<()> {
        if self.sink.is_none() {
            return self.storage.put(&self.location, self.waiting, true).await;
        }
        let faults = self.storage.faults.clone();
        Faults::around(faults.as_ref(), async {
            self.send().await?;
            match self.sink {
                Some(Sink::Disk(file)) => {
                    self.storage.write_on_disk(&self.location, |_| file.finish(true)).await
                }
                Some(Sink::Parts(mut multipart)) => {
                    multipart.wait_for(0, &self.location).await?;
                    if let Some(upload) = &mut multipart.upload {
                        let completed = upload.complete().await;
                        completed.map_err(|e| multipart.bucket.error("write", &self.location, &e))?;
                    }
                    multipart.upload = None;
                    Ok(())
                }
                None => Ok(()),
            }
        })
        .await
    }
}
