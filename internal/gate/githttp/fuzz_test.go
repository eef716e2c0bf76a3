package githttp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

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
