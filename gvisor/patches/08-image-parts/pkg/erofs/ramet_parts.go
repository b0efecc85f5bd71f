package erofs

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Parts has, by an image's descriptor, those of the files whose bytes follow its own.
var Parts = make(map[int][]int)

type part struct {
	fd         int
	start, end uint64
}

// joinParts maps the image and its parts as one range.
func (i *Image) joinParts() error {
	end := uint64(len(i.bytes))
	for _, fd := range Parts[i.FD()] {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		if stat.Size > 0 {
			i.parts = append(i.parts, part{fd, end, end + uint64(stat.Size)})
			end += uint64(stat.Size)
		}
	}
	if i.parts == nil {
		return nil
	}
	whole, err := unix.Mmap(i.FD(), 0, int(end), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	unix.Munmap(i.bytes)
	i.bytes = whole
	for _, p := range i.parts {
		if _, err := unix.MmapPtr(p.fd, 0, unsafe.Pointer(&whole[p.start]), uintptr(p.end-p.start), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
			return err
		}
	}
	return nil
}

// PartAt returns the file that has one of the image's offsets, and the offset at which that begins.
func (i *Image) PartAt(offset uint64) (fd int, start uint64) {
	for _, p := range i.parts {
		if p.start <= offset && offset < p.end {
			return p.fd, p.start
		}
	}
	return i.FD(), 0
}

// HasParts reports whether the image is more than its own file.
func (i *Image) HasParts() bool { return i.parts != nil }
