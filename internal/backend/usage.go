package backend

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
)

// MemoryInUse counts memory files for whoever has them open. The cgroup would
// charge a layer to the machine that wrote it, even after that has ended.
func (m *machine) MemoryInUse() sandbox.Usage {
	held := m.namelessFiles(func(target string) bool { return strings.HasPrefix(target, "/memfd:") })
	held[m.id] = max(0, m.group.MemoryInUse()-m.group.MemoryInFiles())
	return held
}

// DiskInUse leaves out what a kept snapshot has too.
func (m *machine) DiskInUse() sandbox.Usage {
	return m.namelessFiles(func(target string) bool { return strings.HasPrefix(target, filepath.Dir(m.backend.scratchDir)+"/") })
}

// namelessFiles measures some of the files that the sentry has open.
func (m *machine) namelessFiles(wanted func(target string) bool) sandbox.Usage {
	held := sandbox.Usage{}
	for _, name := range m.openPaths() {
		var file unix.Stat_t
		if target, _ := os.Readlink(name); wanted(target) && unix.Stat(name, &file) == nil && file.Nlink == 0 {
			held[fmt.Sprint(file.Dev, file.Ino)] = file.Blocks * 512
		}
	}
	return held
}

// openPaths lead to the files that the sentry has open.
func (m *machine) openPaths() []string {
	fd, err := m.duplicate(protocol.HeldProcess)
	if err != nil {
		return nil
	}
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	_ = unix.Close(fd)
	_, pid, _ := strings.Cut(string(info), "\nPid:\t")
	pid, _, _ = strings.Cut(pid, "\n")
	open, _ := filepath.Glob("/proc/" + pid + "/fd/*")
	return open
}
