-- Lake format 5. SQLite and PostgreSQL both run this file.

-- Jobs ----------------------------------------------------------------------------------------------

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
