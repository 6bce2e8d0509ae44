//! What each alert has seen and said, and the messages that wait to be sent.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::records::Cell;
use crate::usage::DAY_MS;
use crate::{Catalog, Object, ObjectId, Record};

/// Of each alert so many deliveries are kept, for 90 days.
const DELIVERIES_KEPT: i64 = 1_000;
const AGE_MS: i64 = 90 * DAY_MS;
/// The most deliveries that are read at once, newest first.
const DELIVERIES_READ: i64 = 100_000;

fn id(object: ObjectId) -> Cell {
    object.to_string().as_str().into()
}

/// The name of the lease under which a server evaluates an alert.
pub fn alert_lease(alert: ObjectId) -> String {
    format!("alert/{alert}")
}

/// How an alert's last evaluation went.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AlertStatus {
    /// Counts evaluations.
    pub turn: i64,
    pub evaluated_ms: i64,
    /// The owner by whose rights its incidents were found.
    pub reader: String,
    /// A digest of the condition by which they were found.
    pub basis: String,
    pub error: Option<String>,
    /// Counts deliveries.
    pub deliveries: i64,
}

impl AlertStatus {
    /// Stores it. The write conflicts unless it follows the last evaluation, and the alert is still as given.
    pub fn records(&self, alert: &Object) -> [Record; 5] {
        let changed = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM object_versions \
            WHERE object_id = $1 AND until_commit = $2 AND since_commit = $3)";
        let overtaken = "SELECT 1 FROM alert_status WHERE alert_id = $1 AND turn >= $2";
        let trim = "DELETE FROM alert_deliveries WHERE alert_id = $1 AND (number <= $2 OR created_ms < $3)";
        let bounds = vec![
            id(alert.id),
            (self.deliveries - DELIVERIES_KEPT).into(),
            (self.evaluated_ms - AGE_MS).into(),
        ];
        let mut cells = vec![id(alert.id), self.turn.into(), self.evaluated_ms.into()];
        cells.extend([self.reader.as_str().into(), self.basis.as_str().into(), self.error.as_deref().into()]);
        cells.push(self.deliveries.into());
        [
            Record::new(changed, vec![id(alert.id), i64::MAX.into(), alert.version.0.into()])
                .refusing("the alert has changed"),
            Record::new(overtaken, vec![id(alert.id), self.turn.into()])
                .refusing("another process has evaluated the alert"),
            Record::new("DELETE FROM alert_status WHERE alert_id = $1", vec![id(alert.id)]),
            Record::new("INSERT INTO alert_status VALUES ($1, $2, $3, $4, $5, $6, $7)", cells),
            Record::new(trim, bounds),
        ]
    }

    /// A dropped alert never comes back, so nothing of it stays.
    pub fn forget(alert: ObjectId) -> [Record; 4] {
        [
            Record::new("DELETE FROM alert_status WHERE alert_id = $1", vec![id(alert)]),
            Record::new("DELETE FROM alert_incidents WHERE alert_id = $1", vec![id(alert)]),
            Record::new("DELETE FROM alert_deliveries WHERE alert_id = $1", vec![id(alert)]),
            Record::new("DELETE FROM leases WHERE name = $1", vec![alert_lease(alert).as_str().into()]),
        ]
    }

    fn of(row: &AnyRow) -> sqlx::Result<(ObjectId, Self)> {
        let status = Self {
            turn: row.try_get("turn")?,
            evaluated_ms: row.try_get("evaluated_ms")?,
            reader: row.try_get("reader")?,
            basis: row.try_get("basis")?,
            error: row.try_get("error")?,
            deliveries: row.try_get("deliveries")?,
        };
        Ok((object_id(row.try_get("alert_id")?)?, status))
    }
}

/// One thing that an alert has found wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Incident {
    /// A digest of what tells it from the alert's others.
    pub key: String,
    pub summary: String,
    pub since_ms: i64,
    /// When a message last told of it.
    pub told_ms: Option<i64>,
    /// Since when it has been well again.
    pub well_ms: Option<i64>,
}

impl Incident {
    pub fn insert(&self, alert: ObjectId) -> Record {
        let mut cells = vec![id(alert), self.key.as_str().into(), self.summary.as_str().into()];
        cells.extend([self.since_ms.into(), self.told_ms.into(), self.well_ms.into()]);
        Record::new("INSERT INTO alert_incidents VALUES ($1, $2, $3, $4, $5, $6)", cells)
    }

    /// Leaves the summary as it is stored, since an erasure may have withheld it meanwhile.
    pub fn update(&self, alert: ObjectId) -> Record {
        let update =
            "UPDATE alert_incidents SET told_ms = $3, well_ms = $4 WHERE alert_id = $1 AND incident = $2";
        Record::new(
            update,
            vec![id(alert), self.key.as_str().into(), self.told_ms.into(), self.well_ms.into()],
        )
    }

    pub fn delete(&self, alert: ObjectId) -> Record {
        let delete = "DELETE FROM alert_incidents WHERE alert_id = $1 AND incident = $2";
        Record::new(delete, vec![id(alert), self.key.as_str().into()])
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            key: row.try_get("incident")?,
            summary: row.try_get("summary")?,
            since_ms: row.try_get("since_ms")?,
            told_ms: row.try_get("told_ms")?,
            well_ms: row.try_get("well_ms")?,
        })
    }
}

/// What an alert says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    /// Such as `firing` or `resolved`.
    pub event: String,
    /// It holds no value from a table.
    pub subject: String,
    pub text: String,
    /// A JSON array, which is kept only until the delivery ends.
    pub rows: Option<String>,
    pub time_ms: i64,
}

/// One notice for one channel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub id: String,
    pub alert: ObjectId,
    /// Its place among the alert's, from 1.
    pub number: i64,
    pub channel: ObjectId,
    /// The owner by whose rights the notice was made.
    pub reader: String,
    pub notice: Notice,
    pub state: String,
    pub attempts: i64,
    /// The time of its next attempt, or of its end.
    pub due_ms: i64,
    pub error: Option<String>,
}

impl Delivery {
    pub const PENDING: &str = "pending";
    pub const SENT: &str = "sent";
    pub const FAILED: &str = "failed";

    pub fn insert(&self) -> Record {
        let insert = "INSERT INTO alert_deliveries \
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, 0, $14)";
        let Notice { event, subject, text, rows, time_ms } = &self.notice;
        let mut cells = vec![self.id.as_str().into(), id(self.alert), self.number.into(), id(self.channel)];
        cells.extend([&self.reader, event, subject, text].map(|text| Cell::from(text.as_str())));
        cells.extend([rows.as_deref().into(), (*time_ms).into(), self.state.as_str().into()]);
        cells.extend([self.attempts.into(), self.due_ms.into(), self.error.as_deref().into()]);
        Record::new(insert, cells)
    }

    /// Stores how an attempt has ended, and gives up its claim. Only success counts once the claim has passed on.
    pub fn settle(&self) -> Record {
        let update = "UPDATE alert_deliveries SET state = $1, due_ms = $2, error = $3, claimed_ms = 0, \
            details = CASE WHEN $1 = 'pending' THEN details END WHERE id = $4 AND (attempts = $5 AND state = 'pending' OR $1 = 'sent')";
        let mut cells = vec![self.state.as_str().into(), self.due_ms.into(), self.error.as_deref().into()];
        cells.extend([self.id.as_str().into(), self.attempts.into()]);
        Record::new(update, cells)
    }

    /// Makes all that waits for a channel due at once.
    pub fn hasten(channel: ObjectId) -> Record {
        let update = "UPDATE alert_deliveries SET due_ms = $1 WHERE channel_id = $2 AND state = 'pending'";
        Record::new(update, vec![Cell::CommitTime, id(channel)])
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            alert: object_id(row.try_get("alert_id")?)?,
            number: row.try_get("number")?,
            channel: object_id(row.try_get("channel_id")?)?,
            reader: row.try_get("reader")?,
            notice: Notice {
                event: row.try_get("event")?,
                subject: row.try_get("subject")?,
                text: row.try_get("message")?,
                rows: row.try_get("details")?,
                time_ms: row.try_get("created_ms")?,
            },
            state: row.try_get("state")?,
            attempts: row.try_get("attempts")?,
            due_ms: row.try_get("due_ms")?,
            error: row.try_get("error")?,
        })
    }
}

fn all<T>(rows: sqlx::Result<Vec<AnyRow>>, of: fn(&AnyRow) -> sqlx::Result<T>) -> Result<Vec<T>> {
    rows.and_then(|rows| rows.iter().map(of).collect()).map_err(database_error)
}

impl Catalog {
    pub async fn alert_statuses(&self) -> Result<Vec<(ObjectId, AlertStatus)>> {
        all(sqlx::query("SELECT * FROM alert_status").fetch_all(&self.quick).await, AlertStatus::of)
    }

    pub async fn alert_status(&self, alert: ObjectId) -> Result<Option<AlertStatus>> {
        let query = sqlx::query("SELECT * FROM alert_status WHERE alert_id = $1").bind(alert.to_string());
        Ok(all(query.fetch_all(&self.quick).await, AlertStatus::of)?.pop().map(|(_, status)| status))
    }

    /// Oldest first.
    pub async fn incidents(&self, alert: ObjectId) -> Result<Vec<Incident>> {
        let query =
            sqlx::query("SELECT * FROM alert_incidents WHERE alert_id = $1 ORDER BY since_ms, summary");
        all(query.bind(alert.to_string()).fetch_all(&self.quick).await, Incident::of)
    }

    /// Newest first.
    pub async fn deliveries(&self) -> Result<Vec<Delivery>> {
        let query =
            sqlx::query("SELECT * FROM alert_deliveries ORDER BY created_ms DESC, number DESC LIMIT $1");
        all(query.bind(DELIVERIES_READ).fetch_all(&self.quick).await, Delivery::of)
    }

    /// The first that waits of each alert for each channel, if it is due by `due_ms` and nobody is sending it.
    /// The others wait behind it, so that no recovery overtakes the news of its failure.
    pub async fn next_deliveries(&self, due_ms: i64, now_ms: i64) -> Result<Vec<Delivery>> {
        let query = "SELECT * FROM alert_deliveries d WHERE state = 'pending' AND due_ms <= $1 AND claimed_ms <= $2 \
            AND NOT EXISTS (SELECT 1 FROM alert_deliveries e WHERE e.alert_id = d.alert_id AND e.number < d.number \
            AND e.channel_id = d.channel_id AND e.state = 'pending') ORDER BY due_ms, number";
        all(sqlx::query(query).bind(due_ms).bind(now_ms).fetch_all(&self.quick).await, Delivery::of)
    }

    /// Takes the next attempt at a delivery, unless another process has, and gives the delivery as it then is.
    pub async fn claim_delivery(&self, seen: &Delivery, until_ms: i64) -> Result<Option<Delivery>> {
        let claim = "UPDATE alert_deliveries SET attempts = attempts + 1, claimed_ms = $1 \
            WHERE id = $2 AND attempts = $3 AND state = 'pending' RETURNING *";
        let claim = sqlx::query(claim).bind(until_ms).bind(&seen.id).bind(seen.attempts);
        Ok(all(claim.fetch_all(&self.durable).await, Delivery::of)?.pop())
    }
}
