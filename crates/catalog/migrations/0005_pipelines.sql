-- Lake format 5. SQLite and PostgreSQL both run this file.

-- Jobs ----------------------------------------------------------------------------------------------

-- A lake may have thousands of jobs. With these, no reader of changes, or of another family, passes over them.
CREATE INDEX object_versions_by_start ON object_versions (until_commit, since_commit);
CREATE INDEX object_versions_by_family ON object_versions (family, until_commit, since_commit);

-- One row. A run's number is never given out again.
CREATE TABLE job_counter (
    id        BIGINT PRIMARY KEY CHECK (id = 1),
    last_run  BIGINT NOT NULL
);
INSERT INTO job_counter VALUES (1, 0);

-- How far each job has come.
CREATE TABLE job_states (
    job_id        TEXT PRIMARY KEY,
    -- Empty for none.
    group_id      TEXT NOT NULL,
    priority      BIGINT NOT NULL,
    -- Firings count from this time on.
    since_ms      BIGINT NOT NULL,
    -- The end of the last window that its schedule has given a run.
    scheduled_ms  BIGINT,
    -- When a scheduler is to look at it next.
    next_ms       BIGINT,
    -- Where the next window starts, of a job without a schedule.
    reached_ms    BIGINT NOT NULL
);
CREATE INDEX job_states_by_time ON job_states (next_ms);

-- The parents, the group and the watched tables of each job, with the last snapshot that it has heard of.
CREATE TABLE job_links (
    job_id       TEXT NOT NULL,
    target_id    TEXT NOT NULL,
    snapshot_id  BIGINT,
    PRIMARY KEY (job_id, target_id)
);
CREATE INDEX job_links_by_target ON job_links (target_id);

-- The time that each job has computed, as spans that do not touch. They outlast the runs' records.
CREATE TABLE job_spans (
    job_id    TEXT NOT NULL,
    start_ms  BIGINT NOT NULL,
    end_ms    BIGINT NOT NULL,
    PRIMARY KEY (job_id, end_ms, start_ms)
);

-- The queue and the history. A run changes only under the lock that commits take, but for `expires_ms`.
CREATE TABLE job_runs (
    id             BIGINT PRIMARY KEY,
    job_id         TEXT NOT NULL,
    group_id       TEXT NOT NULL,
    priority       BIGINT NOT NULL,
    -- 0 if each attempt takes the time since the job's last success as its window.
    is_fixed       BIGINT NOT NULL,
    start_ms       BIGINT,
    end_ms         BIGINT,
    cause          TEXT NOT NULL,
    -- The ids of the jobs whose runs have led to this one, with commas between them.
    chain          TEXT NOT NULL,
    state          TEXT NOT NULL,
    requested_ms   BIGINT NOT NULL,
    due_ms         BIGINT NOT NULL,
    -- Not before this time.
    ready_ms       BIGINT NOT NULL,
    -- Whether dependants must heed it: it has not ended, or has ended badly and not been made good.
    is_pending     BIGINT NOT NULL DEFAULT 1,
    is_asked       BIGINT NOT NULL DEFAULT 0,
    asked_by       TEXT,
    is_alone       BIGINT NOT NULL DEFAULT 0,
    is_forced      BIGINT NOT NULL DEFAULT 0,
    -- The statement that waits for it, and runs it if no server does.
    batch          TEXT,
    reason         TEXT,
    waits_for      TEXT,
    waits_at_ms    BIGINT,
    -- The fence: only the latest attempt can commit.
    attempt        BIGINT NOT NULL DEFAULT 0,
    failures       BIGINT NOT NULL DEFAULT 0,
    interruptions  BIGINT NOT NULL DEFAULT 0,
    server         TEXT,
    job_limit      BIGINT,
    group_limit    BIGINT,
    started_ms     BIGINT,
    expires_ms     BIGINT,
    ended_ms       BIGINT,
    error          TEXT,
    row_count      BIGINT,
    commit_number  BIGINT
);
-- The last columns of these two spare the rows of a long backfill from being read at each of its steps.
CREATE INDEX job_runs_in_line ON job_runs (state, priority DESC, is_asked, due_ms, start_ms, id, job_id, group_id);
CREATE INDEX job_runs_pending ON job_runs (job_id, is_pending, end_ms, start_ms, state);
CREATE INDEX job_runs_by_job ON job_runs (job_id, id);
CREATE INDEX job_runs_by_wait ON job_runs (waits_for, waits_at_ms);
CREATE INDEX job_runs_by_time ON job_runs (requested_ms, id);

CREATE TABLE job_logs (
    run_id   BIGINT NOT NULL,
    attempt  BIGINT NOT NULL,
    line     BIGINT NOT NULL,
    job_id   TEXT NOT NULL,
    time_ms  BIGINT NOT NULL,
    level    TEXT NOT NULL,
    message  TEXT NOT NULL,
    PRIMARY KEY (run_id, attempt, line)
);
CREATE INDEX job_logs_by_job ON job_logs (job_id, run_id);
CREATE INDEX job_logs_by_time ON job_logs (time_ms, run_id, attempt, line);

-- What runs read and wrote --------------------------------------------------------------------------

-- For the last successful run of each window, a row for each table that it read or wrote.
CREATE TABLE run_reads (
    job TEXT NOT NULL,
    window_start_ms BIGINT NOT NULL,
    role TEXT NOT NULL,
    source TEXT NOT NULL,
    branch TEXT NOT NULL,
    window_end_ms BIGINT NOT NULL,
    commit_number BIGINT,
    time_ms BIGINT NOT NULL,
    read_snapshot_id BIGINT,
    snapshot_id BIGINT,
    detail TEXT NOT NULL,
    cause TEXT,
    PRIMARY KEY (job, window_start_ms, role, source, branch)
);
CREATE INDEX run_reads_by_source ON run_reads (source, job);

-- The definitions that each user has applied from files.
CREATE TABLE applied_definitions (
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    name TEXT NOT NULL,
    project TEXT NOT NULL,
    place TEXT NOT NULL,
    detail TEXT NOT NULL,
    time_ms BIGINT NOT NULL,
    PRIMARY KEY (owner, kind, folded_name)
);

-- Materialized views --------------------------------------------------------------------------------

-- The last refreshes of each view. One that failed has an error, and no method or commit.
CREATE TABLE view_refreshes (
    view_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    principal TEXT NOT NULL,
    started_ms BIGINT NOT NULL,
    ended_ms BIGINT NOT NULL,
    method TEXT,
    reason TEXT,
    changed_rows BIGINT,
    written_rows BIGINT,
    error TEXT,
    commit_number BIGINT
);
CREATE INDEX view_refreshes_by_view ON view_refreshes (view_id, number);
CREATE INDEX view_refreshes_by_time ON view_refreshes (ended_ms);

-- Functions and endpoints ---------------------------------------------------------------------------

-- Alerts --------------------------------------------------------------------------------------------

-- How each alert's last evaluation went. The next lands only if `turn` is still the one that it read.
CREATE TABLE alert_status (
    alert_id      TEXT PRIMARY KEY,
    turn          BIGINT NOT NULL,
    evaluated_ms  BIGINT NOT NULL,
    -- The owner by whose rights its incidents were found, and a digest of that owner and the condition.
    reader        TEXT NOT NULL,
    basis         TEXT NOT NULL,
    error         TEXT,
    deliveries    BIGINT NOT NULL
);

-- What each alert has found wrong, and has not yet seen the end of.
CREATE TABLE alert_incidents (
    alert_id  TEXT NOT NULL,
    incident  TEXT NOT NULL,
    summary   TEXT NOT NULL,
    since_ms  BIGINT NOT NULL,
    told_ms   BIGINT,
    well_ms   BIGINT,
    PRIMARY KEY (alert_id, incident)
);

-- The outbox, and its history.
CREATE TABLE alert_deliveries (
    id          TEXT PRIMARY KEY,
    alert_id    TEXT NOT NULL,
    number      BIGINT NOT NULL,
    channel_id  TEXT NOT NULL,
    reader      TEXT NOT NULL,
    event       TEXT NOT NULL,
    subject     TEXT NOT NULL,
    message     TEXT NOT NULL,
    -- A JSON array, until the delivery ends.
    details     TEXT,
    created_ms  BIGINT NOT NULL,
    state       TEXT NOT NULL,
    -- The fence: an attempt is claimed by raising it.
    attempts    BIGINT NOT NULL,
    -- The time of the next attempt, or of the end.
    due_ms      BIGINT NOT NULL,
    claimed_ms  BIGINT NOT NULL,
    error       TEXT
);
CREATE INDEX alert_deliveries_by_alert ON alert_deliveries (alert_id, number);
CREATE INDEX alert_deliveries_by_state ON alert_deliveries (state, alert_id, channel_id, number);

-- The data cache ------------------------------------------------------------------------------------

-- When an erasure, or CLEAR CACHE, last asked every process to empty its cache. It has one row at most.
CREATE TABLE cache_clearings (
    time_ms BIGINT NOT NULL
);

-- Workers -------------------------------------------------------------------------------------------

-- Scaling -------------------------------------------------------------------------------------------

CREATE TABLE scaling_events (
    id TEXT PRIMARY KEY,
    time_ms BIGINT NOT NULL,
    pool TEXT NOT NULL,
    from_workers BIGINT,
    to_workers BIGINT,
    rule_name TEXT,
    reason TEXT NOT NULL,
    error TEXT
);
CREATE INDEX scaling_events_by_time ON scaling_events (time_ms);
