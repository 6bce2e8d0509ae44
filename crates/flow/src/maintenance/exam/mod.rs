//! What a table's state calls for, and why.

mod files;
mod history;
mod lifecycle;

use std::sync::Arc;

use tokio::sync::OnceCell;
use vatn_base::Result;
use vatn_catalog::{Object, Run};
use vatn_engine::Lake;
use vatn_table::properties::{self, Properties};
use vatn_table::{ManifestFile, Predicate, ScanTask, Snapshot, Table};

use super::backoff_ms;
use super::settings::Settings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    DropOld,
    Compact,
    MoveOld,
    MergeDeletes,
    RewriteManifests,
    RemoveOrphans,
    Expire,
}

impl Action {
    /// In the order in which they are best done.
    pub(super) const ALL: [Self; 7] = [
        Self::DropOld,
        Self::Compact,
        Self::MoveOld,
        Self::MergeDeletes,
        Self::RewriteManifests,
        Self::RemoveOrphans,
        Self::Expire,
    ];

    pub(super) fn procedure(self) -> &'static str {
        match self {
            Self::DropOld => "expire_partitions",
            Self::MoveOld => "tier_partitions",
            Self::Compact => "rewrite_data_files",
            Self::MergeDeletes => "rewrite_position_delete_files",
            Self::RewriteManifests => "rewrite_manifests",
            Self::RemoveOrphans => "remove_orphan_files",
            Self::Expire => "thin_snapshots",
        }
    }
}

#[derive(Debug)]
pub(super) enum Finding {
    /// Nothing is needed until the table changes, or until this time.
    Fine(Option<i64>),
    Due(Due),
}

#[derive(Debug, Default)]
pub(super) struct Due {
    pub(super) reason: String,
    /// The procedure's arguments after the table, each with a comma before it.
    pub(super) arguments: String,
    /// What it will read and write anew.
    pub(super) bytes: u64,
}

/// One version of one table. What it reads of the table's files, it reads once and only if it must.
pub(super) struct Exam<'a> {
    lake: &'a Lake,
    settings: &'a Settings,
    pub(super) object: Object,
    pub(super) table: Table,
    now_ms: i64,
    /// Whether it may list the table's folder.
    pub(super) may_list: bool,
    files: OnceCell<Vec<ScanTask>>,
    runs: OnceCell<Vec<Run>>,
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl<'a> Exam<'a> {
    pub(super) async fn of(lake: &'a Lake, settings: &'a Settings, object: Object) -> Result<Self> {
        let (table, now_ms) = (lake.load_table(&object).await?, lake.ambient().now_ms());
        let (files, runs) = Default::default();
        Ok(Self { lake, settings, object, table, now_ms, may_list: false, files, runs })
    }

    pub(super) fn properties(&self) -> &Properties {
        &self.table.metadata.properties
    }

    fn head(&self) -> Option<&Arc<Snapshot>> {
        self.table.metadata.snapshot(self.table.metadata.current_snapshot_id?).ok()
    }

    pub(super) async fn files(&self) -> Result<&Vec<ScanTask>> {
        let head = self.table.metadata.current_snapshot_id;
        self.files
            .get_or_try_init(|| async { Ok(self.table.plan(head, &Predicate::Always).await?.tasks) })
            .await
    }

    pub(super) async fn manifests(&self) -> Result<Arc<[ManifestFile]>> {
        match self.head() {
            Some(head) => self.table.manifests(head).await,
            None => Ok(Arc::default()),
        }
    }

    pub(super) async fn delete_files(&self) -> Result<usize> {
        let manifests = self.manifests().await?;
        let deletes = manifests.iter().filter(|manifest| manifest.holds_deletes);
        Ok(deletes.filter_map(ManifestFile::live_files).sum::<i64>() as usize)
    }

    /// The action's runs, newest first.
    async fn runs(&self, action: Action) -> Result<Vec<&Run>> {
        let read = || async { self.lake.create_catalog().await?.runs(Some(self.object.id)).await };
        let runs = self.runs.get_or_try_init(read).await?;
        Ok(runs.iter().filter(|run| run.action == action.procedure()).collect())
    }

    /// The time for the next try, if the action's last runs came to nothing and that is yet to come.
    pub(super) async fn resting_until(&self, action: Action) -> Result<Option<i64>> {
        let runs = self.runs(action).await?;
        let ended = runs.iter().skip_while(|run| run.state == Run::RUNNING);
        let failed: Vec<_> = ended.take_while(|run| run.state != Run::SUCCEEDED).collect();
        let last = failed.first().map(|last| last.ended_ms.unwrap_or(last.started_ms));
        // A run from the future was dated by a clock that has since been set right.
        let until = last.filter(|last| *last <= self.now_ms).map(|last| last + backoff_ms(failed.len()));
        Ok(until.filter(|until| *until > self.now_ms))
    }

    /// Why the table is left alone altogether, if it is.
    pub(super) fn exemption(&self) -> Result<Option<String>> {
        let switch = properties::MAINTAINED.name;
        Ok(match properties::MAINTAINED.given(self.properties())? {
            Some(false) => Some(format!("its property {switch} is false")),
            None if self.object.home.is_none() => {
                Some(format!("vatn did not make its folder, and its property {switch} is not set"))
            }
            _ => self.table.check_writable().err().map(|refusal| refusal.message().to_owned()),
        })
    }

    /// What keeps an action from a table that is otherwise maintained.
    pub(super) fn hindrance(&self, action: Action) -> Result<Option<String>> {
        let deletes = matches!(action, Action::Expire | Action::RemoveOrphans);
        let switch = match action {
            Action::DropOld => None,
            Action::MoveOld | Action::Expire | Action::RemoveOrphans => Some(properties::GC_ENABLED),
            _ => Some(properties::COMPACTED),
        };
        if let Some(switch) = switch
            && !switch.get(self.properties())?
        {
            return Ok(Some(format!("its property {} is false", switch.name)));
        }
        let ahead = if deletes { None } else { self.table.metadata.branch_ahead(self.now_ms) };
        Ok(ahead.map(|branch| format!("main could then not be fast-forwarded to the branch {branch}")))
    }

    pub(super) async fn finding(&self, action: Action) -> Result<Finding> {
        let due = match action {
            Action::Expire => return self.history().await,
            Action::RemoveOrphans => return self.orphans().await,
            Action::DropOld => return self.expired().await,
            Action::MoveOld => return self.cooled().await,
            Action::Compact => self.compaction().await?,
            Action::MergeDeletes => self.deletes().await?,
            Action::RewriteManifests => self.crowding().await?,
        };
        Ok(due.map_or(Finding::Fine(None), Finding::Due))
    }
}
