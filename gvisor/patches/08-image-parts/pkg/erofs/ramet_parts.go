package erofs

import (
	"sort"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
)

// Parts has, by an image's descriptor, the parts whose bytes follow its own.
var Parts = make(map[int][]Part)

// Part is all of a host file. If it has a Layer, it is the runs of that file which the layer names.
type Part struct {
	FD    int
	Layer Layer
}

// Layer is file data that lies scattered in a host file, and of which some may be absent.
type Layer interface {
	Size() uint64
	// Locate returns the place in the host file of an offset, and how many bytes go on from there.
	Locate(offset uint64) (address, length uint64, err error)
	IsPresent(offset, length uint64) bool
	// ReportRead is told of each range that is about to be read or mapped.
	ReportRead(offset, length uint64)
	// Await returns once a range is present.
	Await(offset, length uint64, isCancelled func() bool) error
	// PresentAround returns the longest range of present blocks that has an offset, lies between two others and is in one place.
	PresentAround(offset, start, end uint64) (runStart, runEnd uint64, err error)
}

// HostFile is a file of the host, and the sentry's mapping of it.
type HostFile struct {
	FD    int
	Bytes []byte
}

type part struct {
	start, end uint64
	file       *HostFile
	layer      Layer
}

func sizeOf(fd int) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return uint64(stat.Size), err
}

func (p Part) size() (uint64, error) {
	if p.Layer != nil {
		return p.Layer.Size(), nil
	}
	return sizeOf(p.FD)
}

// joinParts maps the image and its plain parts as one range. Nothing reads that range where a Layer lies.
func (i *Image) joinParts() error {
	end := uint64(len(i.bytes))
	for _, p := range Parts[i.FD()] {
		size, err := p.size()
		if err != nil {
			return err
		}
		if size > 0 {
			i.parts = append(i.parts, part{start: end, end: end + size, file: &HostFile{FD: p.FD}, layer: p.Layer})
			end += size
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
	return i.mapParts()
}

func (i *Image) mapParts() error {
	shared := make(map[int]*HostFile)
	for index := range i.parts {
		p := &i.parts[index]
		if p.layer == nil {
			p.file.Bytes = i.bytes[p.start:p.end]
			_, err := unix.MmapPtr(p.file.FD, 0, unsafe.Pointer(&p.file.Bytes[0]), uintptr(len(p.file.Bytes)), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
			if err != nil {
				return err
			}
			continue
		}
		if file := shared[p.file.FD]; file != nil {
			p.file = file
			continue
		}
		size, err := sizeOf(p.file.FD)
		if err != nil {
			return err
		}
		p.file.Bytes, err = unix.Mmap(p.file.FD, 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		shared[p.file.FD] = p.file
	}
	return nil
}

// HasParts reports whether the image is more than its own file.
func (i *Image) HasParts() bool { return i.parts != nil }

// partAt returns nil for an offset in the image's own file.
func (i *Image) partAt(offset uint64) *part {
	index := sort.Search(len(i.parts), func(index int) bool { return i.parts[index].end > offset })
	if index == len(i.parts) || offset < i.parts[index].start {
		return nil
	}
	return &i.parts[index]
}

// locate returns the place in the part's file of as much of a range as lies in one piece.
func (p *part) locate(offset, wanted uint64) (address, length uint64, err error) {
	if p.layer == nil {
		return offset - p.start, min(wanted, p.end-offset), nil
	}
	address, length, err = p.layer.Locate(offset - p.start)
	length = min(length, wanted)
	if err != nil || address+length > uint64(len(p.file.Bytes)) {
		return 0, 0, linuxerr.EIO
	}
	return address, length, nil
}

// IsPresent reports whether a range of one file's data can be read without waiting.
func (i *Image) IsPresent(offset, length uint64) bool {
	p := i.partAt(offset)
	return p == nil || p.layer == nil || p.layer.IsPresent(offset-p.start, length)
}

// ReportRead takes a range of one file's data that is about to be read or mapped.
func (i *Image) ReportRead(offset, length uint64) {
	if p := i.partAt(offset); p != nil && p.layer != nil {
		p.layer.ReportRead(offset-p.start, length)
	}
}

// Await returns once a range of one file's data is present.
func (i *Image) Await(offset, length uint64, isCancelled func() bool) error {
	p := i.partAt(offset)
	if p == nil || p.layer == nil {
		return nil
	}
	if err := p.layer.Await(offset-p.start, length, isCancelled); err != nil {
		return linuxerr.EIO
	}
	return nil
}

// DataAt returns the start of a range of file data, which must be present.
func (i *Image) DataAt(offset, length uint64) ([]byte, error) {
	p := i.partAt(offset)
	if p == nil {
		return i.BytesAt(offset, length)
	}
	address, length, err := p.locate(offset, length)
	if err != nil {
		return nil, err
	}
	return p.file.Bytes[address : address+length], nil
}

// Piece is a range of an image that lies at Address in a host file.
type Piece struct {
	Start, End uint64
	// File is nil for the image's own file.
	File    *HostFile
	Address uint64
}

// PieceAround returns the longest piece of present blocks that has an offset, and lies between two others.
func (i *Image) PieceAround(offset, start, end uint64) (Piece, error) {
	p := i.partAt(offset)
	if p == nil {
		return Piece{Start: start, End: end, Address: start}, nil
	}
	start = max(start, p.start)
	if p.layer != nil {
		runStart, runEnd, err := p.layer.PresentAround(offset-p.start, start-p.start, end-p.start)
		if err != nil || runStart == runEnd {
			return Piece{}, linuxerr.EIO
		}
		start = p.start + runStart
		end = p.start + runEnd
	}
	address, length, err := p.locate(start, end-start)
	return Piece{Start: start, End: start + length, File: p.file, Address: address}, err
}
