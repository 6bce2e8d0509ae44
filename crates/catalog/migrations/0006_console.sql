-- Lake format 6. SQLite and PostgreSQL both run this file.

-- Saved queries, reports and the like: text that the lake keeps for a user, and does not interpret.
CREATE TABLE documents (
    owner        TEXT NOT NULL,
    kind         TEXT NOT NULL,
    folded_name  TEXT NOT NULL,
    name         TEXT NOT NULL,
    shared       BIGINT NOT NULL,
    version      BIGINT NOT NULL,
    updated_ms   BIGINT NOT NULL,
    bytes        BIGINT NOT NULL,
    body         TEXT NOT NULL,
    PRIMARY KEY (owner, kind, folded_name)
);

-- Browsers that are signed in.
CREATE TABLE logins (
    -- Of the secret in the cookie.
    hash        TEXT PRIMARY KEY,
    user_name   TEXT NOT NULL,
    -- The id of the password or token that was shown, or NULL if another system vouches for the user.
    credential  TEXT,
    -- A JSON array of the groups that the other system names.
    groups_json TEXT NOT NULL,
    sign_in     BIGINT NOT NULL,
    expires_ms  BIGINT NOT NULL
);
