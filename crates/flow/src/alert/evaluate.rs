//! One evaluation of an alert, and the one write that records it.

use std::collections::HashSet;
use std::time::Duration;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{AlertStatus, Delivery, Incident, ObjectId};
use vatn_engine::extend::{Action, Resource, Running};
use vatn_engine::{Lake, Session};

use super::condition::Condition;
use super::definition::Alert;
use super::finding::{Detail, Finding, Findings};
use super::incidents::{Patience, Silence, Turn};
use super::notice::{self, Event};
use super::reason;
use crate::schedule::Zone;

const LONGEST_LOOK: Duration = Duration::from_secs(600);
/// The key of the incident that the alert itself cannot be evaluated. No digest is so short.
pub(super) const BROKEN: &str = "error";

/// How many incidents an evaluation has told of.
pub(super) struct Told {
    pub(super) firing: usize,
    pub(super) resolved: usize,
}

async fn owners_session(lake: &Lake, alert: &Alert) -> Result<Session> {
    let zone = Zone::parse(&alert.rules.zone)?;
    crate::job::owners_session(lake, &alert.object, &alert.rules.namespace, &zone).await
}

async fn look(lake: &Lake, alert: &Alert, since_ms: i64, open: &[Incident]) -> Result<Vec<Finding>> {
    let mut session = owners_session(lake, alert).await?;
    let mut findings = Findings::beside(HashSet::from_iter(open.iter().map(|incident| incident.key.clone())));
    let late = || Error::limit(format!("it took more than {} seconds", LONGEST_LOOK.as_secs()));
    let looking = alert.rules.condition.look(&mut session, since_ms, &mut findings);
    tokio::time::timeout(LONGEST_LOOK, looking).await.map_err(|_| late())??;
    Ok(findings.all)
}

/// Why the owner may not send to a channel, if that is so. It is an error if that cannot be told now.
async fn refusal(lake: &Lake, alert: &Alert, channel: ObjectId) -> Result<Option<Error>> {
    let allowed = async {
        let mut session = owners_session(lake, alert).await?;
        session.look_anew();
        let channel = session.object_by_id(channel).await?;
        let channel = channel.ok_or_else(|| Error::not_found("the channel has been dropped"))?;
        session.refusal(Action::Use, Resource::Object(&channel)).await?.map_or(Ok(()), Err)
    };
    match allowed.await {
        Err(e)
            if matches!(e.kind(), ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Unauthenticated) =>
        {
            Ok(Some(e))
        }
        allowed => allowed.map(|()| None),
    }
}

/// The alert's own failure is an incident too, told at once.
fn breakage(open: Vec<Incident>, error: Option<&str>, patience: Patience, now_ms: i64) -> Turn {
    let text = error.map_or("The alert works again".to_owned(), |error| {
        format!("The alert cannot be evaluated: {error}")
    });
    let finding =
        Finding { key: BROKEN.to_owned(), ..Finding::new("", error.is_some(), Detail::plain(&text)) };
    Patience { for_ms: 0, ..patience }.turn(open, vec![finding], Silence::Gone, now_ms)
}

/// It conflicts, and changes nothing, if `last` is no longer the last evaluation or the alert has changed.
pub(super) fn evaluate<'a>(lake: &'a Lake, alert: &'a Alert, last: Option<AlertStatus>) -> Running<'a, Told> {
    Box::pin(async move {
        let (catalog, now_ms, id) = (lake.create_catalog().await?, lake.ambient().now_ms(), alert.object.id);
        let since_ms = last.as_ref().map_or(alert.created_ms(), |last| last.evaluated_ms);
        let (last, rules, basis) = (last.unwrap_or_default(), &alert.rules, alert.basis());
        let (mut open, mut records) = (catalog.incidents(id).await?, Vec::new());
        if last.basis != basis {
            records.extend(open.drain(..).map(|incident| incident.delete(id)));
        }
        let (broken, open): (Vec<_>, Vec<_>) = open.into_iter().partition(|incident| incident.key == BROKEN);
        let (findings, silence, error) = match Box::pin(look(lake, alert, since_ms, &open)).await {
            Ok(findings) => (findings, rules.condition.silence(), None),
            Err(error) => (Vec::new(), Silence::Unknown, Some(reason(&error))),
        };
        if let Some(error) = error.as_ref().filter(|_| last.error.is_none()) {
            tracing::warn!(alert = alert.object.name, error, "an alert cannot be evaluated");
        }
        let own = breakage(broken, error.as_deref(), rules.patience, now_ms);
        let mut turn = rules.patience.turn(open, findings, silence, now_ms);
        let told = Told { firing: turn.firing.len(), resolved: turn.resolved.len() };
        for turn in [&own, &turn] {
            records.extend(turn.closed.iter().map(|incident| incident.delete(id)));
            records.extend(turn.changed.iter().map(|incident| incident.update(id)));
            records.extend(turn.opened.iter().map(|incident| incident.insert(id)));
        }

        turn.resolved.extend(own.resolved);
        turn.resolved.retain(|_| rules.tells_recovery);
        let news = if matches!(rules.condition, Condition::QualityReport(_)) {
            Event::Report
        } else {
            Event::Firing
        };
        let events = [(Event::Failed, own.firing), (Event::Resolved, turn.resolved), (news, turn.firing)];
        let (reader, mut number) = (alert.object.owner.clone(), last.deliveries);
        for (event, incidents) in events.into_iter().filter(|(_, incidents)| !incidents.is_empty()) {
            let notice = notice::of(&alert.object.name, alert.comment(), event, &incidents, now_ms);
            for channel in alert.channels.iter().copied() {
                let (error, mut notice) = (Box::pin(refusal(lake, alert, channel)).await?, notice.clone());
                notice.rows.take_if(|_| error.is_some());
                number += 1;
                let delivery = Delivery {
                    id: lake.ambient().uuid().to_string(),
                    alert: id,
                    number,
                    channel,
                    reader: reader.clone(),
                    notice,
                    state: if error.is_some() { Delivery::FAILED } else { Delivery::PENDING }.to_owned(),
                    attempts: 0,
                    due_ms: now_ms,
                    error: error.as_ref().map(reason),
                };
                records.push(delivery.insert());
            }
        }
        let status = AlertStatus {
            turn: last.turn + 1,
            evaluated_ms: now_ms,
            reader,
            basis,
            error,
            deliveries: number,
        };
        let records = Vec::from_iter(status.records(&alert.object).into_iter().chain(records));
        catalog.write_records(&records, now_ms).await.map(|()| told)
    })
}
