package erofs

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/erofs"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// partFile is a host file that has some of an image, with offsets of its own. Mappings of it are dropped before a save.
type partFile struct {
	*imageMemmapFile
	file *erofs.HostFile
}

func (f partFile) MapInternal(fr memmap.FileRange, at hostarch.AccessType) (safemem.BlockSeq, error) {
	if at.Write {
		return safemem.BlockSeq{}, &memmap.BusError{Err: linuxerr.EROFS}
	}
	return safemem.BlockSeqOf(safemem.BlockFromSafeSlice(f.file.Bytes[fr.Start:fr.End])), nil
}

func (f partFile) DataFD(memmap.FileRange) (int, error) { return f.file.FD, nil }

// inImage returns where a range of the file lies in an image that has parts. Such an image has each file in one extent.
func (i *inode) inImage(offset, wanted uint64) (start, length uint64) {
	if !i.fs.image.HasParts() || offset >= i.Size() {
		return 0, 0
	}
	e, err := i.MapBlocks(offset)
	if err != nil {
		return 0, 0 // The read or the fault meets the same error.
	}
	return e.ImageOff + offset - e.Off, min(wanted, i.Size()-offset)
}

// MustFetch is for memmap.MustFetch.
func (i *inode) MustFetch(mr memmap.MappableRange) bool {
	return !i.fs.image.IsPresent(i.inImage(mr.Start, mr.Length()))
}

// await returns once a range of the file is on the host's disk.
func (i *inode) await(ctx context.Context, offset, length uint64, isCancelled func() bool) error {
	start, length := i.inImage(offset, length)
	i.fs.image.ReportRead(start, length)
	if i.fs.image.IsPresent(start, length) {
		return nil
	}
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	return i.fs.image.Await(start, length, isCancelled)
}

// isNeverCancelled is for a fault, whose locks forbid a look at the task's signals.
func isNeverCancelled() bool { return false }

// inPart points a translation at the file that really has its pages, and narrows it to those that are present around an offset.
// Only the first translation of a call may reach back before its offset.
func (fs *filesystem) inPart(t memmap.Translation, offset uint64, isFirst bool) (memmap.Translation, error) {
	if t.File != &fs.mf || !fs.image.HasParts() {
		return t, nil
	}
	inImage := t.Offset + offset - t.Source.Start
	earliest := inImage
	if isFirst {
		earliest = t.Offset
	}
	piece, err := fs.image.PieceAround(inImage, earliest, t.Offset+t.Source.Length())
	if err != nil || piece.File == nil {
		return t, err
	}
	start := t.Source.Start + piece.Start - t.Offset
	t.Source = memmap.MappableRange{Start: start, End: start + piece.End - piece.Start}
	t.File = partFile{&fs.mf, piece.File}
	t.Offset = piece.Address
	return t, nil
}
