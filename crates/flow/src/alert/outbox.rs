//! Sending what waits. Each attempt is claimed in the catalog first, so that of several servers one makes it.

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Delivery, ObjectId};
use vatn_engine::Lake;
use vatn_engine::extend::{Running, WITHHELD};

use super::channel::{self, Letter, SEND_TIMEOUT, Undelivered};
use super::{MINUTE_MS, SECOND_MS, reason};

/// An attempt whose process has died is made again after this long.
const CLAIM_MS: i64 = 3 * SEND_TIMEOUT.as_millis() as i64;
/// Waits double from the first to the longest, so that these attempts span about a day.
const MOST_ATTEMPTS: i64 = 32;
const FIRST_WAIT_MS: i64 = 10 * SECOND_MS;
const LONGEST_WAIT_MS: i64 = 60 * MINUTE_MS;

/// Makes one attempt, unless another process is at it, and gives the delivery as that has left it.
pub(super) fn attempt<'a>(lake: &'a Lake, seen: &'a Delivery) -> Running<'a, Option<Delivery>> {
    Box::pin(async move {
        let (catalog, now) = (lake.create_catalog().await?, || lake.ambient().now_ms());
        let alert = catalog.object(CommitNumber::LATEST, seen.alert).await?;
        let target = catalog.object(CommitNumber::LATEST, seen.channel).await?;
        let Some(mut delivery) = catalog.claim_delivery(seen, now() + CLAIM_MS).await? else {
            return Ok(None);
        };
        delivery.notice.rows.take_if(|_| delivery.notice.text == WITHHELD);
        let name = alert.as_ref().map(|alert| alert.name.as_str());
        let letter = Letter { id: &delivery.id, alert: name, notice: &delivery.notice };
        let sent = match &target {
            Some(target) => channel::send(lake, target, &letter).await,
            None => {
                Err(Undelivered { error: Error::not_found("the channel has been dropped"), is_final: true })
            }
        };
        let (state, wait_ms) = match &sent {
            Ok(()) => (Delivery::SENT, 0),
            Err(failure) if failure.is_final || delivery.attempts >= MOST_ATTEMPTS => (Delivery::FAILED, 0),
            Err(_) => {
                (Delivery::PENDING, LONGEST_WAIT_MS.min(FIRST_WAIT_MS << (delivery.attempts - 1).min(20)))
            }
        };
        let error = sent.err().map(|failure| reason(&failure.error));
        if let Some(error) = &error {
            let channel = target.as_ref().map(|target| target.name.as_str());
            tracing::warn!(alert = name, channel, error, state, "an alert's message was not delivered");
        }
        let delivery = Delivery { state: state.to_owned(), due_ms: now() + wait_ms, error, ..delivery };
        catalog.write_records(&[delivery.settle()], now()).await?;
        Ok(Some(delivery))
    })
}

/// Tries all that waits of one alert, due or not, and gives how each attempt ended.
pub(super) async fn flush(lake: &Lake, alert: ObjectId) -> Result<Vec<Delivery>> {
    let (catalog, mut tried) = (lake.create_catalog().await?, Vec::<Delivery>::new());
    loop {
        let waiting = catalog.next_deliveries(i64::MAX, lake.ambient().now_ms()).await?;
        let is_new = |next: &Delivery| next.alert == alert && tried.iter().all(|old| old.id != next.id);
        let Some(next) = waiting.into_iter().find(is_new) else { return Ok(tried) };
        tried.extend(attempt(lake, &next).await?);
    }
}
