//! HDFS as an object store.

use std::fmt;

use bytes::Bytes;
use chrono::DateTime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use object_store::path::Path;
use object_store::{
    Attributes, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::diagnose::failure;
use super::staged::{InOrder, STORED, Staged};
use super::{Answer, Hdfs, name_of, retrying};

/// HDFS has no tags. It notes to the millisecond when a file was last closed.
fn described(status: &FileStatus) -> Result<ObjectMeta> {
    Ok(ObjectMeta {
        location: Path::parse(&status.path)?,
        last_modified: DateTime::from_timestamp_millis(status.modification_time as i64).unwrap_or_default(),
        size: status.length as u64,
        e_tag: Some(format!("{:x}-{:x}", status.modification_time, status.length)),
        version: None,
    })
}

fn refusal(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.to_owned(), implementer: "HDFS".to_owned() }
}

impl Hdfs {
    /// The files down to `depth` folders below `folder`.
    pub(in crate::remote) async fn files(&self, folder: &Path, depth: usize) -> Result<Vec<ObjectMeta>> {
        let entries = self.walk(folder, depth).await.map_err(|e| failure(folder, e))?;
        entries.iter().filter(|entry| !entry.isdir).map(described).collect()
    }

    async fn stage(&self, path: &Path, parts: &[Bytes]) -> Answer<Staged> {
        let mut file = Staged::create(self, path).await?;
        for part in parts {
            file.write(part.clone()).await?;
        }
        file.close().await?;
        Ok(file)
    }

    async fn remove(self, path: Path) -> Result<Path> {
        let name = name_of(&path).map_err(|e| failure(&path, e))?;
        let deleted = retrying(|| self.client.delete(&name, false)).await;
        deleted.map_err(|e| failure(&path, e))?;
        Ok(path)
    }
}

impl fmt::Debug for Hdfs {
    /// The client would show all of Hadoop's configuration, which may hold passwords.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HDFS")
    }
}

impl fmt::Display for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for Hdfs {
    async fn put_opts(&self, location: &Path, payload: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let replace = match opts.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(refusal("replacing one version of a file")),
        };
        let parts: &[Bytes] = payload.as_ref();
        let staged = retrying(move || self.stage(location, parts)).await;
        let mut file = staged.map_err(|e| failure(location, e))?;
        let published = file.publish(replace).await;
        file.discard().await;
        published.map(|()| STORED).map_err(|e| failure(location, e))
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let file =
            retrying(move || Staged::create(self, location)).await.map_err(|e| failure(location, e))?;
        let upload: Box<dyn MultipartUpload> = Box::new(InOrder::new(location.clone(), file));
        Ok(upload)
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let name = name_of(location).map_err(|e| failure(location, e))?;
        let (name, wanted) = (name.as_str(), options.range.as_ref());
        let answer = match options.head {
            true => retrying(move || self.file(name)).await.map(|status| (status, 0..0, Bytes::new())),
            false => retrying(move || self.read(name, wanted)).await,
        };
        let (status, range, bytes) = answer.map_err(|e| failure(location, e))?;
        let meta = described(&status)?;
        options.check_preconditions(&meta)?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Attributes::new() })
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let hdfs = self.clone();
        locations.and_then(move |path| hdfs.clone().remove(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (hdfs, folder) = (self.clone(), prefix.cloned().unwrap_or_default());
        let files = stream::once(async move { hdfs.files(&folder, usize::MAX).await });
        files.map_ok(|files| stream::iter(files).map(Ok::<_, Error>)).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let folder = prefix.cloned().unwrap_or_default();
        let mut listed = ListResult { common_prefixes: Vec::new(), objects: Vec::new() };
        for entry in self.walk(&folder, 0).await.map_err(|e| failure(&folder, e))? {
            match entry.isdir {
                true => listed.common_prefixes.push(Path::parse(&entry.path)?),
                false => listed.objects.push(described(&entry)?),
            }
        }
        Ok(listed)
    }

    /// [`Storage::copy`](crate::Storage::copy) reads and writes, as it must between stores.
    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        Err(refusal("copying inside the cluster"))
    }
}
