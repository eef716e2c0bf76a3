package githttp_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/gate/githttp"
)

func TestOnlyGitsOwnRequestsAreRecognised(t *testing.T) {
	for request, want := range map[string]string{
		"GET /Team/App.git/info/refs?service=git-upload-pack":                     "fetch team/app",
		"GET /team/app/info/refs?service=git-receive-pack":                        "push team/app",
		"POST /team/app.git/git-receive-pack":                                     "push team/app",
		"POST /team/app.git/git-upload-pack":                                      "", // with a push's content type
		"POST /team/app.git/git-receive-pack?delete=1":                            "",
		"DELETE /team/app.git/info/refs?service=git-upload-pack":                  "",
		"GET /team/app.git/info/refs?service=git-upload-pack&service=other":       "",
		"GET /team/app/settings;/info/refs?service=git-upload-pack":               "",
		"GET /team/app/settings%3Fignored=/info/refs?service=git-upload-pack":     "",
		"GET /team/app.git/objects/00/0000000000000000000000000000000000000?x=/y": "",
	} {
		method, target, _ := strings.Cut(request, " ")
		r := httptest.NewRequestWithContext(t.Context(), method, target, nil)
		got := ""
		r.Header.Set("Content-Type", "application/x-git-receive-pack-request")
		if step := githttp.Recognise(r, r.URL.Path); step != nil {
			got = step.Operation + " " + step.Repository
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func packets(lines ...string) (text string) {
	for _, line := range lines {
		text += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return text + "0000PACK"
}

func readRefs(t *testing.T, body io.Reader, encoding string) (refs, passed string, err error) {
	t.Helper()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/app/git-receive-pack", body)
	r.Header = http.Header{"Content-Type": {"application/x-git-receive-pack-request"}, "Content-Encoding": {encoding}}
	step := githttp.Recognise(r, r.URL.Path)
	err = step.ReadBody(r)
	for _, ref := range step.Refs {
		refs += ref.Action + " " + ref.Name + ";"
	}
	rest, _ := io.ReadAll(r.Body)
	return refs, string(rest), err
}

func TestAPushShowsAllItsRefsOrIsRefused(t *testing.T) {
	none := strings.Repeat("0", 40) + " "
	some := strings.Repeat("a", 40) + " "
	push := packets("shallow "+some, none+some+"refs/heads/a\x00 report-status", some+some+"refs/heads/b\n",
		some+none+"refs/tags/c")
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = io.WriteString(z, push)
	_ = z.Close()
	for encoding, body := range map[string]io.Reader{"": strings.NewReader(push), "gzip": &packed} {
		if refs, passed, err := readRefs(t, body, encoding); refs != "create refs/heads/a;update refs/heads/b;delete refs/tags/c;" || passed != push || err != nil {
			t.Errorf("with the encoding %q: %s, %q, %v", encoding, refs, passed, err)
		}
	}
	for name, body := range map[string]string{
		"signed":         packets("push-cert\x00 report-status", some+some+"refs/heads/main\n"),
		"outside refs/":  packets(some + some + "HEAD"),
		"capital digits": packets(strings.ToUpper(some) + some + "refs/heads/main"),
		"a delimiter":    "0001" + push,
		"cut short":      push[:100],
		"endless":        strings.Repeat(strings.TrimSuffix(push, "0000PACK"), 1000) + "0000",
	} {
		if refs, _, err := readRefs(t, strings.NewReader(body), ""); err == nil {
			t.Errorf("%s: passed as %.200s", name, refs)
		}
	}
	if _, _, err := readRefs(t, strings.NewReader(push), "x-gzip"); err == nil {
		t.Error("an encoding passed that the server might undo")
	}
}
