//! Storage classes, and copying a file into one.

use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::{Attribute, Attributes};
use vatn_base::{Error, Result};

use super::Storage;
use crate::Location;
use crate::location::Protocol;

const COPY_BYTES: u64 = 8 << 20;
const READS_AHEAD: usize = 2;

/// The classes that can be read at once, and those whose files must first be restored.
fn classes(protocol: Protocol) -> (&'static [&'static str], &'static [&'static str]) {
    match protocol {
        Protocol::Local | Protocol::Hdfs => (&[], &[]),
        Protocol::S3 => (
            &[
                "STANDARD",
                "STANDARD_IA",
                "ONEZONE_IA",
                "INTELLIGENT_TIERING",
                "GLACIER_IR",
                "REDUCED_REDUNDANCY",
            ],
            &["GLACIER", "DEEP_ARCHIVE", "ARCHIVE", "COLD_ARCHIVE"],
        ),
        Protocol::Gcs => (&["STANDARD", "NEARLINE", "COLDLINE", "ARCHIVE"], &[]),
        Protocol::Azure => (&["Hot", "Cool", "Cold"], &["Archive"]),
    }
}

impl Location {
    /// A storage class as this location's store spells it. One that queries could not read is refused.
    pub fn storage_class(&self, name: &str) -> Result<&'static str> {
        let (readable, archives) = classes(self.protocol());
        let is_it = |class: &&'static str| class.eq_ignore_ascii_case(name);
        let refusal = match readable.iter().copied().find(is_it) {
            Some(class) => return Ok(class),
            None if readable.is_empty() => {
                let place = if self.is_hdfs() { "in HDFS" } else { "a local folder" };
                return Err(Error::invalid(format!("{self} is {place}, which has no storage classes"))
                    .with_hint("give a location on an object store, or leave out the class"));
            }
            None if archives.iter().any(is_it) => {
                Error::unsupported(format!("the storage class {name} is not supported"))
                    .because("its files must be restored before they can be read, so queries would fail")
            }
            None => Error::invalid(format!("the store of {self} has no storage class {name}")),
        };
        Err(refusal.with_hint(format!("use one of {}", readable.join(", "))))
    }
}

impl Storage {
    /// The same, writing remote files in a class from [`Location::storage_class`].
    #[must_use]
    pub fn in_class(self, class: Option<&'static str>) -> Self {
        Self { class, ..self }
    }

    pub(super) fn attributes(&self) -> Attributes {
        self.class.into_iter().map(|class| (Attribute::StorageClass, class)).collect()
    }

    /// Copies a file, between any stores, and gives its size. The copy is whole and durable, or absent.
    pub async fn copy(&self, from: &Location, to: &Location) -> Result<u64> {
        let (size, mut upload) = (self.head(from).await?.size, self.upload(to.clone()));
        let part = |start: u64| self.read_range(from, start..size.min(start + COPY_BYTES)).boxed();
        let reads: Vec<_> = (0..size).step_by(COPY_BYTES as usize).map(part).collect();
        let mut parts = futures::stream::iter(reads).buffered(READS_AHEAD).boxed();
        while let Some(bytes) = parts.try_next().await? {
            upload.write(bytes).await?;
        }
        upload.finish().await?;
        match self.head(to).await?.size {
            copied if copied == size => Ok(size),
            copied => Err(Error::corrupt(format!("{to} has {copied} bytes, where {size} were written"))),
        }
    }
}
