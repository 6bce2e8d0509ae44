//! Names that show that vatn wrote a file, and so that nothing will ever replace it.
//!
//! The UUID in such a name ends with a checksum of its other bytes and of the name of the table's folder. Any other
//! file, even one with the same name elsewhere, may be overwritten, and what is cached of it must be checked.

use uuid::Uuid;
use vatn_base::Ambient;
use vatn_storage::Location;

const UUID_LENGTH: usize = 36;

fn sealed(id: Uuid, folder: &str) -> Uuid {
    let (mut bytes, mut checksum) = (id.into_bytes(), crc32fast::Hasher::new());
    checksum.update(&bytes[..12]);
    checksum.update(folder.as_bytes());
    bytes[12..].copy_from_slice(&checksum.finalize().to_be_bytes());
    Uuid::from_bytes(bytes)
}

/// The UUID for the name of a new file of the table in `folder`.
pub fn new_file_id(folder: &Location, ambient: &Ambient) -> Uuid {
    sealed(ambient.uuid(), folder.file_name())
}

pub fn is_written_once(file: &Location) -> bool {
    let candidates = file.file_name().as_bytes().windows(UUID_LENGTH);
    let mut ids =
        candidates.filter(|text| text[8] == b'-').filter_map(|text| Uuid::try_parse_ascii(text).ok());
    ids.any(|id| file.parts().any(|folder| sealed(id, folder) == id))
}
