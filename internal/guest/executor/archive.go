package executor

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"os"

	"github.com/moby/go-archive"
	"github.com/moby/go-archive/chrootarchive"
	"github.com/moby/go-archive/compression"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"github.com/ulikunitz/xz"
)

// decompress tells the kind of compression from the first bytes, and passes other data on as it is.
func decompress(file io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(file, 256<<10)
	magic, _ := in.Peek(10) // A shorter input fails as a tar.
	if compression.Detect(magic) != compression.Xz {
		return compression.DecompressStream(in)
	}
	plain, err := xz.NewReader(in) // Package compression would look for a program.
	return io.NopCloser(plain), err
}

// isArchive reports whether a file begins as a tar does, whatever its name. The tar may be compressed.
func isArchive(name string) bool {
	info, err := os.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	plain, err := decompress(file)
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}

// unpack leaves an archive's files with their own owners, unless the action names one.
func (d destination) unpack(name string) error {
	dir, err := d.resolve()
	if err != nil {
		return err
	}
	if _, err := fscopy.MkdirAll(dir, 0o755, d.chown, d.time); err != nil {
		return err
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := decompress(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	options := &archive.TarOptions{BestEffortXattrs: true}
	if d.owner != nil {
		options.ChownOpts = &archive.ChownOpts{UID: d.owner.UID, GID: d.owner.GID}
	}
	if err := chrootarchive.UntarUncompressed(plain, dir, options); err != nil {
		return fmt.Errorf("unpack %s: %w", name, err)
	}
	return nil
}
