package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"ramet/internal/sys/hostfile"

	"golang.org/x/sys/unix"
)

const (
	pageSize   = 4096
	scanBuffer = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum does not depend on where a file system has holes: it covers each page
// that is not all zeros, after that page's offset as 8 little-endian bytes.
type checksum struct {
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

// identity changes with any write to a file, and not with a new link to it.
type identity struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

func identityOf(stat *unix.Stat_t) identity {
	return identity{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
}

func identify(path string) (identity, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return identityOf(&stat), err
}

// BytesToCopy returns the disk space that a Put of some files would take.
func (s *Directory) BytesToCopy(files map[string]*os.File) (total int64) {
	shelf, _ := identify(s.dir) // Without it, all count.
	for _, file := range files {
		var stat unix.Stat_t
		if unix.Fstat(int(file.Fd()), &stat) == nil && stat.Dev != shelf.device {
			if _, known := s.known.lookUp(identityOf(&stat)); !known {
				total += stat.Blocks * 512
			}
		}
	}
	return total
}

// store gives a file a name. It copies only one that is in memory, and has not been stored yet.
func (s *Directory) store(file *os.File, path string) (checksum, error) {
	id, err := identify(hostfile.PathOf(file))
	if err != nil {
		return checksum{}, err
	}
	if known, ok := s.known.lookUp(id); ok && os.Link(known.path, path) == nil {
		if linked, _ := identify(path); linked == known.copy {
			s.known.remember(stored{path, linked, known.sum}, id)
			return known.sum, nil
		}
		if err := os.Remove(path); err != nil { // Something has written to it.
			return checksum{}, err
		}
	}
	var target *os.File
	if unix.Linkat(unix.AT_FDCWD, hostfile.PathOf(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW) != nil {
		if target, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return checksum{}, err
		}
	} else {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	}
	sum, err := scan(file, id.size, func(data []byte, offset int64) (err error) {
		if target != nil {
			_, err = target.WriteAt(data, offset)
			// The disk can start now, and need not wait for the final sync.
			_ = unix.SyncFileRange(int(target.Fd()), offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
		}
		return err
	})
	if target != nil {
		err = errors.Join(err, target.Truncate(id.size), target.Close())
	}
	if err != nil {
		return checksum{}, err
	}
	copied, err := identify(path)
	s.known.remember(stored{path, copied, sum}, id)
	return sum, err
}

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
	s.known.remember(stored{path, id, want}, id)
	return nil
}

// scan reads a sparse file's data for its checksum, and gives it to take unless that is nil.
func scan(file *os.File, size int64, take func(data []byte, offset int64) error) (checksum, error) {
	sum := checksum{Size: size}
	err := sum.scan(file, 0, size, take)
	return sum, err
}

// scan adds the file's data from offset up to size.
func (sum *checksum) scan(file *os.File, offset, size int64, take func(data []byte, offset int64) error) error {
	defer file.Seek(0, 0) //nolint:errcheck // It has just been sought in.
	buffer := make([]byte, max(0, min(scanBuffer, size-offset)))
	for offset < size {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		}
		end, holeErr := file.Seek(start, unix.SEEK_HOLE)
		if err := errors.Join(err, holeErr); err != nil {
			return err
		}
		end = min((end+pageSize-1)&^(pageSize-1), size)
		for offset = start &^ (pageSize - 1); offset < end; {
			data := buffer[:min(end-offset, int64(len(buffer)))]
			if _, err := file.ReadAt(data, offset); err != nil {
				return err
			}
			if sum.add(data, offset) && take != nil {
				if err := take(data, offset); err != nil {
					return err
				}
			}
			offset += int64(len(data))
		}
	}
	return nil
}

var zeroPage [pageSize]byte

// add reports whether data is anything but zeros.
func (sum *checksum) add(data []byte, offset int64) (found bool) {
	var position [8]byte
	for page := range slices.Chunk(data, pageSize) {
		if !bytes.Equal(page, zeroPage[:len(page)]) {
			binary.LittleEndian.PutUint64(position[:], uint64(offset))
			sum.CRC32C, found = crc32.Update(crc32.Update(sum.CRC32C, castagnoli, position[:]), castagnoli, page), true
		}
		offset += pageSize
	}
	return found
}
