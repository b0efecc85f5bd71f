package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"ramet/internal/app/hostcheck"
	"ramet/internal/backend"
	"ramet/internal/backend/gpu"
	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/host"
	"ramet/internal/sys/jail"
	"ramet/internal/sys/rootless"
)

func checkHost(options Options) error {
	var problems []error
	for _, check := range hostcheck.Run(hostcheck.Options{DataDir: options.DataDir, CgroupParent: options.CgroupParent, NoLimits: options.NoLimits}) {
		if !check.OK {
			problems = append(problems, fmt.Errorf("%s: %s: %s", check.Name, check.Found, check.Remedy))
		}
	}
	return errors.Join(problems...)
}

// openBackend measures what the host has for sandboxes, and opens the back end that runs them.
func (s *server) openBackend(context.Context) error {
	gpus, err := gpu.Open(s.options.GPUs, filepath.Join(s.data.path, "gpus"))
	if err != nil {
		return err
	}
	s.closers.pushFunc(gpus.Close)
	s.limits = withHostDefaults(s.options.Limits)
	s.limits.GPUs = gpus.Count()
	s.limits.NoGPUs = gpus.Lacking
	memoryBytes := int64(s.limits.MemoryMiB) << 20

	s.cgroups, err = openCgroups(s.options, s.data.path, memoryBytes)
	if err != nil {
		return err
	}
	s.closers.push(s.cgroups.RemoveIfEmpty)

	microVMs := backend.MicroVMOptions{
		Accel:        s.options.MicroVMAccel,
		ProbeTimeout: s.options.SilenceLimit / 3,
		Assets: func(ctx context.Context) (string, error) {
			return buildImage(ctx, "the microVMs' kit", builtin.MicroVMKit, s.reportProgress)
		},
	}
	s.backend, err = backend.Open(s.data.path, s.cgroups, microVMs, gpus)
	if err != nil {
		return err
	}
	s.closers.push(s.backend.Close)
	if err := s.backend.Revoke(s.options.RevokedRuntimes); err != nil {
		return err
	}

	s.host = host.Meter{Sandboxes: s.cgroups.Sandboxes, MemoryBytes: memoryBytes, DataDir: s.data.path}
	s.disk = fairshare.NewDisk(s.host.DiskLeft)
	s.buffers = fairshare.NewBuffers(bufferBytes(s.options.BufferMiB))
	return nil
}

func withHostDefaults(limits sandbox.Limits) sandbox.Limits {
	limits.CPUs = runtime.NumCPU()
	if limits.MemoryMiB == 0 {
		limits.MemoryMiB = int(host.MemoryInfo("MemTotal")>>20) * 85 / 100
	}
	if limits.MaxSandboxes == 0 {
		const filesPerSandbox = 10 // its own, and some connections
		var files unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // This call cannot fail.
		limits.MaxSandboxes = int(min(files.Cur/filesPerSandbox, 10000))
	}
	return limits
}

// bufferBytes returns the server's memory for requests and answers. It takes zero for the default.
func bufferBytes(mib int) int64 {
	if mib == 0 {
		return max(256<<20, host.MemoryInfo("MemTotal")/64)
	}
	return int64(mib) << 20
}

// CgroupName returns the name of the cgroup tree that belongs to a data directory.
func CgroupName(dataDir string) string {
	return fmt.Sprintf("ramet-%.6x", sha256.Sum256([]byte(dataDir)))
}

func openCgroups(options Options, dataDir string, memoryBytes int64) (*cgroup.Tree, error) {
	if options.NoLimits {
		options.Log.Warn("no cgroup limits the sandboxes: each can use all of this host's CPUs")
		return cgroup.Unlimited(), nil
	}
	parent := options.CgroupParent
	if rootless.Is() {
		delegated, err := cgroup.Delegated(parent)
		if err != nil {
			return nil, err
		}
		parent = delegated
	}
	// Admission keeps the sandboxes within their memory, so the kernel's limit is only a backstop.
	return cgroup.Open(parent, CgroupName(dataDir), memoryBytes+max(memoryBytes/4, 512<<20))
}

// placeHelpers gives the gateway and the unpackers of images an empty root, and memory limits apart from the sandboxes'.
func (s *server) placeHelpers(context.Context) error {
	// The gateway keeps to a budget of its own, so the kernel's limit is only a backstop.
	gatewayCgroup, err := s.cgroups.HelperDirs(cgroup.Gateway, max(int64(s.gatewayMemoryMiB())<<20, 1<<30))
	if err != nil {
		return err
	}
	unpackerCgroup, err := s.cgroups.HelperDirs(cgroup.Unpackers, 2<<30)
	if err != nil {
		return err
	}
	root := filepath.Join(s.data.path, "empty")
	s.gatewayJail = jail.Place{Root: root, Cgroup: gatewayCgroup}
	s.unpackerJail = jail.Place{Root: root, Cgroup: unpackerCgroup}
	return os.MkdirAll(root, 0o700)
}

func (s *server) gatewayMemoryMiB() int {
	if s.options.Network.MemoryMiB != 0 {
		return s.options.Network.MemoryMiB
	}
	return 1024 + s.limits.MemoryMiB/16
}
