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
