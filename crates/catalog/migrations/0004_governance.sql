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

-- Lineage and discovery -----------------------------------------------------------------------------

-- Quality -------------------------------------------------------------------------------------------

-- Mirrors -------------------------------------------------------------------------------------------
