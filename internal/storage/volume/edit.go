package volume

import (
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/rootless"
)

// editLocked changes an open file's data or attributes, and counts the room that this takes or frees.
func (f *folder) editLocked(file *os.File, before calls.Attributes, request *calls.Request, reply *calls.Reply) error {
	f.shared.markFile(before.FileID)
	editErr := f.applyEditLocked(file, before, request, reply)
	// An edit that fails may have done a part, so the file is measured in any case.
	f.dirty.add(request.Path, before)
	after, statErr := f.attributesOf(file)
	if statErr == nil {
		f.used += dataBytes(after) - dataBytes(before)
	}
	if editErr != nil {
		return editErr
	}
	f.notices.addFile(request.Path, before.FileID, withKind(maskOfEdit(request), before))
	reply.Attributes = after
	return statErr
}

func maskOfEdit(request *calls.Request) uint32 {
	if request.Op == calls.Change {
		return maskOfChanges(request.Changes)
	}
	return unix.IN_MODIFY
}

func (f *folder) applyEditLocked(file *os.File, before calls.Attributes, request *calls.Request, reply *calls.Reply) error {
	switch request.Op {
	case calls.Grow:
		return f.truncateLocked(file, before, max(request.Length, before.Size))
	case calls.Punch:
		return punch(f.frozen, file, before, request.Offset, request.Length)
	case calls.Change:
		if request.Changes&calls.SetLength != 0 {
			if err := f.truncateLocked(file, before, request.Length); err != nil {
				return err
			}
		}
		return f.setAttributesLocked(file, before, request.Arguments)
	case calls.Append:
		reply.Offset = before.Size
	default:
		reply.Offset = request.Offset
	}
	return f.writeLocked(file, before, request.Data, reply.Offset)
}

// checkLengthLocked says why a file cannot have a length, if it cannot.
func (f *folder) checkLengthLocked(file calls.Attributes, length int64) error {
	if kindOf(file) != unix.S_IFREG {
		return unix.EISDIR
	}
	if length < 0 || length > maxLength {
		return unix.EFBIG
	}
	if growth := roundToBlocks(length) - dataBytes(file); growth > 0 && growth > f.freeLocked() {
		return unix.ENOSPC
	}
	return nil
}

// maxLength keeps all sums of offsets and lengths from overflowing.
const maxLength = MaxMiB << 20

func (f *folder) truncateLocked(file *os.File, before calls.Attributes, length int64) error {
	if err := f.checkLengthLocked(before, length); err != nil {
		return err
	}
	f.frozen.beforeTruncate(file, before.FileID, length)
	return file.Truncate(length)
}

// punch frees the host's disk. The hole still counts against the volume's size, as any does.
func punch(backup *frozen, file *os.File, before calls.Attributes, offset, length int64) error {
	if kindOf(before) != unix.S_IFREG || length <= 0 {
		return unix.EINVAL
	}
	if offset >= before.Size {
		return nil
	}
	length = min(length, roundToBlocks(before.Size)-offset)
	backup.beforePunch(file, before.FileID, offset, offset+length)
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

func (f *folder) writeLocked(file *os.File, before calls.Attributes, data []byte, offset int64) error {
	end := offset + int64(len(data))
	if err := f.checkLengthLocked(before, end); err != nil {
		return err
	}
	// A hole counts against the volume already, but filling it takes more of the host's disk.
	if hasHoles := before.Blocks*512 < before.Size; hasHoles && f.diskLeft() < 0 {
		return unix.ENOSPC
	}
	f.frozen.beforeWrite(file, before.FileID, offset, end)
	_, err := file.WriteAt(data, offset)
	return err
}

// setAttributesLocked sets those of a file's owner, mode and times that wanted.Changes names.
func (f *folder) setAttributesLocked(file *os.File, before calls.Attributes, wanted calls.Arguments) error {
	f.shared.markFile(before.FileID)
	defer f.changedLocked(before)
	if err := setOwner(file, wanted); err != nil {
		return err
	}
	if kind := kindOf(before); wanted.Changes&calls.SetMode != 0 && kind != unix.S_IFLNK {
		// A pipe or a socket is open only as a path, which fchmod refuses.
		if err := unix.Chmod(hostfile.PathOf(file), permissionsOf(wanted.Mode, kind)); err != nil {
			return err
		}
	}
	return setTimes(file, wanted)
}

func setOwner(file *os.File, wanted calls.Arguments) error {
	if wanted.Changes&(calls.SetUID|calls.SetGID) == 0 {
		return nil
	}
	uid, gid := -1, -1 // chown leaves these as they are.
	if wanted.Changes&calls.SetUID != 0 {
		uid = int(wanted.UID)
	}
	if wanted.Changes&calls.SetGID != 0 {
		gid = int(wanted.GID)
	}
	return chownAt(int(file.Fd()), "", uid, gid)
}

func setTimes(file *os.File, wanted calls.Arguments) error {
	if wanted.Changes&(calls.SetAccessed|calls.SetModified) == 0 {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_OMIT}}
	if wanted.Changes&calls.SetAccessed != 0 {
		times[0] = unix.NsecToTimespec(wanted.Accessed)
	}
	if wanted.Changes&calls.SetModified != 0 {
		times[1] = unix.NsecToTimespec(wanted.Modified)
	}
	// The descriptor's path leads to a link itself, and no further.
	return unix.UtimesNanoAt(unix.AT_FDCWD, hostfile.PathOf(file), times, 0)
}

// permissionsOf drops what could give rights to whoever runs a file on the host.
func permissionsOf(mode, kind uint32) uint32 {
	mode = rootless.HostMode(mode, kind)
	if kind == unix.S_IFDIR {
		return mode & (0o777 | unix.S_ISGID | unix.S_ISVTX)
	}
	return mode & 0o777
}

func chownAt(dir int, base string, uid, gid int) error {
	uid, gid = rootless.HostOwner(uid, gid)
	return unix.Fchownat(dir, base, uid, gid, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}
