package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"ramet/internal/app/server"
)

// inventory is what the test's own process had before a server started.
type inventory struct {
	goroutines  goleak.Option
	descriptors []string
}

func takeInventory() inventory {
	return inventory{goroutines: goleak.IgnoreCurrent(), descriptors: openDescriptors("self")}
}

func (before inventory) checkNothingLeft(t *testing.T, dataDir string) {
	t.Helper()
	var left []string
	for deadline := time.Now().Add(5 * time.Second * slowdown); ; time.Sleep(20 * time.Millisecond) {
		left = slices.Concat(cgroupsOf(dataDir), processesOf(dataDir, ""), mountsUnder(dataDir), strayFiles(dataDir))
		for _, open := range openDescriptors("self") {
			if !slices.Contains(before.descriptors, open) && !strings.Contains(open, "anon_inode:[event") { // Go's poller stays.
				left = append(left, "descriptor "+open)
			}
		}
		if len(left) == 0 || time.Now().After(deadline) {
			break
		}
	}
	if len(left) > 0 {
		t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
	}
	goleak.VerifyNone(t, before.goroutines)
}

func glob(pattern string) []string {
	matches, _ := filepath.Glob(pattern)
	return matches
}

func cgroupsOf(dataDir string) []string {
	name := server.CgroupName(dataDir)
	return append(glob("/sys/fs/cgroup/"+name), glob("/sys/fs/cgroup/*/"+name)...)
}

// machinesOf returns the ids of a server's machines: sandboxes, pool entries and half-made ones.
func machinesOf(dataDir string) (ids []string) {
	for _, root := range cgroupsOf(dataDir) {
		for _, dir := range glob(root + "/sandboxes/sb*") {
			ids = append(ids, filepath.Base(dir))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// processesOf returns the /proc directories of the live processes under a group of the server's tree.
func processesOf(dataDir, group string) (dirs []string) {
	for _, dir := range glob("/proc/[0-9]*") {
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		if strings.Contains(string(cgroups), "/"+server.CgroupName(dataDir)+"/"+group) && statusOf(dir, "State") != "Z (zombie)" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func statusOf(processDir, field string) string {
	status, _ := os.ReadFile(processDir + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// sentryOf returns the /proc directory of a sandbox's sentry.
func (s *testServer) sentryOf(id string) string {
	s.t.Helper()
	for _, dir := range processesOf(s.dataDir, "sandboxes/"+id) {
		if strings.HasSuffix(statusOf(dir, "NSpid"), "\t1") {
			return dir
		}
	}
	s.t.Fatalf("sandbox %s has no sentry", id)
	return ""
}

// hasStarted reports whether a machine has a sentry with its stubs, or a vmm with its QEMU.
func (s *testServer) hasStarted(id string) bool {
	return len(processesOf(s.dataDir, "sandboxes/"+id)) > byBackEnd(3, 1)
}

func pidOf(processDir string) int {
	pid, _ := strconv.Atoi(filepath.Base(processDir))
	return pid
}

func mountsUnder(dir string) (mounts []string) {
	table, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if strings.Contains(line, dir) {
			mounts = append(mounts, "mount "+line)
		}
	}
	return mounts
}

// strayFiles returns what a data directory holds besides what an empty server keeps.
func strayFiles(dataDir string) (stray []string) {
	isNode := len(glob(dataDir+"/node.json")) > 0
	for _, name := range glob(dataDir + "/*") {
		switch filepath.Base(name) {
		case "lock", "ramet.db", "api-key", "secrets-key", "archive-key", "acme", "images", "runtimes", "gpus", "node.json", "fence", "fetcher.log", "ramet.db.imported", "directory.json", "image-store.json", "reserve":
		case "snapshots":
			if !isNode { // A node's are copies, which go in time.
				stray = append(stray, glob(name+"/*")...)
			}
		default:
			if info, err := os.Stat(name); err == nil && info.IsDir() {
				stray = append(stray, glob(name+"/*")...)
			} else {
				stray = append(stray, name)
			}
		}
	}
	return stray
}

func openDescriptors(pid string) (targets []string) {
	for _, name := range glob(fmt.Sprintf("/proc/%s/fd/*", pid)) {
		if target, err := os.Readlink(name); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}
