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
