package volume

import (
	"encoding/binary"
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/hostfile"
)

// A guest knows an open file by its inode and its birth, and a move to another node changes both. So before a move each
// file is given its id as an extended attribute, which goes along. The volume's root gets an empty one, to say so.

func (f *folder) loadMoved() {
	_, err := unix.Getxattr(f.path, hostfile.IDAttribute, nil)
	f.moved.Store(err == nil && !f.Host)
}

// keepIDs needs a volume that nothing writes to.
func (f *folder) keepIDs() error {
	err := f.walk("", func(name string, a calls.Attributes) (bool, error) {
		if kindOf(a) != unix.S_IFREG {
			return true, nil
		}
		file, err := f.open(name, unix.O_PATH)
		if err != nil {
			return false, err
		}
		defer file.Close()
		id, _ := binary.Append(nil, binary.LittleEndian, a.FileID) // Its size is fixed.
		return false, unix.Setxattr(hostfile.PathOf(file), hostfile.IDAttribute, id, 0)
	})
	if err == nil {
		err = unix.Setxattr(f.path, hostfile.IDAttribute, nil, 0)
	}
	if f.loadMoved(); errors.Is(err, unix.ENOTSUP) { // Then its open files go stale.
		return nil
	}
	return os.NewSyscallError("mark the volume's files", err)
}

// idAfterMove takes the host's id of a name in a directory, or with no name of the descriptor.
func idAfterMove(dir int, base string, a calls.Attributes) fileID {
	var kept [16]byte
	get, name := unix.Getxattr, "/proc/self/fd/"+strconv.Itoa(dir)
	if base != "" {
		get, name = unix.Lgetxattr, name+"/"+base
	}
	if kindOf(a) == unix.S_IFREG {
		if n, _ := get(name, hostfile.IDAttribute, kept[:]); n == len(kept) {
			return fileID{Inode: binary.LittleEndian.Uint64(kept[:]), Born: int64(binary.LittleEndian.Uint64(kept[8:]))}
		}
	}
	// Programs take two files with one inode for the same, and this host's numbers may be those of the last.
	return fileID{Inode: a.Inode + uint64(a.Born)<<32, Born: a.Born}
}
