package erofs

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// partFile is one part of an image, with offsets of its own. Mappings of it are dropped before a save.
type partFile struct {
	*imageMemmapFile
	fd    int
	start uint64
}

func (f partFile) MapInternal(fr memmap.FileRange, at hostarch.AccessType) (safemem.BlockSeq, error) {
	return f.imageMemmapFile.MapInternal(memmap.FileRange{Start: f.start + fr.Start, End: f.start + fr.End}, at)
}

func (f partFile) DataFD(memmap.FileRange) (int, error) { return f.fd, nil }

// inPart points a translation at the file that really has its pages.
func (fs *filesystem) inPart(t memmap.Translation) memmap.Translation {
	if fd, start := fs.image.PartAt(t.Offset); start > 0 && t.File == &fs.mf {
		t.File, t.Offset = partFile{&fs.mf, fd, start}, t.Offset-start
	}
	return t
}
