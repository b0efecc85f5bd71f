package cgroup

import "strings"

// IsIdle reports what SetIdle has last set.
func (g Group) IsIdle() bool {
	has := func(file, value string) bool { return strings.TrimSpace(g.read(g.mounts.CPU, file)) == value }
	return has("cpu.idle", "1") || has("cpu.weight", "1") || has("cpu.shares", "2")
}
