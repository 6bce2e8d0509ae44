//! Positions: how far a source has been read. They move only in a commit, with the rows that were read.

use sqlx::AnyConnection;
use vatn_base::{Error, Result};

use crate::commit::PRESENT;
use crate::database::database_error;
use crate::{Catalog, CommitNumber, ObjectId};

/// PostgreSQL indexes nothing much longer.
pub const LONGEST_POSITION_KEY: usize = 2_000;
/// Each owner keeps about so many past values, for as long as the log keeps their commits.
const PAST_VALUES: i64 = 200_000;
/// Past values are forgotten when there are this many too many, so that few commits pay for it.
const PAST_VALUES_SLACK: i64 = 10_000;
const ROWS_PER_INSERT: usize = 200;

/// One position's part in a commit, which lands only if the position still has the old value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    pub owner: ObjectId,
    pub key: String,
    /// `None` stands for a position that is not there, before or after.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The time after which the new value may be forgotten.
    pub expires_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position {
    pub key: String,
    pub value: String,
    /// The commit that gave it this value.
    pub since: CommitNumber,
    pub expires_ms: Option<i64>,
}

type Row = (String, String, i64, Option<i64>);

fn position((key, value, since, expires_ms): Row) -> Position {
    Position { key, value, since: CommitNumber(since), expires_ms }
}

impl Catalog {
    /// An owner's positions at a commit, in order of key. See [`Self::positions_known_from`].
    pub async fn positions(&self, at: CommitNumber, owner: ObjectId) -> Result<Vec<Position>> {
        let query = "SELECT name, value, since_commit, expires_ms FROM positions \
            WHERE owner_id = $1 AND until_commit > $2 AND since_commit <= $2";
        let rows = sqlx::query_as(query).bind(owner.to_string()).bind(at.0).fetch_all(&self.quick).await;
        let mut positions: Vec<_> = rows.map_err(database_error)?.into_iter().map(position).collect();
        // The two databases order text differently.
        positions.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(positions)
    }

    /// One position, as it is now.
    pub async fn position(&self, owner: ObjectId, key: &str) -> Result<Option<Position>> {
        let query = "SELECT name, value, since_commit, expires_ms FROM positions \
            WHERE owner_id = $1 AND until_commit = $2 AND name = $3";
        let query = sqlx::query_as(query).bind(owner.to_string()).bind(PRESENT).bind(key);
        Ok(query.fetch_optional(&self.quick).await.map_err(database_error)?.map(position))
    }

    /// The present value under a key, of each owner that has one and has not been dropped.
    pub async fn positions_named(&self, key: &str) -> Result<Vec<String>> {
        let query = "SELECT value FROM positions WHERE until_commit = $1 AND name = $2 AND owner_id IN \
            (SELECT p.owner_id FROM position_owners p JOIN objects o ON o.id = p.owner_id \
            WHERE o.dropped_commit IS NULL)";
        sqlx::query_scalar(query).bind(PRESENT).bind(key).fetch_all(&self.quick).await.map_err(database_error)
    }

    /// The oldest commit at which all of an owner's positions are still known.
    pub async fn positions_known_from(&self, owner: ObjectId) -> Result<CommitNumber> {
        let query = sqlx::query_scalar("SELECT known_from FROM position_owners WHERE owner_id = $1");
        let known = query.bind(owner.to_string()).fetch_optional(&self.quick).await;
        Ok(CommitNumber(known.map_err(database_error)?.unwrap_or(0)))
    }

    /// The first commit that the log still has at which a table's current snapshot was this one.
    pub async fn first_commit_at(&self, table: ObjectId, snapshot: i64) -> Result<Option<CommitNumber>> {
        let query = "SELECT since_commit FROM object_versions WHERE object_id = $1 AND snapshot_id = $2 \
            ORDER BY since_commit LIMIT 1";
        let first = sqlx::query_scalar(query).bind(table.to_string()).bind(snapshot);
        Ok(first.fetch_optional(&self.quick).await.map_err(database_error)?.map(CommitNumber))
    }
}

fn moved() -> Error {
    Error::conflict("another commit has read the same input")
}

fn check(step: &Move) -> Result<()> {
    if step.key.len() > LONGEST_POSITION_KEY {
        let start: String = step.key.chars().take(80).collect();
        return Err(Error::limit(format!("the name {start}… is too long to remember"))
            .because(format!("it has {} bytes, and the limit is {LONGEST_POSITION_KEY}", step.key.len())));
    }
    if step.key.contains('\0') || step.new.as_ref().is_some_and(|value| value.contains('\0')) {
        return Err(Error::invalid(format!("the position {:?} holds a NUL character", step.key)));
    }
    Ok(())
}

pub(crate) async fn apply(db: &mut AnyConnection, moves: &[Move], number: i64) -> Result<()> {
    let mut ended = std::collections::BTreeMap::<ObjectId, i64>::new();
    for step in moves {
        check(step)?;
        let count = ended.entry(step.owner).or_default();
        if step.old.is_none() && step.new.is_some() {
            // The primary key checks that it was not there.
            continue;
        }
        let end = "UPDATE positions SET until_commit = $1 \
            WHERE owner_id = $2 AND until_commit = $3 AND name = $4 RETURNING value";
        let end = sqlx::query_scalar(end).bind(number).bind(step.owner.to_string()).bind(PRESENT);
        let old: Option<String> =
            end.bind(&step.key).fetch_all(&mut *db).await.map_err(database_error)?.pop();
        if old != step.old {
            return Err(moved());
        }
        *count += i64::from(old.is_some());
    }
    let new: Vec<_> = moves.iter().filter(|step| step.new.is_some()).collect();
    for chunk in new.chunks(ROWS_PER_INSERT) {
        let row = |row: usize| {
            let [owner, name, value, expires] = [3, 4, 5, 6].map(|at| row * 4 + at);
            format!("(${owner}, ${name}, $1, $2, ${value}, ${expires})")
        };
        let rows: Vec<_> = (0..chunk.len()).map(row).collect();
        let sql = format!("INSERT INTO positions VALUES {}", rows.join(", "));
        let mut insert = sqlx::query(&sql).bind(PRESENT).bind(number);
        for step in chunk {
            insert = insert.bind(step.owner.to_string()).bind(&step.key);
            insert = insert.bind(step.new.clone()).bind(step.expires_ms);
        }
        match insert.execute(&mut *db).await {
            Err(sqlx::Error::Database(e)) if e.is_unique_violation() => return Err(moved()),
            inserted => inserted.map(drop).map_err(database_error)?,
        }
    }
    for (owner, count) in ended {
        count_past(db, &owner.to_string(), count).await.map_err(database_error)?;
    }
    Ok(())
}

async fn count_past(db: &mut AnyConnection, owner: &str, more: i64) -> sqlx::Result<()> {
    let count = "INSERT INTO position_owners VALUES ($1, 0, $2) ON CONFLICT (owner_id) DO UPDATE \
        SET past_values = position_owners.past_values + $2 RETURNING past_values";
    let count = sqlx::query_scalar::<_, i64>(count).bind(owner).bind(more).fetch_all(&mut *db).await?.pop();
    let excess = count.unwrap_or(0) - PAST_VALUES;
    if excess < PAST_VALUES_SLACK {
        return Ok(());
    }
    let last = "SELECT until_commit FROM positions WHERE owner_id = $1 AND until_commit < $2 \
        ORDER BY until_commit LIMIT 1 OFFSET $3";
    let last = sqlx::query_scalar(last).bind(owner).bind(PRESENT).bind(excess - 1);
    match last.fetch_optional(&mut *db).await? {
        Some(last) => forget_past(db, owner, last).await,
        None => Ok(()),
    }
}

/// Forgets the values that had ended by a commit.
async fn forget_past(db: &mut AnyConnection, owner: &str, by: i64) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM positions WHERE owner_id = $1 AND until_commit <= $2");
    let gone = delete.bind(owner).bind(by).execute(&mut *db).await?.rows_affected() as i64;
    if gone > 0 {
        let note = "UPDATE position_owners SET known_from = $1, past_values = past_values - $2 \
            WHERE owner_id = $3";
        sqlx::query(note).bind(by).bind(gone).bind(owner).execute(db).await?;
    }
    Ok(())
}

/// Forgets what has expired, what ended before the `oldest` commit of the log, and what belongs to objects
/// that can never come back.
pub(crate) async fn trim(db: &mut AnyConnection, oldest: i64, time_ms: i64) -> sqlx::Result<()> {
    let expired = "DELETE FROM positions WHERE expires_ms IS NOT NULL AND expires_ms < $1";
    sqlx::query(expired).bind(time_ms).execute(&mut *db).await?;
    let gone = "SELECT p.owner_id FROM position_owners p LEFT JOIN objects o ON o.id = p.owner_id \
        WHERE o.id IS NULL OR o.dropped_commit <= $1";
    for owner in sqlx::query_scalar::<_, String>(gone).bind(oldest).fetch_all(&mut *db).await? {
        forget_owner(db, &owner).await?;
    }
    let aged = "SELECT owner_id FROM position_owners o WHERE EXISTS \
        (SELECT 1 FROM positions p WHERE p.owner_id = o.owner_id AND p.until_commit <= $1)";
    for owner in sqlx::query_scalar::<_, String>(aged).bind(oldest).fetch_all(&mut *db).await? {
        forget_past(db, &owner, oldest).await?;
    }
    Ok(())
}

pub(crate) async fn forget_owner(db: &mut AnyConnection, owner: &str) -> sqlx::Result<()> {
    for delete in
        ["DELETE FROM positions WHERE owner_id = $1", "DELETE FROM position_owners WHERE owner_id = $1"]
    {
        sqlx::query(delete).bind(owner).execute(&mut *db).await?;
    }
    Ok(())
}
