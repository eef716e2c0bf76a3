package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
)

// Snapshot copies the database at path, as it is at one moment, to a new file. A broker may be using it,
// even one of another release, as this neither waits for its writes nor migrates it.
func Snapshot(ctx context.Context, path, to string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	dsn := url.URL{
		Scheme:   "file",
		Opaque:   (&url.URL{Path: path}).EscapedPath(),
		RawQuery: "mode=rw&_pragma=busy_timeout(15000)",
	}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO $1`, to)
	return errors.Join(err, db.Close())
}

// ForgetCredentials ends what works only once or for a short time: sign-ins, links, and invitations of devices.
// It also has each device end all its processes.
func (tx Tx) ForgetCredentials(ctx context.Context) error {
	// The device may have seen any number of later epochs, and acts on one that differs.
	return errors.Join(tx.exec(ctx, `DELETE FROM sign_ins`), tx.exec(ctx, `DELETE FROM links`),
		tx.exec(ctx, `UPDATE devices SET invitation = '', invited_until = 0, epoch = $1`, Now().Unix()))
}
