package volume

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/hostfile"
)

// maxLength keeps all sums of offsets and lengths from overflowing.
const maxLength = MaxMiB << 20

// answer trusts nothing in a request. It leaves permissions to the guest's kernel, whose root has them all anyway.
func (c *session) answer(request *calls.Request) (reply calls.Reply) {
	f, readOnly := c.folderOf(request.Mount)
	var err error
	if f != nil {
		defer func(before int64) {
			if f.layout.Load() == before { // Otherwise the reply vouches for nothing.
				reply.Layout = before
			}
		}(f.layout.Load())
	}
	switch op := request.Op; {
	case op == calls.Close:
		c.closeFile(f, request.File)
	case f == nil:
		err = unix.ESTALE
	case !isClean(request.Path) || request.Offset < 0 || ((op == calls.Link || op == calls.Rename) && !isClean(string(request.Data))):
		err = map[bool]error{false: unix.EINVAL, true: unix.ENAMETOOLONG}[max(len(request.Path), len(request.Data)) > calls.MaxPath]
	case op == calls.Stat && !c.holds(f, request.File):
		reply.Attributes, err = f.stat(request.Path)
		if request.File != (fileID{}) && reply.FileID != request.File {
			err = unix.ESTALE
		}
	case op == calls.Space:
		err = f.space(&reply)
	case op == calls.Stat || op == calls.Open || op == calls.Read || op == calls.Sync || op == calls.List || op == calls.ReadLink:
		err = c.look(f, request, &reply)
	case readOnly:
		err = unix.EROFS
	default:
		err = f.change(func() error { return c.alterLocked(f, request, &reply) })
	}
	if err != nil {
		return calls.Reply{Results: calls.Results{Errno: uint32(errnoOf(err))}}
	}
	return reply
}

func (f *folder) space(reply *calls.Reply) error {
	if f.Host {
		return nil
	}
	return f.change(func() error {
		reply.Size, reply.Offset = int64(f.SizeMiB)<<20, f.freeLocked()
		return nil
	})
}

// look carries out a call that changes nothing.
func (c *session) look(f *folder, request *calls.Request, reply *calls.Reply) error {
	// A read pins too, since the file may have been opened before a fork or a restart.
	if (request.Op == calls.Open || request.Op == calls.Read) && c.pinned[pinKey{f, request.File}] == nil {
		f.mu.Lock()
		err := c.withFile(f, request, true, func(*os.File, calls.Attributes) error { return nil })
		if f.mu.Unlock(); err != nil {
			return err
		}
	}
	length := int(min(max(request.Length, 0), calls.MaxData))
	if request.Op == calls.ReadLink {
		length = unix.PathMax
	}
	if length > len(c.data) {
		c.data = make([]byte, length)
	}
	return c.withFile(f, request, false, func(file *os.File, a calls.Attributes) (err error) {
		fd, n := int(file.Fd()), 0
		switch request.Op {
		case calls.Read:
			if n, err = file.ReadAt(c.data[:length], request.Offset); errors.Is(err, io.EOF) {
				err = nil
			}
		case calls.List:
			if kindOf(a) != unix.S_IFDIR {
				return unix.ENOTDIR
			} else if _, err = unix.Seek(fd, request.Offset, io.SeekStart); err == nil {
				n, err = unix.Getdents(fd, c.data[:length])
			}
		case calls.ReadLink:
			n, err = unix.Readlinkat(fd, "", c.data[:length])
		case calls.Sync:
			if !f.Host {
				err = file.Sync()
			}
		default:
		}
		reply.Attributes, reply.Data = a, c.data[:max(n, 0)]
		return err
	})
}

func (c *session) alterLocked(f *folder, request *calls.Request, reply *calls.Reply) (err error) {
	switch request.Op {
	case calls.Remove:
		return f.removeLocked(request.Path, request.Mode == unix.S_IFDIR)
	case calls.Rename:
		return f.renameLocked(request.Path, string(request.Data), request.Mode)
	case calls.Create:
		err = f.createLocked(request.Path, request.Mode, request.UID, request.GID, string(request.Data))
	case calls.Link:
		err = f.linkLocked(request.Path, request.File, string(request.Data))
	case calls.Write, calls.Append, calls.Grow, calls.Change:
		return c.withFile(f, request, request.Op != calls.Change, func(file *os.File, before calls.Attributes) error {
			err := f.editLocked(file, before, request, reply)
			f.dirty.add(request.Path, before)
			after, statErr := f.attributesOf(file)
			if reply.Attributes = after; statErr == nil {
				f.used += dataOf(after) - dataOf(before) // A write that fails may have done a part.
			}
			return cmp.Or(err, statErr)
		})
	default:
		return unix.ENOSYS
	}
	if err == nil {
		reply.Attributes, err = f.stat(request.Path)
	}
	return err
}

// editLocked checks for room, and leaves the counting to its caller.
func (f *folder) editLocked(file *os.File, before calls.Attributes, request *calls.Request, reply *calls.Reply) error {
	roomFor := func(length int64) error {
		switch more := blocksFor(length) - dataOf(before); {
		case kindOf(before) != unix.S_IFREG:
			return unix.EISDIR
		case length < 0 || length > maxLength:
			return unix.EFBIG
		case more > 0 && more > f.freeLocked():
			return unix.ENOSPC
		}
		return nil
	}
	truncate := func(length int64) error {
		if err := roomFor(length); err != nil {
			return err
		}
		f.frozen.beforeTruncate(file, before.FileID, length)
		return file.Truncate(length)
	}
	switch request.Op {
	case calls.Grow:
		return truncate(max(request.Length, before.Size))
	case calls.Change:
		if request.Changes&calls.SetLength != 0 {
			if err := truncate(request.Length); err != nil {
				return err
			}
		}
		defer f.changedLocked(before)
		return setAttributes(file, kindOf(before), request.Arguments)
	case calls.Append:
		reply.Offset = before.Size
	default:
		reply.Offset = request.Offset
	}
	if err := roomFor(reply.Offset + int64(len(request.Data))); err != nil {
		return err
	} else if before.Blocks*512 < before.Size && f.diskLeft() < 0 { // Filling a hole takes the host's disk too.
		return unix.ENOSPC
	}
	f.frozen.beforeWrite(file, before.FileID, reply.Offset, reply.Offset+int64(len(request.Data)))
	_, err := file.WriteAt(request.Data, reply.Offset)
	return err
}

func setAttributes(file *os.File, kind uint32, wanted calls.Arguments) (err error) {
	has := func(changes uint32) bool { return wanted.Changes&changes != 0 }
	if has(calls.SetUID | calls.SetGID) {
		id := func(change, id uint32) int { return map[bool]int{false: -1, true: int(id)}[has(change)] }
		err = chownAt(int(file.Fd()), "", id(calls.SetUID, wanted.UID), id(calls.SetGID, wanted.GID))
	}
	if err == nil && has(calls.SetMode) && kind != unix.S_IFLNK {
		err = unix.Fchmod(int(file.Fd()), permissionsOf(wanted.Mode, kind))
	}
	if err == nil && has(calls.SetAccessed|calls.SetModified) {
		at := func(change uint32, nanoseconds int64) unix.Timespec {
			return map[bool]unix.Timespec{false: {Nsec: unix.UTIME_OMIT}, true: unix.NsecToTimespec(nanoseconds)}[has(change)]
		}
		// The descriptor's path leads to a link itself, and no further.
		err = unix.UtimesNanoAt(unix.AT_FDCWD, hostfile.PathOf(file), []unix.Timespec{at(calls.SetAccessed, wanted.Accessed), at(calls.SetModified, wanted.Modified)}, 0)
	}
	return err
}
