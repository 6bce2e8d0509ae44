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
    -- A JSON list of what it used, each with its name, its namespace and the bytes read from it.
    objects       TEXT NOT NULL,
    outcome       TEXT NOT NULL,
    error         TEXT,
    elapsed_ms    BIGINT NOT NULL,
    row_count     BIGINT,
    bytes_read    BIGINT NOT NULL,
    rows_written  BIGINT NOT NULL,
    PRIMARY KEY (time_ms, id)
);

-- Lineage and discovery -----------------------------------------------------------------------------

-- Quality -------------------------------------------------------------------------------------------

-- Mirrors -------------------------------------------------------------------------------------------
