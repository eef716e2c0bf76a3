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
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/internal/tree"
)

// anchors holds the last checkpoint of each of this writer's chains, by org. Without them, whoever
// could write the database could rewrite a chain, drop its checkpoints, and have it signed anew.
type anchors map[string]client.AuditCheckpoint

func (l *Log) readAnchors() (anchors, error) {
	found := anchors{}
	text, err := os.ReadFile(l.anchorFile)
	if err == nil {
		err = json.Unmarshal(text, &found)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s: %w", l.anchorFile, err)
	}
	// Those of an earlier key are no measure of this one's chains.
	maps.DeleteFunc(found, func(_ string, c client.AuditCheckpoint) bool { return c.Writer != l.writer })
	return found, nil
}

// holds reports whether the database still has the record that an anchor signed.
func holds(ctx context.Context, q store.Queries, anchor client.AuditCheckpoint) (bool, error) {
	records, err := q.AuditChain(ctx, store.AuditHead{Org: anchor.Org, Writer: anchor.Writer, Seq: anchor.Seq}, anchor.Seq-1, 1)
	return anchor.Seq == 0 || (len(records) == 1 && records[0].Hash == anchor.Hash), err
}

// Checkpoint signs the head of each chain that has grown.
func (l *Log) Checkpoint(ctx context.Context) error {
	heads, err := l.records.UnsignedAuditHeads(ctx, l.writer)
	if err != nil || len(heads) == 0 {
		return err
	}
	return l.sign(ctx, heads)
}

// sign signs those of heads whose chains go on from their anchors. The transaction also keeps other
// processes from the anchors' file.
func (l *Log) sign(ctx context.Context, heads []store.AuditHead) error {
	return l.records.Write(ctx, func(tx store.Tx) error {
		known, err := l.readAnchors()
		if err != nil {
			return err
		}
		for _, head := range heads {
			if intact, err := holds(ctx, tx.Queries, known[head.Org]); err != nil {
				return err
			} else if !intact {
				l.logger.ErrorContext(ctx, "an audit chain was rewritten, and is no longer signed", "org", head.Org)
				continue
			}
			c := client.AuditCheckpoint{Org: head.Org, Writer: head.Writer, Seq: head.Seq, Hash: head.Hash}
			c.Signature = hex.EncodeToString(ed25519.Sign(l.key, signed(c)))
			if err := tx.InsertAuditCheckpoint(ctx, c); err != nil {
				return err
			}
			if c.Seq > known[c.Org].Seq {
				known[c.Org] = c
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
		intact, err := holds(ctx, l.records.Queries, known[name])
		if err != nil {
			return err
		}
		if !intact && (org == "" || org == name) {
			v.fault("org %q: the chain up to record %d is not the one that this broker signed", name, known[name].Seq)
		}
	}
	return err
}
