-- +goose Up
-- A receipt says what came of a form in the console, so that sending it again changes nothing. outcome is sealed, and is
-- empty while the form is being carried out.
CREATE TABLE receipts (
    id         TEXT COLLATE "C" PRIMARY KEY,
    sender     TEXT COLLATE "C" NOT NULL,
    outcome    BYTEA NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX receipts_sender ON receipts (sender, created_at);

-- Each listing and search has an index that starts with the org, so that it reads nothing of any other.
CREATE INDEX audit_org ON audit (org, position);
CREATE INDEX audit_session ON audit (org, session_id, position) WHERE session_id <> '';
CREATE INDEX audit_refusals ON audit (org, verdict, position) WHERE verdict IN ('deny', 'ask');
CREATE INDEX sessions_org ON sessions (split_part(scope, '/', 1), id);
CREATE INDEX sessions_org_live ON sessions (split_part(scope, '/', 1), id) WHERE ended_at = 0;
CREATE INDEX approvals_org ON approvals (split_part(scope, '/', 1), id);
CREATE INDEX tokens_org ON tokens (org, id);
DROP INDEX execs_session;
CREATE INDEX execs_session ON execs (session_id, id);
