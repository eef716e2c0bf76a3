-- +goose Up
-- A session that is paused has a run state other than running. One that is stopped has no sandbox, and is in no
-- broker's memory, so due_at says when it is next to be looked at.
ALTER TABLE sessions ADD COLUMN run_state TEXT COLLATE "C" NOT NULL DEFAULT 'running';
ALTER TABLE sessions ADD COLUMN woken_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN due_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN paused_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN pause_reason TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN pause_problem TEXT COLLATE "C" NOT NULL DEFAULT 'null';
CREATE INDEX sessions_held ON sessions (id) WHERE ended_at = 0 AND run_state <> 'stopped';
CREATE INDEX sessions_due ON sessions (due_at) WHERE due_at > 0;

ALTER TABLE turns ADD COLUMN waking TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE turns ADD COLUMN earlier_session_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE execs ADD COLUMN waking TEXT COLLATE "C" NOT NULL DEFAULT '';

-- A disk is that of one side of a session, or else a template.
CREATE TABLE disks (
    id         TEXT COLLATE "C" PRIMARY KEY,
    org        TEXT COLLATE "C" NOT NULL,
    scope      TEXT COLLATE "C" NOT NULL,
    session_id TEXT COLLATE "C" NOT NULL,
    side       TEXT COLLATE "C" NOT NULL,
    template   TEXT COLLATE "C" NOT NULL,
    origin     TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    delete_at  BIGINT NOT NULL,
    version    BIGINT NOT NULL,
    site       TEXT COLLATE "C" NOT NULL,
    volume     TEXT COLLATE "C" NOT NULL,
    size_limit BIGINT NOT NULL,
    archive    TEXT COLLATE "C" NOT NULL,
    in_bucket  BOOLEAN NOT NULL,
    saved_at   BIGINT NOT NULL,
    settled    BOOLEAN NOT NULL,
    bytes      BIGINT NOT NULL
);
CREATE UNIQUE INDEX disks_owner ON disks (session_id, side, scope, template);
CREATE INDEX disks_org ON disks (org, template);
CREATE INDEX disks_kept ON disks (delete_at) WHERE delete_at > 0;
CREATE INDEX disks_volume ON disks (volume);
CREATE INDEX disks_archive ON disks (archive);
CREATE INDEX sessions_conversation ON sessions (scope, conversation);
