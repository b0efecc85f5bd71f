package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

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

// ReadSparse gives take the parts of a sparse file that are not all zeros, in order. They begin at multiples of 4 KiB.
func ReadSparse(file *os.File, size int64, take func(data []byte, offset int64) error) error {
	_, err := scan(file, size, take)
	return err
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
		if err != nil {
			return err
		}
		end, err := file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		end = min((end+pageSize-1)&^(pageSize-1), size)
		for offset = start &^ (pageSize - 1); offset < end; {
			data := buffer[:min(end-offset, int64(len(buffer)))]
			if _, err := file.ReadAt(data, offset); err != nil {
				return err
			}
			hasData := sum.add(data, offset)
			if hasData && take != nil {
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

// add adds some pages to the checksum, and reports whether they hold anything but zeros.
func (sum *checksum) add(data []byte, offset int64) (found bool) {
	var position [8]byte
	for page := range slices.Chunk(data, pageSize) {
		if !bytes.Equal(page, zeroPage[:len(page)]) {
			binary.LittleEndian.PutUint64(position[:], uint64(offset))
			sum.CRC32C = crc32.Update(sum.CRC32C, castagnoli, position[:])
			sum.CRC32C = crc32.Update(sum.CRC32C, castagnoli, page)
			found = true
		}
		offset += pageSize
	}
	return found
}
