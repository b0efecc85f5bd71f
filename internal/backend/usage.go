package backend

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
)

func (m *machine) Measure(ctx context.Context) (sandbox.Contents, error) {
	reply, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpMeasure})
	if err != nil {
		return sandbox.Contents{}, err
	}
	// The bound keeps a hostile machine from overflowing the server's sums.
	const bound = 1 << 50
	used := reply.Used
	return sandbox.Contents{
		MemoryBytes: int64(min(used.MemoryBytes, bound)),
		DiskBytes:   int64(min(used.DiskBytes, bound)),
		Files:       int64(min(used.Files, bound)),
		Activity:    used.Activity,
		DiskStamp:   used.DiskStamp,
		DiskWritten: used.DiskWritten,
	}, nil
}

// MemoryInUse counts memory files for whoever has them open. The cgroup would
// charge a layer to the machine that wrote it, even after that machine has ended.
func (m *machine) MemoryInUse() sandbox.Usage {
	usage := m.namelessFiles("/memfd:")
	usage[m.id] = max(0, m.group.MemoryInUse()-m.group.MemoryInFiles())
	return usage
}

// DiskInUse leaves out the layers that a stored snapshot has too, since those have names.
func (m *machine) DiskInUse() sandbox.Usage {
	return m.namelessFiles(m.runtime.dataDir + "/")
}

// namelessFiles measures the machine's open files that have no name, and whose links in /proc begin with a prefix.
func (m *machine) namelessFiles(prefix string) sandbox.Usage {
	usage := sandbox.Usage{}
	for _, path := range m.openPaths() {
		target, _ := os.Readlink(path) // The file may just have been closed.
		if !strings.HasPrefix(target, prefix) {
			continue
		}
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && stat.Nlink == 0 {
			addUsage(usage, &stat)
		}
	}
	return usage
}

// addUsage counts a file under a key that is the same for all who share the file.
func addUsage(usage sandbox.Usage, stat *unix.Stat_t) {
	usage[fmt.Sprint(stat.Dev, stat.Ino)] = stat.Blocks * 512
}

// openPaths returns paths in /proc that lead to the files which the machine has open.
func (m *machine) openPaths() []string {
	fd, err := m.duplicate(protocol.HeldProcess)
	if err != nil {
		return nil
	}
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	_ = unix.Close(fd)
	_, rest, _ := strings.Cut(string(info), "\nPid:\t")
	pid, _, _ := strings.Cut(rest, "\n")
	paths, _ := filepath.Glob("/proc/" + pid + "/fd/*")
	return paths
}

func (s *savedMachine) DiskInUse() sandbox.Usage {
	usage := sandbox.Usage{}
	for _, layer := range s.diskLayers() {
		// Another goroutine may be closing the snapshot, so the descriptor is only borrowed.
		raw, err := layer.SyscallConn()
		if err != nil {
			continue
		}
		_ = raw.Control(func(fd uintptr) {
			var stat unix.Stat_t
			if unix.Fstat(int(fd), &stat) == nil {
				addUsage(usage, &stat)
			}
		})
	}
	return usage
}

// ImagesOf returns the names of the images that some machines have open.
func ImagesOf(machines []sandbox.Machine) map[string]bool {
	images := make(map[string]bool)
	for _, each := range machines {
		m, isReachable := each.(*machine)
		if !isReachable {
			continue
		}
		for _, path := range m.openPaths() {
			target, _ := os.Readlink(path) // The file may just have been closed.
			if filepath.Dir(target) == string(m.runtime.images) && filepath.Ext(target) == builtin.Extension {
				images[filepath.Base(target)] = true
			}
		}
	}
	return images
}
