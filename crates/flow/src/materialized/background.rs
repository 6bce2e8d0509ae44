//! A server's refreshes, by schedule and by target lag. The lease only saves work: of two refreshes from the
//! same position, one commits.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Catalog, CommitNumber, Family, Lease, Object, ObjectId, ViewRefresh};
use vatn_engine::extend::{ADMIN, Running};
use vatn_engine::{Lake, owner_name};

use super::definition::{Definition, Trigger};
use super::progress::{KEY, Progress};
use super::refresh::Asked;
use super::statements::{REFRESH, Refresh, record_failure};
use crate::schedule::Schedule;

/// The pause between rounds. In an idle lake a round is one small read of the catalog.
const TICK: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 4;
const LEASE_MS: i64 = 15_000;
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// A right may change while no table does, so a view is planned this often in any case.
const LOOK_ANYWAY_MS: i64 = 300_000;
const LONGEST_BACKOFF_MS: i64 = 300_000;

/// A view that has a schedule or a target lag.
#[derive(Clone)]
struct Watched {
    trigger: Trigger,
    /// When this server last found it up to date, or began a refresh that succeeded.
    seen_ms: i64,
    /// The commit up to which it had then seen its tables, and when it was last planned.
    planned: Option<(CommitNumber, i64)>,
    took_ms: i64,
    failures: u32,
    not_before_ms: i64,
}

impl Watched {
    fn is_due(&self, now_ms: i64) -> bool {
        let due_ms = match &self.trigger {
            // A change may come just after a look, and must then be in before the lag is over.
            Trigger::Lag { ms } => {
                Some(self.seen_ms + (ms / 2).min(ms - 2 * self.took_ms).max(TICK.as_millis() as i64))
            }
            Trigger::Schedule { cron, zone } => {
                Schedule::parse(cron, zone).ok().and_then(|own| own.next_firing(self.seen_ms))
            }
            Trigger::OnDemand => None,
        };
        // A clock that has gone back must not hold it up.
        (due_ms.is_some_and(|due| due <= now_ms) || self.seen_ms > now_ms + LEASE_MS)
            && self.not_before_ms <= now_ms
    }

    /// Whether nothing that it reads has been committed to since it was last planned.
    async fn is_quiet(
        &self,
        catalog: &Catalog,
        view: &Object,
        progress: &Progress,
        now_ms: i64,
    ) -> Result<bool> {
        let is_recent =
            |(_, ms): &(_, i64)| now_ms - ms < LOOK_ANYWAY_MS && matches!(self.trigger, Trigger::Lag { .. });
        let Some((at, _)) = self.planned.filter(is_recent).filter(|_| !progress.is_untracked) else {
            return Ok(false);
        };
        for id in progress.sources() {
            if catalog.object(CommitNumber::LATEST, id).await?.is_none_or(|source| source.version > at) {
                return Ok(false);
            }
        }
        Ok(view.version <= at)
    }

    /// Refreshes it unless another server has, or is at it.
    async fn look(&mut self, lake: &Lake, id: ObjectId) -> Result<()> {
        let (catalog, now_ms) = (lake.create_catalog().await?, lake.ambient().now_ms());
        let at = catalog.last_commit().await?;
        let Some(view) = catalog.object(at, id).await? else {
            self.trigger = Trigger::OnDemand;
            return Ok(());
        };
        let progress = Progress::parse(catalog.position(id, KEY).await?.as_ref());
        self.seen_ms = self.seen_ms.max(progress.refreshed_ms.unwrap_or(0)).min(now_ms);
        if !self.is_due(now_ms) {
            return Ok(());
        }
        if self.is_quiet(catalog, &view, &progress, now_ms).await? {
            self.seen_ms = now_ms;
            return Ok(());
        }
        let (name, holder) = (format!("materialized view {id}"), format!("server {}", std::process::id()));
        let Some(lease) = catalog.acquire_lease(&name, &holder, now_ms, now_ms + LEASE_MS).await? else {
            self.not_before_ms = now_ms + 500;
            return Ok(());
        };
        let renewal = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                if catalog.renew_lease(&lease, lake.ambient().now_ms() + LEASE_MS).await == Ok(false) {
                    return Err(Error::cancelled());
                }
            }
        };
        let ended = tokio::select! { ended = refresh(lake, &view, &lease) => ended, lost = renewal => lost };
        let _ = catalog.release_lease(&lease).await;
        let ended_ms = lake.ambient().now_ms();
        match &ended {
            Ok(()) => {
                (self.seen_ms, self.planned, self.took_ms) = (now_ms, Some((at, now_ms)), ended_ms - now_ms)
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => {}
            Err(error) => {
                record_failure(lake, ViewRefresh::new(id, owner_name(&view.owner), now_ms, ended_ms), error)
                    .await;
            }
        }
        ended
    }
}

fn refresh<'a>(lake: &'a Lake, view: &'a Object, lease: &'a Lease) -> Running<'a, ()> {
    Box::pin(async move {
        let mut session = lake.session(owner_name(&view.owner))?;
        if session.owner().await.is_err() {
            // The refresh itself then says that the owner is gone.
            session = lake.session(ADMIN)?;
        }
        session.set_background("view");
        session.commit_under(lease.clone());
        let name = lake.full_name(view).await?;
        session.run(REFRESH, &Refresh { name, asked: Asked::CatchUp, records_failure: false }).await.map(drop)
    })
}

/// One server's care of the views.
pub struct Refresher {
    lake: Lake,
    seen: Option<CommitNumber>,
    views: HashMap<ObjectId, Watched>,
    running: JoinSet<Watched>,
    /// The view of each running task.
    tasks: HashMap<tokio::task::Id, ObjectId>,
}

impl Refresher {
    pub fn new(lake: Lake) -> Self {
        Self { lake, seen: None, views: HashMap::new(), running: JoinSet::new(), tasks: HashMap::new() }
    }

    async fn discover(&mut self, catalog: &Catalog) -> Result<()> {
        let (last, mut tables) = (catalog.last_commit().await?, Vec::new());
        match self.seen {
            Some(seen) if seen == last => return Ok(()),
            Some(seen) => {
                for id in catalog.changed_since(seen).await? {
                    tables.extend(catalog.object(CommitNumber::LATEST, id).await?);
                }
            }
            None => tables = catalog.of_family(last, Family::Relation).await?,
        }
        for table in tables {
            let Ok(Some(Definition { trigger, .. })) = Definition::of(&table) else { continue };
            if self.views.get(&table.id).is_none_or(|known| known.trigger != trigger) {
                // A schedule that is new to a running server starts now. At its start, a missed firing is made up.
                let is_new = self.seen.is_some() && matches!(trigger, Trigger::Schedule { .. });
                let seen_ms = if is_new { self.lake.ambient().now_ms() } else { 0 };
                let watched =
                    Watched { trigger, seen_ms, planned: None, took_ms: 0, failures: 0, not_before_ms: 0 };
                self.views.insert(table.id, watched);
            }
        }
        self.views.retain(|_, watched| watched.trigger != Trigger::OnDemand);
        self.seen = Some(last);
        Ok(())
    }

    /// Starts what is due, as far as there is room, and tells whether anything was.
    async fn start(&mut self, begun: &mut Vec<ObjectId>) -> Result<bool> {
        let Some(catalog) = self.lake.catalog().await?.cloned() else { return Ok(false) };
        self.discover(&catalog).await?;
        let now_ms = self.lake.ambient().now_ms();
        let is_free = |id: &ObjectId| !begun.contains(id) && !self.tasks.values().any(|own| own == id);
        let mut due =
            Vec::from_iter(self.views.iter().filter(|(id, view)| is_free(id) && view.is_due(now_ms)));
        if due.is_empty() || self.lake.check_ownership().await.is_err() {
            return Ok(false);
        }
        due.sort_by_key(|(id, view)| (view.seen_ms, **id));
        for (&id, view) in due.into_iter().take(MOST_AT_ONCE.saturating_sub(self.tasks.len())) {
            let (lake, mut view) = (self.lake.clone(), view.clone());
            let task = self.running.spawn(async move {
                match view.look(&lake, id).await {
                    Ok(()) => view.failures = 0,
                    Err(error) => {
                        tracing::warn!(%error, "the refresh of a materialized view failed");
                        view.fail(lake.ambient().now_ms());
                    }
                }
                view
            });
            self.tasks.insert(task.id(), id);
            begun.push(id);
        }
        Ok(true)
    }

    fn ended(&mut self, ended: Result<(tokio::task::Id, Watched), tokio::task::JoinError>) {
        let id =
            self.tasks.remove(&ended.as_ref().map_or_else(tokio::task::JoinError::id, |(task, _)| *task));
        match (id.and_then(|id| self.views.get_mut(&id)), ended) {
            (Some(known), Ok((_, view)))
                if view.trigger == known.trigger || view.trigger == Trigger::OnDemand =>
            {
                *known = view
            }
            (Some(known), Err(_)) => known.fail(self.lake.ambient().now_ms()),
            _ => {}
        }
    }

    /// Does what is due at the lake's present time.
    pub async fn round(&mut self) -> Result<()> {
        let mut begun = Vec::new();
        while self.start(&mut begun).await? {
            while let Some(ended) = self.running.join_next_with_id().await {
                self.ended(ended);
            }
        }
        Ok(())
    }
}

impl Watched {
    fn fail(&mut self, now_ms: i64) {
        self.not_before_ms = now_ms + (1_000 << self.failures.min(10)).min(LONGEST_BACKOFF_MS);
        (self.failures, self.planned) = (self.failures + 1, None);
    }
}

pub(crate) async fn background(lake: Lake, stop: CancellationToken) {
    let mut refresher = Refresher::new(lake);
    loop {
        tokio::select! {
            () = stop.cancelled() => return refresher.running.shutdown().await,
            Some(ended) = refresher.running.join_next_with_id() => refresher.ended(ended),
            () = tokio::time::sleep(TICK) => {}
        }
        if let Err(error) = refresher.start(&mut Vec::new()).await {
            tracing::warn!(%error, "cannot look for materialized views to refresh");
            stop.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await;
        }
    }
}
