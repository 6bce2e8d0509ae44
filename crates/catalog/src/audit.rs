//! The audit log: adding events in batches, reading them in pages, and forgetting the oldest.

use serde_json::{Value, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use uuid::Uuid;
use vatn_base::Result;

use crate::database::{check_not_moved, database_error};
use crate::read::object_id;
use crate::usage::DAY_MS;
use crate::{Catalog, ObjectId};

const COLUMNS: usize = 15;
const ROWS_PER_INSERT: usize = 64;
/// The most events that one batch forgets beyond as many as it adds, so that it holds no lock for long.
const TRIM_STEP: usize = 1_000;
/// Counting the log takes a pass over it, so about one event in so many does that.
const COUNT_EVERY: u128 = 8_192;

/// Something that a statement asked to use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Used {
    /// `None` for a path. The log keeps it, so an object is known across its names.
    pub id: Option<ObjectId>,
    pub name: String,
    /// Where its cost is counted. The log does not keep this, nor `bytes`.
    pub namespace: Option<String>,
    pub is_read: bool,
    pub is_written: bool,
    /// The size of the files that were to be read from it.
    pub bytes: u64,
}

/// A statement, catalog request, sign-in or denial that has ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuditEvent {
    /// When it began.
    pub time_ms: i64,
    pub id: Uuid,
    pub kind: String,
    pub principal: String,
    pub door: Option<String>,
    pub address: Option<String>,
    pub operation: String,
    pub statement: Option<String>,
    pub objects: Vec<Used>,
    pub outcome: String,
    pub error: Option<String>,
    pub elapsed_ms: i64,
    pub rows: Option<i64>,
    pub bytes_read: i64,
    pub rows_written: i64,
}

/// A place in the log's order: a time and an id.
pub type AuditPlace = (i64, Uuid);

impl AuditEvent {
    pub const STATEMENT: &str = "statement";
    pub const CATALOG: &str = "catalog";
    pub const SIGN_IN: &str = "sign-in";
    /// What a door does that is no statement, such as taking pushed rows.
    pub const REQUEST: &str = "request";
    /// A pipe's commit. Only the totals count one that was not denied, since there may be one each second.
    pub const BACKGROUND: &str = "background";
    /// Stands for events that the log does not have.
    pub const GAP: &str = "gap";

    pub const SUCCEEDED: &str = "succeeded";
    pub const FAILED: &str = "failed";
    pub const DENIED: &str = "denied";
    pub const CANCELLED: &str = "cancelled";

    pub fn place(&self) -> AuditPlace {
        (self.time_ms, self.id)
    }

    fn is_kept(&self) -> bool {
        self.kind != Self::BACKGROUND || self.outcome == Self::DENIED
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AuditSettings {
    pub retention_days: i64,
    pub max_events: i64,
    pub last_erasure_ms: i64,
}

/// `($1, $2), ($3, $4)`.
pub(crate) fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row: usize| {
        let places: Vec<_> = (1..=columns).map(|at| format!("${}", row * columns + at)).collect();
        format!("({})", places.join(", "))
    };
    (0..rows).map(row).collect::<Vec<_>>().join(", ")
}

/// PostgreSQL's text cannot hold a NUL, and one such event must not hold up all the others.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn encode(objects: &[Used]) -> String {
    let one =
        |used: &Used| json!([used.name, used.id.map(|id| id.to_string()), used.is_read, used.is_written]);
    Value::from_iter(objects.iter().map(one)).to_string()
}

fn event(row: &AnyRow) -> sqlx::Result<AuditEvent> {
    let objects: Vec<(String, Option<String>, bool, bool)> =
        serde_json::from_str(row.try_get(8)?).map_err(|e| sqlx::Error::Decode(e.into()))?;
    let used = |(name, id, is_read, is_written): (String, Option<String>, bool, bool)| {
        Ok(Used {
            id: id.as_deref().map(object_id).transpose()?,
            name,
            is_read,
            is_written,
            ..Used::default()
        })
    };
    Ok(AuditEvent {
        time_ms: row.try_get(0)?,
        id: object_id(row.try_get(1)?)?.0,
        kind: row.try_get(2)?,
        principal: row.try_get(3)?,
        door: row.try_get(4)?,
        address: row.try_get(5)?,
        operation: row.try_get(6)?,
        statement: row.try_get(7)?,
        objects: objects.into_iter().map(used).collect::<sqlx::Result<_>>()?,
        outcome: row.try_get(9)?,
        error: row.try_get(10)?,
        elapsed_ms: row.try_get(11)?,
        rows: row.try_get(12)?,
        bytes_read: row.try_get(13)?,
        rows_written: row.try_get(14)?,
    })
}

/// Gives how many of them were new.
async fn insert(db: &mut AnyConnection, events: &[&AuditEvent]) -> sqlx::Result<u64> {
    let places = placeholders(events.len(), COLUMNS);
    let sql = format!("INSERT INTO audit_events VALUES {places} ON CONFLICT DO NOTHING");
    // Each length is another statement, and they would push all others out of the connection's cache.
    let mut insert = sqlx::query(&sql).persistent([1, ROWS_PER_INSERT].contains(&events.len()));
    for event in events {
        insert = insert
            .bind(event.time_ms)
            .bind(event.id.to_string())
            .bind(event.kind.clone())
            .bind(storable(&event.principal))
            .bind(event.door.clone())
            .bind(event.address.clone())
            .bind(storable(&event.operation))
            .bind(event.statement.as_deref().map(storable))
            .bind(encode(&event.objects))
            .bind(event.outcome.clone())
            .bind(event.error.as_deref().map(storable))
            .bind(event.elapsed_ms)
            .bind(event.rows)
            .bind(event.bytes_read)
            .bind(event.rows_written);
    }
    Ok(insert.execute(db).await?.rows_affected())
}

impl Catalog {
    /// The settings, and the time of the oldest event.
    async fn audit_state(&self) -> Result<(AuditSettings, i64)> {
        let query = "SELECT retention_days, max_events, last_erasure_ms, moved_to, \
            coalesce((SELECT min(time_ms) FROM audit_events), 0) FROM audit_settings, lake";
        let (retention_days, max_events, last_erasure_ms, moved_to, oldest) =
            sqlx::query_as(query).fetch_one(&self.quick).await.map_err(database_error)?;
        check_not_moved(moved_to)?;
        Ok((AuditSettings { retention_days, max_events, last_erasure_ms }, oldest))
    }

    pub async fn audit_settings(&self) -> Result<AuditSettings> {
        Ok(self.audit_state().await?.0)
    }

    pub async fn set_audit_retention(&self, days: i64, max_events: i64) -> Result<()> {
        let update = sqlx::query("UPDATE audit_settings SET retention_days = $1, max_events = $2");
        update.bind(days).bind(max_events).execute(&self.durable).await.map(drop).map_err(database_error)
    }

    /// Adds the events and their totals, all or none, and forgets what is too old. It does not take the
    /// lock of commits. One that began before the last erasure goes through `blank` first.
    pub async fn record(
        &self,
        events: &mut [AuditEvent],
        now_ms: i64,
        blank: fn(&mut AuditEvent),
    ) -> Result<()> {
        let (settings, oldest_ms) = self.audit_state().await?;
        events.iter_mut().filter(|event| event.time_ms <= settings.last_erasure_ms).for_each(blank);
        let events = &*events;
        let written = async {
            let kept: Vec<_> = events.iter().filter(|event| event.is_kept()).collect();
            let (mut transaction, mut new) = (self.quick.begin().await?, 0);
            for chunk in kept.chunks(ROWS_PER_INSERT) {
                new += insert(&mut transaction, chunk).await?;
            }
            // A batch whose first try landed after all has been counted.
            if new > 0 || kept.is_empty() {
                crate::usage::add(&mut transaction, events).await?;
            }
            let horizon = now_ms.saturating_sub(settings.retention_days.saturating_mul(DAY_MS));
            if oldest_ms < horizon {
                let aged = "DELETE FROM audit_events WHERE (time_ms, id) IN \
                    (SELECT time_ms, id FROM audit_events WHERE time_ms < $1 ORDER BY time_ms LIMIT $2)";
                let aged = sqlx::query(aged).bind(horizon).bind((events.len() + TRIM_STEP) as i64);
                aged.execute(&mut *transaction).await?;
                crate::usage::trim(&mut transaction, now_ms, settings.retention_days).await?;
            }
            transaction.commit().await
        };
        written.await.map_err(database_error)?;
        if let Some(chosen) = events.iter().find(|event| event.id.as_u128().is_multiple_of(COUNT_EVERY)) {
            // The events are in, and the next count makes up for this one.
            let _ = self.cap_audit(now_ms, chosen.id).await;
        }
        Ok(())
    }

    /// Forgets the oldest events of a log that has too many, and says so in an event with this id.
    pub async fn cap_audit(&self, now_ms: i64, id: Uuid) -> Result<()> {
        let most = self.audit_settings().await?.max_events;
        let capped = async {
            let edge = "SELECT time_ms FROM audit_events ORDER BY time_ms DESC LIMIT 1 OFFSET $1";
            let edge: Option<i64> =
                sqlx::query_scalar(edge).bind(most - 1).fetch_optional(&self.quick).await?;
            let Some(edge) = edge else { return Ok(()) };
            let mut transaction = self.quick.begin().await?;
            let delete = sqlx::query("DELETE FROM audit_events WHERE time_ms < $1").bind(edge);
            let count = delete.execute(&mut *transaction).await?.rows_affected();
            let gap = AuditEvent {
                time_ms: now_ms,
                id: Uuid::from_u128(!id.as_u128()),
                kind: AuditEvent::GAP.to_owned(),
                operation: "FORGET EVENTS".to_owned(),
                outcome: AuditEvent::SUCCEEDED.to_owned(),
                error: Some(format!("the oldest events went early, because the log keeps at most {most}")),
                rows: Some(count as i64),
                ..AuditEvent::default()
            };
            if count > 0 {
                insert(&mut transaction, &[&gap]).await?;
            }
            transaction.commit().await
        };
        capped.await.map_err(database_error)
    }

    /// Up to `limit` events that come after a place and began by `until_ms`, oldest first.
    pub async fn audit_events(
        &self,
        after: AuditPlace,
        until_ms: i64,
        limit: usize,
    ) -> Result<Vec<AuditEvent>> {
        let query = "SELECT * FROM audit_events WHERE (time_ms, id) > ($1, $2) AND time_ms <= $3 \
            ORDER BY time_ms, id LIMIT $4";
        let query =
            sqlx::query(query).bind(after.0).bind(after.1.to_string()).bind(until_ms).bind(limit as i64);
        let rows = query.fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.iter().map(event).collect()).map_err(database_error)
    }

    /// From now on, what began by this time is recorded without its values.
    pub async fn note_erasure(&self, now_ms: i64) -> Result<()> {
        let update = sqlx::query("UPDATE audit_settings SET last_erasure_ms = $1 WHERE last_erasure_ms < $1");
        update.bind(now_ms).execute(&self.durable).await.map(drop).map_err(database_error)
    }

    /// Stores the statements and errors of events from which an erasure has taken values.
    pub async fn redact_audit(&self, events: &[AuditEvent]) -> Result<()> {
        let mut transaction = self.lock().await?;
        for event in events {
            let update = "UPDATE audit_events SET statement = $1, error = $2, objects = $3 WHERE time_ms = $4 AND id = $5";
            let update = sqlx::query(update).bind(event.statement.clone()).bind(event.error.clone());
            let update = update.bind(encode(&event.objects)).bind(event.time_ms).bind(event.id.to_string());
            update.execute(&mut *transaction).await.map_err(database_error)?;
        }
        transaction.commit().await.map_err(database_error)
    }
}
