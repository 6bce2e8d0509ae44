//! What automatic maintenance needs of the engine: its sessions, and `thin_snapshots`.

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Lease, Object, ObjectId};
use vatn_table::{MAIN, SnapshotId, Table, Thinning};

use super::cleanup::{check_gc_enabled, stage_expiry};
use super::{Arguments, Procedure, count};
use crate::inspect::Columns;
use crate::session::{Outcome, Session};
use crate::{Lake, Principal};

/// Whom the log names for maintenance's commits.
pub(crate) const MAINTENANCE: &str = "(maintenance)";

/// How long a change may wait for its reader, before the snapshots that it needs can expire.
const LONGEST_HOLD_MS: i64 = 7 * 86_400_000;

/// The key of a position that keeps a table's snapshots from expiring, from the one whose id it holds. Any
/// other value stands for the empty table.
pub fn hold_key(table: &Object) -> String {
    format!("snapshot of {}", table.id)
}

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "thin_snapshots",
    parameters: &["table", "older_than", "max_snapshots", "flink_jobs"],
    run: |session, arguments| Box::pin(thin_snapshots(session, arguments)),
}];

/// The terms on which a session maintains one table.
#[derive(Debug, Clone)]
pub struct Mandate {
    pub table: ObjectId,
    pub lease: Lease,
    /// How long the files that it gives up stay, for engines that hold no pins.
    pub grace_ms: i64,
    pub threads: usize,
    pub memory_limit: usize,
}

impl Lake {
    /// A session with limits of its own in place of those on queries.
    pub fn maintenance_session(&self, mandate: Mandate) -> Result<Session> {
        let mut session = self.session_as(Principal::admin())?;
        let settings = &mut session.settings;
        (settings.threads, settings.memory_limit) = (mandate.threads, mandate.memory_limit);
        session.state = settings.state(self)?;
        MAINTENANCE.clone_into(&mut session.principal);
        session.set_background("maintenance");
        session.transaction.act_under(mandate);
        Ok(session)
    }

    /// The sequence number of the oldest snapshot that a reader of the table's changes stands at.
    pub(crate) async fn held_from(&self, object: &Object, table: &Table) -> Result<Option<i64>> {
        let (metadata, oldest_ms) =
            (&table.metadata, self.ambient().now_ms().saturating_sub(LONGEST_HOLD_MS));
        let history = metadata.ancestry(metadata.head(MAIN));
        let held = |base: String| {
            let base = base.parse().ok().map(SnapshotId);
            let next = history.iter().find(|snapshot| snapshot.parent_snapshot_id == base);
            // One that has lost its place, or stopped long ago, holds nothing.
            let is_live = next.map_or(base == metadata.head(MAIN), |next| next.timestamp_ms >= oldest_ms);
            base.map_or(Some(0), |id| Some(metadata.snapshot(id).ok()?.sequence_number)).filter(|_| is_live)
        };
        Ok(self
            .create_catalog()
            .await?
            .positions_named(&hold_key(object))
            .await?
            .into_iter()
            .filter_map(held)
            .min())
    }

    /// The sequence number at which the oldest running work, or reader of its changes, found a table.
    ///
    /// Maintenance's own work does not count: it moves on to the latest commit before each of its own.
    pub async fn in_use_from(&self, object: &Object, table: &Table) -> Result<Option<i64>> {
        let (catalog, now) = (self.create_catalog().await?, self.ambient().now_ms());
        let (mut first, held) = (CommitNumber::START, self.held_from(object, table).await?);
        while let Some(pinned) = catalog.oldest_pinned(first, MAINTENANCE, now).await? {
            if let Some(then) = catalog.object(pinned, object.id).await? {
                let head = then.pointer.and_then(|pointer| pointer.snapshot_id);
                let head = head.and_then(|id| table.metadata.snapshot(SnapshotId(id)).ok());
                return Ok(held.into_iter().chain([head.map_or(0, |head| head.sequence_number)]).min());
            }
            first = CommitNumber(pinned.0 + 1);
        }
        Ok(held)
    }
}

async fn thin_snapshots(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    let number = |name: &str, least: i64| match arguments.long(name)? {
        Some(number) if number < least => Err(Error::invalid(format!("{name} must be {least} or more"))),
        number => Ok(number.map(|number| number as usize)),
    };
    let (max_snapshots, flink_jobs) = (number("max_snapshots", 1)?, number("flink_jobs", 0)?);
    let older_than_ms = arguments.time(session, "older_than")?;
    let mut open = arguments.table(session).await?;
    check_gc_enabled(&open.table)?;
    let now = session.lake.ambient().now_ms();
    let usual = Thinning::of(&open.table.metadata.properties, now)?;
    let thinning = Thinning {
        older_than_ms: older_than_ms.unwrap_or(usual.older_than_ms),
        max_snapshots: max_snapshots.unwrap_or(usual.max_snapshots),
        flink_jobs: flink_jobs.unwrap_or(usual.flink_jobs),
        in_use_from: session.lake.in_use_from(&open.object, &open.table).await?,
    };
    let thinned = thinning.apply(&open.table.metadata, now)?;
    let (snapshots, repeated) = (thinned.expiry.snapshots(), thinned.checkpoints.len());
    let mut files = 0;
    if !thinned.expiry.is_empty() {
        for checkpoint in thinned.checkpoints {
            let repeat = checkpoint.repeat(&open.table);
            let check = move |table: &Table| checkpoint.check_is_last(&table.metadata).map(|()| Vec::new());
            open = session.transaction.edit(&open, check).await?;
            session.transaction.change(&open, repeat);
        }
        files = stage_expiry(session, &open, thinned.expiry).await?.len();
    }
    Columns::of(&[()])
        .int("expired_snapshots_count", |()| count(snapshots))
        .int("deleted_files_count", |()| count(files))
        .int("repeated_checkpoints_count", |()| count(repeated))
        .finish()
        .map(Outcome::batch)
}
