//! The lower layer of the commit path: any number of objects change in one transaction.

use sqlx::AnyConnection;
use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result, fold};

use crate::database::database_error;
use crate::{Catalog, CommitNumber, Kind, Lease, Move, Object, ObjectId, PinId, Record, Tally};

pub(crate) const PRESENT: i64 = i64::MAX;
/// The log keeps 90 days, and at most a million commits.
const LOG_AGE_MS: i64 = 90 * 86_400_000;
const LOG_LENGTH: i64 = 1_000_000;
const TRIM_EVERY: i64 = 256;

/// One object's part in a commit. Each but `Create` needs the object to be at the version it names.
#[derive(Debug, Clone)]
pub enum Edit {
    /// A new object, or a dropped one that comes back.
    Create(Object),
    Update(Object),
    Drop(Object),
    /// Changes nothing: the commit depends on what was read from this object.
    Expect(Object),
}

#[derive(Debug, Clone)]
pub struct Commit {
    /// Chosen beforehand, so that the log can tell whether the commit landed.
    pub id: Uuid,
    pub principal: String,
    pub operation: String,
    pub now_ms: i64,
    pub edits: Vec<Edit>,
    /// Paths inside an object's home that it no longer needs, or `None` for all of it.
    pub garbage: Vec<(ObjectId, Option<Vec<String>>)>,
    /// The time before which they stay whatever the pins say, or 0.
    pub garbage_due_ms: i64,
    /// The pin that has kept the new files from clean-up. It must still be there.
    pub pin: Option<PinId>,
    /// The claim under which background work commits.
    pub lease: Option<Lease>,
    pub moves: Vec<Move>,
    pub tallies: Vec<Tally>,
    pub records: Vec<Record>,
}

impl Catalog {
    /// Lands the commit whole, or not at all.
    ///
    /// An error of kind `CommitUnknown` means that it may have landed; [`find`](Self::find) tells. Any
    /// other means that it has not, and `Conflict` that it lost a race.
    pub async fn commit(&self, commit: &Commit) -> Result<CommitNumber> {
        let mut transaction = self.lock().await?;
        match apply(&mut transaction, commit).await {
            Ok(number) => {
                let unknown = |e| database_error(e).with_kind(ErrorKind::CommitUnknown);
                transaction.commit().await.map(|()| number).map_err(unknown)
            }
            Err(error) => {
                // It never commits, even if this fails.
                let _ = transaction.rollback().await;
                Err(error)
            }
        }
    }

    /// Looks in the log for a commit. It takes the lock, so that one still in flight ends first.
    pub async fn find(&self, id: Uuid) -> Result<Option<CommitNumber>> {
        let mut transaction = self.lock().await?;
        let query = sqlx::query_scalar("SELECT number FROM commits WHERE id = $1").bind(id.to_string());
        let number = query.fetch_optional(&mut *transaction).await.map_err(database_error)?;
        transaction.rollback().await.map_err(database_error)?;
        Ok(number.map(CommitNumber))
    }
}

async fn exists(db: &mut AnyConnection, query: &str, id: String, number: i64) -> Result<bool> {
    Ok(sqlx::query(query).bind(id).bind(number).fetch_optional(db).await.map_err(database_error)?.is_some())
}

async fn apply(db: &mut AnyConnection, commit: &Commit) -> Result<CommitNumber> {
    let advance = "UPDATE lake SET last_commit = last_commit + 1, \
        last_commit_ms = CASE WHEN last_commit_ms >= $1 THEN last_commit_ms + 1 ELSE $1 END \
        RETURNING last_commit, last_commit_ms";
    let advanced =
        sqlx::query_as(advance).bind(commit.now_ms).fetch_all(&mut *db).await.map_err(database_error)?;
    let [(number, time_ms)]: [(i64, i64); 1] =
        advanced.try_into().map_err(|_| Error::corrupt("the catalog has no lake row"))?;
    if let Some(lease) = &commit.lease {
        crate::leases::check_lease(db, lease).await?;
    }
    // An update, whose lock keeps the pin from being reaped until the commit shows.
    let hold =
        |pin: PinId| sqlx::query("UPDATE pins SET holder = holder WHERE id = $1").bind(pin.0.to_string());
    if let Some(pin) = commit.pin
        && hold(pin).execute(&mut *db).await.map_err(database_error)?.rows_affected() == 0
    {
        return Err(Error::conflict(
            "the work was held up for so long that clean-up may have removed its files",
        ));
    }
    // All old states end before any new one starts, so that one commit can swap two names.
    for edit in &commit.edits {
        end_state(db, edit, number).await?;
    }
    for edit in &commit.edits {
        start_state(db, edit, number).await?;
    }
    for edit in &commit.edits {
        check_tree(db, edit).await?;
    }
    crate::positions::apply(db, &commit.moves, number).await?;
    for edit in &commit.edits {
        match edit {
            Edit::Create(pipe) if pipe.kind == Kind::Pipe => crate::pipes::admit(db, pipe.id).await,
            Edit::Drop(pipe) if pipe.kind == Kind::Pipe => crate::pipes::forget(db, pipe.id).await,
            _ => Ok(()),
        }
        .map_err(database_error)?;
    }
    for tally in &commit.tallies {
        crate::pipes::add(db, tally, time_ms).await.map_err(database_error)?;
    }
    crate::records::apply(db, &commit.records, Some(number), time_ms).await?;
    for (object, files) in &commit.garbage {
        let files = files.as_ref().map(|files| serde_json::Value::from(files.as_slice()).to_string());
        let insert = sqlx::query("INSERT INTO garbage VALUES ($1, $2, $3, $4)")
            .bind(number)
            .bind(object.to_string())
            .bind(files)
            .bind(commit.garbage_due_ms);
        insert.execute(&mut *db).await.map_err(database_error)?;
    }
    let insert = sqlx::query("INSERT INTO commits VALUES ($1, $2, $3, $4, $5)")
        .bind(number)
        .bind(commit.id.to_string());
    insert
        .bind(time_ms)
        .bind(&commit.principal)
        .bind(&commit.operation)
        .execute(&mut *db)
        .await
        .map_err(database_error)?;
    if number % TRIM_EVERY == 0 {
        trim(db, number, time_ms).await.map_err(database_error)?;
    }
    Ok(CommitNumber(number))
}

async fn end_state(db: &mut AnyConnection, edit: &Edit, number: i64) -> Result<()> {
    let (object, until) = match edit {
        Edit::Create(_) => return Ok(()),
        Edit::Update(object) | Edit::Drop(object) => (object, number),
        Edit::Expect(object) => (object, PRESENT),
    };
    let end = "UPDATE object_versions SET until_commit = $1 WHERE object_id = $2 AND until_commit = $3 AND since_commit = $4";
    let end = sqlx::query(end).bind(until).bind(object.id.to_string()).bind(PRESENT).bind(object.version.0);
    if end.execute(&mut *db).await.map_err(database_error)?.rows_affected() != 1 {
        return Err(Error::conflict(format!(
            "another commit changed the {} {}",
            object.kind.as_str(),
            object.name
        )));
    }
    if matches!(edit, Edit::Drop(_)) {
        let bury = sqlx::query("UPDATE objects SET dropped_commit = $1 WHERE id = $2")
            .bind(number)
            .bind(object.id.to_string());
        bury.execute(db).await.map_err(database_error)?;
    }
    Ok(())
}

async fn start_state(db: &mut AnyConnection, edit: &Edit, number: i64) -> Result<()> {
    let (Edit::Create(object) | Edit::Update(object)) = edit else {
        return Ok(());
    };
    if matches!(edit, Edit::Create(_)) {
        let insert = "INSERT INTO objects VALUES ($1, $2, $3, $4, $5, NULL) ON CONFLICT (id) DO UPDATE SET dropped_commit = NULL";
        let insert =
            sqlx::query(insert).bind(object.id.to_string()).bind(object.kind.as_str()).bind(&object.owner);
        insert.bind(object.home.clone()).bind(number).execute(&mut *db).await.map_err(database_error)?;
    }
    let pointer = object.pointer.as_ref();
    let inserted =
        sqlx::query("INSERT INTO object_versions VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)")
            .bind(object.id.to_string())
            .bind(number)
            .bind(PRESENT)
            .bind(object.parent.to_string())
            .bind(object.kind.family().as_str())
            .bind(&object.name)
            .bind(fold(&object.name))
            .bind(serde_json::Value::from_iter(object.properties.clone()).to_string())
            .bind(pointer.map(|pointer| pointer.metadata_file.clone()))
            .bind(pointer.and_then(|pointer| pointer.snapshot_id))
            .bind(pointer.map(|pointer| pointer.schema_id));
    match inserted.execute(db).await {
        Err(sqlx::Error::Database(e)) if e.is_unique_violation() => {
            Err(Error::conflict(format!("another commit took the name {}", object.name)))
        }
        inserted => inserted.map(drop).map_err(database_error),
    }
}

/// No object is left without its parent.
async fn check_tree(db: &mut AnyConnection, edit: &Edit) -> Result<()> {
    let alive = "SELECT 1 FROM object_versions WHERE object_id = $1 AND until_commit = $2";
    let has_children = "SELECT 1 FROM object_versions WHERE parent_id = $1 AND until_commit = $2 LIMIT 1";
    match edit {
        Edit::Create(object) | Edit::Update(object)
            if object.parent != ObjectId::ROOT
                && !exists(db, alive, object.parent.to_string(), PRESENT).await? =>
        {
            Err(Error::conflict(format!("another commit dropped the namespace of {}", object.name)))
        }
        Edit::Drop(object) if exists(db, has_children, object.id.to_string(), PRESENT).await? => {
            Err(Error::conflict(format!("another commit created something in {}", object.name)))
        }
        _ => Ok(()),
    }
}

/// Forgets what came before the oldest commit that is kept. A dropped object keeps its last state.
async fn trim(db: &mut AnyConnection, number: i64, time_ms: i64) -> sqlx::Result<()> {
    let aged = "SELECT number FROM commits WHERE time_ms <= $1 ORDER BY time_ms DESC, number DESC LIMIT 1";
    let aged: Option<i64> =
        sqlx::query_scalar(aged).bind(time_ms - LOG_AGE_MS).fetch_optional(&mut *db).await?;
    let pinned: i64 = sqlx::query_scalar("SELECT coalesce(min(commit_number), $1) FROM pins")
        .bind(number)
        .fetch_one(&mut *db)
        .await?;
    let oldest = aged.unwrap_or(0).max(number - LOG_LENGTH).min(pinned);
    sqlx::query("DELETE FROM commits WHERE number < $1").bind(oldest).execute(&mut *db).await?;
    let states = "DELETE FROM object_versions WHERE until_commit <= $1 AND NOT EXISTS \
        (SELECT 1 FROM objects o WHERE o.id = object_id AND o.dropped_commit = until_commit)";
    sqlx::query(states).bind(oldest).execute(&mut *db).await?;
    crate::positions::trim(db, oldest, time_ms).await
}
