package backup

import (
	"archive/tar"
	"io"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"
)

// Writer writes a backup.
type Writer struct {
	packed *zstd.Encoder
	out    *tar.Writer
	// linked has the first name of each file that has several.
	linked map[fileID]*pathNode
}

// NewWriter begins a backup.
func NewWriter(to io.Writer) (*Writer, error) {
	packed, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	w := &Writer{packed: packed, out: tar.NewWriter(packed), linked: make(map[fileID]*pathNode)}
	return w, w.out.WriteHeader(&tar.Header{Name: firstMark})
}

// beginFile adds a regular file whose data comes from no file on the disk.
func (w *Writer) beginFile(name string, mode, size int64) error {
	return w.out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: mode, ModTime: time.Now(), Format: tar.FormatPAX, PAXRecords: sizeRecords(size)})
}

// AddData adds a run of the last regular file.
func (w *Writer) AddData(data []byte, offset int64) error {
	if err := w.out.WriteHeader(&tar.Header{Name: runPrefix + strconv.FormatInt(offset, 10), Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.out.Write(data)
	return err
}

// Close ends the backup with the mark that says that it is whole.
func (w *Writer) Close() error {
	if err := w.out.WriteHeader(&tar.Header{Name: lastMark}); err != nil {
		return err
	}
	if err := w.out.Close(); err != nil {
		return err
	}
	return w.packed.Close()
}
