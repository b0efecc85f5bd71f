package volume

import (
	"bufio"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
)

// session answers one machine's calls, one at a time.
type session struct {
	service *Service
	machine string
	project string
	socket  *os.File
	// mounts is guarded by Service.mu.
	mounts []sandbox.Mount

	pinned map[pinKey]*os.File
	data   []byte
}

type pinKey struct {
	folder *folder
	id     fileID
}

// Connect implements sandbox.Volumes.
func (s *Service) Connect(machineID, project string, mounts []sandbox.Mount) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.sessions[machineID]; known != nil {
		known.mounts = mounts
		return -1, nil
	} else if len(mounts) == 0 {
		return -1, nil
	} else if s.closed {
		return -1, errors.New("the volumes are closed")
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	c := &session{service: s, machine: machineID, project: project, socket: os.NewFile(uintptr(ends[0]), "volumes"), mounts: mounts, pinned: make(map[pinKey]*os.File)}
	s.sessions[machineID] = c
	s.serving.Go(func() {
		c.serve()
		s.mu.Lock()
		delete(s.sessions, machineID)
		hasEnded := !s.closed // Otherwise the machine goes on with the next server.
		s.mu.Unlock()
		_ = c.socket.Close()
		for key := range c.pinned {
			c.unpin(key)
		}
		if hasEnded {
			s.releaseAll(machineID, anyFile)
		}
	})
	return ends[1], nil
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
	var received, sending []byte
	for in := bufio.NewReader(c.socket); ; {
		var request calls.Request
		if request.Read(in, &received) != nil {
			return
		}
		reply := c.answer(&request)
		if request.Op == calls.Close {
			continue
		}
		sending = reply.Append(sending[:0])
		if _, err := c.socket.Write(sending); err != nil {
			return
		}
	}
}

// folderOf looks anew for each call, so that what is taken away is out of reach at once.
func (c *session) folderOf(key string) (f *folder, readOnly bool) {
	c.service.mu.Lock()
	defer c.service.mu.Unlock()
	if i := slices.IndexFunc(c.mounts, func(m sandbox.Mount) bool { return m.Key() == key }); i >= 0 {
		if f := c.service.folders[c.mounts[i].VolumeID]; f != nil && f.isOpenTo(c.project) {
			return f, c.mounts[i].ReadOnly
		}
	}
	return nil, true
}

// withFile lends the file that a call names. With keep it stays open until the guest closes it, and f.mu must be held.
func (c *session) withFile(f *folder, request *calls.Request, keep bool, use func(*os.File, calls.Attributes) error) error {
	key := pinKey{f, request.File}
	if file := c.pinned[key]; file != nil {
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
	keep = keep && a.FileID == request.File && kindOf(a) == unix.S_IFREG
	if keep && !f.Host {
		f.opened.add(c.machine, f.fileOf(a.FileID))
	}
	if keep && len(c.pinned) < maxPins && c.service.pinsLeft.Load() > 0 {
		c.service.pinsLeft.Add(-1)
		file = f.pinLocked(a.FileID, file)
		c.pinned[key] = file
	} else {
		defer file.Close()
	}
	return use(file, a)
}

// holds reports whether a file can be found without its name.
func (c *session) holds(f *folder, id fileID) bool {
	return c.pinned[pinKey{f, id}] != nil || f.opened.linkOf(c.machine, f.fileOf(id)) != ""
}

// closeFile takes a nil folder for a mount that is gone.
func (c *session) closeFile(f *folder, id fileID) {
	if f != nil {
		c.unpin(pinKey{f, id})
		f.release(c.machine, id)
		return
	}
	for key := range c.pinned {
		if key.id == id {
			c.unpin(key)
		}
	}
	c.service.releaseAll(c.machine, func(open fileID) bool { return open == id })
}

func (c *session) unpin(key pinKey) {
	if c.pinned[key] != nil {
		delete(c.pinned, key)
		c.service.pinsLeft.Add(1)
		key.folder.unpin(key.id)
	}
}
