package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

const (
	// sealContainer is the first init container. It removes the pod's network interface, and copies in the runner.
	sealContainer = "seal"
	// filesContainer is the second init container. It copies what the image has in the places that volumes then cover.
	filesContainer   = "files"
	sandboxContainer = "sandbox"
	// remitVolume holds the runner and the system's files.
	remitVolume = "remit"
	// Kubernetes has no limit on one pod's processes. The kernel has one for a user's, so each pod has its own user:
	// above those of people, and within what tar can store.
	lowestUser, highestUser = 100_000, 2_000_000
	// runnerSize is what the runner's copy may add to the disk limit.
	runnerSize = 32 << 20
)

// describe returns the pod to ask the cluster for.
func (d *driver) describe(spec runtime.Spec) (*corev1.Pod, error) {
	switch {
	case len(spec.Mounts) > 0:
		return nil, fmt.Errorf("a pod does not share the broker's files, so %s cannot be mounted; put it into the image, or copy it in with `remit cp`", spec.Mounts[0].Source)
	case spec.Root:
		return nil, hostdir.NoRoot("a pod has no disk on which its image's changes could be kept")
	case spec.Image == runtime.HostImage:
		return nil, errors.New("a pod does not share the broker's files, so it cannot have the image `host`; name an OCI image")
	}
	user := lowestUser + rand.IntN(highestUser-lowestUser)
	seal := container(sealContainer, d.RunnerImage, 0, spec.Limits, layout.ImageRunner, "seal", "--user",
		fmt.Sprint(user), "--pod-ip", "$(POD_IP)", "--node-ip", "$(NODE_IP)")
	seal.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN", "CHOWN"}
	seal.Env = []corev1.EnvVar{fieldVariable("POD_IP", "status.podIP"), fieldVariable("NODE_IP", "status.hostIP")}
	seal.VolumeMounts = []corev1.VolumeMount{{Name: remitVolume, MountPath: layout.Dir}}

	box := container(sandboxContainer, spec.Image, user, spec.Limits,
		append(hostdir.RunnerArgs(spec, true), "--sealed", "--pids", fmt.Sprint(spec.Limits.Pids))...)
	box.TerminationMessagePath = layout.LastWords // anyone may write to that file, without limit
	box.VolumeMounts = []corev1.VolumeMount{
		{Name: remitVolume, MountPath: layout.Dir, ReadOnly: true}, {Name: "shm", MountPath: "/dev/shm"},
	}
	volumes := []corev1.Volume{
		emptyDir(remitVolume, "", runnerSize), emptyDir("shm", corev1.StorageMediumMemory, hostdir.SharedMemory(spec.Limits)),
	}

	for _, dir := range slices.Sorted(maps.Keys(layout.Writable())) {
		mount := corev1.VolumeMount{Name: volumeOf(dir), MountPath: dir}
		volumes = append(volumes, emptyDir(mount.Name, "", spec.Limits.DiskBytes))
		seal.VolumeMounts = append(seal.VolumeMounts, mount)
		box.VolumeMounts = append(box.VolumeMounts, mount)
		if dir == layout.WorkDir && spec.UserAlias != "" {
			box.VolumeMounts = append(box.VolumeMounts, corev1.VolumeMount{Name: mount.Name, MountPath: layout.AliasHome(spec.UserAlias)})
			seal.Env = append(seal.Env, corev1.EnvVar{Name: layout.EnvUserAlias, Value: spec.UserAlias})
		}
	}
	for _, file := range slices.Sorted(maps.Keys(layout.SystemFiles(layout.Account{}))) {
		box.VolumeMounts = append(box.VolumeMounts, corev1.VolumeMount{
			Name:      remitVolume,
			MountPath: file,
			SubPath:   path.Clean(file[1:]),
			ReadOnly:  true,
		})
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: podName(spec.ID),
			Labels: map[string]string{
				"app.kubernetes.io/managed-by": "remit",
				hostdir.InstallationLabel:      d.installation,
				hostdir.SandboxLabel:           spec.ID,
			},
			// An eviction would lose the processes, and what was written since the last save.
			Annotations: map[string]string{
				"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
				"karpenter.sh/do-not-disrupt":                    "true",
			},
		},
		Spec: corev1.PodSpec{
			InitContainers:                []corev1.Container{seal, filesOf(spec, user)},
			Containers:                    []corev1.Container{box},
			Volumes:                       volumes,
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(1)),
			Hostname:                      layout.Hostname,
			ServiceAccountName:            d.ServiceAccount,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			OS:                            &corev1.PodOS{Name: corev1.Linux},
			NodeSelector:                  map[string]string{corev1.LabelOSStable: "linux"},
			SecurityContext: &corev1.PodSecurityContext{
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if class := cmp.Or(spec.OCIRuntime, d.RuntimeClass); class != "" {
		pod.Spec.RuntimeClassName = &class
	}
	return pod, nil
}

func volumeOf(place string) string { return strings.ReplaceAll(place[1:], "/", "-") }

// filesOf returns the container that copies an image's files. It is as confined as the sandbox.
func filesOf(spec runtime.Spec, user int) corev1.Container {
	// This is an argument of version so that a runner of the first release, which would refuse a new command, does nothing.
	files := container(filesContainer, spec.Image, user, spec.Limits, layout.Runner, "version", layout.CopyImageFlag)
	files.VolumeMounts = []corev1.VolumeMount{{Name: remitVolume, MountPath: layout.Dir, ReadOnly: true}}
	for _, place := range layout.FromImage("") {
		files.VolumeMounts = append(files.VolumeMounts, corev1.VolumeMount{Name: volumeOf(place), MountPath: layout.CopyDir + place})
	}
	files.Env = []corev1.EnvVar{{Name: layout.EnvUserAlias, Value: spec.UserAlias}}
	return files
}

// container asks the scheduler for only a part of its limits, as a sandbox is idle most of the time.
func container(name, image string, user int, limits runtime.Limits, command ...string) corev1.Container {
	// share returns the limits, each divided by a number.
	share := func(cpus, memory, disk int64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewMilliQuantity(max(int64(limits.CPUs*1000)/cpus, 1),
				resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(limits.MemoryBytes/memory, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity((limits.DiskBytes+runnerSize)/disk, resource.BinarySI),
		}
	}
	return corev1.Container{
		Name:                     name,
		Image:                    image,
		Command:                  command,
		WorkingDir:               "/",
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources:                corev1.ResourceRequirements{Limits: share(1, 1, 1), Requests: share(20, 4, 16)},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(user)),
			RunAsGroup:               new(int64(user)),
			RunAsNonRoot:             new(user != 0),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func fieldVariable(name, field string) corev1.EnvVar {
	return corev1.EnvVar{
		Name:      name,
		ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}},
	}
}

func emptyDir(name string, medium corev1.StorageMedium, size int64) corev1.Volume {
	return corev1.Volume{
		Name: name,
		VolumeSource: corev1.VolumeSource{
			EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium, SizeLimit: resource.NewQuantity(size, resource.BinarySI)},
		},
	}
}

// tampered says how admission has changed a pod so that it is no sandbox, or returns "".
func tampered(asked, got corev1.PodSpec) string {
	switch {
	case got.HostNetwork || got.HostPID || got.HostIPC:
		return "given it a namespace of the node's"
	case len(got.InitContainers) != len(asked.InitContainers) || len(got.Containers) != 1:
		return "added a container, as a service mesh does"
	case len(got.Volumes) != len(asked.Volumes) ||
		slices.ContainsFunc(got.Volumes, func(v corev1.Volume) bool { return v.EmptyDir == nil }):
		return "added a volume, which may hold a credential"
	}
	return ""
}
