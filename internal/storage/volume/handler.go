package volume

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// handle carries out one request, and trusts nothing in it.
// It leaves permissions to the guest's kernel, whose root has them all anyway.
func (c *session) handle(request *calls.Request) calls.Reply {
	f, readOnly := c.folderOf(request.Mount)
	if request.Op == calls.Close {
		c.close(mount{folder: f, readOnly: readOnly}, request)
		return calls.Reply{}
	}
	if request.Op == calls.Unlock {
		c.service.leases.drop(c.holderOf(request))
		return calls.Reply{}
	}
	if f == nil {
		return errorReply(unix.ESTALE)
	}
	layout := f.layout.Load()
	var reply calls.Reply
	if err := c.dispatch(mount{folder: f, readOnly: readOnly}, request, &reply); err != nil {
		reply = errorReply(err)
	}
	if f.layout.Load() == layout { // Otherwise the reply promises nothing about the directories.
		reply.Layout = layout
	}
	return reply
}

// mount is a volume as one machine may use it.
type mount struct {
	folder   *folder
	readOnly bool
}

// close carries out Close. The mount has no folder if it is gone.
func (c *session) close(m mount, request *calls.Request) {
	if request.Mode&calls.ClosesWriter != 0 && !m.readOnly && isClean(request.Path) {
		c.noticeClosedWriter(m.folder, request)
	}
	if request.Mode&calls.StaysOpen == 0 {
		c.closeFile(m.folder, request.File)
	}
}

func errorReply(err error) calls.Reply {
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isErrno {
		errno = unix.EIO
	}
	return calls.Reply{Results: calls.Results{Errno: uint32(errno)}}
}

func (c *session) dispatch(m mount, request *calls.Request, reply *calls.Reply) error {
	if err := checkRequest(request); err != nil {
		return err
	}
	f := m.folder
	switch request.Op {
	case calls.Stat:
		return againIfStale(func() error { return c.stat(f, request, reply) })
	case calls.Space:
		return f.space(reply)
	case calls.Open, calls.Read, calls.Sync, calls.List, calls.ReadLink:
		return againIfStale(func() error { return c.read(f, request, reply) })
	case calls.Seek:
		return againIfStale(func() error { return c.seek(f, request, reply) })
	case calls.Listen:
		return c.listen(reply)
	case calls.Watch:
		return c.watch(f, request, reply)
	case calls.Attach:
		return c.attach(f, request.Mount, reply)
	case calls.ListMany, calls.ReadMany:
		return c.serveBatch(f, request, reply)
	case calls.Lock, calls.Relock, calls.TestLock:
		return c.lock(f, request, reply)
	}
	if m.readOnly {
		return unix.EROFS
	}
	return f.change(func() error { return c.changeLocked(f, request, reply) })
}

// againIfStale repeats a call that runs without the folder's lock. Its file may have been adopted, and lost its name, meanwhile.
func againIfStale(call func() error) error {
	if err := call(); err != unix.ESTALE {
		return err
	}
	return call()
}

func checkRequest(request *calls.Request) error {
	isValid := isClean(request.Path) && request.Offset >= 0
	if request.Op == calls.Link || request.Op == calls.Rename {
		isValid = isValid && isClean(string(request.Data))
	}
	if isValid {
		return nil
	}
	if max(len(request.Path), len(request.Data)) > calls.MaxPath {
		return unix.ENAMETOOLONG
	}
	return unix.EINVAL
}

func (c *session) stat(f *folder, request *calls.Request, reply *calls.Reply) error {
	if c.holds(f, request.File) {
		return c.read(f, request, reply)
	}
	a, err := f.stat(request.Path)
	if request.File != (fileID{}) && a.FileID != request.File {
		return unix.ESTALE
	}
	reply.Attributes = a
	return err
}

func (f *folder) space(reply *calls.Reply) error {
	if f.Host {
		return nil
	}
	return f.change(func() error {
		reply.Size = int64(f.SizeMiB) << 20
		reply.Offset = f.freeLocked()
		return nil
	})
}

// read carries out a request that changes nothing.
func (c *session) read(f *folder, request *calls.Request, reply *calls.Reply) error {
	// A read pins too, since the file may have been opened before a fork or a restart.
	if request.Op == calls.Open || request.Op == calls.Read {
		if err := c.pin(f, request); err != nil {
			return err
		}
	}
	buffer := c.bufferFor(request)
	return c.withFile(f, request, func(file *os.File, a calls.Attributes) error {
		length, err := f.readInto(buffer, file, a, request)
		if err != nil {
			return err
		}
		reply.Attributes = a
		reply.Data = buffer[:length]
		return nil
	})
}

// seek finds a file's next data or hole. The descriptor may be shared, but nothing else uses its position.
func (c *session) seek(f *folder, request *calls.Request, reply *calls.Reply) error {
	if request.Mode != unix.SEEK_DATA && request.Mode != unix.SEEK_HOLE {
		return unix.EINVAL
	}
	return c.withFile(f, request, func(file *os.File, a calls.Attributes) (err error) {
		if kindOf(a) != unix.S_IFREG {
			return unix.EINVAL
		}
		reply.Attributes = a
		reply.Offset, err = file.Seek(request.Offset, int(request.Mode))
		return err
	})
}

// bufferFor returns room for the data of a reply, which stays valid until the next request.
func (c *session) bufferFor(request *calls.Request) []byte {
	length := int(min(max(request.Length, 0), calls.MaxData))
	if request.Op == calls.ReadLink {
		length = unix.PathMax
	}
	if length > cap(c.buffer) {
		c.buffer = make([]byte, length)
	}
	return c.buffer[:length]
}

func (f *folder) readInto(buffer []byte, file *os.File, a calls.Attributes, request *calls.Request) (length int, err error) {
	fd := int(file.Fd())
	switch request.Op {
	case calls.Read:
		length, err := file.ReadAt(buffer, request.Offset)
		if errors.Is(err, io.EOF) {
			return length, nil
		}
		return length, err
	case calls.List:
		if kindOf(a) != unix.S_IFDIR {
			return 0, unix.ENOTDIR
		}
		if _, err := unix.Seek(fd, request.Offset, io.SeekStart); err != nil {
			return 0, err
		}
		return unix.Getdents(fd, buffer)
	case calls.ReadLink:
		return unix.Readlinkat(fd, "", buffer)
	case calls.Sync:
		if !f.Host {
			return 0, file.Sync()
		}
	}
	return 0, nil
}

// changeLocked carries out a request that changes the volume.
func (c *session) changeLocked(f *folder, request *calls.Request, reply *calls.Reply) (err error) {
	f.notices.author = author{c, request.Mount}
	editFile := func(file *os.File, before calls.Attributes) error { return f.editLocked(file, before, request, reply) }
	switch request.Op {
	case calls.Write, calls.Append, calls.Grow, calls.Punch:
		return c.withPinnedFileLocked(f, request, editFile)
	case calls.Change:
		return c.withFile(f, request, editFile)
	case calls.Remove:
		return f.removeLocked(request.Path, request.Mode)
	case calls.Rename:
		return f.renameLocked(request.Path, string(request.Data), request.Mode)
	case calls.Create:
		err = f.createLocked(request.Path, request.Mode, request.UID, request.GID, string(request.Data))
	case calls.Link:
		err = f.linkLocked(request.Path, request.File, string(request.Data))
	default:
		return unix.ENOSYS
	}
	if err != nil {
		return err
	}
	reply.Attributes, err = f.stat(request.Path)
	return err
}
