//go:build linux

package integration

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestKubernetesRunsCommandsAndFiles(t *testing.T) {
	s := serve(t, engineFor(t, "kubernetes"))
	s.profile("limits: {output: 2Mi}")
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // most of the time goes to waiting for the kubelet
			test(open(t, s.Client, "default"))
		})
	}
}

func TestKubernetesHasTheImagesFilesAndE2BsHome(t *testing.T) {
	s := serve(t, engineFor(t, "kubernetes"))
	s.profile("image: " + testengine.BusyboxImage)
	ses := s.openThroughE2B(t)
	equal(t, "what it has", ses.Sh("whoami; echo x >a; cat /workspace/a /home/user/a; cd /home/agent; echo more >>.profile; cat * .profile || true"),
		"user\nx\nx\nprofile\nmore")
}

func TestKubernetesHasTheGate(t *testing.T) {
	t.Run("level none", func(t *testing.T) { testLevelNone(t, engineFor(t, "kubernetes")) })
	t.Run("a connector", func(t *testing.T) { testConnector(t, engineFor(t, "kubernetes")) })
}

func TestKubernetesLosesANode(t *testing.T) {
	s := serve(t, engineFor(t, "kubernetes"), fmt.Sprint("lease: ", testengine.Stretch(10*time.Second)))
	ses := open(t, s.Client, "default")
	id := ses.started(client.ExecRequest{Command: "echo; sleep 600"})
	kubelet := processes("--root-dir=" + filepath.Dir(testengine.Kubernetes(t).Kubeconfig))[0]
	ok(t, syscall.Kill(kubelet, syscall.SIGSTOP))
	defer func() { ok(t, syscall.Kill(kubelet, syscall.SIGCONT)) }()
	ended(t, ses.wait(id), client.CodeSandboxInterrupted, -1)
	refused(t, ses.try("true"), client.CodeSandboxInterrupted, "could not be reached")
}

// release is the chart, installed as remit in the namespace remit.
type release struct {
	*server
	cluster testengine.Cluster
	values  string
	// ready holds the addresses that the Service would lead to.
	ready atomic.Pointer[[]string]
}

const sandboxes = "--namespace=remit-sandboxes"

func installChart(t *testing.T, w *world) *release {
	t.Helper()
	r := &release{cluster: testengine.Kubernetes(t)}
	var turn atomic.Int64
	service := func(port string) *cable {
		return newCable(t, func() string {
			if ready := r.ready.Load(); ready != nil && len(*ready) > 0 {
				return (*ready)[int(turn.Add(1))%len(*ready)] + ":" + port
			}
			return "127.0.0.1:1"
		})
	}
	api := service("7400")
	links := service("7401")
	repository, tag, _ := strings.Cut(testengine.RemitImage, ":")
	r.values = write(t, t.TempDir()+"/values.yaml", fmt.Sprintf(`
image: {repository: %s, tag: %q}
databaseSecret: database
publicUrl: http://%s
sandboxes: {defaultImage: %s}
resources: {requests: {cpu: 100m}}
policy: {team.rego: "package remit.command\n\ndeny contains {\"code\": \"no_tac\", \"message\": \"no\"} if { some p in input.programs; p.name == \"tac\" }"}
config: {devices: {publicAddress: %q}, gate: {dns: %q, caFile: /world/ca.pem}, shutdownGrace: 1s}
volumes: [{name: world, configMap: {name: world}}]
volumeMounts: [{name: world, mountPath: /world}]
`, repository, tag, api.address, testengine.MachineImage, links.address, dnsAddress))
	r.cluster.Kubectl(t, "create", "namespace", "remit")
	r.cluster.Kubectl(t, "label", "namespace", "remit", "pod-security.kubernetes.io/enforce=restricted")
	r.cluster.Kubectl(t, "-n", "remit", "create", "configmap", "world", "--from-file", w.ca)
	r.cluster.Kubectl(t, "-n", "remit", "create", "secret", "generic", "database", "--from-literal",
		"url="+testengine.Postgres(t).NewDatabase(t))
	t.Cleanup(func() {
		logs, _ := r.cluster.Try("", "kubectl", "-n", "remit", "logs", "-l", "app.kubernetes.io/name=remit", "--tail=60",
			"--prefix")
		if pods, _ := r.cluster.Try("", "kubectl", "get", "pods", "-A"); t.Failed() {
			t.Log(pods, "\n", logs)
		}
		r.cluster.Run(t, "", "helm", "uninstall", "-n", "remit", "remit")
	})
	r.cluster.Run(t, "", "helm", "install", "-n", "remit", "remit", "../packaging/chart", "-f", r.values, "--wait",
		"--timeout", "15m")

	endpoints := r.cluster.Watch(t, "-n", "remit", "get", "endpointslices", "--watch", "-o",
		`jsonpath={.endpoints[?(@.conditions.ready==true)].addresses[0]}{"\n"}`)
	go func() {
		for endpoints.Scan() {
			r.ready.Store(new(strings.Fields(endpoints.Text())))
		}
	}()
	r.awaitReady(t)
	token := got(base64.StdEncoding.DecodeString(r.cluster.Kubectl(t, "-n", "remit", "get", "secret", "remit-keys", "-o",
		`jsonpath={.data.admin\.token}`)))(t)
	r.server = &server{tb: t, url: "http://" + api.address, token: string(token)}
	r.Client = r.as(r.token)
	return r
}

func (r *release) awaitReady(t *testing.T) {
	t.Helper()
	testengine.Eventually(t, "three replicas are ready", func() bool {
		return r.ready.Load() != nil && len(*r.ready.Load()) == 3
	})
}

func (r *release) replica(t *testing.T, i int) *client.Client {
	t.Helper()
	return got(client.New("http://"+(*r.ready.Load())[i%3]+":7400", r.token))(t)
}

// podOf returns the name of a session's pod, which it knows by its user.
func (r *release) podOf(ses session) string {
	ses.Helper()
	user := ses.sh("id -u")
	return r.cluster.Kubectl(ses, sandboxes, "get", "pods", "-o",
		"jsonpath={.items[?(@.spec.containers[0].securityContext.runAsUser=="+user+")].metadata.name}")
}

func TestKubernetesChart(t *testing.T) {
	w := theWorld(t)
	r := installChart(t, w)
	r.grant(apiConnector,
		"llm, type: model, url: 'https://model.example.com', env: {placeholder: MODEL_KEY, url: MODEL_URL}, secret: {value: sesame-model}")
	r.apply("{kind: Profile, name: pair, scope: default, runMode: paired}",
		"{kind: Scope, name: default/pair, profile: pair}")

	t.Run("both run modes, with a connector", func(t *testing.T) {
		w.requests.take()
		equal(t, "in sandbox mode", r.cli().run(0, "run", "--", "sh", "-c", callAPI+"$API_URL").stdout, "ok 0")
		contains(t, w.requests.take(), webSecret)
		ses := open(t, r.Client, "default/pair")
		equal(t, "in paired mode",
			ses.shOn(client.SideAgent,
				`curl -fs -H "X-Api-Key: $MODEL_KEY" $MODEL_URL; $SHELL -c '`+callAPI+`$API_URL; echo "[$MODEL_KEY]"'`),
			"ok 0ok 0[]")
		contains(t, w.requests.take(), "sesame-model", webSecret)
		refused(t, ses.try("tac /etc/hosts"), "no_tac")
	})
	t.Run("a sandbox reaches no pod, node or API server", func(t *testing.T) { r.testSealed(t) })
	t.Run("the broker may only make sandboxes", func(t *testing.T) { r.testPrivileges(t) })
	t.Run("eviction", func(t *testing.T) {
		ses := open(t, r.Client, "default")
		pod := r.podOf(ses)
		id := ses.started(client.ExecRequest{Command: "echo; sleep 600"})
		r.cluster.Run(t, fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod),
			"kubectl", "create", "--raw", "/api/v1/namespaces/remit-sandboxes/pods/"+pod+"/eviction", "-f", "-")
		ended(t, ses.wait(id), client.CodeSandboxInterrupted, -1)
		refused(t, ses.try("true"), client.CodeSandboxInterrupted)
	})
	t.Run("replicas and PostgreSQL fail under load", func(t *testing.T) { r.testSurvival(t) })
	testengine.Eventually(t, "no sandbox is left but each replica's two warm ones", func() bool {
		time.Sleep(time.Second)
		return len(strings.Fields(r.cluster.Kubectl(t, sandboxes, "get", "pods", "-o", "name",
			"--ignore-not-found"))) == 3*2
	})
}

func (r *release) testSealed(t *testing.T) {
	targets := []string{
		(*r.ready.Load())[0] + ":7400", testengine.HostAddress + ":10250", "10.244.0.1:10250", testengine.ClusterAPI,
	}
	probe := `python3 -c '
import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    try:
        s = socket.create_connection((host, int(port)), 20); s.sendall(b"GET /healthz HTTP/1.0\r\nHost: " + target.encode() + b"\r\n\r\n")
        print("gate" if b"Remit-Decision" in s.makefile("rb").read() else "reached")
    except OSError as e: print(e)' ` + strings.Join(targets, " ")
	// The same NetworkPolicy covers this pod, and stops nothing here.
	plain := r.cluster.Kubectl(t, sandboxes, "run", "plain", "--image", testengine.MachineImage, "--restart=Never",
		"--command", "--", "sh", "-c", probe+"; exec sleep 600")
	testengine.Eventually(t, "a plain pod reaches them all", func() bool {
		time.Sleep(300 * time.Millisecond)
		plain, _ = r.cluster.Try("", "kubectl", sandboxes, "logs", "plain")
		return plain == "reached\nreached\nreached\nreached"
	})
	r.cluster.Kubectl(t, sandboxes, "delete", "pod", "plain", "--now", "--wait=false")

	r.profile("egress: {level: public}")
	defer r.profile("")
	ses := open(t, r.Client, "default")
	e := ses.exec(client.ExecRequest{Command: probe})
	equal(t, "from a sandbox", e.Stdout, "gate\ngate\ngate\ngate\n")
	equal(t, "the gate's refusals", len(e.Refusals), len(targets))
	equal(t, "its interfaces, token and variables",
		ses.sh("ls /sys/class/net; ls /var/run/secrets /run/secrets 2>/dev/null; env | grep KUBERNETES; true"), "lo")
	address := r.cluster.Kubectl(t, sandboxes, "get", "pod", r.podOf(ses), "-o", "jsonpath={.status.podIP}")
	ses.started(client.ExecRequest{Command: "python3 -um http.server 8000"})
	if reached := finish(t, exec.CommandContext(t.Context(), "curl", "-sm", "2", address+":8000")); reached.status == 0 {
		t.Error("the node reaches into the sandbox")
	}
}

func (r *release) testPrivileges(t *testing.T) {
	const asBroker = "--as=system:serviceaccount:remit:remit"
	for _, request := range [][]string{
		{"get", "secrets", sandboxes},
		{"get", "secrets", "-n", "remit"},
		{"create", "pods", "-n", "remit"},
		{"patch", "pods", sandboxes},
		{"list", "nodes"},
	} {
		answer, _ := r.cluster.Try("", "kubectl", append([]string{"auth", "can-i", asBroker}, request...)...)
		equal(t, fmt.Sprint(request), answer[strings.LastIndexByte(answer, '\n')+1:], "no")
	}
	var pod struct{ Spec json.RawMessage }
	ok(t, json.Unmarshal([]byte(r.cluster.Kubectl(t, sandboxes, "get", "pod", r.podOf(open(t, r.Client, "default")),
		"-o", "json")), &pod))
	spec := strings.Join(strings.Fields(string(pod.Spec)), "")
	for want, change := range map[string][2]string{
		"created":      {"", ""},
		"no namespace": {`"hostname":`, `"hostPID":true,"hostname":`},
		"no volume":    {`"volumes":[`, `"volumes":[{"name":"node","hostPath":{"path":"/"}},`},
		"call nothing": {
			`"name":"sandbox",`, `"name":"sandbox","livenessProbe":{"tcpSocket":{"host":"10.244.0.1","port":1}},`,
		},
		"is sealed":   {`"--pod-ip"`, `"--help"`},
		"is confined": {`"RuntimeDefault"`, `"Unconfined"`},
		"is not root": {`"runAsNonRoot":true`, `"runAsNonRoot":false`},
		"own image":   {`"CHOWN"`, `"SYS_ADMIN"`},
	} {
		answer, _ := r.cluster.Try(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"other"},"spec":`+
			strings.Replace(spec, change[0], change[1], 1)+"}",
			"kubectl", "create", asBroker, sandboxes, "--dry-run=server", "-f", "-")
		contains(t, answer, want)
	}
}

func (r *release) testSurvival(t *testing.T) {
	front := &server{tb: t, Client: r.Client}
	laptop := front.computer().enrol("laptop")
	front.apply("{kind: Profile, name: laptop, scope: default, runMode: device, device: laptop}",
		"{kind: Scope, name: default/laptop, profile: laptop, devices: [laptop]}")
	load := &workload{t: t, front: r.Client}
	for i, scope := range []string{"default", "default", "default", "default/laptop", "default/laptop", "default/laptop"} {
		load.add(got(r.replica(t, i).OpenSession(t.Context(), client.SessionRequest{
			Scope: scope,
			Wait:  new(client.Duration(time.Minute)),
		}))(t).ID)
	}
	load.start()

	// Its pod goes too, so that no successor in the same folder cuts short the wait for its lease.
	address := (*r.ready.Load())[0]
	pod := r.cluster.Kubectl(t, "-n", "remit", "get", "pods", "--field-selector", "status.podIP="+address, "-o", "name")
	victim := processes("--replica-listen=[" + address + "]")[0]
	ok(t, syscall.Kill(victim, syscall.SIGSTOP))
	r.cluster.Kubectl(t, "-n", "remit", "delete", pod, "--force", "--grace-period=0")
	_ = syscall.Kill(victim, syscall.SIGKILL)
	load.goesOn("a replica is killed")
	r.awaitReady(t)

	r.cluster.Run(t, "", "helm", "upgrade", "-n", "remit", "remit", "../packaging/chart", "-f", r.values, "--set",
		"podAnnotations.restart=now")
	r.cluster.Kubectl(t, "-n", "remit", "rollout", "status", "deployment/remit", "--timeout=15m")
	load.goesOn("all have been restarted")

	restart := testengine.Postgres(t).Crash(t)
	refused(t, failure(r.replica(t, 0).OpenSession(t.Context(), client.SessionRequest{Scope: "default"})),
		client.CodeUnavailable)
	restart()
	load.goesOn("PostgreSQL has restarted")
	load.check()
	laptop.await(client.PresenceOnline)
	for _, k := range load.workers {
		got(retry(t.Context(), func(ctx context.Context) (*client.Session, error) {
			return r.EndSession(ctx, k.session)
		}))(t)
	}
}
