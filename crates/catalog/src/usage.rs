//! The audit log's totals for each day: cost by user and namespace, and use by table.

use std::collections::BTreeMap;

use sqlx::AnyConnection;
use vatn_base::Result;

use crate::audit::{placeholders, storable};
use crate::database::database_error;
use crate::read::object_id;
use crate::{AuditEvent, Catalog, ObjectId, Used};

pub(crate) const DAY_MS: i64 = 86_400_000;
/// Totals stay for this long, or for as long as events do if that is longer.
const DAYS_KEPT: i64 = 400;
const ROWS_PER_INSERT: usize = 64;

/// What one user's work in one namespace cost on one day.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Usage {
    /// Since 1970, in UTC.
    pub day: i64,
    pub principal: String,
    pub namespace: Option<String>,
    pub statements: i64,
    pub failures: i64,
    pub elapsed_ms: i64,
    pub bytes_read: i64,
    pub rows_written: i64,
}

/// How often statements that succeeded have read and changed one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectUse {
    pub object: ObjectId,
    pub reads: i64,
    pub writes: i64,
    /// How many different users they had.
    pub users: i64,
    pub last_read_ms: Option<i64>,
    pub last_write_ms: Option<i64>,
}

/// A day and two texts, and the numbers to add to their row. Writers lock rows in this one order.
type Totals<const N: usize> = BTreeMap<(i64, String, String), [i64; N]>;

/// Splits `total` by the weights, or evenly if there are none, into parts that add up to it.
fn shares(total: i64, weights: &[u64]) -> Vec<i64> {
    let is_even = weights.iter().all(|weight| *weight == 0);
    let weight = |weight: &u64| if is_even { 1 } else { i128::from(*weight) };
    let (sum, mut seen, mut given) = (weights.iter().map(weight).sum::<i128>(), 0, 0);
    let share = |next| {
        seen += weight(next);
        let so_far = (i128::from(total) * seen / sum) as i64;
        so_far - std::mem::replace(&mut given, so_far)
    };
    weights.iter().map(share).collect()
}

fn add_cost(totals: &mut Totals<5>, event: &AuditEvent) {
    let mut namespaces: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for used in &event.objects {
        if let Some(namespace) = &used.namespace {
            let (bytes, writes) = namespaces.entry(namespace).or_default();
            (*bytes, *writes) = (*bytes + used.bytes, *writes + u64::from(used.is_written));
        }
    }
    if namespaces.is_empty() {
        namespaces.insert("", (0, 0));
    }
    let (bytes, writes): (Vec<u64>, Vec<u64>) = namespaces.values().copied().unzip();
    let elapsed = shares(event.elapsed_ms, &vec![0; bytes.len()]);
    let (read, written) = (shares(event.bytes_read, &bytes), shares(event.rows_written, &writes));
    for (at, namespace) in namespaces.keys().enumerate() {
        let key = (event.time_ms.div_euclid(DAY_MS), storable(&event.principal), storable(namespace));
        let more = [1, i64::from(event.outcome != AuditEvent::SUCCEEDED), elapsed[at], read[at], written[at]];
        totals.entry(key).or_default().iter_mut().zip(more).for_each(|(total, more)| *total += more);
    }
}

fn add_use(totals: &mut Totals<4>, event: &AuditEvent, used: &Used) {
    let Some(id) = used.id.filter(|_| used.is_read || used.is_written) else { return };
    let key = (event.time_ms.div_euclid(DAY_MS), id.to_string(), storable(&event.principal));
    let [reads, writes, last_read, last_write] = totals.entry(key).or_default();
    for (counts, count, last) in [(used.is_read, reads, last_read), (used.is_written, writes, last_write)] {
        if counts {
            (*count, *last) = (*count + 1, event.time_ms.max(*last));
        }
    }
}

async fn upsert<const N: usize>(
    db: &mut AnyConnection,
    table: &str,
    on_conflict: &str,
    totals: Totals<N>,
) -> sqlx::Result<()> {
    for rows in Vec::from_iter(totals).chunks(ROWS_PER_INSERT) {
        let places = placeholders(rows.len(), 3 + N);
        let sql = format!("INSERT INTO {table} AS t VALUES {places} ON CONFLICT {on_conflict}");
        let mut insert = sqlx::query(&sql).persistent(rows.len() == 1);
        for ((day, first, second), numbers) in rows {
            insert = insert.bind(*day).bind(first.clone()).bind(second.clone());
            for number in numbers {
                insert = insert.bind(*number);
            }
        }
        insert.execute(&mut *db).await?;
    }
    Ok(())
}

pub(crate) async fn add(db: &mut AnyConnection, events: &[AuditEvent]) -> sqlx::Result<()> {
    let (mut costs, mut uses) = (Totals::new(), Totals::new());
    for event in events.iter().filter(|event| ![AuditEvent::SIGN_IN, AuditEvent::GAP].contains(&&*event.kind))
    {
        add_cost(&mut costs, event);
        if event.outcome == AuditEvent::SUCCEEDED {
            event.objects.iter().for_each(|used| add_use(&mut uses, event, used));
        }
    }
    let cost = "(day, principal, namespace) DO UPDATE SET statements = t.statements + excluded.statements, \
        failures = t.failures + excluded.failures, elapsed_ms = t.elapsed_ms + excluded.elapsed_ms, \
        bytes_read = t.bytes_read + excluded.bytes_read, rows_written = t.rows_written + excluded.rows_written";
    upsert(db, "daily_usage", cost, costs).await?;
    let used = "(day, object_id, principal) DO UPDATE SET reads = t.reads + excluded.reads, \
        writes = t.writes + excluded.writes, \
        last_read_ms = CASE WHEN t.last_read_ms > excluded.last_read_ms THEN t.last_read_ms ELSE excluded.last_read_ms END, \
        last_write_ms = CASE WHEN t.last_write_ms > excluded.last_write_ms THEN t.last_write_ms ELSE excluded.last_write_ms END";
    upsert(db, "daily_uses", used, uses).await
}

pub(crate) async fn trim(db: &mut AnyConnection, now_ms: i64, retention_days: i64) -> sqlx::Result<()> {
    for delete in ["DELETE FROM daily_usage WHERE day < $1", "DELETE FROM daily_uses WHERE day < $1"] {
        sqlx::query(delete).bind(now_ms / DAY_MS - retention_days.max(DAYS_KEPT)).execute(&mut *db).await?;
    }
    Ok(())
}

impl Catalog {
    /// Every day's totals, oldest first.
    pub async fn usage(&self) -> Result<Vec<Usage>> {
        type Row = (i64, String, String, i64, i64, i64, i64, i64);
        let usage =
            |(day, principal, namespace, statements, failures, elapsed_ms, bytes_read, rows_written): Row| {
                let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
                Usage {
                    day,
                    principal,
                    namespace,
                    statements,
                    failures,
                    elapsed_ms,
                    bytes_read,
                    rows_written,
                }
            };
        let rows = sqlx::query_as("SELECT * FROM daily_usage ORDER BY day, principal, namespace");
        Ok(rows.fetch_all(&self.quick).await.map_err(database_error)?.into_iter().map(usage).collect())
    }

    /// The use of each object that has had any, from the day of `since_ms` on.
    pub async fn object_uses(&self, since_ms: i64) -> Result<Vec<ObjectUse>> {
        let query = "SELECT object_id, CAST(sum(reads) AS BIGINT), CAST(sum(writes) AS BIGINT), \
            count(DISTINCT principal), max(last_read_ms), max(last_write_ms) \
            FROM daily_uses WHERE day >= $1 GROUP BY object_id";
        let one = |(id, reads, writes, users, read, written): (String, i64, i64, i64, i64, i64)| {
            let (last_read_ms, last_write_ms) =
                ((reads > 0).then_some(read), (writes > 0).then_some(written));
            Ok(ObjectUse { object: object_id(&id)?, reads, writes, users, last_read_ms, last_write_ms })
        };
        let rows = sqlx::query_as(query).bind(since_ms.div_euclid(DAY_MS)).fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.into_iter().map(one).collect()).map_err(database_error)
    }
}
