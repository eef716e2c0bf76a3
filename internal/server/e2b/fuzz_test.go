package e2b

import (
	"encoding/hex"
	"net/http"
	"testing"

	"github.com/remit-exec/remit/client"
)

// A door that has issued no access token takes none, and an API key comes through its disguise.
func FuzzTokens(f *testing.F) {
	d := &Door{cfg: Config{Keys: NewKeys([]byte("one key"), nil)}}
	f.Add(NewKeys([]byte("another"), nil).sign("tok_1", "ses_1"), "ses_1")
	f.Add(d.cfg.Keys.sign("tok_1", "other")[:20], "ses_1")
	f.Fuzz(func(t *testing.T, token, session string) {
		r := &http.Request{
			Header: http.Header{"X-Access-Token": {token}, "X-Api-Key": {"e2b_" + hex.EncodeToString([]byte(token))}},
		}
		if err := d.admit(r, session, &call{}); client.CodeOf(err) != client.CodeUnauthenticated {
			t.Errorf("got %v", err)
		}
		if got := tokenOf(r); got != token {
			t.Errorf("the key is %q", got)
		}
	})
}
