package cgroup

import (
	"strconv"
	"strings"
	"time"
)

// MemoryInUse returns the bytes that the kernel could not take back, which is all but the file cache.
func (g Group) MemoryInUse() int64 {
	stat := g.read(g.mounts.Memory, "memory.stat")
	if g.mounts.V2 {
		return max(0, g.number(g.mounts.Memory, "memory.current")-field(stat, "file")+field(stat, "shmem"))
	}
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
