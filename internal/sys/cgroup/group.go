package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Group is one cgroup, in each hierarchy that has a controller.
type Group struct {
	mounts Mounts
	path   string
}

// Limits bounds a group.
type Limits struct {
	CPUs        int
	MemoryBytes int64
	Tasks       int
}

// Dirs returns the group's directory in each hierarchy.
func (g Group) Dirs() []string { return under(g.mounts.limiting(), g.path) }

func under(roots []string, name string) []string {
	dirs := make([]string, len(roots))
	for i, root := range roots {
		dirs[i] = path.Join(root, name)
	}
	return dirs
}

func (g Group) child(name string) Group { return Group{g.mounts, path.Join(g.path, name)} }

func makeDirs(dirs []string) error {
	for _, dir := range dirs {
		if err := unix.Mkdir(dir, 0o755); err != nil && err != unix.EEXIST {
			return &fs.PathError{Op: "make cgroup", Path: dir, Err: err}
		}
	}
	return nil
}

// SetLimits applies limits to a group that is within them.
func (g Group) SetLimits(limits Limits) error {
	err := errors.Join(g.limitMemory(limits.MemoryBytes), g.write(g.mounts.PIDs, "pids.max", limits.Tasks))
	if limits.CPUs >= runtime.NumCPU() {
		return err
	}
	return errors.Join(err, g.SetCPUs(limits.CPUs))
}

// SetCPUs also lifts an earlier limit, which SetLimits does not take the time for.
func (g Group) SetCPUs(cpus int) error {
	const period = 100_000 // microseconds, the kernel's default
	file, quota, none := "cpu.cfs_quota_us", any(cpus*period), "-1"
	if g.mounts.V2 {
		file, none = "cpu.max", "max"
	}
	if cpus >= runtime.NumCPU() {
		quota = none
	}
	return g.write(g.mounts.CPU, file, quota)
}

// limitMemory also turns swap off: a sandbox's memory holds its secrets, and
// swapping would let it pass its limit.
func (g Group) limitMemory(bytes int64) error {
	if !g.mounts.V2 {
		return errors.Join(g.write(g.mounts.Memory, "memory.limit_in_bytes", bytes), g.write(g.mounts.Memory, "memory.swappiness", 0))
	}
	if err := g.write(g.mounts.Memory, "memory.swap.max", 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return g.write(g.mounts.Memory, "memory.max", bytes)
}

// SetIdle lets the group run only on CPU time that its siblings do not want.
func (g Group) SetIdle(idle bool) error {
	choose := func(ifIdle, otherwise int) int {
		if idle {
			return ifIdle
		}
		return otherwise
	}
	err := g.write(g.mounts.CPU, "cpu.idle", choose(1, 0))
	switch {
	case !errors.Is(err, fs.ErrNotExist): // Linux 5.15 has it.
		return err
	case g.mounts.V2:
		return g.write(g.mounts.CPU, "cpu.weight", choose(1, 100))
	}
	return g.write(g.mounts.CPU, "cpu.shares", choose(2, 1024))
}

// MemoryInUse returns the bytes that the kernel could not take back: all but the file cache.
func (g Group) MemoryInUse() int64 {
	if g.mounts.V2 {
		stat := g.read(g.mounts.Memory, "memory.stat")
		return max(0, g.number(g.mounts.Memory, "memory.current")-field(stat, "file")+field(stat, "shmem"))
	}
	stat := g.read(g.mounts.Memory, "memory.stat")
	return max(0, g.number(g.mounts.Memory, "memory.usage_in_bytes")-field(stat, "total_cache")+field(stat, "total_shmem"))
}

// MemoryInFiles returns the part of MemoryInUse that is in memory files.
func (g Group) MemoryInFiles() int64 { return field(g.read(g.mounts.Memory, "memory.stat"), "shmem") }

// CPUTime returns the CPU time that the group has used.
func (g Group) CPUTime() time.Duration {
	if g.mounts.V2 {
		return time.Duration(field(g.read(g.mounts.CPU, "cpu.stat"), "usage_usec")) * time.Microsecond
	}
	return time.Duration(g.number(g.mounts.CPUAccount, "cpuacct.usage"))
}

// OOMKilled reports whether the host's kernel has killed one of the group's processes for memory.
func (g Group) OOMKilled() bool {
	file := "memory.oom_control"
	if g.mounts.V2 {
		file = "memory.events"
	}
	return field(g.read(g.mounts.Memory, file), "oom_kill") > 0
}

// Destroy kills what is in the group, and removes it.
func (g Group) Destroy() error {
	g.KillFrozen()
	return destroy(append(g.Dirs(), g.freezerDir()...))
}

func destroy(dirs []string) error {
	deadline := time.Now().Add(time.Minute)
	for _, dir := range dirs {
		for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
			err := unix.Rmdir(dir)
			if err == nil || err == unix.ENOENT {
				break
			}
			if err != unix.EBUSY || time.Now().After(deadline) {
				return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
			}
			killMembers(dir)
			time.Sleep(wait)
		}
	}
	return nil
}

// killMembers pins each process before it checks again that it is a member,
// since its number could have been given to a stranger in between.
func killMembers(dir string) {
	members := func() []string {
		content, _ := os.ReadFile(dir + "/cgroup.procs")
		return strings.Fields(string(content))
	}
	pinned := make(map[string]int)
	for _, member := range members() {
		// A cgroup v1 group also lists the process of a thread that is in it for Start.
		if pid, _ := strconv.Atoi(member); pid > 0 && leaderIn(dir, member) {
			if fd, err := unix.PidfdOpen(pid, 0); err == nil {
				pinned[member] = fd
				defer unix.Close(fd)
			}
		}
	}
	for _, member := range members() {
		if fd, ok := pinned[member]; ok {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) // It may have ended by itself.
		}
	}
}

func leaderIn(dir, pid string) bool {
	threads, err := os.ReadFile(dir + "/tasks")
	return err != nil /* v2 */ || strings.Contains("\n"+string(threads), "\n"+pid+"\n")
}

func (g Group) write(root, file string, value any) error {
	if root == "" {
		return nil
	}
	return writeFile(path.Join(root, g.path, file), fmt.Sprint(value))
}

// writeFile avoids os.File, which would register each of these with the poller.
func writeFile(name, content string) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		for err = unix.EINTR; err == unix.EINTR; { // Any pending signal interrupts the change of a v1 memory limit.
			_, err = unix.Write(fd, []byte(content))
		}
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write " + content + " to", Path: name, Err: err}
	}
	return nil
}

// read returns nothing for a group that is gone, which then counts as unused.
func (g Group) read(root, file string) string {
	if root == "" {
		return ""
	}
	content, _ := os.ReadFile(path.Join(root, g.path, file))
	return string(content)
}

func (g Group) number(root, file string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(g.read(root, file)), 10, 64)
	return n
}

func field(content, key string) int64 {
	for line := range strings.Lines(content) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}
