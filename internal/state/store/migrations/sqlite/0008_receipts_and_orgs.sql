-- +goose Up
-- A receipt says what came of a form in the console, so that sending it again changes nothing. outcome is sealed, and is
-- empty while the form is being carried out.
CREATE TABLE receipts (
    id         TEXT PRIMARY KEY,
    sender     TEXT NOT NULL,
    outcome    BLOB NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX receipts_sender ON receipts (sender, created_at);

-- Each listing and search has an index that starts with the org, so that it reads nothing of any other.
CREATE INDEX audit_org ON audit (org);
CREATE INDEX audit_session ON audit (org, session_id) WHERE session_id <> '';
CREATE INDEX audit_refusals ON audit (org, verdict) WHERE verdict IN ('deny', 'ask');
CREATE INDEX sessions_org ON sessions (substr(scope, 1, instr(scope || '/', '/') - 1), id);
CREATE INDEX sessions_org_live ON sessions (substr(scope, 1, instr(scope || '/', '/') - 1), id) WHERE ended_at = 0;
CREATE INDEX approvals_org ON approvals (substr(scope, 1, instr(scope || '/', '/') - 1), id);
CREATE INDEX tokens_org ON tokens (org, id);
DROP INDEX execs_session;
CREATE INDEX execs_session ON execs (session_id, id);
