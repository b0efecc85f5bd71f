package bench

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/host"
	ramet "ramet/sdk/go"
)

const (
	mebibytes = "MiB"
	mebibyte  = 1 << 20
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

// PrivateMemoryOf returns the MiB that a sandbox's processes share with no other: what is anonymous, and the memory files that it can write to.
// Linux's own count leaves out a page that both the sentry and a stub map, and takes in one of a layer that no other has read yet.
func PrivateMemoryOf(processes []string) float64 {
	total := memoryOf(processes, "Anonymous")
	seen := make(map[uint64]bool)
	for _, dir := range processes {
		open, _ := filepath.Glob(dir + "/fd/*")
		for _, name := range open {
			var link, file unix.Stat_t
			target, _ := os.Readlink(name)
			if strings.HasPrefix(target, "/memfd:") && unix.Lstat(name, &link) == nil && link.Mode&0o200 != 0 && unix.Stat(name, &file) == nil && !seen[file.Ino] {
				seen[file.Ino], total = true, total+float64(file.Blocks*512)/mebibyte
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

// idle measures what sandboxes cost once each has run a command, and does nothing more.
func (r *run) idle() {
	count := r.scaled(500)
	name := fmt.Sprintf("%d idle", count)
	available := host.MemoryInfo("MemAvailable")
	start := r.series(milliseconds, "%s: create and first exec", name)
	var sandboxes []*ramet.Sandbox
	defer func() {
		for _, sandbox := range sandboxes {
			_ = r.remove(sandbox) // Its time to live ends it otherwise.
		}
	}()
	for i := 0; i < count && r.ctx.Err() == nil; i++ {
		_ = start.time(func() error {
			sandbox, err := r.create(r.client, ramet.CreateOptions{TTL: 30 * time.Minute})
			if err != nil {
				return err
			}
			sandboxes = append(sandboxes, sandbox)
			return r.ready(sandbox)
		})
	}
	r.pause(3 * r.options.Settle)
	processes := processesOf(sandboxes)
	if len(sandboxes) == 0 || memoryOf(processes[sandboxes[0].ID], "Pss") == 0 {
		r.notMeasured(name+": memory and CPU", notLocal)
		return
	}
	memory, cpu := r.series(mebibytes, "%s: PSS of each", name), r.series("ms/min", "%s: CPU time of each", name)
	r.series(mebibytes, "%s: the host's growth, for each", name).add(float64(available-host.MemoryInfo("MemAvailable"))/mebibyte/float64(len(sandboxes)), nil)
	before, since := make(map[string]time.Duration), make(map[string]time.Time)
	for id, dirs := range processes {
		before[id], since[id] = cpuTimeOf(dirs), time.Now()
	}
	r.pause(3 * r.options.Settle)
	for id, dirs := range processes {
		cpu.add(float64(cpuTimeOf(dirs)-before[id])/float64(time.Millisecond)/time.Since(since[id]).Minutes(), nil)
	}
	for _, dirs := range processes {
		memory.add(memoryOf(dirs, "Pss"), nil)
	}
}
