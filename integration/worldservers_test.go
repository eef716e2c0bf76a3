//go:build linux

package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
)

// The secrets that the world's servers take. They all hold the word "sesame", for tests to look for.
const (
	webSecret      = "open-sesame/web+1"
	databaseSecret = "open sesame 'db'"
	clusterSecret  = "open-sesame-k8s"
)

// once returns a function that starts a server the first time that a test needs it.
func once(start func(*world) error, programs ...string) func(testing.TB) {
	started := sync.OnceValue(func() error {
		w, _ := makeWorld()
		return start(w)
	})
	return func(tb testing.TB) {
		tb.Helper()
		theWorld(tb)
		testengine.Require(tb, programs...)
		ok(tb, started())
	}
}

// needNginx serves files, and behind a password git, a Python index and an npm registry.
var needNginx = once(func(w *world) error {
	git, _ := exec.LookPath("git")
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:9418")
	if err != nil {
		return err
	}
	go func() {
		_ = http.Serve(listener, &cgi.Handler{
			Path: git,
			Args: []string{"http-backend"},
			Env:  []string{"GIT_PROJECT_ROOT=" + w.dir + "/git", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=x"},
		})
	}()
	if err := w.script(`mkdir -p www packages/simple/greeting packages/npm git nginx package
echo hello >www/index.html; truncate -s 256M www/large
echo "x-access-token:$(openssl passwd -apr1 '` + webSecret + `')" >passwords
for name in team/app team/secret other/app; do git init -q --bare -b main git/$name.git; done
python3 - <<'END'
import zipfile
with zipfile.ZipFile("packages/simple/greeting/greeting-1.0-py3-none-any.whl", "w") as z:
    z.writestr("greeting.py", "print('hello from pip')")
    z.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    z.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    z.writestr("greeting-1.0.dist-info/RECORD", "")
END
echo '{"name": "@team/greeting", "version": "1.0.0"}' >package/package.json; echo 'console.log("hello from npm")' >package/index.js
tar czf packages/npm/greeting.tgz package
cat >packages/npm/greeting.json <<END
{"name": "@team/greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "@team/greeting", "version": "1.0.0",
 "dist": {"tarball": "https://packages.example.com/npm/greeting.tgz", "shasum": "$(sha1sum <packages/npm/greeting.tgz | cut -c-40)"}}}}
END
cat >nginx.conf <<END
user root; worker_processes 2; daemon off; pid nginx/pid; events {}
http {
	access_log off; sendfile on; gzip on; gzip_types *; client_max_body_size 0; types { application/json json; text/html html; }
	client_body_temp_path nginx/1; proxy_temp_path nginx/2; fastcgi_temp_path nginx/3; uwsgi_temp_path nginx/4; scgi_temp_path nginx/5;
	ssl_certificate server.pem; ssl_certificate_key server.key;
	server { listen 203.0.113.10:80; listen 203.0.113.10:443 ssl; listen [2001:db8::10]:80; listen 10.20.0.8:80; listen 169.254.169.254:80; root www; gzip off; }
	server { listen 203.0.113.10:80; listen 203.0.113.10:443 ssl; server_name other.example.com; return 200 "other\n"; }
	server {
		listen ` + reverseProxyAddress + ` ssl;
		location / { proxy_pass https://203.0.113.10; proxy_set_header X-Api-Key key; proxy_max_temp_file_size 0; gzip off; }
	}
	server {
		listen 203.0.113.10:443 ssl; server_name git.example.com; auth_basic git; auth_basic_user_file passwords;
		location / { proxy_pass http://127.0.0.1:9418; }
	}
	server {
		listen 203.0.113.10:443 ssl; server_name packages.example.com; root packages;
		location /simple/ { auth_basic pip; auth_basic_user_file passwords; autoindex on; }
		location /npm/ {
			if (\$http_authorization != "Bearer ` + webSecret + `") { return 401; }
			if (\$request_uri = "/npm/@team%2fgreeting") { rewrite ^ /npm/greeting.json break; }
		}
	}
}
END`); err != nil {
		return err
	}
	return testengine.Server("203.0.113.10:443", "nginx", "-p", w.dir, "-c", w.dir+"/nginx.conf", "-e", "stderr")
}, "nginx", "git", "python3")

// reverseProxyAddress is where nginx passes HTTPS on to its own files, with a header added.
const reverseProxyAddress = "127.0.0.1:8443"

const squidAddress = "127.0.0.1:3128"

// needSquid is a proxy that takes CONNECT to any port, from anyone on 3128 and with a password on 3129.
var needSquid = once(func(w *world) error {
	if err := w.script(`mkdir -m 777 squid; echo "gate:$(openssl passwd -apr1 proxy-password)" >squid/passwords
cat >squid.conf <<END
http_port ` + squidAddress + `
http_port 127.0.0.1:3129
acl open localport 3128
auth_param basic program /usr/lib/squid/basic_ncsa_auth $PWD/squid/passwords
acl known proxy_auth REQUIRED
http_access allow open
http_access allow known
dns_nameservers 203.0.113.53
visible_hostname squid
cache deny all
pinger_enable off
pid_filename none
cache_log /dev/null
access_log stdio:$PWD/squid/log known
shutdown_lifetime 0 seconds
END`); err != nil {
		return err
	}
	name := "remit" + rand.Text() // of its shared memory
	return testengine.Server(squidAddress, "squid", "-N", "-n", name, "-f", w.dir+"/squid.conf")
}, "squid")

var needSSH = once(func(w *world) error {
	sshd, _ := exec.LookPath("sshd")
	if err := w.script(`mkdir -p /run/sshd; for name in host user stranger; do ssh-keygen -q -t ed25519 -N '' -f ssh-$name; done; git init -q --bare -b main over-ssh.git`); err != nil {
		return err
	}
	return testengine.Server("203.0.113.12:22", sshd, "-De", "-f", "/dev/null", "-h", w.dir+"/ssh-host", "-o",
		"ListenAddress=203.0.113.12", "-o", "PidFile=none",
		"-o", "AuthorizedKeysFile="+w.dir+"/ssh-user.pub", "-o", "StrictModes=no", "-o", "Subsystem=sftp internal-sftp",
		"-o", "AcceptEnv=*", "-o", "SetEnv=HOME="+w.dir)
}, "sshd", "ssh-keygen")

// needPostgres takes only SCRAM over TLS.
var needPostgres = once(func(w *world) error {
	program := func(name string) string { return strings.Join(testengine.PostgresProgram(name), " ") }
	if err := w.script(program("initdb") + ` -N -D pg -U admin --no-locale
install -o 65534 -m 600 server.key server.pem pg/
echo 'hostssl all all all scram-sha-256' >pg/pg_hba.conf
` + program("postgres") + ` --single -D pg postgres <<'END'
CREATE ROLE app LOGIN PASSWORD $$` + databaseSecret + `$$
CREATE DATABASE shop OWNER app
END`); err != nil {
		return err
	}
	if err := testengine.Server("10.20.0.7:5432",
		testengine.PostgresProgram("postgres", "-D", w.dir+"/pg", "-h", "10.20.0.7", "-k", "", "-l",
			"--ssl_cert_file=server.pem")...); err != nil {
		return err
	}
	return w.script(`for i in {1..3000}; do ` + program("pg_isready") + ` -h 10.20.0.7 && exit; sleep 0.1; done; false`)
}, "setpriv")

// needMariaDB takes only TLS.
var needMariaDB = once(func(w *world) error {
	if err := w.script(`mariadb-install-db --no-defaults --datadir="$PWD/my" --skip-test-db
cat >my.sql <<'END'
FLUSH PRIVILEGES;
CREATE DATABASE shop;
CREATE DATABASE other;
CREATE USER app IDENTIFIED BY "` + databaseSecret + `" REQUIRE SSL;
GRANT ALL ON *.* TO app;
END`); err != nil {
		return err
	}
	if err := testengine.Server("10.20.0.7:3306", "mariadbd", "--no-defaults", "--user=root", "--datadir="+w.dir+"/my",
		"--socket="+w.dir+"/my.sock", "--bind-address=10.20.0.7",
		"--skip-name-resolve", "--max-connect-errors=3", "--init-file="+w.dir+"/my.sql",
		"--ssl-cert="+w.dir+"/server.pem", "--ssl-key="+w.dir+"/server.key"); err != nil {
		return err
	}
	return w.script(`mariadb --no-defaults --socket=my.sock -e 'FLUSH HOSTS'`)
}, "mariadbd", "mariadb-install-db", "mariadb")

var needKubernetes = once(func(w *world) error {
	if err := errors.Join(
		os.WriteFile(w.dir+"/tokens.csv", []byte(clusterSecret+",by-token,1,system:masters\n"), 0o600),
		testengine.Server("127.0.0.1:2379", "etcd", "--data-dir", w.dir+"/etcd", "--listen-client-urls",
			"http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379"),
	); err != nil {
		return err
	}
	if err := testengine.Server("203.0.113.13:6443", testengine.KubernetesProgram("kube-apiserver"),
		"--etcd-servers=http://127.0.0.1:2379", "--bind-address=203.0.113.13",
		"--tls-cert-file="+w.dir+"/server.pem", "--tls-private-key-file="+w.dir+"/server.key", "--client-ca-file="+w.ca,
		"--token-auth-file="+w.dir+"/tokens.csv",
		"--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=test",
		"--service-account-key-file="+w.dir+"/server.pem",
		"--service-account-signing-key-file="+w.dir+"/server.key"); err != nil {
		return err
	}
	return w.script(`for i in {1..3000}; do curl -fks -H 'Authorization: Bearer ` + clusterSecret +
		`' https://203.0.113.13:6443/{readyz,api/v1/namespaces/default} --fail-early && exit; sleep 0.2; done; false`)
}, "etcd", testengine.KubernetesProgram("kube-apiserver"), testengine.KubernetesProgram("kubectl"))
