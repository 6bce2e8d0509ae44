//! A server's part: evaluating the alerts that are due, and sending what waits.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use vatn_base::{ErrorKind, Result};
use vatn_catalog::{Catalog, CommitNumber, Family, alert_lease};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::channel::SEND_TIMEOUT;
use super::definition::Alert;
use super::evaluate::evaluate;
use super::outbox;

const TICK: Duration = Duration::from_secs(1);
const LONGEST_TICK: Duration = Duration::from_secs(60);
const LEASE_MS: i64 = 30_000;
const RENEW_EVERY: Duration = Duration::from_secs(10);
const EVALUATIONS_AT_ONCE: usize = 4;
const ATTEMPTS_AT_ONCE: usize = 16;

/// Something to do, under a name that it has for as long as it is due.
type Chore = (String, Running<'static, ()>);

/// The catalog, if the lake has alerts to look after, and those alerts. A copy of a lake tells nobody anything.
async fn watched(lake: &Lake) -> Result<Option<(&Catalog, Vec<vatn_catalog::Object>)>> {
    let Some(catalog) = lake.catalog().await? else { return Ok(None) };
    let alerts = catalog.of_family(CommitNumber::LATEST, Family::Alert).await?;
    Ok((!alerts.is_empty() && lake.check_ownership().await.is_ok()).then_some((catalog, alerts)))
}

fn evaluations(lake: &Lake) -> Running<'_, Vec<Chore>> {
    Box::pin(async move {
        let Some((catalog, objects)) = watched(lake).await? else { return Ok(Vec::new()) };
        let (statuses, mut due) = (HashMap::<_, _>::from_iter(catalog.alert_statuses().await?), Vec::new());
        // One that a later release has defined shows its error in `system.alerts`.
        for alert in objects.iter().filter_map(|object| Alert::of(object).ok()) {
            let at = alert.next_ms(statuses.get(&alert.object.id));
            due.extend(at.filter(|at| *at <= lake.ambient().now_ms()).map(|at| (at, alert)));
        }
        due.sort_by_key(|(at, _)| *at);
        let chore = |(_, alert): (i64, Alert)| -> Chore {
            (alert.object.id.to_string(), Box::pin(evaluate_once(lake.clone(), alert)))
        };
        Ok(due.into_iter().map(chore).collect())
    })
}

/// The lease only saves a second server the work. The evaluation's own write keeps it from telling twice.
async fn evaluate_once(lake: Lake, alert: Alert) -> Result<()> {
    let (catalog, now) = (lake.create_catalog().await?, || lake.ambient().now_ms());
    let name = alert_lease(alert.object.id);
    let Some(lease) = catalog.acquire_lease(&name, "server", now(), now() + LEASE_MS).await? else {
        return Ok(());
    };
    let work = async {
        let last = catalog.alert_status(alert.object.id).await?;
        if alert.next_ms(last.as_ref()).is_none_or(|at| at > now()) {
            return Ok(());
        }
        evaluate(&lake, &alert, last).await.map(drop)
    };
    let renewal = async {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if catalog.renew_lease(&lease, now() + LEASE_MS).await == Ok(false) {
                return;
            }
        }
    };
    let ended = tokio::select! { ended = work => ended, () = renewal => Ok(()) };
    catalog.release_lease(&lease).await?;
    ended.or_else(|error| if error.kind() == ErrorKind::Conflict { Ok(()) } else { Err(error) })
}

fn attempts(lake: &Lake) -> Running<'_, Vec<Chore>> {
    Box::pin(async move {
        let Some((catalog, _)) = watched(lake).await? else { return Ok(Vec::new()) };
        let (now_ms, mut chores) = (lake.ambient().now_ms(), Vec::<Chore>::new());
        for delivery in catalog.next_deliveries(now_ms, now_ms).await? {
            let (id, lake) = (delivery.id.clone(), lake.clone());
            chores.push((id, Box::pin(async move { outbox::attempt(&lake, &delivery).await.map(drop) })));
        }
        Ok(chores)
    })
}

/// Does what a server would at the lake's present time.
pub fn watch_alerts_once(lake: &Lake) -> Running<'_, ()> {
    Box::pin(async move {
        for (_, evaluation) in evaluations(lake).await? {
            evaluation.await?;
        }
        while let Some((_, attempt)) = attempts(lake).await?.into_iter().next() {
            attempt.await?;
        }
        Ok(())
    })
}

/// Keeps so many chores going, each in a task of its own, so that a slow or faulty one holds up no other.
async fn keep_up(
    lake: &Lake,
    stop: &CancellationToken,
    due: fn(&Lake) -> Running<'_, Vec<Chore>>,
    most: usize,
    grace: Duration,
) {
    let (mut tasks, mut names, mut tick) = (JoinSet::<Result<()>>::new(), HashMap::new(), TICK);
    let (mut waiting, mut look_at) = (Vec::<Chore>::new(), tokio::time::Instant::now() + tick);
    loop {
        let fault = tokio::select! {
            () = stop.cancelled() => break,
            () = tokio::time::sleep_until(look_at) => {
                let found = due(lake).await.map(|chores| waiting = chores.into_iter().rev().collect());
                look_at = tokio::time::Instant::now() + tick;
                tick = TICK.max(tick / 2);
                found.err().map(|error| error.to_string())
            }
            Some(ended) = tasks.join_next_with_id() => {
                let (id, fault) = match ended {
                    Ok((id, ended)) => (id, ended.err().map(|error| error.to_string())),
                    Err(panic) => (panic.id(), Some(panic.to_string())),
                };
                names.remove(&id);
                fault
            }
        };
        if let Some(error) = fault {
            tracing::warn!(error, "work on alerts failed, and will be tried again");
            tick = LONGEST_TICK.min(tick * 4);
        }
        while tasks.len() < most
            && let Some((name, chore)) = waiting.pop()
        {
            if !names.values().any(|running| *running == name) {
                names.insert(tasks.spawn(chore).id(), name);
            }
        }
    }
    drop(tokio::time::timeout(grace, async { while tasks.join_next().await.is_some() {} }).await);
}

pub(crate) async fn background(lake: Lake, stop: CancellationToken) {
    // An attempt that is cut off would be made again, so those are given the time to end.
    tokio::join!(
        keep_up(&lake, &stop, evaluations, EVALUATIONS_AT_ONCE, TICK),
        keep_up(&lake, &stop, attempts, ATTEMPTS_AT_ONCE, SEND_TIMEOUT),
    );
}
