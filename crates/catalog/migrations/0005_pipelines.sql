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

-- Lifecycle -----------------------------------------------------------------------------------------

-- Workers -------------------------------------------------------------------------------------------

-- Scaling -------------------------------------------------------------------------------------------
