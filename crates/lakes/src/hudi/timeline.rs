//! The timeline: which writes have been committed, and when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::{FileInfo, Location, Storage};
use vatn_table::{Field, Type};

use super::commit::{CommitCache, Record};
use super::config::Config;
use super::name::is_instant;
use super::rows::ParquetRows;
use super::{META_FOLDER, REQUESTS_IN_FLIGHT, not_implemented};

/// A commit can be archived between the listing and the reading of it.
const ATTEMPTS: usize = 3;
/// Every write ends as one of these.
const COMMITS: [&str; 3] = ["commit", "deltacommit", "replacecommit"];
const PLANS: [&str; 3] = ["compaction", "logcompaction", "clustering"];
const OTHERS: [&str; 6] = ["clean", "rollback", "savepoint", "restore", "indexing", "schemacommit"];

#[derive(Debug)]
pub(super) struct Commit {
    /// When it began, which is how files and rows name it.
    pub(super) instant: String,
    pub(super) completed: Option<String>,
    pub(super) action: String,
    pub(super) record: Arc<Record>,
}

/// One state of one action: `INSTANT[_COMPLETED].ACTION[.requested|.inflight]`.
struct Entry<'a> {
    instant: &'a str,
    completed: Option<&'a str>,
    action: &'a str,
    is_done: bool,
    file: &'a FileInfo,
}

impl<'a> Entry<'a> {
    fn parse(file: &'a FileInfo) -> Option<Self> {
        let (times, rest) = file.location.file_name().split_once('.')?;
        let (instant, completed) =
            times.split_once('_').map_or((times, None), |(start, end)| (start, Some(end)));
        let (action, is_done) = match rest.split_once('.') {
            None if rest == "inflight" => ("commit", false),
            None => (rest, true),
            Some((action, "requested" | "inflight")) => (action, false),
            // It is being written, and will be renamed.
            Some(_) => return None,
        };
        is_instant(instant).then_some(Self { instant, completed, action, is_done, file })
    }
}

#[derive(Debug)]
pub(super) struct Timeline {
    /// Those of the active timeline, in order of instant.
    pub(super) commits: Vec<Commit>,
    /// The action of each write that has begun and not ended.
    pub(super) pending: BTreeMap<String, String>,
    /// Commits before this one may have been archived. A savepoint keeps a commit while later ones go.
    pub(super) start: Option<String>,
    storage: Storage,
    /// The folder of the archive, if that has completion times.
    history: Option<Location>,
    archived: OnceCell<HashMap<String, String>>,
}

impl Timeline {
    pub(super) async fn read(
        storage: &Storage,
        table: &Location,
        config: &Config,
        cache: &CommitCache,
    ) -> Result<Self> {
        let (mut folder, mut history) = (table.join(META_FOLDER), None);
        if config.has_completion_times() {
            folder = config.folder(&folder, "hoodie.timeline.path", "timeline")?;
            history = Some(config.folder(&folder, "hoodie.timeline.history.path", "history")?);
        }
        for _ in 0..ATTEMPTS {
            let (files, _) = storage.list_level(&folder).await?;
            match Self::of(&files, storage, cache).await {
                Err(e) if e.kind() == ErrorKind::NotFound => {}
                read => return read.map(|timeline| Self { history, ..timeline }),
            }
        }
        Err(Error::unavailable(format!("the commits in {folder} go away while they are read"))
            .with_hint("try again when Hudi has finished archiving or restoring"))
    }

    async fn of(files: &[FileInfo], storage: &Storage, cache: &CommitCache) -> Result<Self> {
        let entries: Vec<_> = files.iter().filter_map(Entry::parse).collect();
        let (mut done, mut pending, mut saved) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for entry in &entries {
            let Entry { instant, action, is_done, file, .. } = *entry;
            if COMMITS.contains(&action) && is_done {
                done.insert(instant, entry);
            } else if (COMMITS.contains(&action) || PLANS.contains(&action)) && !is_done {
                // A compaction of logs is planned under its own name, and carried out as a delta commit.
                let known = pending.entry(instant.to_owned()).or_insert_with(|| action.to_owned());
                if PLANS.contains(&action) {
                    *known = action.to_owned();
                }
            } else if !OTHERS.contains(&action) {
                return Err(not_implemented(format!("Hudi's action {action}"))
                    .because(format!("the timeline has {}", file.location)));
            } else if action == "savepoint" {
                saved.insert(instant);
            } else if action == "restore" && !entries.iter().any(|it| it.instant == instant && it.is_done) {
                return Err(Error::unavailable(format!("the restore {instant} has not finished"))
                    .because("until it has, the table is in no state that was ever committed")
                    .with_hint("wait for it, or have Hudi run it again"));
            }
        }
        pending.retain(|instant, _| !done.contains_key(instant.as_str()));
        let start = done.keys().find(|instant| !saved.contains(**instant)).or(done.keys().next());
        let start = start.map(|instant| (*instant).to_owned());

        let mut reads = Vec::new();
        for entry in done.values() {
            reads.push(cache.read(storage, entry.file).boxed());
        }
        let records: Vec<Arc<Record>> =
            futures::stream::iter(reads).buffered(REQUESTS_IN_FLIGHT).boxed().try_collect().await?;
        let mut commits = Vec::new();
        for (entry, record) in done.values().zip(records) {
            let (instant, action) = (entry.instant.to_owned(), entry.action.to_owned());
            commits.push(Commit { instant, completed: entry.completed.map(str::to_owned), action, record });
        }
        Ok(Self {
            commits,
            pending,
            start,
            storage: storage.clone(),
            history: None,
            archived: OnceCell::new(),
        })
    }

    pub(super) fn has_completion_times(&self) -> bool {
        self.history.is_some()
    }

    fn active(&self, instant: &str) -> Option<&Commit> {
        self.commits
            .binary_search_by(|commit| commit.instant.as_str().cmp(instant))
            .ok()
            .map(|at| &self.commits[at])
    }

    /// Only finished writes are archived, and a failed one has been rolled back by then.
    pub(super) fn is_archived(&self, instant: &str) -> bool {
        self.start.as_deref().is_some_and(|start| instant < start)
            && self.active(instant).is_none()
            && !self.pending.contains_key(instant)
    }

    pub(super) fn is_committed(&self, instant: &str) -> bool {
        self.active(instant).is_some() || self.is_archived(instant)
    }

    /// When a commit ended. Where that is not known, when it began.
    pub(super) fn completion<'a>(&'a self, instant: &'a str) -> &'a str {
        let known = match self.active(instant) {
            Some(commit) => commit.completed.as_ref(),
            None => self.archived.get().and_then(|archived| archived.get(instant)),
        };
        known.map_or(instant, String::as_str)
    }

    /// The paths of the partitions that active commits have changed.
    pub(super) fn partitions(&self) -> BTreeSet<&str> {
        let mut paths = BTreeSet::new();
        for Commit { record, .. } in &self.commits {
            paths.extend(record.written.keys().chain(record.replaced.keys()).map(String::as_str));
        }
        paths
    }

    /// Lets [`completion`](Self::completion) answer for archived commits.
    pub(super) async fn read_archive(&self) -> Result<()> {
        let Some(folder) = &self.history else { return Ok(()) };
        let read = self.archived.get_or_try_init(|| completions(&self.storage, folder)).await;
        read.map(drop).map_err(|e| e.context(format!("cannot read the archived commits in {folder}")))
    }
}

/// Files that the archive has merged stay for a while, and say the same as the file that took their place.
async fn completions(storage: &Storage, folder: &Location) -> Result<HashMap<String, String>> {
    let columns =
        [Field::optional("instantTime", Type::String), Field::optional("completionTime", Type::String)];
    let mut times = HashMap::new();
    for file in storage.list_level(folder).await?.0 {
        if !file.location.file_name().ends_with(".parquet") {
            continue;
        }
        let mut stored = ParquetRows::open(storage, &file, &columns).await?;
        while let Some(rows) = stored.next_rows().await? {
            let pairs = rows.columns[0].as_string_view().iter().zip(rows.columns[1].as_string_view());
            for (instant, completed) in pairs {
                times.extend(instant.zip(completed).map(|(start, end)| (start.to_owned(), end.to_owned())));
            }
        }
    }
    Ok(times)
}
