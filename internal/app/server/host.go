package server

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/host"
	"ramet/internal/sys/jail"
	"ramet/internal/sys/rootless"
)

func checkHost(options Options) error {
	var problems []error
	for _, check := range host.Checks(options.DataDir, options.CgroupParent, options.NoLimits) {
		if !check.OK {
			problems = append(problems, fmt.Errorf("%s: %s: %s", check.Name, check.Found, check.Remedy))
		}
	}
	return errors.Join(problems...)
}

func withHostDefaults(limits sandbox.Limits) sandbox.Limits {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // It cannot fail.
	const filesPerSandbox = 10                     // its own, and some connections
	limits.CPUs = runtime.NumCPU()
	limits.MemoryMiB = cmp.Or(limits.MemoryMiB, int(host.MemoryInfo("MemTotal")>>20)*85/100)
	limits.MaxSandboxes = cmp.Or(limits.MaxSandboxes, int(min(files.Cur/filesPerSandbox, 10000)))
	return limits
}

func withImageDefaults(options imagecache.Options, dataDir string) imagecache.Options {
	var disk unix.Statfs_t
	_ = unix.Statfs(dataDir, &disk) // It has just been opened.
	options.BudgetMiB = cmp.Or(options.BudgetMiB, int(int64(disk.Blocks)*disk.Bsize>>20)/4)
	options.MaxImageMiB = cmp.Or(options.MaxImageMiB, 64<<10)
	return options
}

// CgroupName returns the name of the cgroup tree that belongs to a data directory.
func CgroupName(dataDir string) string {
	return fmt.Sprintf("ramet-%.6x", sha256.Sum256([]byte(dataDir)))
}

// helperPlaces bounds the helpers' memory apart from the sandboxes' budget.
func helperPlaces(dataDir string, cgroups *cgroup.Tree, gatewayMiB int) (gateway, unpackers jail.Place, err error) {
	gateway.Root = filepath.Join(dataDir, "empty")
	unpackers.Root = gateway.Root
	var gatewayErr, unpackersErr error
	gateway.Cgroup, gatewayErr = cgroups.HelperDirs(cgroup.Gateway, max(int64(gatewayMiB)<<20, 1<<30)) // only the backstop for its own budget
	unpackers.Cgroup, unpackersErr = cgroups.HelperDirs(cgroup.Unpackers, 2<<30)
	return gateway, unpackers, errors.Join(gatewayErr, unpackersErr, os.MkdirAll(gateway.Root, 0o700))
}

func openCgroups(options Options, dataDir string, budget int64) (_ *cgroup.Tree, err error) {
	if options.NoLimits {
		options.Log.Warn("no cgroup limits the sandboxes: each can use all of this host's CPUs")
		return cgroup.Unlimited(), nil
	} else if rootless.Is() {
		if options.CgroupParent, err = cgroup.Delegated(options.CgroupParent); err != nil {
			return nil, err
		}
	}
	// The kernel's limit is only the backstop for the manager's own.
	return cgroup.Open(options.CgroupParent, CgroupName(dataDir), budget+max(budget/4, 512<<20))
}
