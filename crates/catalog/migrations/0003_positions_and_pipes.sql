-- Lake format 3. SQLite and PostgreSQL both run this file.

-- How far a pipe or a table's loads have read. A value holds between two commits, as in object_versions.
CREATE TABLE positions (
    owner_id      TEXT NOT NULL,
    name          TEXT NOT NULL,
    until_commit  BIGINT NOT NULL,
    since_commit  BIGINT NOT NULL,
    value         TEXT NOT NULL,
    -- After this time it may be forgotten, and it keeps no past values.
    expires_ms    BIGINT,
    PRIMARY KEY (owner_id, until_commit, name)
);
CREATE INDEX positions_by_expiry ON positions (expires_ms) WHERE expires_ms IS NOT NULL;

-- One row for each object that has positions, or has had.
CREATE TABLE position_owners (
    owner_id      TEXT PRIMARY KEY,
    -- Its positions at earlier commits than this have been forgotten.
    known_from    BIGINT NOT NULL,
    -- About how many past values it has.
    past_values   BIGINT NOT NULL
);

-- What each pipe has done, and what its runner last said.
CREATE TABLE pipe_status (
    pipe_id           TEXT PRIMARY KEY,
    -- These change with each of its commits.
    landed_rows       BIGINT NOT NULL DEFAULT 0,
    rejected_rows     BIGINT NOT NULL DEFAULT 0,
    commits           BIGINT NOT NULL DEFAULT 0,
    last_commit_ms    BIGINT,
    recent_rejects    BIGINT NOT NULL DEFAULT 0,
    recent_since_ms   BIGINT NOT NULL DEFAULT 0,
    -- These are a best effort.
    reported_ms       BIGINT,
    lag               BIGINT,
    rows_per_minute   BIGINT,
    is_retrying       BIGINT NOT NULL DEFAULT 0,
    error             TEXT,
    error_ms          BIGINT
);
