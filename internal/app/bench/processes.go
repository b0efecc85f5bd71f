package bench

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/host"
	ramet "ramet/sdk/go"
)

// processesOf returns the /proc directories of the host's processes, by the id
// of their sandbox. It finds none for a server on another machine.
func processesOf(sandboxes []*ramet.Sandbox) map[string][]string {
	found := make(map[string][]string)
	owners := make(map[string]string)
	for _, sandbox := range sandboxes {
		owners[sandbox.MachineID] = sandbox.ID
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	for _, dir := range dirs {
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		for line := range strings.Lines(string(cgroups)) {
			if id, wanted := owners[path.Base(strings.TrimSpace(line))]; wanted {
				found[id] = append(found[id], dir)
				break
			}
		}
	}
	return found
}

// memoryOf sums lines of the processes' smaps_rollup, in MiB.
func memoryOf(processes []string, lines ...string) (total float64) {
	for _, dir := range processes {
		for _, line := range lines {
			total += float64(host.KibibytesIn(dir+"/smaps_rollup", line)) / mebibyte
		}
	}
	return total
}

// PrivateMemoryOf returns the MiB that a sandbox's processes share with no other: their anonymous memory, and the memory files that they can write to.
// Linux's own count leaves out a page that both the sentry and a stub map, and includes a page of a memory layer that no other sandbox has read yet.
func PrivateMemoryOf(processes []string) float64 {
	total := memoryOf(processes, "Anonymous")
	seen := make(map[uint64]bool)
	for _, dir := range processes {
		descriptors, _ := filepath.Glob(dir + "/fd/*")
		for _, descriptor := range descriptors {
			file, ok := writableMemoryFile(descriptor)
			if ok && !seen[file.Ino] {
				seen[file.Ino] = true
				total += float64(file.Blocks*512) / mebibyte
			}
		}
	}
	return total
}

// writableMemoryFile describes the file behind an entry of /proc/PID/fd, if that is a memfd which is open for writing.
func writableMemoryFile(descriptor string) (file unix.Stat_t, ok bool) {
	target, err := os.Readlink(descriptor)
	if err != nil || !strings.HasPrefix(target, "/memfd:") {
		return file, false
	}
	// The link's own mode says how the file is open.
	link, err := os.Lstat(descriptor)
	if err != nil || link.Mode()&0o200 == 0 {
		return file, false
	}
	err = unix.Stat(descriptor, &file)
	return file, err == nil
}

// privateGuestMemoryOf returns the MiB that a microVM has written to mappings of a memory layer, and to the RAM between them,
// which QEMU marks as not to be forked.
func privateGuestMemoryOf(processes []string) (total float64) {
	for _, dir := range processes {
		mappings, _ := os.ReadFile(dir + "/smaps")
		var isLayer bool
		var anonymousKiB float64
		for line := range strings.Lines(string(mappings)) {
			fields := strings.Fields(line)
			switch {
			case fields[0] == "Anonymous:":
				anonymousKiB, _ = strconv.ParseFloat(fields[1], 64)
			case fields[0] == "VmFlags:" && (isLayer || slices.Contains(fields, "dc")):
				total += anonymousKiB / 1024
			case !strings.HasSuffix(fields[0], ":"): // This line begins a mapping.
				isLayer = strings.Contains(line, "/memfd:ramet-")
			}
		}
	}
	return total
}

func cpuTimeOf(processes []string) (total time.Duration) {
	for _, dir := range processes {
		threads, _ := filepath.Glob(dir + "/task/*/schedstat")
		for _, name := range threads {
			stat, _ := os.ReadFile(name)
			first, _, _ := strings.Cut(string(stat), " ")
			nanoseconds, _ := strconv.ParseInt(first, 10, 64)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

const notLocal = "it takes root on the server's own host"
