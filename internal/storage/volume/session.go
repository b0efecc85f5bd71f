package volume

import (
	"bufio"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
)

// session serves one machine's requests, one at a time.
type session struct {
	service *Service
	machine string
	project string
	socket  *os.File
	// mounts is guarded by Service.mu.
	mounts []sandbox.Mount
	// served is closed once the last request has been carried out.
	served chan struct{}

	// attachments are by their mounts' keys.
	attachments map[string]*attachment
	// feed is nil until the machine has watches. The watchers are by their mounts' keys.
	feed     *feed
	watchers map[string]*watcher
	// buffer has the data of the last reply.
	buffer []byte

	// pinnedMu is there because whoever changes a volume may add to pinned. Only the session removes from it.
	pinnedMu sync.Mutex
	pinned   map[pinKey]*os.File
}

type pinKey struct {
	folder *folder
	id     fileID
}

// Connect implements sandbox.Volumes.
func (s *Service) Connect(machineID, project string, mounts []sandbox.Mount) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases.dropMachine(machineID, volumesOf(mounts))
	if known := s.sessions[machineID]; known != nil {
		known.mounts = mounts
		return -1, nil
	}
	if len(mounts) == 0 {
		return -1, nil
	}
	if s.closed {
		return -1, errors.New("the volumes are closed")
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	c := &session{
		service: s,
		machine: machineID,
		project: project,
		socket:  os.NewFile(uintptr(ends[0]), "volumes"),
		mounts:  mounts,
		served:  make(chan struct{}),
		pinned:  make(map[pinKey]*os.File),
	}
	s.sessions[machineID] = c
	s.serving.Go(func() {
		c.serve()
		close(c.served)
		c.end()
	})
	return ends[1], nil
}

func volumesOf(mounts []sandbox.Mount) map[string]bool {
	volumes := make(map[string]bool)
	for _, mount := range mounts {
		volumes[mount.VolumeID] = true
	}
	return volumes
}

// Disconnect implements sandbox.Volumes. It waits for a call that is under way, so that no write follows the end of a lease.
func (s *Service) Disconnect(machineID string) {
	s.mu.Lock()
	c := s.sessions[machineID]
	s.mu.Unlock()
	if c != nil {
		_ = c.socket.SetDeadline(time.Unix(1, 0)) // It may be closed already.
		<-c.served
	}
	s.leases.dropMachine(machineID, nil)
}

// Close answers the calls that it has read. Later ones wait for the next server.
func (s *Service) Close() error {
	s.mu.Lock()
	s.closed = true
	for _, c := range s.sessions {
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // It is open.
		_ = c.socket.SetWriteDeadline(time.Now().Add(5 * time.Second))
	}
	s.mu.Unlock()
	s.serving.Wait()
	return nil
}

// serve returns when the machine has died, or has sent what no honest one does.
func (c *session) serve() {
	in := bufio.NewReader(c.socket)
	var received, sending []byte
	for {
		var request calls.Request
		if err := request.Read(in, &received); err != nil {
			return
		}
		reply := c.handle(&request)
		if request.Op == calls.Close {
			continue
		}
		sending = reply.Append(sending[:0])
		err := calls.Send(c.socket, sending, reply.Descriptors)
		reply.CloseDescriptors()
		if err != nil {
			return
		}
	}
}

// end frees what the session holds. If the server is stopping, the machine's removed files and leases stay for the next server.
func (c *session) end() {
	s := c.service
	s.mu.Lock()
	delete(s.sessions, c.machine)
	isServerStopping := s.closed
	s.mu.Unlock()
	_ = c.socket.Close() // Each write has reported its own error.
	c.stopListening()
	for _, a := range c.attachments {
		c.detach(a)
	}
	for _, key := range c.pinnedKeys() {
		c.unpin(key)
	}
	if !isServerStopping {
		s.leases.dropMachine(c.machine, nil)
		s.releaseAll(c.machine, anyFile)
	}
}

// folderOf looks anew for each request, so that a mount which is taken away is out of reach at once. The folder is nil then.
func (c *session) folderOf(key string) (f *folder, readOnly bool) {
	c.service.mu.Lock()
	defer c.service.mu.Unlock()
	i := slices.IndexFunc(c.mounts, func(m sandbox.Mount) bool { return m.Key() == key })
	if i < 0 {
		return nil, true
	}
	f = c.service.folders[c.mounts[i].VolumeID]
	if f == nil || !f.isOpenTo(c.project) {
		return nil, true
	}
	return f, c.mounts[i].ReadOnly
}

// fileUser is lent an open file, with the file's present attributes.
type fileUser func(file *os.File, a calls.Attributes) error

// withFile lends the file that a request names.
func (c *session) withFile(f *folder, request *calls.Request, use fileUser) error {
	if file := c.pinnedFile(pinKey{f, request.File}); file != nil {
		a, err := f.attributesOf(file)
		if err != nil {
			return err
		}
		return use(file, a)
	}
	file, a, err := f.openFor(c.machine, request)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file, a)
}

// withPinnedFileLocked is withFile, and keeps a regular file open until the guest closes it, as long as pins are left.
func (c *session) withPinnedFileLocked(f *folder, request *calls.Request, use fileUser) error {
	key := pinKey{f, request.File}
	if c.pinnedFile(key) != nil {
		return c.withFile(f, request, use)
	}
	file, a, err := f.openFor(c.machine, request)
	if err != nil {
		return err
	}
	isOpenInGuest := a.FileID == request.File && kindOf(a) == unix.S_IFREG
	if isOpenInGuest && !f.Host {
		f.opened.add(c.machine, f.fileOf(a.FileID))
	}
	if !isOpenInGuest || !c.hasPinsLeft() {
		defer file.Close()
		return use(file, a)
	}
	c.service.pinsLeft.Add(-1)
	file = f.pinLocked(a.FileID, file)
	c.pinnedMu.Lock()
	c.pinned[key] = file
	c.pinnedMu.Unlock()
	return use(file, a)
}

// pinnedFile returns nil for a file that is not pinned.
func (c *session) pinnedFile(key pinKey) *os.File {
	c.pinnedMu.Lock()
	defer c.pinnedMu.Unlock()
	return c.pinned[key]
}

func (c *session) pinnedKeys() []pinKey {
	c.pinnedMu.Lock()
	defer c.pinnedMu.Unlock()
	return slices.Collect(maps.Keys(c.pinned))
}

func (c *session) hasPinsLeft() bool {
	c.pinnedMu.Lock()
	defer c.pinnedMu.Unlock()
	return len(c.pinned) < maxMachinePins && c.service.pinsLeft.Load() > 0
}

// pin keeps the file that a request names open. It takes f.mu only for a file that is not pinned yet.
func (c *session) pin(f *folder, request *calls.Request) error {
	if c.pinnedFile(pinKey{f, request.File}) != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return c.pinLocked(f, request)
}

func (c *session) pinLocked(f *folder, request *calls.Request) error {
	return c.withPinnedFileLocked(f, request, func(*os.File, calls.Attributes) error { return nil })
}

// holds reports whether a file can be found without its name.
func (c *session) holds(f *folder, id fileID) bool {
	return c.pinnedFile(pinKey{f, id}) != nil || f.opened.linkOf(c.machine, f.fileOf(id)) != ""
}

// closeFile takes a nil folder for a mount that is gone.
func (c *session) closeFile(f *folder, id fileID) {
	if f != nil {
		f.release(c.machine, id) // This comes first, since it waits for an adoption of the file that is under way.
		c.unpin(pinKey{f, id})
		return
	}
	for _, key := range c.pinnedKeys() {
		if key.id == id {
			c.unpin(key)
		}
	}
	c.service.releaseAll(c.machine, func(open fileID) bool { return open == id })
}

func (c *session) unpin(key pinKey) {
	c.pinnedMu.Lock()
	_, wasPinned := c.pinned[key]
	delete(c.pinned, key)
	c.pinnedMu.Unlock()
	if wasPinned {
		c.service.pinsLeft.Add(1)
		key.folder.unpin(key.id)
	}
}
