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

// storeIDs gives each regular file its id as an extended attribute. Nothing may write to the volume meanwhile.
func (f *folder) storeIDs() error {
	err := f.walk("", func(name string, a calls.Attributes) (bool, error) {
		if kindOf(a) != unix.S_IFREG {
			return true, nil
		}
		return false, f.storeID(name, a.FileID)
	})
	if err == nil {
		err = unix.Setxattr(f.path, hostfile.IDAttribute, nil, 0)
	}
	f.switchToStoredIDs()
	if errors.Is(err, unix.ENOTSUP) { // On such a file system the open files go stale.
		return nil
	}
	return os.NewSyscallError("mark the volume's files", err)
}

// switchToStoredIDs may give every directory another id, so it voids all that guests have cached.
func (f *folder) switchToStoredIDs() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shared.mark(calls.AllPaths)
	f.loadMoved()
	f.shared.publish()
}

func (f *folder) storeID(name string, id fileID) error {
	file, err := f.open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer file.Close()
	encoded, _ := binary.Append(nil, binary.LittleEndian, id) // Its size is fixed.
	return unix.Setxattr(hostfile.PathOf(file), hostfile.IDAttribute, encoded, 0)
}

// idAfterMove returns the id by which guests know a file of a volume that has moved. a has the file's id on this host.
func idAfterMove(dir int, base string, a calls.Attributes) fileID {
	if kindOf(a) == unix.S_IFREG {
		if id, found := storedID(dir, base); found {
			return id
		}
	}
	// Programs take two files with one inode for the same, and this host's numbers may be those of the last host.
	return fileID{Inode: a.Inode + uint64(a.Born)<<32, Born: a.Born}
}

// storedID reads the attribute of a name in a directory, or with no name that of the descriptor itself.
func storedID(dir int, base string) (id fileID, found bool) {
	var encoded [16]byte
	var length int // It is not positive after an error.
	path := "/proc/self/fd/" + strconv.Itoa(dir)
	if base == "" {
		length, _ = unix.Getxattr(path, hostfile.IDAttribute, encoded[:])
	} else {
		length, _ = unix.Lgetxattr(path+"/"+base, hostfile.IDAttribute, encoded[:])
	}
	id = fileID{Inode: binary.LittleEndian.Uint64(encoded[:]), Born: int64(binary.LittleEndian.Uint64(encoded[8:]))}
	return id, length == len(encoded)
}
