package githttp

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/remit-exec/remit/policies"
)

// A push says nothing of whether it was forced. But git sends the new commits first, each with its parents, and the gate
// works out their ids itself. So a line of parents from the new id to the old one is a proof. Commits that the server has
// already are not sent, and a line that needs them is not proven.

// maxProof bounds the start of a pack that is held for that, maxInflated what it may unpack to, and maxCommit one commit.
const maxProof, maxInflated, maxCommit = 4 << 20, 16 << 20, 1 << 20

// proveFastForwards marks the updates that the pack proves. What it cannot read proves nothing.
func (g *Request) proveFastForwards(rest io.Reader) {
	isUpdate := func(ref policies.GitRef) bool { return ref.Action == "update" }
	if !slices.ContainsFunc(g.Refs, isUpdate) {
		return
	}
	for hasOptions := slices.Contains(g.capabilities, "push-options"); hasOptions; {
		_, end, err := readPacket(rest)
		hasOptions = !end && err == nil
	}
	parents := readParents(rest, len(g.Refs[0].New) == 2*sha256.Size)
	for i, ref := range g.Refs {
		g.Refs[i].FastForward = isUpdate(ref) && descends(parents, ref.New, ref.Old)
	}
}

// readParents returns the parents of each commit at the start of a pack, by the commit's id.
func readParents(pack io.Reader, isSHA256 bool) map[string][]string {
	parents := map[string][]string{}
	byOffset, byID := map[int64][]byte{}, map[string][]byte{}
	objects := packfile.NewScanner(pack)
	_, count, err := objects.Header()
	for inflated := int64(0); err == nil && count > 0 && inflated < maxInflated; count-- {
		var header *packfile.ObjectHeader
		var content bytes.Buffer
		header, err = objects.NextObjectHeader()
		if err != nil || header.Length > maxCommit || (header.Type != plumbing.CommitObject && !header.Type.IsDelta()) {
			break
		}
		if _, _, err = objects.NextObject(&content); err != nil { // which reads no more than the header's length
			break
		}
		commit := content.Bytes()
		switch header.Type { //nolint:exhaustive // The loop has ended at any other.
		case plumbing.OFSDeltaObject:
			commit = patched(byOffset[header.OffsetReference], commit)
		case plumbing.REFDeltaObject:
			commit = patched(byID[header.Reference.String()], commit)
		}
		inflated += header.Length + int64(len(commit))
		if commit != nil {
			id := idOf(commit, isSHA256)
			byOffset[header.Offset], byID[id], parents[id] = commit, commit, parentsOf(commit)
		}
	}
	return parents
}

// patched returns the commit that a delta makes of another, or nil.
func patched(base, delta []byte) []byte {
	_, skip := binary.Uvarint(delta) // the base's size
	if size, _ := binary.Uvarint(delta[max(skip, 0):]); base == nil || skip <= 0 || size == 0 || size > maxCommit {
		return nil
	}
	commit, err := packfile.PatchDelta(base, delta)
	if err != nil {
		return nil
	}
	return commit
}

func idOf(commit []byte, isSHA256 bool) string {
	object := append(fmt.Appendf(nil, "commit %d\x00", len(commit)), commit...)
	if isSHA256 {
		return fmt.Sprintf("%x", sha256.Sum256(object))
	}
	return fmt.Sprintf("%x", sha1.Sum(object))
}

// parentsOf reads them as git does: only right after the tree.
func parentsOf(commit []byte) (parents []string) {
	_, rest, _ := strings.Cut(string(commit), "\n")
	for line := range strings.SplitSeq(rest, "\n") {
		id, isParent := strings.CutPrefix(line, "parent ")
		if !isParent {
			break
		}
		parents = append(parents, id)
	}
	return parents
}

func descends(parents map[string][]string, from, ancestor string) bool {
	seen := map[string]bool{}
	for next := []string{from}; len(next) > 0; next = next[1:] {
		if next[0] == ancestor {
			return true
		}
		if !seen[next[0]] {
			seen[next[0]] = true
			next = append(next, parents[next[0]]...)
		}
	}
	return false
}
