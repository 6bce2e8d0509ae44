//! A local folder, with writes that survive a power cut. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use vatn_base::{Error, ErrorKind};

use crate::{FileInfo, Location};

pub(crate) fn error(verb: &str, location: &Location, cause: &io::Error) -> Error {
    let failed = |kind| Error::new(kind, format!("cannot {verb} {location}")).because(cause);
    match cause.kind() {
        io::ErrorKind::NotFound => Error::not_found(format!("{location} does not exist")),
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            failed(ErrorKind::Denied).with_hint("check the permissions of the file and its folder")
        }
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            failed(ErrorKind::Unavailable).with_hint("free some disk space and try again")
        }
        io::ErrorKind::UnexpectedEof => {
            Error::corrupt(format!("cannot {verb} {location}")).because("the file has been cut short")
        }
        _ => failed(ErrorKind::Unavailable),
    }
}

pub(crate) fn read_ranges(path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut read = |range: &Range<u64>| {
        if range.end > size || range.start > range.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let length = range.end - range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        if (&mut file).take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Bytes::from(bytes))
    };
    ranges.iter().map(&mut read).collect()
}

fn info(location: Location, metadata: &Metadata) -> FileInfo {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let modified = modified.unwrap_or_default();
    FileInfo {
        location,
        size: metadata.len(),
        modified_ms: modified.as_millis() as i64,
        version: modified.as_nanos().to_string(),
    }
}

/// Describes a file. A folder counts as absent, as it does in an object store.
pub(crate) fn head(location: &Location, path: &Path) -> io::Result<FileInfo> {
    match fs::metadata(path)? {
        metadata if metadata.is_file() => Ok(info(location.clone(), &metadata)),
        metadata if metadata.is_dir() => Err(io::ErrorKind::NotFound.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// Changes whenever the file does, even if its time is set back.
pub(crate) fn version(path: &Path) -> io::Result<String> {
    let file = fs::metadata(path)?;
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (file.ino(), file.ctime(), file.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = file.modified()?;
    Ok(format!("{changed:?} {}", file.len()))
}

/// Lists files down to `depth` folders. Links to folders are not followed, so that a deleter stays
/// inside the folder that it was given.
pub(crate) fn list(
    folder: &Location,
    path: &Path,
    depth: usize,
    found: &mut Vec<FileInfo>,
) -> io::Result<()> {
    let absent = |e: &io::Error| matches!(e.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    let entries = match fs::read_dir(path) {
        Err(e) if absent(&e) => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let location = folder.join(&entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            if depth > 0 {
                list(&location, &entry.path(), depth - 1, found)?;
            }
            continue;
        }
        match fs::metadata(entry.path()) {
            Ok(metadata) if metadata.is_file() => found.push(info(location, &metadata)),
            Err(e) if !absent(&e) => return Err(e),
            _ => {}
        }
    }
    Ok(())
}

/// The folders that lie directly in one.
pub(crate) fn folders(folder: &Location, path: &Path) -> io::Result<Vec<Location>> {
    let mut found = Vec::new();
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                found.push(folder.join(&entry.file_name().to_string_lossy()));
            }
        }
    }
    Ok(found)
}

pub(crate) fn delete(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes `path` and the folders under it, as far as they hold no file.
pub(crate) fn remove_empty_folders(path: &Path) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_empty_folders(&entry.path());
        }
    }
    // It fails exactly when the folder should stay.
    let _ = fs::remove_dir(path);
}

pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// Makes the folder and its missing parents, each recorded durably in the one above.
pub(crate) fn create_folders(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    create_folders(parent)?;
    match fs::create_dir(path) {
        Err(e) if e.kind() != io::ErrorKind::AlreadyExists => Err(e),
        _ => sync_folder(parent),
    }
}

/// A file being written under a hidden name. Dropping it unfinished removes it.
#[derive(Debug)]
pub(crate) struct StagedFile {
    file: File,
    staged: Option<PathBuf>,
    target: PathBuf,
}

impl StagedFile {
    pub(crate) fn create(target: &Path) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if fs::metadata(target).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
        create_folders(folder)?;
        loop {
            let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
            let staged = folder.join(format!(".vatn-{}-{serial}.tmp", std::process::id()));
            match File::create_new(&staged) {
                Ok(file) => return Ok(Self { file, staged: Some(staged), target: target.to_owned() }),
                Err(e) if e.kind() == io::ErrorKind::AlreadyExists => {}
                Err(e) => return Err(e),
            }
        }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// Gives the file its name, durably, unless that is taken. A link, unlike a rename, never replaces.
    pub(crate) fn finish_if_new(self) -> io::Result<bool> {
        self.file.sync_all()?;
        match fs::hard_link(self.staged.as_ref().ok_or(io::ErrorKind::InvalidInput)?, &self.target) {
            Err(e) if e.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            linked => linked?,
        }
        self.target.parent().map_or(Ok(()), sync_folder).map(|()| true)
    }

    /// Gives the file its name. When `durable`, the bytes and then the name reach the disk first.
    pub(crate) fn finish(mut self, durable: bool) -> io::Result<()> {
        if durable {
            self.file.sync_all()?;
        }
        if let Some(staged) = &self.staged {
            fs::rename(staged, &self.target)?;
        }
        self.staged = None;
        self.target.parent().filter(|_| durable).map_or(Ok(()), sync_folder)
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            // A leftover is only wasted space, which orphan removal reclaims.
            let _ = fs::remove_file(staged);
        }
    }
}
