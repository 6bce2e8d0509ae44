//! From a partition's files to the slice that a query reads of each file group: a base file, and the logs after it.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_storage::{FileInfo, Location};

use super::commit::Write;
use super::name::FileName;
use super::not_implemented;
use super::view::View;

#[derive(Debug)]
pub(super) struct Log {
    pub(super) file: FileInfo,
    pub(super) name: FileName,
    /// The active commits that say that they wrote blocks to it.
    pub(super) writers: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Slice {
    pub(super) base: Option<FileInfo>,
    /// Oldest first.
    pub(super) logs: Vec<Log>,
}

impl Slice {
    pub(super) fn log_bytes(&self) -> u64 {
        self.logs.iter().map(|log| log.file.size).sum()
    }
}

/// What the folder and the active timeline have of one file group.
#[derive(Default)]
struct Group<'a> {
    stored: Vec<(FileName, &'a FileInfo)>,
    /// By the commits that the query sees, with their instants.
    written: Vec<(&'a str, &'a Write)>,
    is_replaced: bool,
    /// Base files from commits that are too late for it.
    later: Vec<&'a Write>,
    is_replaced_later: bool,
}

fn lost(folder: &Location, what: &str) -> Error {
    Error::corrupt(format!("{folder} lacks {what}"))
        .because("Hudi's cleaner has removed it, or it has been lost")
        .with_hint("read a later version of the table, or put the file back")
}

impl Group<'_> {
    /// A failed attempt of a task leaves files with the instant of a commit that does not name them.
    fn is_committed(&self, view: &View, name: &FileName) -> bool {
        view.sees(&name.instant)
            && (view.timeline.is_archived(&name.instant)
                || self.written.iter().any(|(_, write)| write.name.whole == name.whole))
    }

    /// Whether a log began before a base file, and only the archive tells whether it ended before it too.
    fn needs_archive(&self, view: &View) -> bool {
        let newest =
            self.stored.iter().filter(|(name, _)| !name.is_log()).map(|(name, _)| &name.instant).max();
        self.stored.iter().any(|(name, _)| {
            name.is_log() && view.timeline.is_archived(&name.instant) && Some(&name.instant) < newest
        })
    }

    /// Refuses to go on if the slice began later than `from`, the instant of the best base file that is there.
    fn check_base(&self, view: &View, from: Option<&str>, folder: &Location, id: &str) -> Result<()> {
        let mut bases = self.written.iter().rev().map(|(_, write)| &write.name).filter(|name| !name.is_log());
        if let Some(name) = bases.find(|name| Some(name.instant.as_str()) > from) {
            return Err(lost(folder, &format!("the file {}", name.whole)));
        }
        // Of files from archived commits, only the commits that superseded them tell.
        let has_logs = self.stored.iter().any(|(name, _)| name.is_log() && view.sees(&name.instant));
        let mut superseded = self.later.iter().filter_map(|write| write.previous.as_deref());
        let is_superseded =
            superseded.any(|previous| view.sees(previous) && from.map_or(!has_logs, |from| from < previous));
        let began_later = self.later.iter().any(|write| write.previous.is_none());
        if is_superseded || (self.is_replaced_later && self.stored.is_empty() && !began_later) {
            return Err(lost(folder, &format!("the file group {id} as it was then")));
        }
        Ok(())
    }

    fn logs(&self, view: &View, from: Option<&str>, folder: &Location) -> Result<Vec<Log>> {
        // A compaction takes in what had been committed when it was planned. While it is pending, the base file before
        // it goes with all logs since.
        let follows =
            |name: &FileName| name.is_log() && Some(view.timeline.completion(&name.instant)) >= from;
        for (_, write) in &self.written {
            let is_there = self.stored.iter().any(|(name, _)| name.whole == write.name.whole);
            if write.has_rows && follows(&write.name) && !is_there {
                return Err(lost(folder, &format!("the log {}", write.name.whole)));
            }
        }
        let mut logs = Vec::new();
        for (name, file) in &self.stored {
            // In table version 6 only the blocks tell which commits a log is from.
            let counts = match view.timeline.has_completion_times() {
                true => self.is_committed(view, name),
                false => view.reaches(&name.instant),
            };
            if !counts || !follows(name) {
                continue;
            }
            let (mut writers, mut committed_bytes) = (Vec::new(), 0);
            for (instant, write) in &self.written {
                if write.has_rows && write.name.whole == name.whole {
                    writers.push((*instant).to_owned());
                    committed_bytes = write.bytes.max(committed_bytes);
                }
            }
            if file.size < committed_bytes {
                return Err(Error::corrupt(format!("{} has been cut short", file.location))
                    .because(format!("it has {} bytes, where {committed_bytes} were committed", file.size)));
            }
            if file.size > 0 {
                logs.push(Log { file: (*file).clone(), name: name.clone(), writers });
            }
        }
        logs.sort_by_cached_key(|log| {
            (log.name.instant.clone(), log.name.log_number, log.name.whole.clone())
        });
        Ok(logs)
    }

    fn slice(&self, view: &View, folder: &Location, id: &str) -> Result<Option<Slice>> {
        let bases = self.stored.iter().filter(|(name, _)| !name.is_log() && self.is_committed(view, name));
        let base = bases.max_by_key(|(name, file)| (name.instant.clone(), file.modified_ms));
        if let Some((_, file)) = base.filter(|(name, _)| !name.whole.ends_with(".parquet")) {
            return Err(not_implemented(format!("the base file {}, which is not Parquet,", file.location)));
        }
        let from = base.map(|(name, _)| name.instant.as_str());
        self.check_base(view, from, folder, id)?;
        let logs = if view.skips_logs() { Vec::new() } else { self.logs(view, from, folder)? };
        let has_unlisted_blocks = view.starts_in_archive() && !view.timeline.has_completion_times();
        let has_news = from.is_some_and(|from| view.is_new(from))
            || logs.iter().any(|log| has_unlisted_blocks || view.is_new(&log.name.instant))
            || self.written.iter().any(|(instant, _)| view.is_new(instant));
        let is_wanted = has_news && (base.is_some() || !logs.is_empty());
        Ok(is_wanted.then(|| Slice { base: base.map(|(_, file)| (*file).clone()), logs }))
    }
}

fn groups<'a>(view: &'a View, path: &str, files: &'a [FileInfo]) -> BTreeMap<String, Group<'a>> {
    let mut groups = BTreeMap::<String, Group<'a>>::new();
    for file in files {
        if let Some(name) = FileName::parse(file.location.file_name()) {
            groups.entry(name.group.clone()).or_default().stored.push((name, file));
        }
    }
    for commit in &view.timeline.commits {
        let is_seen = view.reaches(&commit.instant);
        for write in commit.record.written.get(path).into_iter().flatten() {
            let group = groups.entry(write.name.group.clone()).or_default();
            if is_seen {
                group.written.push((commit.instant.as_str(), write));
            } else if !write.name.is_log() {
                group.later.push(write);
            }
        }
        for id in commit.record.replaced.get(path).into_iter().flatten() {
            let group = groups.entry(id.clone()).or_default();
            group.is_replaced |= is_seen;
            group.is_replaced_later |= !is_seen;
        }
    }
    groups.retain(|_, group| !group.is_replaced);
    groups
}

/// The slices of the partition at `path`, whose folder has `files`. Each has a base file or a log.
pub(super) async fn of_partition(
    view: &View,
    path: &str,
    folder: &Location,
    files: &[FileInfo],
) -> Result<Vec<Slice>> {
    let groups = groups(view, path, files);
    let needs_archive = !view.skips_logs() && groups.values().any(|group| group.needs_archive(view));
    if needs_archive {
        view.timeline.read_archive().await?;
    }
    groups.iter().filter_map(|(id, group)| group.slice(view, folder, id).transpose()).collect()
}
