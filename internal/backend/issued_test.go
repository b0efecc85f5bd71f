package backend

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/hostfile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fdOf(file *os.File) int { return int(file.Fd()) }

// standIn takes a sentry's place on the control socket.
type standIn struct {
	t       *testing.T
	machine *machine
	control *protocol.Conn
	// frozen are the two images and the layers, and live are as a request brings them.
	frozen []int
	layout []protocol.Layer
	live   []int
}

// answer is what a stand-in is about to hand back. fds has the two images, and ends with the new layers of memory and disk.
type answer struct {
	fds     []int
	layout  []protocol.Layer
	failure string
	// memory and disk are the writable descriptors of those two layers, or -1 to keep them open.
	memory, disk int
	state        int
}

func (a *answer) setMemoryLayer(fd int) { a.fds[len(a.fds)-2] = fd }
func (a *answer) setDiskLayer(fd int)   { a.fds[len(a.fds)-1] = fd }

func newStandIn(t *testing.T) *standIn {
	dir := t.TempDir()
	ends := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	held := make([]int, protocol.HeldFiles)
	held[protocol.HeldControl] = ends[0]
	held[protocol.HeldProcess] = must(unix.PidfdOpen(os.Getpid(), 0))
	s := &standIn{t: t, control: must(protocol.NewConn(ends[1]))}
	s.machine = &machine{runtime: &Runtime{dataDir: dir, scratchDir: dir}, files: held, issued: newIssuedFiles([]string{dir})}

	var files fileSet
	t.Cleanup(files.close)
	files.addLive("test", dir)
	images := []*os.File{s.storedFile("image"), s.storedFile("agent")}
	must(0, s.machine.issued.addLive(files.files))
	must(0, s.machine.issued.add(images, rolesOf(nil)))
	for _, file := range files.files {
		s.live = append(s.live, must(unix.Dup(fdOf(file))))
	}
	files.close()
	s.frozen = []int{fdOf(images[0]), fdOf(images[1])}
	return s
}

func (s *standIn) keep(file *os.File) *os.File {
	s.t.Cleanup(func() { _ = file.Close() })
	return file
}

// storedFile lies beside the server's own, and has no writer.
func (s *standIn) storedFile(name string) *os.File {
	path := filepath.Join(s.machine.runtime.scratchDir, name)
	must(0, os.WriteFile(path, []byte(name), 0o600))
	return s.keep(must(os.Open(path)))
}

// ownMemory returns a read-only descriptor of a memfd whose first descriptor stays open.
func (s *standIn) ownMemory(flags int) *os.File {
	first := s.keep(os.NewFile(uintptr(must(unix.MemfdCreate("ramet-test", flags))), "own"))
	return s.keep(must(os.Open(hostfile.PathOf(first))))
}

// restartServer leaves only what the last one has stored.
func (s *standIn) restartServer() {
	s.machine.issued = newIssuedFiles([]string{s.machine.runtime.scratchDir})
	s.machine.issued.load()
}

func (s *standIn) comeFromOlderServer() {
	must(0, unix.Removexattr(s.machine.runtime.scratchDir, issuedAttribute))
	s.restartServer()
}

// save has the server ask for one, and answers as a sentry would, but for what alter does.
func (s *standIn) save(alter func(*answer)) error {
	done := make(chan error)
	go func() {
		saved, err := s.machine.save(s.t.Context(), sandbox.SaveOptions{})
		if err == nil {
			err = saved.Close()
		}
		done <- err
	}()
	var request protocol.SentryRequest
	must(0, s.control.SetDeadline(time.Now().Add(10*time.Second)))
	brought := must(s.control.Receive(&request))
	frozen := append(slices.Clone(s.frozen), s.live[protocol.FileMemoryReadOnly], s.live[protocol.FileDiskReadOnly])
	layout := append(slices.Clone(s.layout), protocol.Layer{}, protocol.Layer{Disk: true})
	a := answer{fds: slices.Clone(frozen), layout: slices.Clone(layout), memory: s.live[protocol.FileMemory], disk: s.live[protocol.FileDisk], state: brought[protocol.FileState]}
	alter(&a)
	if a.failure != "" {
		protocol.CloseAll(brought)
		must(0, s.control.Send(protocol.SentryReply{Serial: request.Serial, Error: a.failure}))
		return <-done
	}
	protocol.CloseAll(append(brought[protocol.LiveFiles:], a.memory, a.disk))
	s.frozen, s.layout, s.live = frozen, layout, brought[:protocol.LiveFiles]
	must(0, s.control.Send(protocol.SentryReply{Serial: request.Serial, Layers: a.layout}, a.fds...))
	return <-done
}

func (s *standIn) saveHonestly() {
	s.t.Helper()
	if err := s.save(func(*answer) {}); err != nil {
		s.t.Fatalf("an honest save: %v", err)
	}
}

func forbidSeals(fd int) { must(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL)) }

func TestASaveMayHandBackOnlyWhatWasIssued(t *testing.T) {
	const notGiven, unsealed = "was not given", "cannot be sealed"
	wrongs := []struct {
		name  string
		alter func(*standIn, *answer)
		// Without a list, a file that only a server can have made is taken, and withoutList is empty.
		refusal, withoutList string
	}{
		{"a memfd that cannot be sealed", func(s *standIn, a *answer) { a.setMemoryLayer(fdOf(s.ownMemory(0))) }, notGiven, unsealed},
		{"a memfd as the disk", func(s *standIn, a *answer) { a.setDiskLayer(fdOf(s.ownMemory(unix.MFD_ALLOW_SEALING))) }, notGiven, notGiven},
		{"a memfd as the agent", func(s *standIn, a *answer) { a.fds[1] = fdOf(s.ownMemory(unix.MFD_ALLOW_SEALING)) }, notGiven, notGiven},
		{"a memfd of another user", func(s *standIn, a *answer) {
			own := s.ownMemory(unix.MFD_ALLOW_SEALING)
			must(0, own.Chown(12345, 12345))
			a.setMemoryLayer(fdOf(own))
		}, notGiven, notGiven},
		{"a file of /proc", func(s *standIn, a *answer) { a.setDiskLayer(fdOf(s.keep(must(os.Open("/proc/self/status"))))) }, notGiven, notGiven},
		{"its memory, barred from being sealed", func(_ *standIn, a *answer) { forbidSeals(a.memory) }, unsealed, unsealed},
		{"its state, barred from being sealed", func(_ *standIn, a *answer) { forbidSeals(a.state) }, unsealed, unsealed},
		{"another machine's layer", func(s *standIn, a *answer) { a.setDiskLayer(fdOf(s.storedFile("other"))) }, notGiven, ""},
		{"a layer as the image", func(_ *standIn, a *answer) { a.fds[0] = a.fds[len(a.fds)-1] }, notGiven, ""},
		{"a layer of the disk as memory", func(_ *standIn, a *answer) { a.layout[len(a.layout)-1].Disk = false }, notGiven, ""},
	}
	histories := map[string]func(*standIn){
		"new":       func(*standIn) {},
		"restarted": func(s *standIn) { s.restartServer(); s.saveHonestly(); s.restartServer() },
		"older":     (*standIn).comeFromOlderServer,
		"older, and saved since": func(s *standIn) {
			s.comeFromOlderServer()
			s.saveHonestly()
			s.restartServer()
		},
	}
	for history, live := range histories {
		for _, wrong := range wrongs {
			want := wrong.refusal
			if history == "older" {
				want = wrong.withoutList
			}
			if want == "" {
				continue
			}
			t.Run(history+"/"+wrong.name, func(t *testing.T) {
				s := newStandIn(t)
				live(s)
				err := s.save(func(a *answer) { wrong.alter(s, a) })
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Fatalf("got %v, and want %q", err, want)
				}
			})
		}
	}
}

func TestAnAcceptedLayerHasNoWriter(t *testing.T) {
	s := newStandIn(t)
	var memory int
	must(0, s.save(func(a *answer) { memory, a.memory = a.memory, -1 }))
	if _, err := unix.Write(memory, []byte("late")); err != unix.EPERM {
		t.Errorf("a write to frozen memory gave %v", err)
	}
	err := s.save(func(a *answer) { a.disk = -1 })
	if err == nil || !strings.Contains(err.Error(), "can still write") {
		t.Errorf("a disk that is open for writing gave %v", err)
	}
}

func TestAMappingCountsAsAWriter(t *testing.T) {
	descriptors := map[string]func(*answer) int{
		"memory": func(a *answer) int { return a.memory },
		"disk":   func(a *answer) int { return a.disk },
		"state":  func(a *answer) int { return a.state },
	}
	for name, descriptor := range descriptors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStandIn(t)
			// The mapping outlasts its descriptor, and could be made writable later.
			err := s.save(func(a *answer) {
				must(0, unix.Ftruncate(descriptor(a), 4096))
				mapping := must(unix.Mmap(descriptor(a), 0, 4096, unix.PROT_READ, unix.MAP_SHARED))
				t.Cleanup(func() { _ = unix.Munmap(mapping) })
			})
			if err == nil || !strings.Contains(err.Error(), "can still write") {
				t.Errorf("the save gave %v", err)
			}
		})
	}
}

func TestAnotherUserCannotTouchAnAcceptedLayer(t *testing.T) {
	s := newStandIn(t)
	s.saveHonestly()
	memory := s.frozen[len(s.frozen)-2]
	touched := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and its user with it.
		must(0, unix.Setfsuid(12345))
		touched <- unix.Futimes(memory, nil)
	}()
	if err := <-touched; err != unix.EACCES {
		t.Errorf("setting the time of frozen memory gave %v", err)
	}
}

func TestFailedSavesNeitherLoseNorHoardIssuedFiles(t *testing.T) {
	s := newStandIn(t)
	for range 2 * maxIssued {
		if s.save(func(a *answer) { a.failure = "no" }) == nil {
			t.Fatal("a save has not failed")
		}
	}
	s.restartServer()
	if count := len(s.machine.issued.files); count > maxIssued+2 {
		t.Errorf("the list has %d files", count)
	}
	s.saveHonestly()
}
