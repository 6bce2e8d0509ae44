//! Deletion vectors: the positions of a file's deleted rows, in the log itself or in a file beside the data.

use std::sync::Arc;

use roaring::RoaringTreemap;
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_engine::external::Wanted;
use vatn_storage::Location;
use vatn_table::write::decode_vector;

use super::actions::{Add, Vector};
use super::log::Log;
use super::paths;

const Z85: &[u8; 85] =
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
/// The characters that a file's UUID takes, after the name of its folder.
const UUID_LENGTH: usize = 20;
/// In a file, a vector has its length before it and a checksum after it.
const FRAME_BYTES: u64 = 8;

fn damaged() -> Error {
    Error::corrupt("the deletion vector is damaged")
}

fn from_z85(text: &str) -> Option<Vec<u8>> {
    let (groups, rest) = text.as_bytes().as_chunks::<5>();
    let mut bytes = Vec::with_capacity(groups.len() * 4);
    for group in groups {
        // No whole group begins with `#`. Rust's writers put one for each byte that the last group lacks.
        let (lacking, mut number) = (group.iter().take(3).take_while(|digit| **digit == b'#').count(), 0_u32);
        for digit in &group[lacking..] {
            let value = Z85.iter().position(|known| known == digit)?;
            number = number.checked_mul(85)?.checked_add(value as u32)?;
        }
        bytes.extend_from_slice(&number.to_be_bytes()[lacking..]);
    }
    rest.is_empty().then_some(bytes)
}

/// The file that holds a vector, unless the log does.
pub(super) fn file_of(root: &Location, vector: &Vector) -> Result<Option<Location>> {
    let text = vector.path_or_inline_dv.as_str();
    match vector.storage_type.as_str() {
        "i" => Ok(None),
        "p" => paths::resolve(root, text).map(Some),
        "u" => {
            let split = text.len().checked_sub(UUID_LENGTH).and_then(|at| text.split_at_checked(at));
            let (folder, id) = split.ok_or_else(damaged)?;
            let id = from_z85(id).and_then(|bytes| Uuid::from_slice(&bytes).ok()).ok_or_else(damaged)?;
            paths::resolve(root, &format!("./{folder}/deletion_vector_{id}.bin")).map(Some)
        }
        other => Err(Error::unsupported(format!(
            "deletion vectors of the storage type '{other}' are not supported"
        ))),
    }
}

fn inline(vector: &Vector) -> Option<RoaringTreemap> {
    let bytes = from_z85(&vector.path_or_inline_dv)?;
    RoaringTreemap::deserialize_from(bytes.get(..vector.size_in_bytes as usize)?.strip_prefix(&MAGIC)?).ok()
}

async fn read(log: &Log, vector: &Vector, wanted: &Wanted) -> Result<Arc<RoaringTreemap>> {
    let Some(file) = file_of(&log.root, vector)? else {
        return inline(vector).map(Arc::new).ok_or_else(damaged);
    };
    wanted.may_read(&file)?;
    let (storage, start) = (&log.io.storage, u64::from(vector.offset.unwrap_or(0)));
    let key = (storage.reader_of(&file).await?, file.clone(), start);
    if let Some(known) = log.caches.vectors.get(&key) {
        return Ok(known);
    }
    let bytes =
        storage.read_range(&file, start..start + u64::from(vector.size_in_bytes) + FRAME_BYTES).await?;
    let positions = Arc::new(decode_vector(&bytes).map_err(|e| e.context(format!("cannot read {file}")))?);
    log.caches.vectors.insert(key, positions.clone(), bytes.len() + 2 * file.as_str().len() + 200);
    Ok(positions)
}

/// The positions of the deleted rows of a file, which has so many `rows` if that is known.
pub(super) async fn deleted(
    log: &Log,
    file: &Add,
    rows: Option<u64>,
    wanted: &Wanted,
) -> Result<Arc<RoaringTreemap>> {
    let Some(vector) = &file.deletion_vector else { return Ok(Arc::default()) };
    let failed = |e: Error| e.context(format!("cannot tell which rows of {} are deleted", file.path));
    let positions = read(log, vector, wanted).await.map_err(failed)?;
    let last = RoaringTreemap::max(&positions);
    if positions.len() != vector.cardinality || last.zip(rows).is_some_and(|(last, rows)| last >= rows) {
        return Err(failed(Error::corrupt("its deletion vector is not as the log describes it")));
    }
    Ok(positions)
}
