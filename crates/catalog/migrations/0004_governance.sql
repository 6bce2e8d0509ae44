-- Lake format 4. SQLite and PostgreSQL both run this file.

-- Audit ---------------------------------------------------------------------------------------------

-- What was asked of the lake, and how it ended. Rows are added in batches, outside commits.
CREATE TABLE audit_events (
    time_ms       BIGINT NOT NULL,
    id            TEXT NOT NULL,
    kind          TEXT NOT NULL,
    principal     TEXT NOT NULL,
    door          TEXT,
    address       TEXT,
    operation     TEXT NOT NULL,
    statement     TEXT,
    -- A JSON list of what it used, each with its name and whether it was read or changed.
    objects       TEXT NOT NULL,
    outcome       TEXT NOT NULL,
    error         TEXT,
    elapsed_ms    BIGINT NOT NULL,
    row_count     BIGINT,
    bytes_read    BIGINT NOT NULL,
    rows_written  BIGINT NOT NULL,
    PRIMARY KEY (time_ms, id)
);

-- One row. It is apart from `lake`, whose row is the lock that commits take.
CREATE TABLE audit_settings (
    id               BIGINT PRIMARY KEY CHECK (id = 1),
    retention_days   BIGINT NOT NULL,
    max_events       BIGINT NOT NULL,
    -- A statement that began by this time, and is recorded later, is recorded without its values.
    last_erasure_ms  BIGINT NOT NULL
);
INSERT INTO audit_settings VALUES (1, 90, 5000000, 0);

-- The events' totals for each day in UTC, which outlast them.
CREATE TABLE daily_usage (
    day           BIGINT NOT NULL,
    principal     TEXT NOT NULL,
    -- Empty for work that used no namespace.
    namespace     TEXT NOT NULL,
    statements    BIGINT NOT NULL,
    failures      BIGINT NOT NULL,
    elapsed_ms    BIGINT NOT NULL,
    bytes_read    BIGINT NOT NULL,
    rows_written  BIGINT NOT NULL,
    PRIMARY KEY (day, principal, namespace)
);
CREATE TABLE daily_uses (
    day            BIGINT NOT NULL,
    object_id      TEXT NOT NULL,
    principal      TEXT NOT NULL,
    reads          BIGINT NOT NULL,
    writes         BIGINT NOT NULL,
    last_read_ms   BIGINT NOT NULL,
    last_write_ms  BIGINT NOT NULL,
    PRIMARY KEY (day, object_id, principal)
);

-- Requests for access. A row changes in the commit that grants what it asks for.
CREATE TABLE access_requests (
    id              BIGINT PRIMARY KEY,
    requester_id    TEXT NOT NULL,
    requester_name  TEXT NOT NULL,
    object_id       TEXT NOT NULL,
    object_name     TEXT NOT NULL,
    -- A JSON list of privileges, each with the name and id of its column, or null.
    privileges      TEXT NOT NULL,
    life_ms         BIGINT NOT NULL,
    reason          TEXT,
    requested_ms    BIGINT NOT NULL,
    state           TEXT NOT NULL,
    answered_by     TEXT,
    answered_ms     BIGINT,
    answer          TEXT,
    until_ms        BIGINT
);

-- Lineage and discovery -----------------------------------------------------------------------------

-- That a target has been made from a source. Each is an object's id, or a name outside the lake.
CREATE TABLE lineage_links (
    target              TEXT NOT NULL,
    source              TEXT NOT NULL,
    via                 TEXT NOT NULL,
    -- The user whose link it is if the target is outside the lake, and else empty.
    scope               TEXT NOT NULL,
    -- A digest of the edges, which are a JSON list of pairs of columns. A table's columns go by field id.
    shape               TEXT NOT NULL,
    edges               TEXT NOT NULL,
    since_commit        BIGINT,
    writes              BIGINT NOT NULL,
    -- The rest is of the last write.
    source_snapshot_id  BIGINT,
    commit_number       BIGINT,
    time_ms             BIGINT NOT NULL,
    principal           TEXT NOT NULL,
    operation           TEXT NOT NULL,
    job                 TEXT,
    snapshot_id         BIGINT,
    PRIMARY KEY (target, source, via, scope, shape)
);
CREATE INDEX lineage_links_by_source ON lineage_links (source);
CREATE INDEX lineage_links_by_scope ON lineage_links (scope, time_ms) WHERE scope <> '';

-- The recent writes of each dataset, with the snapshots that they read and wrote.
CREATE TABLE lineage_writes (
    target         TEXT NOT NULL,
    id             TEXT NOT NULL,
    branch         TEXT,
    sources        TEXT NOT NULL,
    is_sent        BIGINT NOT NULL,
    commit_number  BIGINT,
    time_ms        BIGINT NOT NULL,
    principal      TEXT NOT NULL,
    operation      TEXT NOT NULL,
    job            TEXT,
    snapshot_id    BIGINT,
    PRIMARY KEY (id, target)
);
CREATE INDEX lineage_writes_by_target ON lineage_writes (target, time_ms);
CREATE INDEX lineage_writes_by_state ON lineage_writes (is_sent, time_ms);

-- What the OpenLineage events of a run that has not ended have said of its datasets, as JSON.
CREATE TABLE lineage_open_runs (
    scope    TEXT NOT NULL,
    id       TEXT NOT NULL,
    time_ms  BIGINT NOT NULL,
    said     TEXT NOT NULL,
    PRIMARY KEY (scope, id)
);

-- Quality -------------------------------------------------------------------------------------------

-- Each time that a check was evaluated. It holds counts, and never a value of a row.
CREATE TABLE check_results (
    table_id       TEXT NOT NULL,
    check_name     TEXT NOT NULL,
    is_failure     BIGINT NOT NULL,
    time_ms        BIGINT NOT NULL,
    run_id         TEXT NOT NULL,
    dimension      TEXT NOT NULL,
    outcome        TEXT NOT NULL,
    rows_checked   BIGINT,
    rows_failed    BIGINT,
    detail         TEXT,
    operation      TEXT NOT NULL,
    principal      TEXT NOT NULL,
    -- NULL if the commit was refused, or there was none.
    commit_number  BIGINT,
    snapshot_id    BIGINT
);
CREATE INDEX check_results_by_check ON check_results (table_id, check_name, is_failure, time_ms);
CREATE INDEX check_results_by_time ON check_results (time_ms);

-- The results' totals for each quarter of an hour, at one of which every zone's day starts.
CREATE TABLE check_totals (
    table_id       TEXT NOT NULL,
    check_name     TEXT NOT NULL,
    dimension      TEXT NOT NULL,
    since_ms       BIGINT NOT NULL,
    runs           BIGINT NOT NULL,
    failures       BIGINT NOT NULL,
    -- Rows, or runs for a check that judges no single row.
    judged         BIGINT NOT NULL,
    judged_bad     BIGINT NOT NULL,
    rows_landed    BIGINT NOT NULL,
    PRIMARY KEY (table_id, check_name, dimension, since_ms)
);
CREATE INDEX check_totals_by_time ON check_totals (since_ms);

-- Mirrors -------------------------------------------------------------------------------------------
