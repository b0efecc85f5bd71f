// Package host measures the machine that a server runs on: its memory, its disk and the CPU time of the sandboxes.
package host

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/cgroup"
)

// Meter implements sandbox.Host.
type Meter struct {
	// Sandboxes is the cgroup that holds them all, and MemoryBytes what they may use together.
	Sandboxes   cgroup.Group
	MemoryBytes int64
	DataDir     string
}

// What is always left to the rest of the host, the server and its records included.
const (
	memoryReserve = 256 << 20
	DiskReserve   = 256 << 20
)

// MemoryLeft returns how much more the sandboxes may use, within their own limit and within what the host has available.
func (m Meter) MemoryLeft() int64 {
	withinLimit := m.MemoryBytes - m.Sandboxes.MemoryInUse()
	onHost := MemoryInfo("MemAvailable") - min(memoryReserve, m.MemoryBytes/8)
	return min(withinLimit, onHost)
}

// DiskLeft returns how much more may be written to the data directory's file system.
func (m Meter) DiskLeft() int64 {
	free, _ := FreeDisk(m.DataDir) // A data directory that has gone has no room.
	return free - DiskReserve
}

// CPUTime is what all the sandboxes have used.
func (m Meter) CPUTime() time.Duration { return m.Sandboxes.CPUTime() }

// FreeDisk returns the bytes that an ordinary user can still write to the file system of dir.
func FreeDisk(dir string) (int64, error) {
	var info unix.Statfs_t
	err := unix.Statfs(dir, &info)
	return int64(info.Bavail) * info.Bsize, err
}

// MemoryInfo returns one line of /proc/meminfo, in bytes.
func MemoryInfo(name string) int64 { return KibibytesIn("/proc/meminfo", name) }

// KibibytesIn returns, in bytes, the "NAME: N kB" line of a file in /proc.
func KibibytesIn(file, name string) int64 {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			kib, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(value, "kB\n")), 10, 64)
			return kib << 10
		}
	}
	return 0
}
