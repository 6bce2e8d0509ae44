//! Uploads wait in temporary files, because a load reads its input again to widen a type.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::{AsyncWriteExt, BufWriter};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Uploaded;

/// All uploads together may take this many times the limit of one.
const LARGEST_AT_ONCE: u64 = 4;
const BUFFER_BYTES: usize = 256 << 10;
/// How much of the end of a name is kept, for its extensions to tell the format.
const NAME_CHARS: usize = 100;

/// The bytes that uploads may still take on the server's disk.
pub(crate) struct SpoolRoom(Arc<AtomicU64>);

impl SpoolRoom {
    pub fn new(max_upload_bytes: u64) -> Self {
        Self(Arc::new(max_upload_bytes.saturating_mul(LARGEST_AT_ONCE).into()))
    }
}

/// One request's files. Dropping it removes them.
pub(crate) struct Spool {
    room: Arc<AtomicU64>,
    taken: u64,
    folder: Option<TempDir>,
    uploads: Vec<Uploaded>,
    open: Option<BufWriter<File>>,
}

fn cannot_keep(error: io::Error) -> Error {
    // The library's message would name the folder.
    Error::unavailable("the server cannot keep the upload in a temporary file")
        .because(error.kind())
        .with_hint("set the server's TMPDIR to a folder with room for it")
}

impl Spool {
    pub fn new(room: &SpoolRoom) -> Self {
        Self { room: room.0.clone(), taken: 0, folder: None, uploads: Vec::new(), open: None }
    }

    pub fn uploads(&self) -> &[Uploaded] {
        &self.uploads
    }

    /// Starts a file. Only harmless parts of the client's name for it go into its path.
    pub async fn begin(&mut self, name: &str) -> Result<()> {
        let folder = match &self.folder {
            Some(folder) => folder,
            None => self.folder.insert(private_folder().map_err(cannot_keep)?),
        };
        let path = folder.path().join(format!("{}-{}", self.uploads.len(), tame_end(name)));
        let file = File::create_new(&path).await.map_err(cannot_keep)?;
        self.open = Some(BufWriter::with_capacity(BUFFER_BYTES, file));
        self.take_room(name.len())?;
        self.uploads.push(Uploaded { name: name.to_owned(), path });
        Ok(())
    }

    pub fn take_room(&mut self, bytes: usize) -> Result<()> {
        self.room.try_update(Relaxed, Relaxed, |room| room.checked_sub(bytes as u64)).map_err(|_| {
            Error::new(ErrorKind::Busy, "other uploads take all the room that the server gives them")
                .with_hint("try again, or raise max_upload_size")
        })?;
        self.taken += bytes as u64;
        Ok(())
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.take_room(bytes.len())?;
        let Some(file) = &mut self.open else { return Err(Error::internal("no upload has begun")) };
        file.write_all(bytes).await.map_err(cannot_keep)
    }

    pub async fn end(&mut self) -> Result<()> {
        let Some(mut file) = self.open.take() else { return Ok(()) };
        file.flush().await.map_err(cannot_keep)
    }
}

/// The end of a name, as far back as it holds only letters, digits and dots.
fn tame_end(name: &str) -> &str {
    let is_tame = |c: &char| c.is_ascii_alphanumeric() || *c == '.';
    &name[name.len() - name.chars().rev().take_while(is_tame).take(NAME_CHARS).count()..]
}

fn private_folder() -> io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new().prefix("vatn-upload-").permissions(PermissionsExt::from_mode(0o700)).tempdir()
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.room.fetch_add(self.taken, Relaxed);
    }
}
