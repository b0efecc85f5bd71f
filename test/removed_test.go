package test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	ramet "ramet/sdk/go"
)

// removedHolder runs each line of its input, and prints its number with its value.
const removedHolder = `
import mmap, os, sys, tempfile
files, maps = {}, {}
def hold(name, file):
    file.write(name.encode().ljust(1 << 20, b"."))
    files[name], maps[name] = file, mmap.mmap(file.fileno(), 0)
def named(name): hold(name, open("/w/" + name, "w+b", buffering=0))
def temporary(name): hold(name, tempfile.TemporaryFile(dir="/w", buffering=0))
def mark(text):
    for name in files:
        maps[name][8192:8193] = text.encode()
        os.write(files[name].fileno(), text.encode())
def close(name): maps.pop(name).close(), files.pop(name).close()
def describe(name):
    fd = files[name].fileno()
    assert maps[name][:len(name)] == os.pread(fd, len(name), 0) == name.encode() and os.fstat(fd).st_nlink == 0
    return (maps[name][8192:8193] + os.pread(fd, 99, 1 << 20)).decode()
def state(): return " ".join(sorted({describe(name) for name in files}))
for number, line in enumerate(sys.stdin):
    try: value = eval(line)
    except Exception as error: value = repr(error)
    print(f"{number}: {value}|", flush=True)
`

type holder struct {
	*box
	program string
	lines   int
}

func (b *box) startHolder() *holder {
	return &holder{box: b, program: b.start(ramet.Command{Argv: []string{"python3", "-c", removedHolder}, StdinOpen: true})}
}

func (h *holder) copiedTo(b *box) *holder { return &holder{b, h.program, h.lines} }

func (h *holder) expect(line, value string) {
	h.t.Helper()
	must(h.t, h.process(h.program).Write(bounded(h.t), []byte(line+"\n")))
	h.awaitOutput(h.program, fmt.Sprintf("%d: %s|", h.lines, value))
	h.lines++
}

func (s *testServer) awaitUsedMiB(volume string, mib int64) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint("the volume holds ", mib, " MiB"), func() bool {
		status, err := s.GetVolume(bounded(s.t), volume)
		return err == nil && status.UsedBytes>>20 == mib
	})
}

func TestRemovedFilesOfAVolumeLastWhileTheyAreOpen(t *testing.T) {
	onlyOnGVisor(t, "files that a save takes over")
	s := startServerProcess(t)
	files, mount := s.volume("work", 64), ramet.Mount{Volume: "work", Path: "/w"}
	h := s.box(mounting(mount)).startHolder()
	h.expect(`named("unlinked") or named("replaced") or named("outside") or named("closed") or mark("a")`, "None")
	// They were opened before a restore, and lose their names after it.
	parent := h.sandbox
	h = h.copiedTo(h.fork(1)[0])
	must(t, parent.Delete(bounded(t)))
	h.expect(`temporary("temporary") or os.write(files["temporary"].fileno(), b"a")`, "1")
	h.run("rm /w/unlinked /w/closed; echo new >/w/new; mv /w/new /w/replaced")
	must(t, errorOf(files.Write(bounded(t), "outside", []byte("new"))))
	h.expect(`mark("b") or state()`, "bab")
	s.awaitUsedMiB("work", 5)

	// The server keeps them for a machine that goes on, and frees those of one that has ended meanwhile.
	doomed := s.box(mounting(mount)).startHolder()
	doomed.expect(`temporary("temporary")`, "None")
	sentry := s.sentryOf(doomed.sandbox.ID)
	must(t, s.stop())
	s.startProcess()
	s.awaitUsedMiB("work", 6)
	s.kill()
	must(t, syscall.Kill(pidOf(sentry), syscall.SIGKILL))
	eventually(t, "the sentry has ended", func() bool { return !slices.Contains(processesOf(s.dataDir, ""), sentry) })
	s.startProcess()
	s.awaitUsedMiB("work", 5)
	h.expect(`mark("c") or close("closed") or state()`, "cabc")
	s.awaitUsedMiB("work", 4)

	// Each copy has its own, on its disk.
	const diskMiB = "df -m --output=used / | tail -1"
	emptyDisk := h.run(diskMiB)
	child := h.copiedTo(h.fork(1)[0])
	s.awaitUsedMiB("work", 0)
	child.expect(`mark("x") or state()`, "xabcx")
	h.expect(`mark("d") or state()`, "dabcd")
	h.pause()
	h.expect(`state()`, "dabcd")
	apart := h.copiedTo(s.box(ramet.CreateOptions{Snapshot: h.snapshot("").ID}))
	h.expect(`mark("e") or state()`, "eabcde")
	apart.expect(`state()`, "dabcd")
	child.expect(`state()`, "xabcx")
	if h.run(diskMiB) == emptyDisk {
		t.Error("the files take no room on the disk")
	}
	h.expect(`any(close(name) for name in list(files))`, "False")
	equal(t, []string{h.run(diskMiB), h.run("cat /w/*")}, []string{emptyDisk, "newnew"})
	equal(t, glob(s.dataDir+"/removed/*"), nil)
}

func TestManyOrLargeRemovedFilesOfAVolume(t *testing.T) {
	onlyOnGVisor(t, "files that a save takes over")
	s := startServer(t)
	s.volume("work", 64)
	h := s.box(ramet.CreateOptions{DiskMiB: 16, Mounts: []ramet.Mount{{Volume: "work", Path: "/w"}}}).startHolder()
	// They are more than the server keeps descriptors for.
	h.expect(`len(small := [tempfile.TemporaryFile(dir="/w", buffering=0) for _ in range(300)])`, "300")
	h.expect(`sum(file.write(b"x") for file in small)`, "300")
	h.expect(`(large := tempfile.TemporaryFile(dir="/w", buffering=0)).write(b"x" * (20 << 20))`, itoa(20<<20))
	h.expect(`(sparse := tempfile.TemporaryFile(dir="/w", buffering=0)).truncate(30 << 20)`, itoa(30<<20))
	child := h.copiedTo(h.fork(1)[0])
	s.awaitUsedMiB("work", 20)
	for _, each := range []*holder{h, child} {
		each.expect(`{os.pread(file.fileno(), 9, 0) for file in small}, os.pread(sparse.fileno(), 9, (30 << 20) - 1)`, `({b'x'}, b'\x00')`)
	}
	h.expect(`os.pread(large.fileno(), 1, 19 << 20)`, "b'x'")
	child.expect(`os.pread(large.fileno(), 1, 19 << 20)`, "OSError(116, 'Stale file handle')")
	must(t, h.sandbox.Delete(bounded(t)))
	s.awaitUsedMiB("work", 0)
}
