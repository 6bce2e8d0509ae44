//! The cache's folder: its lock, its notes and its files of blocks. Everything here blocks.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Location;

const LOCK: &str = "vatn-cache.lock";
const NOTES: &str = "vatn-cache.json";
pub(super) const BLOCKS: &str = "vatn-blocks";
/// Changes with the form of keys, blocks or files.
const FORMAT: u32 = 1;

/// What the blocks were written under. Without these they are of no use.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    format: u32,
    bytes: u64,
    /// Every block is from after this erasure.
    pub(super) erasure_ms: i64,
    pub(super) forgotten: HashMap<Location, u64>,
}

/// A folder that no other process uses for as long as this lives.
#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    bytes: u64,
    _lock: File,
}

pub(super) fn blocks_in(folder: &Path) -> PathBuf {
    folder.join(BLOCKS)
}

/// The room that the blocks take. Their files are sparse.
pub(super) fn bytes_in(folder: &Path) -> u64 {
    #[cfg(unix)]
    let room = |file: fs::Metadata| (std::os::unix::fs::MetadataExt::blocks(&file) * 512).min(file.len());
    #[cfg(not(unix))]
    let room = |file: fs::Metadata| file.len();
    let files = fs::read_dir(blocks_in(folder)).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(room).sum()
}

impl Folder {
    /// An error of the kind `WouldBlock` means that another process has it.
    pub(super) fn take(path: &Path, bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let lock = File::options().create(true).write(true).truncate(false).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), bytes, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::WouldBlock, "another process is using it"))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The notes, unless they are lost, or of another format or size.
    pub(super) fn notes(&self) -> Option<Notes> {
        let notes: Notes = serde_json::from_slice(&fs::read(self.path.join(NOTES)).ok()?).ok()?;
        ((notes.format, notes.bytes) == (FORMAT, self.bytes)).then_some(notes)
    }

    /// Notes that are cut short do not parse, which costs only the blocks.
    pub(super) fn note(&self, erasure_ms: i64, forgotten: HashMap<Location, u64>) -> io::Result<()> {
        let notes = Notes { format: FORMAT, bytes: self.bytes, erasure_ms, forgotten };
        fs::write(self.path.join(NOTES), serde_json::to_vec(&notes)?)
    }

    pub(super) fn delete_blocks(&self) -> io::Result<()> {
        // A file that is still open somewhere would keep its bytes without a name.
        let files = fs::read_dir(blocks_in(&self.path)).into_iter().flatten().flatten();
        for file in files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file())) {
            drop(File::options().write(true).truncate(true).open(file.path()));
        }
        match fs::remove_dir_all(blocks_in(&self.path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            deleted => deleted.and_then(|()| crate::local::sync_folder(&self.path)),
        }
    }

    /// Blocks hold rows that no policy has been applied to, so only this user may look in.
    pub(super) fn make_room(&self) -> io::Result<PathBuf> {
        let (mut builder, path) = (fs::DirBuilder::new(), blocks_in(&self.path));
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path).map(|()| path)
    }
}
