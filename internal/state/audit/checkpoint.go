package audit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/state/store"
)

// anchors holds the last checkpoint of each chain that this broker signs. Without them, whoever
// could write the database could rewrite a chain, drop its checkpoints, and have it signed anew.
type anchors map[string]client.AuditCheckpoint

func chainName(org, writer string) string { return org + " " + writer }

func (l *Log) readAnchors() (anchors, error) {
	found := anchors{}
	known := anchors{}
	text, err := os.ReadFile(l.anchorFile)
	if err == nil {
		err = json.Unmarshal(text, &found)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s: %w", l.anchorFile, err)
	}
	for _, c := range found {
		if l.keys[c.Writer] != nil { // those of an earlier key are no measure of this one's chains
			known[chainName(c.Org, c.Writer)] = c
		}
	}
	return known, nil
}

// holds reports whether the database still has the record that an anchor signed.
func holds(ctx context.Context, q store.Queries, anchor client.AuditCheckpoint) (bool, error) {
	records, err := q.AuditChain(ctx, store.AuditHead{Org: anchor.Org, Writer: anchor.Writer, Seq: anchor.Seq},
		anchor.Seq-1, 1)
	return anchor.Seq == 0 || (len(records.Rows) == 1 && records.Last().Hash == anchor.Hash), err
}

// Checkpoint signs the head of each chain that has grown.
func (l *Log) Checkpoint(ctx context.Context) error {
	heads, err := l.records.AuditHeads(ctx)
	known, unread := l.readAnchors()
	heads = slices.DeleteFunc(heads, func(h store.AuditHead) bool {
		return l.keys[h.Writer] == nil || known[chainName(h.Org, h.Writer)].Hash == h.Hash
	})
	if err := errors.Join(err, unread); err != nil || len(heads) == 0 {
		return err
	}
	return l.sign(ctx, heads)
}

// sign signs those of heads whose chains go on from their anchors. The transaction also keeps other
// processes from the anchors' file.
func (l *Log) sign(ctx context.Context, heads []store.AuditHead) error {
	// A record shows before it is on disk. Lost in a power cut, it would leave its anchor to cry forgery.
	if err := l.records.Write(ctx, func(store.Tx) error { return nil }); err != nil {
		return err
	}
	return l.records.Write(ctx, func(tx store.Tx) error {
		known, err := l.readAnchors()
		if err != nil {
			return err
		}
		for _, head := range heads {
			name := chainName(head.Org, head.Writer)
			if intact, err := holds(ctx, tx.Queries, known[name]); err != nil {
				return err
			} else if !intact {
				l.logger.ErrorContext(ctx, "an audit chain was rewritten, and is no longer signed", "org", head.Org)
				continue
			}
			c := client.AuditCheckpoint{Org: head.Org, Writer: head.Writer, Seq: head.Seq, Hash: head.Hash}
			c.Signature = hex.EncodeToString(ed25519.Sign(l.keys[c.Writer], signed(c)))
			if err := tx.InsertAuditCheckpoint(ctx, c); err != nil {
				return err
			}
			if c.Seq > known[name].Seq {
				known[name] = c
			}
		}
		text, err := json.Marshal(known)
		if err != nil {
			return err
		}
		return tree.WriteFile(l.anchorFile, 0o600, bytes.NewReader(text))
	})
}

// checkAnchors adds a fault for each chain of an org, or of all, that has lost its anchor's record.
func (l *Log) checkAnchors(ctx context.Context, org string, v *Verifier) error {
	known, err := l.readAnchors()
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if org != "" && org != known[name].Org {
			continue
		}
		intact, err := holds(ctx, l.records.Queries, known[name])
		if err != nil {
			return err
		}
		if !intact {
			v.fault("org %q: the chain up to record %d is not the one that this broker signed", known[name].Org,
				known[name].Seq)
		}
	}
	return err
}

// Behind reports whether the database lacks a record that this broker has signed, as an older copy of it does.
func (l *Log) Behind(ctx context.Context) (bool, error) {
	known, err := l.readAnchors()
	for _, anchor := range known {
		if intact, err := holds(ctx, l.records.Queries, anchor); err != nil || !intact {
			return err == nil, err
		}
	}
	return false, err
}
