-- +goose Up
-- A link is a URL to a port or a file of a session. Its secret is derived from its id, and only a digest is stored.
CREATE TABLE links (
    id         TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    org        TEXT NOT NULL,
    scope      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    port       BIGINT NOT NULL,
    path       TEXT NOT NULL,
    sign_in    BOOLEAN NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX links_org ON links (org, id);
CREATE INDEX links_session ON links (session_id);
CREATE INDEX links_expiry ON links (expires_at);
