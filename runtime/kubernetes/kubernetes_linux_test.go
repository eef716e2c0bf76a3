package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/runtimetest"
)

func TestMain(m *testing.M) { testengine.MainIsolated(m) }

func opener(t *testing.T) func(context.Context, runtime.Options) (runtime.Driver, error) {
	t.Helper()
	cluster := testengine.Kubernetes(t)
	return func(ctx context.Context, opts runtime.Options) (runtime.Driver, error) {
		opts.Address = cluster.Kubeconfig
		return Open(ctx, opts, Config{RunnerImage: testengine.RemitImage})
	}
}

func TestConformance(t *testing.T) {
	runtimetest.Suite{
		Open:         opener(t),
		Image:        testengine.BusyboxImage,
		MissingImage: testengine.MissingImage,
		MachineImage: testengine.MachineImage,
		Evicts:       true,
	}.Run(t)
}

func own(t *testing.T) (*driver, runtime.Spec) {
	t.Helper()
	id := strings.ReplaceAll(t.Name()[max(len(t.Name())-30, 0):], "/", "_")
	opened, err := opener(t)(t.Context(), runtime.Options{Installation: "own"})
	d, ok := opened.(*driver)
	if !ok {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Destroy(context.Background(), "t"+id) })
	return d, runtime.Spec{
		ID: "t" + id, Image: testengine.BusyboxImage, BrokerKey: "none", Lease: testengine.WaitLimit,
		Limits: runtime.Limits{CPUs: 1, MemoryBytes: 64 << 20, Pids: 64, DiskBytes: 8 << 20},
	}
}

func TestAPodThatIsNotSealedDoesNotStart(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*corev1.PodSpec)
		want  string
	}{
		"no capability": {
			func(p *corev1.PodSpec) { p.InitContainers[0].SecurityContext.Capabilities.Add = nil },
			"cannot seal the pod: it has the network interface eth0",
		},
		"a seal that does nothing": {func(p *corev1.PodSpec) {
			p.InitContainers[0].Command = []string{"/bin/remit-runner", "version"}
			p.InitContainers = p.InitContainers[:1] // the next one needs the runner that the seal would have copied
			p.Containers[0].Image = testengine.RemitImage
			p.Containers[0].Command[0] = "/bin/remit-runner"
			p.Containers[0].VolumeMounts = nil
			p.Containers[0].TerminationMessagePath = ""
		}, "the pod is not sealed: it has the network interface eth0"},
		"privileges": {
			func(p *corev1.PodSpec) { p.Containers[0].SecurityContext.AllowPrivilegeEscalation = nil }, "could gain them",
		},
		// Without the capability, so that a failure here could not cut the node off.
		"the network of the node": {func(p *corev1.PodSpec) {
			p.HostNetwork = true
			p.InitContainers[0].SecurityContext.Capabilities.Add = nil
		}, "a network of its own"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, spec := own(t)
			pod, err := d.describe(spec)
			if err != nil {
				t.Fatal(err)
			}
			c.spoil(&pod.Spec)
			if err := d.pods("POST").Body(pod).Do(t.Context()).Error(); err != nil {
				t.Fatal(err)
			}
			testengine.Eventually(t, "the pod has stopped", func() bool {
				time.Sleep(200 * time.Millisecond)
				if _, err = d.Connect(t.Context(), spec.ID); err == nil {
					t.Fatal("its runner answers")
				}
				return errors.Is(err, runtime.ErrGone)
			})
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %s", err, c.want)
			}
		})
	}
}

func TestWhatAdmissionAddsIsNoticed(t *testing.T) {
	asked, err := new(driver).describe(runtime.Spec{ID: "a", Image: "b"})
	if err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*corev1.PodSpec){
		"namespace": func(p *corev1.PodSpec) { p.HostPID = true },
		"container": func(p *corev1.PodSpec) { p.Containers = append(p.Containers, corev1.Container{Name: "proxy"}) },
		"volume":    func(p *corev1.PodSpec) { p.Volumes = append(p.Volumes, corev1.Volume{Name: "token"}) },
		"":          func(p *corev1.PodSpec) { p.NodeName = "node" },
	} {
		got := asked.Spec.DeepCopy()
		change(got)
		if how := tampered(asked.Spec, *got); !strings.Contains(how, want) || (how == "") != (want == "") {
			t.Errorf("got %q, want %q", how, want)
		}
	}
}

func TestAutoscalersAreToldToLeaveAPod(t *testing.T) {
	pod := expect.Got(new(driver).describe(runtime.Spec{ID: "a", Image: "b"}))(t)
	expect.Equal(t, "Karpenter", pod.Annotations["karpenter.sh/do-not-disrupt"], "true")
	expect.Equal(t, "Cluster Autoscaler", pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false")
}

func TestARefusedCapabilityNamesItsRemedy(t *testing.T) {
	refusal := errors.New(`admission webhook denied the request: linux capability 'NET_ADMIN' on container 'seal' not allowed`)
	expect.Contains(t, withRemedy(refusal).Error(), "admission webhook", "allow-net-admin")
	other := errors.New("exceeded quota")
	expect.Equal(t, "another refusal", withRemedy(other).Error(), other.Error())
}

func TestAPodHasItsRuntimeClassAndItsNodeIsKnown(t *testing.T) {
	d, spec := own(t)
	cluster := testengine.Kubernetes(t)
	cluster.Run(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: strict}, handler: other}",
		"kubectl", "apply", "-f", "-")
	spec.OCIRuntime = "strict"
	if _, err := d.Create(t.Context(), spec); err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]bool{testengine.HostAddress: true, "10.96.0.1": true, "203.0.113.1": false} {
		if d.Has(netip.MustParseAddr(address)) != want {
			t.Errorf("is %s the cluster's? Not %v", address, want)
		}
	}
	var pod corev1.Pod
	if err := json.Unmarshal([]byte(cluster.Kubectl(t, "get", "pod", podName(spec.ID), "-o", "json")),
		&pod); err != nil || *pod.Spec.RuntimeClassName != "strict" || pod.Status.Phase != corev1.PodRunning {
		t.Errorf("%v: %v", err, pod)
	}
}
