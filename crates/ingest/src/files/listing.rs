//! The files under a path, and how long each has stayed as it is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Session;
use vatn_storage::{FileInfo, Location};

use super::names;

pub(super) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What tells one state of a file from another, short of reading it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    pub version: String,
}

impl Stamp {
    pub(crate) fn of(file: &FileInfo) -> Self {
        Self { size: file.size, version: file.version.clone() }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.unwrap_or_else(|e| Err(Error::internal("reading a file failed").because(e)))
}

/// Whether the path is a pattern or is known for a folder, either of which may rightly hold no file.
pub(crate) fn names_many(path: &str) -> bool {
    match Location::parse(path).ok().as_ref().and_then(Location::local_path) {
        Some(local) => local.is_dir() || path.contains(WILDCARDS),
        None => path.ends_with('/') || path.contains(WILDCARDS),
    }
}

/// Leaves out temporary names, unless the path asks for just those. Finding none at all is `NotFound`.
pub(crate) async fn list(session: &mut Session, path: &str) -> Result<Vec<FileInfo>> {
    let mut files = session.readable_files(path).await?;
    if !names::is_temporary(path.rsplit('/').next().unwrap_or_default()) {
        files.retain(|file| !names::is_temporary(file.location.file_name()));
    }
    Ok(files)
}

/// For a pipe, whose files may be yet to come.
pub(super) async fn list_any(session: &mut Session, path: &str) -> Result<Vec<FileInfo>> {
    match list(session, path).await {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(e) => Err(e),
        Ok(files) => blocking(move || Ok(without_links(files))).await,
    }
}

/// Leaves out links, such as `latest.csv`, to files that are listed under their own names.
fn without_links(mut files: Vec<FileInfo>) -> Vec<FileInfo> {
    let mut alike = HashMap::<_, Vec<&Path>>::new();
    for file in &files {
        alike.entry(Stamp::of(file)).or_default().extend(file.location.local_path());
    }
    let mut links = HashSet::<PathBuf>::new();
    for paths in alike.into_values().filter(|paths| paths.len() > 1) {
        let (linked, own): (Vec<&Path>, Vec<_>) = paths.into_iter().partition(|path| path.is_symlink());
        if !linked.is_empty() {
            let mut real: HashSet<_> = own.iter().filter_map(|path| path.canonicalize().ok()).collect();
            let again =
                linked.into_iter().filter(|link| link.canonicalize().is_ok_and(|to| !real.insert(to)));
            links.extend(again.map(Path::to_owned));
        }
    }
    files.retain(|file| file.location.local_path().is_none_or(|path| !links.contains(path)));
    files
}

/// The pause after a look that found nothing to do, which keeps a huge folder from taking a whole core.
pub(super) fn rest_after(look: Duration, poll_interval: Duration) -> Duration {
    poll_interval.max(look * 4)
}

/// The logs that the path names, and what rotation has made of them.
pub(super) async fn list_logs(session: &mut Session, path: &str) -> Result<Vec<FileInfo>> {
    let mut files = list_any(session, path).await?;
    let last = path.rsplit('/').next().unwrap_or_default();
    let is_folder = !path.contains(WILDCARDS)
        && (names_many(path) || files.iter().any(|file| file.location.file_name() != last));
    if !is_folder && !path.ends_with('*') {
        files.extend(list_any(session, &format!("{path}{}", names::ROTATIONS)).await?);
        files.sort_by(|a, b| a.location.cmp(&b.location));
        files.dedup_by(|a, b| a.location == b.location);
    }
    Ok(files)
}

/// Since when each file has been as it is.
#[derive(Debug, Default)]
pub(super) struct Watch {
    since_ms: HashMap<Location, (Stamp, i64)>,
    /// The lake's clock at the last look.
    clock_ms: i64,
    /// The watch's own time, which never goes back.
    now_ms: i64,
}

impl Watch {
    pub(super) fn look(&mut self, files: &[FileInfo], clock_ms: i64) {
        self.now_ms += (clock_ms - self.clock_ms).max(0);
        self.clock_ms = clock_ms;
        let mut before = std::mem::take(&mut self.since_ms);
        for file in files {
            let stamp = Stamp::of(file);
            let unchanged = before.remove(&file.location).filter(|(old, _)| *old == stamp);
            self.since_ms.insert(file.location.clone(), unchanged.unwrap_or((stamp, self.now_ms)));
        }
    }

    /// Sleeps. The time counts even if the lake's clock stands still.
    pub(super) async fn wait(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
        self.now_ms += time.as_millis() as i64;
        self.clock_ms += time.as_millis() as i64;
    }

    /// For how long this watch has seen the file stay the same.
    pub(super) fn seen_still(&self, file: &FileInfo) -> Duration {
        let since = self.since_ms.get(&file.location).map_or(self.now_ms, |(_, since)| *since);
        Duration::from_millis((self.now_ms - since).max(0) as u64)
    }

    /// The same, or longer if the file's own time says so. That trusts the store's clock.
    pub(super) fn still(&self, file: &FileInfo) -> Duration {
        let age = Duration::from_millis(self.clock_ms.saturating_sub(file.modified_ms).max(0) as u64);
        age.max(self.seen_still(file))
    }
}
