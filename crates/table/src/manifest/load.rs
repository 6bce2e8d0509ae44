//! Loading manifests: on every core, only as far as a scan needs, and through bounded caches.

use std::sync::{Arc, LazyLock};

use futures::future::try_join_all;
use vatn_base::{Error, Result};
use vatn_storage::Location;

use super::outline::Outline;
use super::read::Decoder;
use crate::avro::{Block, Container};
use crate::{Cache, Entry, ManifestFile, Pruner, Table, Type, Versioned};

const ENTRY_CACHE_BYTES: usize = 256 << 20;
const OUTLINE_CACHE_BYTES: usize = 128 << 20;
/// A manifest is shared out between threads in parts of at least this many stored bytes.
const PART_BYTES: usize = 64 << 10;
/// A manifest with fewer files, or of which more than one in [`WANTED_SHARE`] is wanted, is decoded whole.
const FILES_TO_OUTLINE: i64 = 32;
const WANTED_SHARE: usize = 4;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// A manifest's entries depend on what they inherit and on the types of their partition values.
type Key = (Location, i64, i64, Option<i64>, String);
type Entries = Arc<[Arc<Entry>]>;

#[derive(Debug)]
pub(crate) struct ManifestCache {
    entries: Cache<Key, Versioned<Entries>>,
    outlines: Cache<Key, Versioned<Arc<Outline>>>,
}

impl Default for ManifestCache {
    fn default() -> Self {
        Self { entries: Cache::new(ENTRY_CACHE_BYTES), outlines: Cache::new(OUTLINE_CACHE_BYTES) }
    }
}

impl ManifestCache {
    pub(crate) fn clear(&self) {
        self.entries.clear();
        self.outlines.clear();
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|e| Err(Error::internal(e.to_string())))
}

fn unreadable(key: &Key) -> impl Fn(Error) -> Error {
    move |e| e.context(format!("cannot read the manifest {}", key.0))
}

impl Table {
    fn manifest_key(&self, manifest: &ManifestFile) -> Result<Key> {
        let types = self.metadata.partition_types(self.metadata.spec_by_id(manifest.spec_id)?);
        let shape = types.iter().map(Type::to_string).collect();
        Ok((
            self.locate(&manifest.path)?,
            manifest.bytes,
            manifest.sequence_number,
            manifest.first_row_id,
            shape,
        ))
    }

    /// Reads a manifest, and gives what `decode` makes of each of its blocks, in order.
    async fn decode_blocks<T: Send + 'static>(
        &self,
        manifest: &ManifestFile,
        key: &Key,
        decode: fn(&Decoder, &Block) -> Result<T>,
    ) -> Result<Versioned<(Arc<Decoder>, Vec<T>)>> {
        let spec = self.metadata.spec_by_id(manifest.spec_id)?.clone();
        let (types, manifest) = (self.metadata.partition_types(&spec), manifest.clone());
        let (file, version) = self.io.read_versioned(&key.0).await?;
        let bytes = file.len();
        let open = move || {
            let mut container = Container::open(file)?;
            let blocks = container.blocks()?;
            let decoder = Decoder { container, manifest, spec, types };
            decoder.check_length(bytes, &blocks).map(|()| (Arc::new(decoder), blocks))
        };
        let decode_all = move |decoder: &Decoder, blocks: &[Block]| {
            blocks.iter().map(|block| decode(decoder, block)).collect::<Result<Vec<_>>>()
        };
        let decoded = async {
            if bytes < 2 * PART_BYTES {
                let whole = move || {
                    open().and_then(|(decoder, blocks)| Ok((decoder.clone(), decode_all(&decoder, &blocks)?)))
                };
                return blocking(whole).await;
            }
            let (decoder, blocks) = open()?;
            let parts =
                blocks.chunks(blocks.len().div_ceil(CORES.min(bytes / PART_BYTES)).max(1)).map(|part| {
                    let (decoder, part) = (decoder.clone(), part.to_vec());
                    blocking(move || decode_all(&decoder, &part))
                });
            let parts = try_join_all(parts.collect::<Vec<_>>()).await?;
            Ok((decoder, parts.into_iter().flatten().collect()))
        };
        Ok((decoded.await.map_err(unreadable(key))?, version))
    }

    /// Every entry of a manifest, the deleted ones too.
    pub async fn entries(&self, manifest: &ManifestFile) -> Result<Entries> {
        let (key, cache) = (self.manifest_key(manifest)?, &self.io.manifests);
        if let Some(entries) = self.io.if_current(&key.0, cache.entries.get(&key)).await {
            return Ok(entries);
        }
        let ((decoder, blocks), version) = self.decode_blocks(manifest, &key, Decoder::entries).await?;
        let entries = decoder.numbered(blocks);
        let weight = entries.iter().map(|entry| 700 + 180 * entry.file.columns.len()).sum::<usize>();
        cache.entries.insert(key, (entries.clone(), version), 300 + weight);
        Ok(entries)
    }

    /// Entries among which are all that may match, and the number of live files that were left out.
    pub(crate) async fn entries_for(
        &self,
        manifest: &ManifestFile,
        pruner: &Pruner,
    ) -> Result<(Entries, usize)> {
        let is_large =
            !manifest.holds_deletes && manifest.live_files().is_none_or(|files| files >= FILES_TO_OUTLINE);
        if is_large && pruner.judges_partitions(manifest.spec_id) {
            let (key, cache) = (self.manifest_key(manifest)?, &self.io.manifests);
            if let Some(entries) = self.io.if_current(&key.0, cache.entries.get(&key)).await {
                return Ok((entries, 0));
            }
            let outline = match self.io.if_current(&key.0, cache.outlines.get(&key)).await {
                Some(outline) => outline,
                None => {
                    let ((decoder, blocks), version) =
                        self.decode_blocks(manifest, &key, Outline::of_block).await?;
                    let outline = Arc::new(Outline::new(decoder, blocks));
                    cache.outlines.insert(key.clone(), (outline.clone(), version), outline.bytes());
                    outline
                }
            };
            let wanted =
                outline.matching(|partition| pruner.partition_may_match(manifest.spec_id, partition));
            if wanted.len() * WANTED_SHARE <= outline.files() {
                return Ok((
                    outline.entries(&wanted).map_err(unreadable(&key))?,
                    outline.files() - wanted.len(),
                ));
            }
        }
        Ok((self.entries(manifest).await?, 0))
    }
}
