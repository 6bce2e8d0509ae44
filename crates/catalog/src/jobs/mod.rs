//! Jobs' runs, which are their queue and their history, and how far each job has come.
//!
//! A job's definition is an object. What is here changes under the lock that commits take: in a commit, as the
//! [`Record`](crate::Record)s of `records`, or at the [`JobDesk`]. So a run that starts to wait cannot miss
//! the commit that it waits for.

/// `SELECT` of whole runs, as [`run::read`] takes them.
macro_rules! select_runs {
    ($($rest:literal),+) => {
        concat!(
            "SELECT id, job_id, is_fixed, start_ms, end_ms, cause, chain, state, requested_ms, due_ms, ready_ms, ",
            "is_pending, asked_by, is_alone, is_forced, batch, reason, waits_for, waits_at_ms, attempt, ",
            "failures, interruptions, ",
            "server, job_limit, group_limit, started_ms, expires_ms, ended_ms, error, row_count, commit_number ",
            "FROM job_runs WHERE ",
            $($rest),+
        )
    };
}

mod desk;
mod logs;
mod read;
mod records;
mod run;

pub use desk::JobDesk;
pub use logs::LogLine;
pub use read::{JobPulse, JobState};
pub use run::{Cause, JobRun, NewRun, RunState, Window};
