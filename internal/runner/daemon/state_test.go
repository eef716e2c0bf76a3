//go:build linux || darwin

package daemon

import (
	"os"
	"slices"
	"testing"
)

// Every later runner must read the files of format 1.
func TestAStateOfTheFirstFormatOpens(t *testing.T) {
	s := State(t.TempDir())
	for name, text := range map[string]string{
		enrolmentFile: `{"format": 1, "broker": {"address": "remit.example.com:7401", "url": "https://remit.example.com", "key": "SHA256:a"},
			"seed": "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=", "secret": "B", "name": "laptop", "scope": "acme", "proxy": "http://proxy.example.com"}`,
		settingsFile: `{"paused": true, "scopes": ["acme/eng"], "triggers": null, "keepAwake": "always", "updates": false}`,
		journalFile:  `{"time": "2026-12-25T15:40:11Z", "sessionId": "ses_1", "scope": "acme/eng", "action": "run", "what": "ls"}` + "\n{\"time\": \"cut sh",
	} {
		if err := os.WriteFile(s.path(name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if e, err := s.enrolled(); err != nil || e.Name != "laptop" || e.Broker.Address != "remit.example.com:7401" ||
		e.Broker.Key != "SHA256:a" || e.Proxy == "" {
		t.Errorf("got %+v, %v", e, err)
	}
	if got, err := s.Settings(); err != nil || !got.Paused || !slices.Equal(got.Scopes, []string{"acme/eng"}) ||
		got.Triggers != nil || got.KeepAwake != Always || got.Updates || got.SnapshotLimit != 2<<30 {
		t.Errorf("got %+v, %v", got, err)
	}
	var log []string
	if err := s.Log().ReadNew(func(entry Entry) { log = append(log, entry.Scope+" "+entry.What) }); err != nil {
		t.Error(err)
	}
	if !slices.Equal(log, []string{"acme/eng ls"}) {
		t.Errorf("the log has %q", log)
	}
}
