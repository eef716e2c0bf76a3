//go:build linux

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestGitFetchesAndPushesWhatPolicyAllows(t *testing.T) {
	needNginx(t)
	alsoOnADevice(t, "docker", testGit)
}

func testGit(t *testing.T, s *server, w *world) {
	t.Cleanup(func() { ok(t, w.script("git -C git/team/app.git update-ref -d refs/heads/work")) })
	s.grant("code, type: git, url: 'https://git.example.com/team', secret: {value: " + webSecret + "}")
	s.policy("connector", `
deny contains {"code": "no_main", "message": "Open a pull request."} if { some ref in input.git.refs; ref.name == "refs/heads/main" }
deny contains {"code": "no_deleting", "message": "Keep it."} if { some ref in input.git.refs; ref.action == "delete" }
deny contains {"code": "closed", "message": "Not this one."} if { input.git.repository == "team/secret"; input.git.operation == "fetch" }`)
	ses := open(t, s.Client, "default")
	// Past a megabyte git first sends a probe, and then its pack in chunks.
	ses.sh(`git clone -q $CODE_URL/app.git . && head -c 3M /dev/urandom >large && git add . && git -c user.name=a -c user.email=a@example.com commit -qm one && git push -q origin HEAD:work`)
	ses.sh(`git clone -q -b work https://git.example.com/team/app again && cmp large again/large`)
	// Over HTTP/2 it can hang.
	contains(t, ses.sh(`GIT_TRACE_CURL=1 git ls-remote origin 2>&1`), "Recv header: HTTP/1.1 200")
	contains(t, ses.blocked("no_main", "git push origin HEAD:main HEAD:another"), "[remote rejected]",
		"Open a pull request.")
	ses.blocked("no_deleting", "git push origin :work")
	contains(t, ses.blocked("closed", "git ls-remote https://git.example.com/TEAM//Secret.git"),
		"remote: remit: Not this one.")
	contains(t, ses.fails("git ls-remote https://git.example.com/other/app.git").Stdout, "could not read Username")
	contains(t, ses.fails("curl -fsS $CODE_URL/app.git/HEAD").Stdout, "401")
	ok(t, w.script(`test "$(git -C git/team/app.git for-each-ref --format='%(refname)')" = refs/heads/work`))
	contains(t, s.cli().run(0, "audit", "list", "--kind", "decision.connector").stdout,
		"use code: push team/app refs/heads/work", "use code: fetch team/app")
	s.keptSecret(ses)

	s.grant("code, type: git, url: 'https://git.example.com/team', secret: {value: "+webSecret+"}",
		"api, type: http, url: 'https://git.example.com', secret: {value: "+webSecret+"}")
	ses.blocked(client.CodeProtocolNotAllowed, `curl -fs -u x:$API_TOKEN -d 0000 "$CODE_URL/app.git/git-receive-pack?a"`)
}

func sshConnector(t *testing.T, w *world, hostKey string) string {
	t.Helper()
	return fmt.Sprintf("builder, type: ssh, url: 'ssh://root@ssh.example.com', hostKey: %q, secret: {value: %q}",
		w.read(t, hostKey), w.read(t, "ssh-user"))
}

func TestSSHRunsCommandsWithAKeyThatStaysInTheBroker(t *testing.T) {
	needSSH(t)
	alsoOnADevice(t, "docker", testSSH)
}

func testSSH(t *testing.T, s *server, w *world) {
	s.grant(sshConnector(t, w, "ssh-host.pub"))
	s.policy("connector",
		`deny contains {"code": "no_uptime", "message": "Not that."} if contains(input.ssh.command, "uptime")`)
	ses := open(t, s.Client, "default")
	equal(t, "streams and status",
		ses.sh(`echo in | ssh ssh.example.com 'cat; echo err >&2; exit 3' 2>err; echo $? $(cat err)`), "in\n3 err")
	equal(t, "a shell, by the connector's name", ses.sh(`echo whoami | ssh -T builder | tail -1`), "root")
	contains(t, ses.sh(`ssh -tt $BUILDER_URL tty`), "/dev/pts/")
	equal(t, "variables", ses.sh(`ssh -o 'SetEnv LC_PAPER=C BASH_ENV=/x' builder 'echo $LC_PAPER $BASH_ENV'`), "C")
	ses.sh(`head -c 5M /dev/urandom >a && scp -q a builder:` + w.dir + `/copy && scp -q builder:` + w.dir +
		`/copy b && cmp a b`)
	ses.sh(`git clone -q builder:` + w.dir +
		`/over-ssh.git repo && cd repo && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m one && git push -q origin HEAD`)
	contains(t, ses.blocked("no_uptime", "ssh builder uptime"), "remit: Not that. [no_uptime")
	ses.blocked("no_uptime", "ssh builder env -u bearer uptime")
	contains(t, ses.blocked(client.CodeWrongLogin, "ssh nobody@builder true"), "logs in as root")
	contains(t, ses.fails("ssh -W 203.0.113.99:7 builder").Stdout, "forwards nothing")
	s.keptSecret(ses, "PRIVATE KEY", strings.Split(w.read(t, "ssh-user"), "\n")[3])

	s.grant(sshConnector(t, w, "ssh-host.pub"),
		strings.Replace(sshConnector(t, w, "ssh-host.pub"), "builder", "second", 1))
	ses.sh("ssh second : by name; ssh $SECOND_URL : by URL")
	contains(t, s.cli().run(0, "audit", "list", "--kind", "decision.connector").stdout, "use second: exec : by name",
		"use second: exec : by URL")

	s.policy("connector", `ask contains "person" if contains(input.ssh.command, "once")`)
	write(t, w.dir+"/asked", "")
	once := "ssh -S /tmp/shared builder 'echo once >>" + w.dir + "/asked'"
	ses.sh("ssh -S /tmp/shared -MNf builder >/dev/null 2>&1")
	const late = "ssh -S /tmp/shared builder 'exec >&- 2>&-; sleep 0.3; exit 7'; echo $?"
	equal(t, "a status that comes after the output's end", ses.sh(late), "7")
	abandoned := ses.exec(client.ExecRequest{Command: once + " >/dev/null 2>&1", Detach: true}).ID
	var questions []client.Approval
	testengine.Eventually(t, "it asks", func() bool {
		questions = got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
		return len(questions) > 0
	})
	ok(t, s.Signal(t.Context(), abandoned, "TERM"))
	ses.wait(abandoned)
	ses.sh("sleep 0.3; ssh -S /tmp/shared builder :") // which reaches the gate after the other's end
	testengine.Eventually(t, "the question is withdrawn", func() bool {
		return got(s.Approval(t.Context(), questions[0].ID))(t).State == client.ApprovalWithdrawn
	})
	retry := ses.exec(client.ExecRequest{Command: once + "; ssh -S /tmp/shared -O exit builder", Detach: true}).ID
	testengine.Eventually(t, "it asks again", func() bool {
		questions = got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
		return len(questions) > 0
	})
	got(s.Approve(t.Context(), questions[0].ID, client.Answer{}))(t)
	ses.wait(retry)
	equal(t, "a command that was given up, and its retry", w.read(t, "asked"), "once\n")

	held := ses.started(client.ExecRequest{Command: "ssh builder 'echo in; cat'", OpenStdin: true})
	s.grant(sshConnector(t, w, "ssh-stranger.pub"))
	equal(t, "why it was cut", ses.wait(held).Refusals[0].Code, client.CodeConnectorWithdrawn)
	contains(t, ses.outage(client.CodeUpstreamFailed, "ssh builder true"), "host key mismatch")
}

const (
	postgresConnector = `pg, type: postgres, url: 'postgres://app@db.corp.example/shop', secret: {value: "` +
		databaseSecret + `"}`
	mysqlConnector = `my, type: mysql, url: 'mysql://app@db.corp.example/shop', secret: {value: "` + databaseSecret +
		`"}`
)

func TestDatabaseClientsLogInWithAPlaceholder(t *testing.T) {
	needPostgres(t)
	needMariaDB(t)
	alsoOnADevice(t, "docker", testDatabases)
}

func testDatabases(t *testing.T, s *server, _ *world) {
	s.grant(postgresConnector, mysqlConnector)
	ses := open(t, s.Client, "default")
	ses.blocked(client.CodePrivateAddress, "psql -c ''")
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")

	const who = `-Atc 'select current_user, current_database(), ssl from pg_stat_ssl where pid = pg_backend_pid()'`
	for _, client := range []string{
		"psql", "PGSSLMODE=disable psql",
		"env -u PGPASSWORD PGSSLMODE=verify-full PGSSLROOTCERT=$SSL_CERT_FILE psql $PG_URL",
	} {
		equal(t, client, ses.sh(client+" "+who), "app|shop|t")
	}
	equal(t, "many rows", ses.sh(`psql -Atc 'select generate_series(1, 500000)' | wc -l`), "500000")
	contains(t, ses.fails(`psql -c 'select pg_sleep(9000)' &
		until psql -Atc "select wait_event from pg_stat_activity where query ~ '9000'" | grep PgSleep >/dev/null; do sleep 0.1; done
		kill -INT $!; wait $!`).Stdout, "canceling statement")
	contains(t, ses.blocked("other_database", "psql -d postgres -c ''"), "is for the database shop")
	ses.blocked(client.CodeWrongLogin, "psql -U admin -c ''")
	ses.blocked(client.CodeWrongLogin, "PGPASSWORD="+open(t, s.Client, "default").sh("echo $PGPASSWORD")+" psql -c ''")

	// More of these than the server takes before it blocks a host.
	ses.sh(`for i in 1 2 3 4 5; do head -c 1 </dev/tcp/db.corp.example/3306; done`)
	for _, client := range []string{
		"mariadb", "mariadb --skip-ssl -u app shop",
		"mariadb --compress --ssl-verify-server-cert --ssl-ca=$SSL_CERT_FILE",
		"mariadb --default-auth=caching_sha2_password",
	} {
		equal(t, client, ses.sh(client+` -Ne 'select current_user(), database()'`), "app@%\tshop")
	}
	equal(t, "many rows", ses.sh(`mariadb -Ne 'select * from seq_1_to_500000' | wc -l`), "500000")
	contains(t, ses.blocked("other_database", "mariadb other -e 'select 1'"), "is for the database shop")
	ses.blocked(client.CodeWrongLogin, "mariadb -u root -e 'select 1'")
	ses.blocked(client.CodeWrongLogin, `python3 -c '
import ctypes as c, os
lib = c.CDLL("libmariadb.so.3"); lib.mysql_init.restype = c.c_void_p; db = c.c_void_p(lib.mysql_init(None))
lib.mysql_real_connect(db, b"db.corp.example", b"app", os.environb[b"MYSQL_PWD"], None, 3306, None, 0)
exit(lib.mysql_ping(db) == 0 and lib.mysql_change_user(db, b"root", b"", b"mysql") != 0)'`)
	ses.blocked(client.CodeWrongLogin, "MYSQL_PWD=guess mariadb -e 'select 1'")
	s.keptSecret(ses)

	held := ses.started(client.ExecRequest{Command: `psql -c 'select 1' -c 'select pg_sleep(100)'`})
	s.policy("connector",
		`deny contains {"code": "closed", "message": "No."} if { input.database.user == "app"; input.database.name == "shop" }`)
	equal(t, "why it was cut", ses.wait(held).Refusals[0].Code, "closed")
	s.policy("connector", "")
	s.grant(strings.Replace(postgresConnector, "open", "shut", 1), strings.Replace(mysqlConnector, "open", "shut", 1))
	contains(t, ses.outage(client.CodeUpstreamFailed, "psql -c ''"), "password authentication failed")
	contains(t, ses.outage(client.CodeUpstreamFailed, "mariadb -e 'select 1'"), "Access denied")
	// The certificate is not for the address.
	s.grant(strings.Replace(postgresConnector, "db.corp.example", "10.20.0.7", 1),
		strings.Replace(mysqlConnector, "db.corp.example", "10.20.0.7", 1))
	contains(t, ses.outage(client.CodeUpstreamFailed, "psql -c ''"), "certificate")
	contains(t, ses.outage(client.CodeUpstreamFailed, "mariadb -e 'select 1'"), "certificate")
}

func TestADatabaseLoginWaitsForAPersonAndItsGrantLapsesWithTime(t *testing.T) {
	needPostgres(t)
	needMariaDB(t)
	s, _ := serveWorld(t, engineFor(t, "bubblewrap"))
	s.grant(postgresConnector, mysqlConnector)
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
	s.policy("connector", `ask contains {"code": "login", "message": "It needs a person."} if input.database`)
	ses := open(t, s.Client, "default")
	ses.fails(`timeout 2 psql -c '' & timeout 2 mariadb -e ''; wait; false`) // those who have gone spend no approval
	logins := []string{
		ses.exec(client.ExecRequest{Command: `psql -Atc 'select 1' -c 'select pg_sleep(600)'`, Detach: true}).ID,
		ses.exec(client.ExecRequest{Command: `mariadb -Ne 'select current_user()'`, Detach: true}).ID,
	}
	var questions []client.Approval
	testengine.Eventually(t, "both ask", func() bool {
		questions = got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
		return len(questions) == 2
	})
	time.Sleep(31 * time.Second) // longer than either a login or the server waits
	for _, q := range questions {
		got(s.Approve(t.Context(), q.ID, client.Answer{}))(t)
	}
	equal(t, "who logged in", ses.wait(logins[1]).Stdout, "app@%\n")
	testengine.Eventually(t, "psql has logged in", func() bool {
		return got(s.ExecStatus(t.Context(), logins[0], 0))(t).Stdout == "1\n"
	})

	closing := time.Now().Add(5 * time.Second).Truncate(time.Minute).Add(time.Minute)
	s.policy("connector",
		fmt.Sprintf(`deny contains "late" if time.parse_rfc3339_ns(input.time) >= %d`, closing.UnixNano()))
	login := got(s.ExecStatus(t.Context(), logins[0], max(time.Until(closing)-2*time.Second, 0)))(t)
	equal(t, "it has ended before its time", login.Ended() && time.Now().Before(closing), false)
	equal(t, "why it was cut", ses.wait(logins[0]).Refusals[0].Code, client.CodeConnectorWithdrawn)
}

func TestKubectlHasAReadyConfig(t *testing.T) {
	needKubernetes(t)
	alsoOnADevice(t, "docker", testKubectl)
}

func testKubectl(t *testing.T, s *server, w *world) {
	const cluster = "type: kubernetes, url: 'https://k8s.example.com:6443', secret: "
	s.grant("cluster, "+cluster+"{value: "+clusterSecret+"}",
		fmt.Sprintf("second, %s{value: %q}", cluster, w.read(t, "client.pem")+w.read(t, "client.key")))
	s.policy("connector", `deny contains {"code": "read_only", "message": "Only look."} if {
	not input.kubernetes.verb in {"get", "list", "watch"}
	input.kubernetes.namespace == "kube-system"
}`)
	ses := open(t, s.Client, "default")
	program := got(os.Open(testengine.KubernetesProgram("kubectl")))(t)
	defer program.Close()
	got(ses.files().Write(t.Context(), "kubectl", 0o755, program))(t)
	const kubectl = "./kubectl "
	ses.sh(kubectl + "delete configmap --ignore-not-found first second")
	contains(t, ses.sh(kubectl+"auth whoami"), "by-token")
	contains(t, ses.sh(kubectl+"--context second auth whoami"), "by-certificate")
	watch := ses.started(client.ExecRequest{
		Command: kubectl + "create configmap first >/dev/null; " + kubectl + "get configmaps --watch -o name",
	})
	ses.sh(kubectl + "create configmap second")
	testengine.Eventually(t, "the watch shows it", func() bool {
		return strings.Contains(got(s.ExecStatus(t.Context(), watch, 0))(t).Stdout, "configmap/second")
	})
	ses.sh(kubectl + "-n kube-system get configmaps")
	contains(t, ses.blocked("read_only", kubectl+"-n kube-system create configmap third"), "Only look.")
	ses.blocked("read_only", kubectl+"get --raw /api/v1/namespaces/kube-system/pods/a/exec")
	ses.blocked(client.CodeProtocolNotAllowed, kubectl+"--as someone get configmaps")
	contains(t, ses.fails(kubectl+"--token guess get configmaps").Stdout, "logged in")
	contains(t, s.cli().run(0, "audit", "list", "--kind", "decision.connector").stdout,
		"use cluster: watch configmaps in default", "use cluster: create configmaps in default")
	s.keptSecret(ses, "PRIVATE KEY")
}
