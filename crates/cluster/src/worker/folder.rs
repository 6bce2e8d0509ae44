//! A worker's own folder for shuffle and spill files.
//!
//! The process holds a lock in it, which the system lets go however the process ends. So the next worker to
//! start knows a dead one's folder from a live one's, and deletes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use vatn_base::{Error, Result};

const PREFIX: &str = "vatn-worker-";
const LOCK: &str = "lock";

pub(super) struct Folder {
    /// As text, which is how Ballista takes it.
    path: String,
    _lock: File,
}

fn sweep(base: &Path) -> io::Result<()> {
    for entry in fs::read_dir(base)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(lock) = File::open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            tracing::info!(folder = %entry.path().display(), "deleting the files of a worker that is gone");
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

impl Folder {
    pub fn make(base: &Path) -> Result<Self> {
        let make = || {
            fs::create_dir_all(base)?;
            sweep(base)?;
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(base)?;
            let path =
                folder.path().to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?.to_owned();
            // The lock gets its name only once it is held.
            let unnamed = folder.path().join("new");
            let lock = File::create(&unnamed)?;
            lock.lock()?;
            fs::rename(unnamed, folder.path().join(LOCK))?;
            drop(folder.keep());
            io::Result::Ok(Self { path, _lock: lock })
        };
        make().map_err(|cause| {
            Error::unavailable(format!("cannot keep shuffle files in {}", base.display()))
                .because(cause)
                .with_hint("give --work-dir a folder on a local disk with room")
        })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.remove();
    }
}
