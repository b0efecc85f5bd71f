package test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	ramet "ramet/sdk/go"
)

// memoryLayers returns the bytes of each frozen layer in memory, by its inode.
func (s *testServer) memoryLayers() map[uint64]int64 {
	layers := make(map[uint64]int64)
	for _, process := range processesOf(s.dataDir, "sandboxes/") {
		for _, fd := range glob(process + "/fd/*") {
			target, _ := os.Readlink(fd)
			info, err := os.Stat(fd)
			if err == nil && strings.HasPrefix(target, "/memfd:ramet-sb") && isSealed(fd) {
				layers[info.Sys().(*syscall.Stat_t).Ino] = allocatedBytes(info)
			}
		}
	}
	return layers
}

func isSealed(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	return err == nil && seals&unix.F_SEAL_WRITE != 0
}

// holeReader has some memory for each way of reading, in which it has written one page of every few.
const holeReader = `
import mmap, sys
PAGE, SIZE = 4096, 8 << 20
def sparse(memory, step):
    for at in range(0, len(memory), step * PAGE): memory[at] = 1
    return memory
def private(step, size=SIZE): return sparse(mmap.mmap(-1, size, mmap.MAP_PRIVATE), step)
def in_shm(name):
    file = open("/dev/shm/" + name, "w+b", buffering=0)
    file.truncate(SIZE)
    sparse(mmap.mmap(file.fileno(), SIZE), 16).close()
    file.seek(0)
    return file
def through_kernel(memory):
    with open("copy", "wb", buffering=0) as file: file.write(memory)
    with open("copy", "rb") as file: return file.read()
def after_writes(memory):
    return sparse(memory, 64)[:]
def mapped(file, flags, protection): return mmap.mmap(file.fileno(), SIZE, flags, protection)[:]
ways = {
    "load": (lambda m: m[:], private(64), 64),
    "populate": (lambda m: (m.madvise(mmap.MADV_WILLNEED), m[:])[1], private(5), 5),
    "call": (through_kernel, private(64), 64),
    "store": (after_writes, private(64), 64),
    "shared": (lambda m: m[:], sparse(mmap.mmap(-1, SIZE), 16), 16),
    "read": (lambda f: f.read(), in_shm("read"), 16),
    "map": (lambda f: mapped(f, mmap.MAP_SHARED, mmap.PROT_READ), in_shm("map"), 16),
    "copy": (lambda f: mapped(f, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE), in_shm("copy"), 16),
    # It has more runs of data than a process maps one by one.
    "scattered": (lambda m: m[::PAGE], private(2, 136 << 20), 2),
}
print("ready", flush=True)
for line in sys.stdin:
    read, source, step = ways[line.strip()]
    got = read(source)
    step *= 1 if line.strip() == "scattered" else PAGE
    right = got.count(1) == len(got[::step]) == got[::step].count(1) and got.count(0) + got.count(1) == len(got)
    print(line.strip(), right, flush=True)
`

func TestReadingHolesGrowsNoSharedLayer(t *testing.T) {
	onlyOnGVisor(t, "holes in its layers of memory")
	s := startServer(t)
	parent := s.box(usual)
	reader := parent.start(ramet.Command{Argv: []string{"python3", "-c", holeReader}, StdinOpen: true})
	parent.awaitOutput(reader, "ready")
	child := parent.fork(1)[0]
	before := s.memoryLayers()
	if len(before) < 2 {
		t.Fatalf("the template and the fork have only the layers %v", before)
	}
	for _, way := range strings.Fields("load populate call store shared read map copy scattered") {
		for _, b := range []*box{child, parent} {
			must(t, b.process(reader).Write(bounded(t), []byte(way+"\n")))
			b.awaitOutput(reader, way+" True")
		}
		now := s.memoryLayers()
		for inode, bytes := range before {
			atMost(t, "the growth of a layer by the way "+way, now[inode]-bytes, 0)
		}
		before = now
	}
}
