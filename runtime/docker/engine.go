package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/client"

	"github.com/remit-exec/remit/runtime"
)

const (
	// pingWithin allows for an engine that its socket starts only now, on a busy machine.
	pingWithin = 45 * time.Second
	// describeWithin is long because Podman runs a dozen programs to describe itself.
	describeWithin = 2 * time.Minute
)

var errNoEngine = errors.New("no engine answers")

// engineFacts are what an engine says of itself. What a sandbox really gets is checked from inside it.
type engineFacts struct {
	isPodman                    bool
	version, hostname, os, arch string
	// desktop says that the engine is in Docker Desktop's virtual machine.
	desktop bool
	// remapsUsers says that a container's users are not those of the same number on the machine.
	rootless, remapsUsers bool
	selinux               bool
	// ociRuntime is the default one.
	ociRuntime string
	// enforces says which limits the engine has a cgroup controller for.
	enforces map[runtime.Limit]bool
}

func describeEngine(ctx context.Context, engine *client.Client) (engineFacts, error) {
	dial := engine.Dialer()
	web := &http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives: true,
	}}
	pinging, cancel := context.WithTimeout(ctx, pingWithin)
	defer cancel()
	header, _, err := get(pinging, web, "/_ping")
	if errors.Is(err, os.ErrPermission) {
		return engineFacts{}, fmt.Errorf("permission denied: this user may not use the engine at %s", engine.DaemonHost())
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return engineFacts{}, fmt.Errorf("the engine at %s has not answered within %s", engine.DaemonHost(), pingWithin)
	}
	if err != nil {
		return engineFacts{}, fmt.Errorf("%w at %s (%w)", errNoEngine, engine.DaemonHost(), errors.Unwrap(err))
	}

	ctx, cancel = context.WithTimeout(ctx, describeWithin)
	defer cancel()
	if version := header.Get("Libpod-Api-Version"); version != "" {
		return describePodman(ctx, web, version)
	}
	return describeDocker(ctx, engine)
}

func get(ctx context.Context, web *http.Client, path string) (http.Header, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+client.DummyHost+path, nil)
	if err != nil {
		return nil, nil, err
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return response.Header, body, err
}

func describeDocker(ctx context.Context, engine *client.Client) (engineFacts, error) {
	info, err := engine.Info(ctx)
	has := func(feature string) bool {
		return slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
			return strings.HasPrefix(option, "name="+feature)
		})
	}
	return engineFacts{
		version:     info.ServerVersion,
		hostname:    info.Name,
		os:          info.OSType,
		arch:        strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(info.Architecture),
		desktop:     info.OperatingSystem == "Docker Desktop",
		rootless:    has("rootless"),
		remapsUsers: has("userns"),
		selinux:     has("selinux"),
		ociRuntime:  info.DefaultRuntime,
		enforces: map[runtime.Limit]bool{
			runtime.LimitCPUs:   info.CPUCfsQuota,
			runtime.LimitMemory: info.MemoryLimit,
			runtime.LimitPids:   info.PidsLimit,
		},
	}, err
}

// describePodman uses Podman's own API. What its Docker API says of limits has nothing to do with its controllers.
func describePodman(ctx context.Context, web *http.Client, version string) (engineFacts, error) {
	var info struct {
		Host struct {
			Hostname, OS, Arch string
			CgroupVersion      string
			CgroupControllers  []string
			OCIRuntime         struct{ Name string }
			Security           struct{ Rootless, SELinuxEnabled bool }
		}
	}
	_, body, err := get(ctx, web, "/v"+version+"/libpod/info")
	if err == nil {
		err = json.Unmarshal(body, &info)
	}
	if err != nil || info.Host.OS == "" {
		return engineFacts{}, errors.Join(fmt.Errorf("the engine Podman did not describe itself: %.300s", body), err)
	}
	host := info.Host
	controllers := host.CgroupControllers
	if host.Security.Rootless && host.CgroupVersion == "v1" { // which cannot be delegated to a user
		controllers = nil
	}
	return engineFacts{
		isPodman:   true,
		version:    version,
		hostname:   host.Hostname,
		os:         host.OS,
		arch:       host.Arch,
		rootless:   host.Security.Rootless,
		selinux:    host.Security.SELinuxEnabled,
		ociRuntime: host.OCIRuntime.Name,
		enforces: map[runtime.Limit]bool{
			runtime.LimitCPUs:   slices.Contains(controllers, "cpu"),
			runtime.LimitMemory: slices.Contains(controllers, "memory"),
			runtime.LimitPids:   slices.Contains(controllers, "pids"),
		},
	}, nil
}
