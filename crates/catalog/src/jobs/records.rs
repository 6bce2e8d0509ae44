//! Writes to the jobs' tables, for a commit or for the desk.

use super::{JobRun, NewRun, RunState, Window};
use crate::records::Cell;
use crate::{ObjectId, Record};

fn id(object: ObjectId) -> Cell {
    object.to_string().as_str().into()
}

impl Record {
    /// Enters a new or replaced job. `links` are its parents, its group and its tables. A table that it has not
    /// watched before counts as seen up to the given snapshot.
    pub fn of_job(
        job: ObjectId,
        group: Option<ObjectId>,
        priority: i64,
        links: &[(ObjectId, Option<i64>)],
        now_ms: i64,
    ) -> Vec<Self> {
        let group = Cell::from(group.map(|group| group.to_string()).unwrap_or_default().as_str());
        let enter = "INSERT INTO job_states VALUES ($1, $2, $3, $4, NULL, 0, $4) \
            ON CONFLICT (job_id) DO UPDATE SET group_id = $2, priority = $3";
        let regroup = "UPDATE job_runs SET group_id = $2, priority = $3 WHERE job_id = $1 AND is_pending = 1";
        let kept = String::from_iter(links.iter().map(|(target, _)| format!("{target} ")));
        let unlink = "DELETE FROM job_links WHERE job_id = $1 AND replace($2, target_id, '') = $2";
        let link = |(target, snapshot): &(ObjectId, Option<i64>)| {
            let insert = "INSERT INTO job_links VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            Self::new(insert, vec![id(job), id(*target), (*snapshot).into()])
        };
        let own = [
            Self::new(enter, vec![id(job), group.clone(), priority.into(), now_ms.into()]),
            Self::new(regroup, vec![id(job), group, priority.into()]),
            Self::new(unlink, vec![id(job), kept.as_str().into()]),
        ];
        own.into_iter().chain(links.iter().map(link)).collect()
    }

    /// Has a job's schedule, its runs and those that wait for it looked at anew.
    pub fn of_job_review(job: ObjectId, now_ms: i64) -> [Self; 3] {
        let look = "UPDATE job_states SET next_ms = 0, since_ms = \
            CASE WHEN scheduled_ms IS NULL AND next_ms IS NULL THEN $2 ELSE since_ms END WHERE job_id = $1";
        let wake = "UPDATE job_runs SET state = 'queued', waits_for = NULL, reason = NULL \
            WHERE job_id = $1 AND is_pending = 1 AND state IN ('waiting', 'held')";
        [
            Self::new(look, vec![id(job), now_ms.into()]),
            Self::new(wake, vec![id(job)]),
            Self::of_waking(job, Window::ALL_TIME),
        ]
    }

    /// The same for each job of a group.
    pub fn of_job_group_review(group: ObjectId) -> [Self; 2] {
        let wake = "UPDATE job_runs SET state = 'queued', waits_for = NULL, reason = NULL \
            WHERE state = 'held' AND group_id = $1";
        [
            Self::new("UPDATE job_states SET next_ms = 0 WHERE group_id = $1", vec![id(group)]),
            Self::new(wake, vec![id(group)]),
        ]
    }

    /// Has a job's running runs count against the limits that it and its group now have.
    pub fn of_job_limits(job: ObjectId, own: i64, of_group: Option<i64>) -> Self {
        let update =
            "UPDATE job_runs SET job_limit = $2, group_limit = $3 WHERE state = 'running' AND job_id = $1";
        Self::new(update, vec![id(job), own.into(), of_group.into()])
    }

    /// The same for each job of a group.
    pub fn of_job_group_limit(group: ObjectId, most: Option<i64>) -> Self {
        let update = "UPDATE job_runs SET group_limit = $2 WHERE state = 'running' AND group_id = $1";
        Self::new(update, vec![id(group), most.into()])
    }

    /// Sets how far a job's schedule has come, and when to look at it next.
    pub fn of_job_progress(job: ObjectId, scheduled_ms: Option<i64>, next_ms: Option<i64>) -> Self {
        let update = "UPDATE job_states SET scheduled_ms = $2, next_ms = $3 WHERE job_id = $1";
        Self::new(update, vec![id(job), scheduled_ms.into(), next_ms.into()])
    }

    /// Removes all of a job's rows, after which none of its runs can commit.
    pub fn of_dropped_job(job: ObjectId) -> [Self; 5] {
        [
            "DELETE FROM job_states WHERE job_id = $1",
            "DELETE FROM job_links WHERE job_id = $1",
            "DELETE FROM job_spans WHERE job_id = $1",
            "DELETE FROM job_runs WHERE job_id = $1",
            "DELETE FROM job_logs WHERE job_id = $1",
        ]
        .map(|delete| Self::new(delete, vec![id(job)]))
    }

    /// Makes the commit conflict if a job still depends on a job or a group.
    pub fn of_no_job_on(target: ObjectId) -> Self {
        Self::new("SELECT 1 FROM job_links WHERE target_id = $1", vec![id(target)])
            .refusing("another commit made a job depend on it")
    }

    /// Puts back in line the runs that wait for a part of a job's time.
    pub fn of_waking(job: ObjectId, over: Window) -> Self {
        let wake = "UPDATE job_runs SET state = 'queued', waits_for = NULL, reason = NULL \
            WHERE waits_for = $1 AND (waits_at_ms IS NULL OR waits_at_ms >= $2 AND waits_at_ms < $3)";
        Self::new(wake, vec![id(job), over.start_ms.into(), over.end_ms.into()])
    }

    /// Queues a run, unless one for the same window has yet to start, or the job is gone.
    pub fn of_new_run(run: &NewRun) -> [Self; 2] {
        macro_rules! insert {
            ($same:literal) => {
                concat!(
                    "INSERT INTO job_runs (id, job_id, group_id, priority, is_fixed, start_ms, end_ms, cause, chain, ",
                    "state, requested_ms, due_ms, ready_ms) ",
                    "SELECT last_run, job_id, group_id, priority, $2, $3, $4, $5, $6, 'queued', $7, $8, 0 ",
                    "FROM job_counter, job_states WHERE job_id = $1 AND NOT EXISTS (SELECT 1 FROM job_runs r ",
                    "WHERE r.job_id = $1 AND r.is_pending = 1 AND r.is_fixed = $2 ",
                    "AND r.state IN ('queued', 'waiting', 'held')",
                    $same
                )
            };
        }
        let insert = match run.window {
            Some(_) => insert!(" AND r.end_ms = $4 AND r.start_ms = $3 AND r.cause = $5)"),
            None => insert!(")"),
        };
        let cells = vec![
            id(run.job),
            i64::from(run.window.is_some()).into(),
            run.window.map(|window| window.start_ms).into(),
            run.window.map(|window| window.end_ms).into(),
            run.cause.as_str().into(),
            run.chain.as_str().into(),
            Cell::CommitTime,
            run.due_ms.into(),
        ];
        [Self::new("UPDATE job_counter SET last_run = last_run + 1", Vec::new()), Self::new(insert, cells)]
    }

    /// Writes what may change of a run. It is for the desk, at which the run was read.
    pub fn of_run(run: &JobRun) -> Self {
        let update = "UPDATE job_runs SET start_ms = $2, end_ms = $3, state = $4, requested_ms = $5, ready_ms = $6, \
            is_pending = $7, is_asked = $8, asked_by = $9, is_alone = $10, batch = $11, reason = $12, waits_for = $13, \
            waits_at_ms = $14, attempt = $15, failures = $16, interruptions = $17, server = $18, job_limit = $19, \
            group_limit = $20, started_ms = $21, expires_ms = $22, ended_ms = $23, error = $24, \
            is_forced = $25 WHERE id = $1";
        let cells = vec![
            run.id.into(),
            run.window.map(|window| window.start_ms).into(),
            run.window.map(|window| window.end_ms).into(),
            run.state.as_str().into(),
            run.requested_ms.into(),
            run.ready_ms.into(),
            i64::from(run.is_pending).into(),
            i64::from(run.asked_by.is_some()).into(),
            run.asked_by.as_deref().into(),
            i64::from(run.is_alone).into(),
            run.batch.as_deref().into(),
            run.reason.as_deref().into(),
            run.waits_for.map(|(job, _)| job.to_string()).as_deref().into(),
            run.waits_for.and_then(|(_, at_ms)| at_ms).into(),
            run.attempt.into(),
            run.failures.into(),
            run.interruptions.into(),
            run.server.as_deref().into(),
            run.job_limit.into(),
            run.group_limit.into(),
            run.started_ms.into(),
            run.expires_ms.into(),
            run.ended_ms.into(),
            run.error.as_deref().into(),
            i64::from(run.is_forced).into(),
        ];
        Self::new(update, cells)
    }

    /// Ends a running run in success. The commit conflicts unless this attempt still has it.
    pub fn of_success(run: &JobRun, rows: Option<i64>) -> Vec<Self> {
        let fence = "SELECT 1 FROM job_counter WHERE NOT EXISTS \
            (SELECT 1 FROM job_runs WHERE id = $1 AND attempt = $2 AND state = $3)";
        let end = "UPDATE job_runs SET state = 'succeeded', is_pending = 0, ended_ms = $2, commit_number = $3, \
            row_count = $4, error = NULL, reason = NULL, expires_ms = NULL WHERE id = $1";
        let make_good = "UPDATE job_runs SET is_pending = 0 WHERE job_id = $1 AND is_pending = 1 \
            AND state IN ('failed', 'cancelled') AND (is_fixed = 0 OR end_ms > $2 AND start_ms < $3)";
        // One that was held has yet to wait for the runs that have become due since.
        let release =
            "UPDATE job_runs SET due_ms = $2 WHERE waits_for = $1 AND state = 'held' AND is_fixed = 0";
        let over = |window: Window| vec![id(run.job), window.start_ms.into(), window.end_ms.into()];
        let mut records = vec![
            Self::new(fence, vec![run.id.into(), run.attempt.into(), RunState::Running.as_str().into()])
                .refusing("the run has been cancelled, or taken over"),
            Self::new(end, vec![run.id.into(), Cell::CommitTime, Cell::CommitNumber, rows.into()]),
            Self::new(make_good, over(run.reach())),
            Self::new(release, vec![id(run.job), Cell::CommitTime]),
            Self::of_waking(run.job, run.reach()),
        ];
        let Some(window) = run.window else { return records };
        if !run.is_fixed {
            let reach = "UPDATE job_states SET reached_ms = $2 WHERE job_id = $1";
            records.push(Self::new(reach, vec![id(run.job), window.end_ms.into()]));
            return records;
        }
        let join = "INSERT INTO job_spans SELECT $1, min(start_ms), max(end_ms) FROM \
            (SELECT start_ms, end_ms FROM job_spans WHERE job_id = $1 AND end_ms >= $2 AND start_ms <= $3 \
            UNION ALL SELECT $2, $3) AS touching WHERE true ON CONFLICT DO NOTHING";
        let absorb = "DELETE FROM job_spans WHERE job_id = $1 AND end_ms >= $2 AND start_ms <= $3 AND EXISTS \
            (SELECT 1 FROM job_spans w WHERE w.job_id = $1 AND w.end_ms >= job_spans.end_ms \
            AND w.start_ms <= job_spans.start_ms AND w.end_ms - w.start_ms > job_spans.end_ms - job_spans.start_ms)";
        // Such as that of a statement which was killed, and has been given again. `+ 0` keeps SQLite from
        // going through the job's whole history by id.
        let supersede = "UPDATE job_runs SET state = 'skipped', is_pending = 0, ended_ms = $6, waits_for = NULL, \
            reason = 'a later run has computed this window' WHERE job_id = $1 AND is_pending = 1 AND end_ms = $3 \
            AND start_ms = $2 AND ended_ms IS NULL AND state <> 'running' AND id + 0 < $4 AND requested_ms <= $5";
        let earlier = [over(window), vec![run.id.into(), run.started_ms.into(), Cell::CommitTime]].concat();
        records.extend([
            Self::new(join, over(window)),
            Self::new(absorb, over(window)),
            Self::new(supersede, earlier),
        ]);
        records
    }

    /// Forgets a job's ended runs but for the latest, those older than `age_ms`, and their logs. A
    /// statement has a day in which to read those that it waits for.
    pub fn of_job_trim(job: ObjectId, kept: i64, now_ms: i64, age_ms: i64) -> [Self; 2] {
        let runs = "DELETE FROM job_runs WHERE job_id = $1 AND ended_ms IS NOT NULL \
            AND (batch IS NULL OR ended_ms < $4) AND (ended_ms < $3 OR id <= \
            (SELECT id FROM job_runs WHERE job_id = $1 AND ended_ms IS NOT NULL ORDER BY id DESC LIMIT 1 OFFSET $2))";
        let logs = "DELETE FROM job_logs WHERE job_id = $1 AND NOT EXISTS (SELECT 1 FROM job_runs WHERE id = run_id)";
        [
            Self::new(
                runs,
                vec![id(job), kept.into(), (now_ms - age_ms).into(), (now_ms - 86_400_000).into()],
            ),
            Self::new(logs, vec![id(job)]),
        ]
    }
}
