//! The record of a run.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Row};
use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::{CommitNumber, ObjectId};

/// The time that a run computes. It holds its start, and not its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start_ms: i64,
    pub end_ms: i64,
}

impl Window {
    pub const ALL_TIME: Self = Self { start_ms: i64::MIN, end_ms: i64::MAX };

    pub fn overlaps(self, other: Self) -> bool {
        self.start_ms < other.end_ms && other.start_ms < self.end_ms
    }

    pub fn length_ms(self) -> i64 {
        self.end_ms.saturating_sub(self.start_ms)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunState {
    /// It starts once its time has come and there is room.
    Queued,
    /// For a parent's run that is under way or still to come.
    Waiting,
    /// By a pause or by a parent's failure, until somebody acts.
    Held,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

impl RunState {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Waiting,
        Self::Held,
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Skipped,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Waiting => "waiting",
            Self::Held => "held",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }

    pub fn has_ended(self) -> bool {
        self > Self::Running
    }

    /// Whether it will go on with nobody's help.
    pub fn is_under_way(self) -> bool {
        !self.has_ended() && self != Self::Held
    }
}

/// What made a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Schedule,
    Parent,
    Change,
    Request,
}

impl Cause {
    const ALL: [Self; 4] = [Self::Schedule, Self::Parent, Self::Change, Self::Request];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Parent => "parent",
            Self::Change => "change",
            Self::Request => "request",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewRun {
    pub job: ObjectId,
    /// `None` takes the time from the job's last success to the run's start.
    pub window: Option<Window>,
    pub cause: Cause,
    pub chain: String,
    pub due_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRun {
    pub id: i64,
    pub job: ObjectId,
    /// Whether it was made with its window. Otherwise each attempt sets one.
    pub is_fixed: bool,
    pub window: Option<Window>,
    pub cause: Cause,
    /// The ids of the jobs whose runs have led to it, with commas between them.
    pub chain: String,
    pub state: RunState,
    pub requested_ms: i64,
    pub due_ms: i64,
    pub ready_ms: i64,
    /// Whether dependants must heed it: it has not ended, or has ended badly and not been made good.
    pub is_pending: bool,
    /// The user whose statement asked for it. Such a run is computed even if its window has been, or its job is paused.
    pub asked_by: Option<String>,
    /// Whether it runs whatever its job's parents have done.
    pub is_alone: bool,
    /// Whether it runs even if a time to live has dropped its input.
    pub is_forced: bool,
    pub batch: Option<String>,
    /// Why it waits, or did not run. It holds no data.
    pub reason: Option<String>,
    /// The job whose next step may let it go on, and an instant of the window in question.
    pub waits_for: Option<(ObjectId, Option<i64>)>,
    pub attempt: i64,
    pub failures: i64,
    pub interruptions: i64,
    pub server: Option<String>,
    /// How many runs of its job, and of its group, may run beside each other.
    pub job_limit: Option<i64>,
    pub group_limit: Option<i64>,
    pub started_ms: Option<i64>,
    pub expires_ms: Option<i64>,
    pub ended_ms: Option<i64>,
    /// It may hold values that only the job's owner may see.
    pub error: Option<String>,
    pub rows: Option<i64>,
    pub commit: Option<CommitNumber>,
}

impl JobRun {
    /// The part of its job's time that others may be waiting on it for.
    pub fn reach(&self) -> Window {
        self.window.filter(|_| self.is_fixed).unwrap_or(Window::ALL_TIME)
    }
}

fn read(row: &AnyRow) -> sqlx::Result<JobRun> {
    let number = |name: &str| row.try_get::<i64, _>(name);
    let maybe = |name: &str| row.try_get::<Option<i64>, _>(name);
    let text = |name: &str| row.try_get::<Option<String>, _>(name);
    let unknown = || sqlx::Error::Decode("a run's state or cause is unknown".into());
    let (state, cause): (String, String) = (row.try_get("state")?, row.try_get("cause")?);
    let waits_at_ms = maybe("waits_at_ms")?;
    Ok(JobRun {
        id: number("id")?,
        job: object_id(row.try_get("job_id")?)?,
        is_fixed: number("is_fixed")? != 0,
        window: maybe("start_ms")?
            .zip(maybe("end_ms")?)
            .map(|(start_ms, end_ms)| Window { start_ms, end_ms }),
        cause: Cause::ALL.into_iter().find(|known| known.as_str() == cause).ok_or_else(unknown)?,
        chain: row.try_get("chain")?,
        state: RunState::ALL.into_iter().find(|known| known.as_str() == state).ok_or_else(unknown)?,
        requested_ms: number("requested_ms")?,
        due_ms: number("due_ms")?,
        ready_ms: number("ready_ms")?,
        is_pending: number("is_pending")? != 0,
        asked_by: text("asked_by")?,
        is_alone: number("is_alone")? != 0,
        is_forced: number("is_forced")? != 0,
        batch: text("batch")?,
        reason: text("reason")?,
        waits_for: text("waits_for")?.as_deref().map(object_id).transpose()?.map(|job| (job, waits_at_ms)),
        attempt: number("attempt")?,
        failures: number("failures")?,
        interruptions: number("interruptions")?,
        server: text("server")?,
        job_limit: maybe("job_limit")?,
        group_limit: maybe("group_limit")?,
        started_ms: maybe("started_ms")?,
        expires_ms: maybe("expires_ms")?,
        ended_ms: maybe("ended_ms")?,
        error: text("error")?,
        rows: maybe("row_count")?,
        commit: maybe("commit_number")?.map(CommitNumber),
    })
}

pub(super) type Select<'q> = Query<'q, Any, AnyArguments<'q>>;

pub(super) async fn fetch(db: &mut AnyConnection, query: Select<'_>) -> Result<Vec<JobRun>> {
    let rows = query.fetch_all(db).await;
    rows.and_then(|rows| rows.iter().map(read).collect()).map_err(database_error)
}

/// The runs that could start now, as far as the limits of those that are running tell, in their order.
pub(super) fn in_line(now_ms: i64, batch: Option<&str>, most: i64) -> Select<'static> {
    let query = sqlx::query(select_runs!(
        "state = 'queued' AND ready_ms <= $1 AND ($2 = '' OR batch = $2) ",
        "AND job_id NOT IN (SELECT job_id FROM job_runs WHERE state = 'running' ",
        "GROUP BY job_id HAVING count(*) >= min(job_limit)) ",
        "AND group_id NOT IN (SELECT group_id FROM job_runs WHERE state = 'running' AND group_id <> '' ",
        "GROUP BY group_id HAVING count(*) >= min(group_limit)) ",
        "ORDER BY priority DESC, is_asked, due_ms, start_ms, id LIMIT $3"
    ));
    query.bind(now_ms).bind(batch.unwrap_or_default().to_owned()).bind(most)
}

/// A job's pending runs whose windows overlap one, or all of them. The latest come first.
pub(super) fn pending(job: ObjectId, over: Window, most: i64) -> Select<'static> {
    let query = match over == Window::ALL_TIME {
        true => sqlx::query(select_runs!("job_id = $1 AND is_pending = 1 ORDER BY id DESC LIMIT $2")),
        false => sqlx::query(select_runs!(
            "job_id = $1 AND is_pending = 1 AND end_ms > $3 AND start_ms < $4 ORDER BY end_ms DESC LIMIT $2"
        )),
    };
    let query = query.bind(job.to_string()).bind(most);
    if over == Window::ALL_TIME { query } else { query.bind(over.start_ms).bind(over.end_ms) }
}
