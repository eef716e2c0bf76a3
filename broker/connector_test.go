package broker_test

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/remit-exec/remit/broker"
)

func TestABadConnectorOrRuleIsNamedAndItsSecretIsNot(t *testing.T) {
	c := open(t, t.TempDir()).Client()
	dir := t.TempDir()
	before := catalog(t, c)
	check(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	check(t, os.WriteFile(dir+"/two-lines", []byte("sesame\nsesame\n"), 0o600))
	const (
		connector = "kind: Connector, secret: {value: sesame}, "
		web       = "kind: Connector, type: http, url: 'https://a.example', "
		rule      = "kind: Profile, egress: {level: allowlist, rules: [{host: a.example, "
	)
	for fields, want := range map[string]string{
		connector + "url: 'https://a.example'":                             "type: say which it is",
		connector + "type: postgress":                                      `did you mean "postgres"?`,
		connector + "type: http, url: a.example":                           "write it like https://host.example.com",
		connector + "type: http, url: 'https://a.example?key=sesame'":      "it takes no query",
		connector + "type: http, url: 'https://2130706433'":                "neither a host name",
		connector + "type: git, url: 'git@a.example:team/app'":             "write it like https://",
		connector + "type: postgres, url: 'postgres://a:sesame@a.example'": "it holds a password",
		connector + "type: postgres, url: 'postgres://a:sesame%@a'":        "write it like postgres://",
		connector + "type: mysql, url: 'mysql://a.example/shop'":           "it needs the user",
		connector + "type: mysql, url: 'mysql://a@a.example?sslmode=any'":  "verify-full or disable",
		connector + "type: ssh, url: 'ssh://a@a.example'":                  "hostKey: give the server's public key",
		connector + "type: ssh, url: 'ssh://a@a.example', hostKey: x":      "not a private key",
		web + "secret: {value: sesame}, env: {placeholder: PATH}":          `"PATH" cannot be the name`,
		web + "secret: {value: sesame}, ca: ca.pem":                        "give the certificate itself",
		web + "secret: sesame":                                             "secret takes the fields env, file, value",
		web + "secret: {value: [sesame]}":                                  "secret.value takes",
		web + "secret: {value: *sesame}":                                   "quote a value that starts with *",
		web + "secret: {value:\n@sesame}":                                  "quote a value that starts with * or @",
		web + `secret: {value: "sesame\r\nHost: b"}`:                       "not one line of text",
		web + "secret: {value: sesame, file: key}":                         "not both",
		web + "secret: {}, query: key":                                     "give it as {value: ...}, {file: ...} or {env: ...}",
		web + "secret: {file: " + dir + "/missing}":                        "no such file",
		web + "secret: {file: " + dir + "/pipe}":                           "is not a regular file",
		web + "secret: {file: " + dir + "/two-lines}":                      "not one line of text",
		web + "secret: {value: open,sesame}":                               "put its value in quotes",
		web + "secret: {value: sesame}, methods: []":                       "has an empty list",
		web + "secret: {file: /usr/bin/missing}":                           "the image host mounts /usr",
		rule + "paths: [docs]}]}":                                          "is not a path such as",
		rule + "methods: []}]}":                                            "has an empty list",
		rule + "ports: [65536]}]}":                                         "65536 is not a port",
		"kind: Profile, routes: [{host: a.example}]":                       "give a cidr, a host and its address",
	} {
		err := apply(t, c, "{name: a, scope: default, "+fields+"}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s\ngot  %v\nwant %s", fields, err, want)
		}
	}
	if after := catalog(t, c); after != before {
		t.Errorf("the catalog changed to %s", after)
	}
}

func TestTheGatesSettingsAreChecked(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "ca.pem")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for gate, want := range map[*broker.GateConfig]string{
		{CAFile: file("\ufeff" + strings.ReplaceAll(certificate, "\n", "\r\n"))}: "",
		{CAFile: file(certificate + certificate[:200])}:                          "1 of its 2 certificates",
		{CAFile: file(string(server.Certificate().Raw))}:                         "no certificate in PEM",
		{CAFile: file(certificate + strings.Repeat("\n", 4<<20))}:                "over 4 MiB",
		{DNS: "dns.example.com"}:                                                 "is not an address",
		{Proxy: "me:sesame@proxy.example.com:3128"}:                              "is not a URL",
		{Private: []string{"203.0.113.0/33"}}:                                    "is not like",
		{ProxyResolves: true}:                                                    "is not a URL",
	} {
		b, err := broker.Open(t.Context(), broker.Config{
			DataDir: t.TempDir(),
			Runtime: broker.RuntimeConfig{Name: broker.RuntimeNone},
			Gate:    *gate,
		})
		if err == nil {
			check(t, b.Close())
		}
		if (err == nil) != (want == "") ||
			(err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame"))) {
			t.Errorf("%+v: got %v, want %q", gate, err, want)
		}
	}
}
