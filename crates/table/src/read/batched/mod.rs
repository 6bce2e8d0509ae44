//! ORC and Avro files, which other engines write into tables. They are read forwards, in whole batches, and their
//! fields carry ids as Parquet's do, so the same [`Binder`](super::Binder) serves.

mod avro;
mod orc;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_storage::{Location, Storage};

use self::avro::Avro;
use self::orc::Orc;
use crate::{DataFile, is_written_once};

/// One version of a file.
struct Stored {
    storage: Storage,
    location: Location,
    version: Arc<str>,
    size: u64,
}

impl Stored {
    async fn read_all(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        Box::pin(self.storage.read_version(&self.location, &self.version, ranges)).await
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_all(Vec::from([range])).await?.pop().unwrap_or_default())
    }
}

enum Format {
    Orc(Box<Orc>),
    Avro(Box<Avro>),
}

/// An open ORC or Avro file.
pub struct BatchReader {
    stored: Stored,
    format: Format,
    /// As the manifest records them.
    rows: i64,
}

/// What an ORC file's tail or an Avro file's header says of it.
pub struct Outline {
    pub fields: Fields,
    /// An Avro file does not say.
    pub rows: Option<u64>,
    pub split_offsets: Vec<i64>,
    pub has_julian_days: bool,
}

impl Outline {
    /// For a file that is in no manifest yet. `format` is `ORC` or `AVRO`.
    pub async fn read(storage: &Storage, location: &Location, size: u64, format: &str) -> Result<Self> {
        let version = Arc::<str>::from(Box::pin(storage.version(location)).await?);
        let stored = Stored { storage: storage.clone().one_off(), location: location.clone(), version, size };
        if format == "ORC" {
            return Ok(Orc::open(&stored, None).await?.outline());
        }
        Ok(Self {
            fields: Avro::open(&stored).await?.fields,
            rows: None,
            split_offsets: Vec::new(),
            has_julian_days: false,
        })
    }
}

/// A batch, after the position of its first row in the file.
pub type Positioned = (u64, RecordBatch);

fn miscounted(held: u64, recorded: i64) -> Error {
    Error::corrupt(format!("it holds {held} rows, where {recorded} were recorded"))
}

fn project(fields: &Fields, roots: &[usize]) -> Fields {
    roots.iter().filter_map(|root| fields.get(*root).cloned()).collect()
}

fn batch_of(fields: Fields, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
        .map_err(|e| Error::corrupt("its columns are not as its schema says").because(e))
}

impl BatchReader {
    /// Whether `file` is one for this reader.
    pub fn reads(file: &DataFile) -> bool {
        matches!(file.format.as_str(), "ORC" | "AVRO")
    }

    /// A scan that opens a file several times must find one version. `seen` remembers which.
    pub async fn open(
        storage: &Storage,
        location: &Location,
        file: &DataFile,
        seen: &mut Option<Arc<str>>,
    ) -> Result<Self> {
        if file.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            return Err(Error::unsupported("encrypted data files are not supported"));
        }
        let (version, size) = match seen.clone() {
            _ if is_written_once(location) => (Arc::default(), file.bytes as u64),
            known => {
                let version = match known {
                    Some(version) => version,
                    None => Arc::<str>::from(Box::pin(storage.version(location)).await?),
                };
                // Some writers record the wrong size in their manifests.
                (version, Box::pin(storage.head(location)).await?.size)
            }
        };
        *seen = Some(version.clone());
        let stored = Stored { storage: storage.clone(), location: location.clone(), version, size };
        let format = match file.format.as_str() {
            "ORC" => Format::Orc(Box::new(Orc::open(&stored, Some(file.rows)).await?)),
            "AVRO" => Format::Avro(Box::new(Avro::open(&stored).await?)),
            other => return Err(Error::unsupported(format!("files in {other} are not supported"))),
        };
        Ok(Self { stored, format, rows: file.rows })
    }

    /// The file's top-level columns.
    pub fn fields(&self) -> &Fields {
        match &self.format {
            Format::Orc(orc) => &orc.fields,
            Format::Avro(avro) => &avro.fields,
        }
    }

    /// The version of the file that it reads. It is empty for a file that is never replaced.
    pub(super) fn version(&self) -> Arc<str> {
        self.stored.version.clone()
    }

    /// The top-level columns at the rising `roots`, of the stripes that start within `bytes`. An Avro file does not
    /// say where its rows are, so all of them belong to its first byte.
    pub fn batches(self, roots: Vec<usize>, bytes: Range<u64>) -> BoxStream<'static, Result<Positioned>> {
        match self.format {
            Format::Orc(orc) => orc.batches(self.stored, roots, &bytes),
            Format::Avro(avro) if bytes.contains(&0) => avro.batches(self.stored, roots, self.rows),
            Format::Avro(_) => stream::empty().boxed(),
        }
    }

    /// Every row of those columns.
    pub(super) fn all(self, roots: Vec<usize>) -> BoxStream<'static, Result<RecordBatch>> {
        self.batches(roots, 0..u64::MAX).map_ok(|(_, batch)| batch).boxed()
    }
}
