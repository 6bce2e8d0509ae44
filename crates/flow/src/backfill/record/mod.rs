//! Noting what a run reads and writes, to land with its commit.

mod condition;
mod plan;
mod spell;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use vatn_base::Result;
use vatn_catalog::{CommitNumber, Dataset, Kind, Object, ObjectId, RunRead};
use vatn_engine::extend::{Running, Source, Watcher};
use vatn_engine::{Lake, Session};
use vatn_table::{Change, Content, MAIN, Operation, Removal, SnapshotId, TableMetadata};

use self::plan::Planned;
use super::expiry::{Expired, Horizon, INPUT_EXPIRED};
use super::scan::{Detail, Scan, UNSEEN, role};
use crate::job::{Attempt, Job};
use crate::materialized::is_kept;
use crate::schedule::Window;

/// With more scans of one table, a run counts as having read all of it.
const MOST_SCANS: usize = 64;
/// So many names of files and of other catalogs' tables are kept for a run.
const MOST_OUTSIDE: usize = 16;
/// About one run in so many forgets its job's oldest windows.
const TRIM_EVERY: u64 = 64;

/// A run's use of one branch of one table.
#[derive(Default)]
struct Use {
    /// What its first scan found there.
    base: Option<(Option<SnapshotId>, Arc<TableMetadata>)>,
    scans: Vec<Planned>,
    /// Whether it has read the table in a way that no scan tells of.
    reads_all: bool,
    is_written: bool,
    is_inserted_into: bool,
    /// Whether it has done anything to the table but add rows.
    replaces: bool,
    /// Whether it may have taken out rows that were there.
    takes_out: bool,
    /// Whether nothing is left in it that others wrote.
    is_emptied: bool,
}

#[derive(Default)]
struct Seen {
    tables: BTreeMap<(ObjectId, String), Use>,
    views: BTreeSet<ObjectId>,
    outside: BTreeSet<Dataset>,
    /// Each of the run's own snapshots, with the one that it was made from.
    own: HashMap<SnapshotId, Option<SnapshotId>>,
}

/// What one run has read and written so far.
pub(crate) struct Reads {
    job: ObjectId,
    name: String,
    uses_window: bool,
    /// Whether its statements run in sessions of their own.
    is_unseen: bool,
    seen: Mutex<Seen>,
}

/// Starts to note what the session's statements read and write for a run of `job`.
pub(crate) fn watch(session: &mut Session, job: &Job) -> Arc<Reads> {
    let reads = Arc::new(Reads {
        job: job.id(),
        name: job.name().to_owned(),
        uses_window: job.spec.uses_window,
        is_unseen: job.spec.language.as_deref() == Some("python"),
        seen: Mutex::default(),
    });
    session.watch(Some(reads.clone()));
    reads
}

impl Seen {
    fn of(&mut self, table: ObjectId, branch: &str) -> &mut Use {
        self.tables.entry((table, branch.to_owned())).or_default()
    }

    fn before_own(&self, mut snapshot: Option<SnapshotId>) -> Option<SnapshotId> {
        while let Some(earlier) = snapshot.and_then(|id| self.own.get(&id)) {
            snapshot = *earlier;
        }
        snapshot
    }
}

impl Watcher for Reads {
    fn name(&self) -> &str {
        &self.name
    }

    fn opened(&self, source: &Source, is_scan: bool) {
        let mut seen = self.seen.lock();
        match &source.object {
            Some(_) if source.is_temporary() => {}
            Some(view) if source.is_view() => seen.views.extend([view.id]),
            Some(table) => seen.of(table.id, MAIN).reads_all |= !is_scan,
            None if seen.outside.len() < MOST_OUTSIDE => drop(seen.outside.insert(source.dataset.clone())),
            None => {}
        }
    }

    fn planned(&self, plan: &LogicalPlan, operation: &str, zone: &str) {
        let mut scans = Vec::new();
        plan::scans_of(plan, &mut scans);
        let mut seen = self.seen.lock();
        for scan in scans {
            let Some(branch) = scan.table.branch.clone() else { continue };
            // Chosen files are a statement's own business, unless a `DELETE` has narrowed its search to them.
            let is_search = scan.is_target() && !scan.conditions.is_empty();
            let base = seen.before_own(scan.table.snapshot);
            let used = seen.of(scan.table.object, &branch);
            used.replaces |= scan.table.is_whole || scan.is_target();
            used.is_inserted_into |= scan.is_target() && !["DELETE FROM", "UPDATE"].contains(&operation);
            if used.is_emptied || !scan.table.is_whole && !is_search {
                continue;
            }
            used.base.get_or_insert_with(|| (base, scan.table.metadata.clone()));
            match used.scans.len() < MOST_SCANS {
                true => used.scans.push(Planned { zone: zone.into(), operation: operation.into(), ..scan }),
                false => used.reads_all |= !scan.is_target(),
            }
        }
    }

    fn wrote(&self, table: &Object, change: Option<&Change>, operation: &str) {
        let mut seen = self.seen.lock();
        let Some(change) = change else {
            if table.kind == Kind::Table {
                let used = seen.of(table.id, MAIN);
                (used.is_written, used.replaces, used.is_emptied) = (true, true, true);
            }
            return;
        };
        seen.own.insert(change.snapshot_id, change.base);
        let used = seen.of(table.id, &change.branch);
        used.is_written = true;
        used.is_inserted_into |= operation.starts_with("INSERT");
        used.replaces |= change.operation != Operation::Append;
        used.takes_out |= change.added.iter().any(|file| file.content != Content::Data)
            || match &change.removed {
                Removal::Nothing => false,
                Removal::Files(files) => !files.is_empty(),
                Removal::Everything | Removal::ReplacedPartitions => change.base.is_some(),
            };
        used.is_emptied |= matches!(change.removed, Removal::Everything);
    }
}

impl Use {
    /// The scans that give the run its input, and those that only find the rows that it puts its own in place of.
    fn sorted(&self, lake: &Lake) -> (Vec<Scan>, Vec<Scan>) {
        let (mut inputs, mut targets) = (Vec::new(), Vec::new());
        for planned in &self.scans {
            let scan = condition::stored(planned, lake);
            let is_input = match planned.operation.as_str() {
                _ if !planned.is_target() => true,
                "SELECT" | "UPDATE" => true,
                "DELETE FROM" => !self.is_inserted_into,
                _ => false,
            };
            if planned.is_target() && planned.operation != "SELECT" && !targets.contains(&scan) {
                targets.push(scan.clone());
            }
            if is_input && !inputs.contains(&scan) {
                inputs.push(scan);
            }
        }
        (inputs, targets)
    }
}

impl Reads {
    /// Has the record of the run land with the session's transaction, in place of that of its window's last.
    /// Or else tells why the run must not land.
    pub(crate) fn stage<'a>(
        &'a self,
        session: &'a mut Session,
        attempt: &'a Attempt,
    ) -> Running<'a, Option<&'static str>> {
        let Window { start_ms, end_ms } = attempt.window;
        Box::pin(async move {
            let (seen, lake) = (std::mem::take(&mut *self.seen.lock()), session.lake().clone());
            let row = |role: &str, source: String, detail: String| RunRead {
                job: self.job,
                window_start_ms: start_ms,
                window_end_ms: end_ms,
                role: role.to_owned(),
                source,
                branch: String::new(),
                commit: CommitNumber::LATEST,
                time_ms: 0,
                read_snapshot: None,
                snapshot: None,
                detail,
                cause: None,
            };
            let detail = if self.is_unseen { UNSEEN } else { "" };
            let mut rows = vec![row(role::RAN, String::new(), detail.to_owned())];
            let (mut takes_out, mut cut) = (false, Vec::new());
            for ((id, branch), used) in &seen.tables {
                for (role, snapshot, detail) in uses_of(session, *id, used).await? {
                    takes_out |= role == role::WROTE && used.takes_out;
                    let horizon = used.base.as_ref().and_then(|(_, metadata)| Horizon::of(metadata));
                    if let Some(horizon) = horizon.filter(|_| self.uses_window && role == role::READ)
                        && horizon.cuts(&detail.scans, attempt.window) != Expired::Nothing
                    {
                        cut.push((id.to_string(), horizon));
                    }
                    let json = serde_json::to_string(&detail).unwrap_or_else(|_| "?".to_owned());
                    let (branch, read_snapshot) = (branch.clone(), snapshot.map(|id| id.0));
                    rows.push(RunRead { branch, read_snapshot, ..row(role, id.to_string(), json) });
                }
            }
            if !cut.is_empty() {
                if takes_out && !attempt.run.is_forced && would_wipe(attempt, &cut).await? {
                    return Ok(Some(INPUT_EXPIRED));
                }
                attempt.log.warn("A time to live has dropped rows that it would have read");
            }
            for id in &seen.views {
                // The run may have dropped it.
                let Some(view) = session.object_by_id(*id).await? else { continue };
                let query = query_of(&lake, &view).await?;
                rows.push(row(role::VIEW, id.to_string(), query));
            }
            rows.extend(seen.outside.iter().map(|name| row(role::OUTSIDE, name.to_string(), String::new())));
            session.stage_record(match self.uses_window {
                true => RunRead::forget_window(self.job, start_ms, end_ms),
                false => RunRead::forget_job(self.job),
            });
            rows.iter().for_each(|row| session.stage_record(row.store()));
            if lake.ambient().random().is_multiple_of(TRIM_EVERY) {
                session.stage_record(RunRead::trim(self.job));
            }
            Ok(None)
        })
    }
}

/// A digest of a view's query, which stays the same when only its comment or its place changes.
pub(super) async fn query_of(lake: &Lake, view: &Object) -> Result<String> {
    let definition = lake.load_view(view).await?.definition()?;
    let query = serde_json::json!([definition.sql, definition.namespace]).to_string();
    Ok(hex::encode(ring::digest::digest(&ring::digest::SHA256, query.as_bytes())))
}

/// Whether the rows that a run takes out may have been computed from more than is left of the tables in `cut`.
/// With no record of its window, they may be the work of a job that has since been dropped or renamed.
async fn would_wipe(attempt: &Attempt, cut: &[(String, Horizon)]) -> Result<bool> {
    let (lake, window) = (&attempt.lake, attempt.window);
    let mut earlier = lake.create_catalog().await?.run_reads(attempt.job.id()).await?;
    earlier.retain(|read| read.window_start_ms == window.start_ms && read.role == role::READ);
    if earlier.is_empty() {
        let is_latest = lake.ambient().now_ms() < window.end_ms.saturating_add(window.length_ms());
        return Ok(!is_latest);
    }
    Ok(cut.iter().any(|(table, horizon)| {
        let then =
            earlier.iter().find(|read| read.source == *table).and_then(|read| Detail::parse(&read.detail));
        then.and_then(|then| then.expired_before_ms).is_none_or(|then| then < horizon.ms)
    }))
}

/// Nothing for a table that is temporary, another catalog's, or that the run has dropped.
async fn uses_of(
    session: &mut Session,
    id: ObjectId,
    used: &Use,
) -> Result<Vec<(&'static str, Option<SnapshotId>, Detail)>> {
    if used.scans.is_empty() && !used.reads_all && !used.is_written {
        return Ok(Vec::new());
    }
    let object = session.object_by_id(id).await?;
    let source = object.map(|object| session.source_for(&object, None, None));
    let Some(object) = source.filter(|source| !source.is_temporary()).and_then(|source| source.object) else {
        return Ok(Vec::new());
    };
    let lake = session.lake().clone();
    let (base, metadata) = match &used.base {
        Some(base) => base.clone(),
        // A table that the run has made.
        None if object.pointer.is_none() => (None, Arc::default()),
        None => {
            let metadata = lake.load_table(&object).await?.metadata;
            (metadata.head(MAIN), metadata)
        }
    };
    let (mut inputs, targets) = used.sorted(&lake);
    if used.reads_all && !metadata.schemas.is_empty() {
        inputs = vec![Scan::of_everything(metadata.schema().fields.iter().map(|field| field.id).collect())];
    }
    let detail = |scans| Detail { scans, schema_id: metadata.current_schema_id, ..Detail::default() };
    let mut uses = Vec::new();
    if used.is_written || !targets.is_empty() {
        let has_key =
            || metadata.schemas.last().is_some_and(|schema| !schema.identifier_field_ids.is_empty());
        let appends = !used.replaces && !has_key() && !is_kept(&object);
        uses.push((role::WROTE, None, Detail { appends, ..detail(targets) }));
    }
    if !inputs.is_empty() {
        uses.push((
            role::READ,
            base,
            Detail { expired_before_ms: metadata.expired_before_ms(), ..detail(inputs) },
        ));
    }
    Ok(uses)
}
