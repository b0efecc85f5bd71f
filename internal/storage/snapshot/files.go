package snapshot

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/hostfile"
)

// identity changes with any write to a file, and not with a new link to it.
type identity struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

func identityOf(stat *unix.Stat_t) identity {
	return identity{device: stat.Dev, inode: stat.Ino, size: stat.Size, modified: stat.Mtim}
}

func identify(path string) (identity, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return identityOf(&stat), err
}

// BytesToCopy returns the disk space that a Put of some files would take.
func (s *Directory) BytesToCopy(files map[string]*os.File) (total int64) {
	own, _ := identify(s.dir) // Without it, all files count.
	for _, file := range files {
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil || stat.Dev == own.device {
			continue
		}
		if _, known := s.known.lookUp(identityOf(&stat)); !known {
			total += stat.Blocks * 512
		}
	}
	return total
}

// store gives a file a name, and returns its checksum. It copies only a file that is in memory, and has not been stored yet.
func (s *Directory) store(file *os.File, path string) (checksum, error) {
	id, err := identify(hostfile.PathOf(file))
	if err != nil {
		return checksum{}, err
	}
	sum, isLinked, err := s.linkKnown(id, path)
	if err != nil || isLinked {
		return sum, err
	}
	sum, err = linkOrCopy(file, id.size, path)
	if err != nil {
		return checksum{}, err
	}
	copied, err := identify(path)
	if err != nil {
		return checksum{}, err
	}
	s.known.remember(knownName{path: path, copy: copied, sum: sum}, id)
	return sum, nil
}

// linkKnown links to a copy of a file that another snapshot has, if there is one, which spares reading the file.
func (s *Directory) linkKnown(id identity, path string) (sum checksum, isLinked bool, err error) {
	known, ok := s.known.lookUp(id)
	if !ok {
		return checksum{}, false, nil
	}
	if err := os.Link(known.path, path); err != nil {
		return checksum{}, false, nil //nolint:nilerr // The other snapshot has just been removed.
	}
	linked, _ := identify(path) // After an error it matches nothing.
	if linked != known.copy {   // Something has written to the copy.
		return checksum{}, false, os.Remove(path)
	}
	s.known.remember(knownName{path: path, copy: linked, sum: known.sum}, id)
	return known.sum, true, nil
}

// linkOrCopy also starts the disk's writes, so that they need not wait for the final sync.
func linkOrCopy(file *os.File, size int64, path string) (checksum, error) {
	err := unix.Linkat(unix.AT_FDCWD, hostfile.PathOf(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	if err == nil {
		startWriteback(file, 0, 0)
		return scan(file, size, nil)
	}
	target, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return checksum{}, err
	}
	sum, err := scan(file, size, func(data []byte, offset int64) error {
		_, err := target.WriteAt(data, offset)
		startWriteback(target, offset, int64(len(data)))
		return err
	})
	if err == nil {
		err = target.Truncate(size)
	}
	return sum, errors.Join(err, target.Close())
}

// startWriteback takes a length of zero for the rest of the file.
func startWriteback(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE) // The final sync reports any error.
}

// verify reads a file only if this process has not seen it whole already.
func (s *Directory) verify(file *os.File, path string, want checksum) error {
	id, err := identify(hostfile.PathOf(file))
	if err != nil {
		return err
	}
	if id.size != want.Size {
		return fmt.Errorf("it has %d bytes, and should have %d", id.size, want.Size)
	}
	if known, ok := s.known.lookUp(id); !ok || known.sum != want {
		sum, err := scan(file, id.size, nil)
		if err != nil {
			return err
		}
		if sum != want {
			return errChecksum
		}
	}
	s.known.remember(knownName{path: path, copy: id, sum: want}, id)
	return nil
}
