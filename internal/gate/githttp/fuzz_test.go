package githttp_test

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/remit-exec/remit/internal/gate/githttp"
)

// The server gets the very bytes that were read, and each ref that policy sees is in them.
func FuzzPush(f *testing.F) {
	line := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/main\x00report-status side-band-64k\n"
	f.Add(fmt.Appendf(nil, "%04x%s0000PACK", len(line)+4, line))
	f.Add([]byte("000dshallow x0000"))
	f.Fuzz(func(t *testing.T, body []byte) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/repo.git/git-receive-pack",
			bytes.NewReader(body))
		r.Header.Set("Content-Type", "application/x-git-receive-pack-request")
		push := githttp.Recognise(r, r.URL.Path)
		if push.ReadBody(r) != nil {
			return
		}
		if passed, _ := io.ReadAll(r.Body); !bytes.Equal(passed, body) {
			t.Errorf("the server gets %q", passed)
		}
		for _, ref := range push.Refs {
			if !bytes.Contains(body, []byte(ref.Old+" "+ref.New+" "+ref.Name)) {
				t.Errorf("policy sees %+v", ref)
			}
		}
		push.Refuse(httptest.NewRecorder(), r, http.StatusForbidden, "no")
	})
}

// packedObject returns one entry of a pack. base is the id that a delta refers to, and is empty for a commit.
func packedObject(kind plumbing.ObjectType, base, content []byte) []byte {
	const hasMore = 0x80
	entry := []byte{byte(kind)<<4 | byte(len(content)&0x0f)}
	for size := len(content) >> 4; size > 0; size >>= 7 {
		entry[len(entry)-1] |= hasMore
		entry = append(entry, byte(size&0x7f))
	}
	whole := bytes.NewBuffer(append(entry, base...))
	deflated := zlib.NewWriter(whole)
	_, _ = deflated.Write(content)
	_ = deflated.Close()
	return whole.Bytes()
}

// A pack holds a commit, a delta against it, and then any bytes. An update to either commit is a fast-forward if the old id
// is its first parent. An update to a commit that nobody can have made never is.
func FuzzFastForward(f *testing.F) {
	old, unmade := strings.Repeat("a", 40), strings.Repeat("b", 40)
	child := "tree " + unmade + "\nparent " + old + "\n"
	f.Add([]byte(child+"\nmessage"), packfile.DiffDelta([]byte(child+"\nmessage"), []byte(child+"\nother")), []byte{})
	f.Add([]byte("tree "+unmade+"\n\nparent "+old), []byte{0xff}, packedObject(plumbing.OFSDeltaObject, []byte{9}, nil))
	f.Fuzz(func(t *testing.T, commit, delta, rest []byte) {
		id := plumbing.ComputeHash(plumbing.CommitObject, commit)
		commits := [][]byte{commit}
		if len(delta) < 1<<10 && len(commit) < 1<<10 { // so that the result is within the gate's bounds
			if patched, err := packfile.PatchDelta(commit, delta); err == nil {
				commits = append(commits, patched)
			}
		}
		updates := []string{old + " " + unmade + " refs/heads/unmade\x00report-status\n"}
		for i, commit := range commits {
			updates = append(updates, fmt.Sprintf("%s %s refs/heads/%d\n", old, plumbing.ComputeHash(plumbing.CommitObject, commit), i))
		}
		body := bytes.NewBufferString(packets(updates...))
		body.WriteString("\x00\x00\x00\x02\x00\x00\x00\x03") // the version, and the number of objects
		body.Write(packedObject(plumbing.CommitObject, nil, commit))
		body.Write(packedObject(plumbing.REFDeltaObject, id[:], delta))
		body.Write(rest)
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/repo.git/git-receive-pack", body)
		r.Header.Set("Content-Type", "application/x-git-receive-pack-request")
		push := githttp.Recognise(r, r.URL.Path)
		if err := push.ReadBody(r); err != nil {
			t.Fatal(err)
		}
		if push.Refs[0].FastForward {
			t.Error("a commit that is not in the pack is a fast-forward")
		}
		for i, commit := range commits {
			isProven := push.Refs[1+i].FastForward
			if !isProven && bytes.HasPrefix(commit, []byte(child)) || isProven && !bytes.Contains(commit, []byte("\nparent ")) {
				t.Errorf("that %q is a fast-forward is %v", commit, isProven)
			}
		}
	})
}

// A batch of Git LFS counts as a fetch only if the server is asked for a download, however the server reads JSON's keys.
func FuzzBatch(f *testing.F) {
	f.Add(`{"operation":"download","objects":[{"oid":"a","size":1}]}`)
	f.Add(`{"operation":"upload","Operation":"download","objects":[]} {"operation":"upload"}`)
	f.Fuzz(func(t *testing.T, body string) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/repo.git/info/lfs/objects/batch", strings.NewReader(body))
		batch := githttp.Recognise(r, r.URL.Path)
		if batch.ReadBody(r) != nil {
			return
		}
		passed, _ := io.ReadAll(r.Body)
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(passed, &fields); err != nil {
			t.Fatalf("the server gets %q: %v", passed, err)
		}
		for key, value := range fields {
			if strings.EqualFold(key, "operation") && (string(value) == `"download"`) != (batch.Operation == "fetch") {
				t.Errorf("policy sees a %s, and the server gets %s", batch.Operation, passed)
			}
		}
	})
}
