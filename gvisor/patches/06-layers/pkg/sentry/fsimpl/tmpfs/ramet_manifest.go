package tmpfs

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"io"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// manifest writes and reads the file manifest that Ramet's package snapshot
// describes: a tar in which a regular file's content is its size, and then for
// each extent its offset, its length and its offset in the layers.
type manifest struct{}

// WriteManifest lists a tmpfs whose pages are all frozen.
func WriteManifest(ctx context.Context, fs *vfs.Filesystem, w io.Writer) error {
	return fs.Impl().(*filesystem).tarWrite(ctx, w, manifest{})
}

// ReadManifest fills an empty tmpfs whose MemoryFile has the manifest's layers.
func ReadManifest(ctx context.Context, fs *vfs.Filesystem, r io.Reader) error {
	return fs.Impl().(*filesystem).tarRead(ctx, r, manifest{})
}

func (manifest) numbers(rf *regularFile) []uint64 {
	rf.dataMu.RLock()
	defer rf.dataMu.RUnlock()
	numbers := []uint64{rf.size.Load()}
	for seg := rf.data.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		numbers = append(numbers, seg.Start(), seg.Range().Length(), seg.Value())
	}
	return numbers
}

func (m manifest) regularFileSize(rf *regularFile) int64 {
	return 8 * int64(len(m.numbers(rf)))
}

func (m manifest) regularFileWrite(_ context.Context, rf *regularFile, w *tar.Writer) error {
	return binary.Write(w, binary.LittleEndian, m.numbers(rf))
}

func (manifest) regularFileRead(_ context.Context, header *tar.Header, r *tar.Reader, rf *regularFile) error {
	if header.Size%24 != 8 {
		return errors.New("its extents are cut off")
	}
	numbers := make([]uint64, header.Size/8)
	if err := binary.Read(r, binary.LittleEndian, numbers); err != nil {
		return err
	}
	rf.size.Store(numbers[0])
	for row := numbers[1:]; len(row) > 0; row = row[3:] {
		offset, length, source := row[0], row[1], row[2]
		if !rf.inode.fs.accountPages(length >> hostarch.PageShift) {
			return errors.New("the disk is too small")
		}
		if err := rf.inode.fs.mf.Claim(memmap.FileRange{Start: source, End: source + length}, rf.memoryUsageKind); err != nil {
			return err
		}
		rf.data.InsertRange(memmap.MappableRange{Start: offset, End: offset + length}, source)
	}
	return nil
}
