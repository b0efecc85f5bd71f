package snapshot

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

const (
	maxDescription = 1 << 20
	maxFiles       = 80
)

func notAnExport(format string, args ...any) error {
	return errdefs.New(errdefs.Invalid, "the data is not a whole snapshot: "+format, args...)
}

// Import reads an untrusted export into nameless files, which the caller closes.
// room is told before each write how many bytes that would make, and may refuse.
func (s *Directory) Import(r io.Reader, machine any, room func(total int64) error) (map[string]*os.File, error) {
	in := tar.NewReader(r)
	c, err := readDescription(in, machine)
	if err != nil {
		return nil, notAnExport("%s: %v", DescriptionFile, err)
	}
	i := importer{sums: c.Files, files: make(map[string]*os.File), room: room}
	if err := i.read(in, s.dir); err != nil {
		for _, file := range i.files {
			_ = file.Close() // That frees it.
		}
		return nil, err
	}
	return i.files, nil
}

func readDescription(in *tar.Reader, machine any) (content, error) {
	header, err := in.Next()
	if err != nil || header.Name != DescriptionFile || header.Size > maxDescription {
		return content{}, errors.New("it must come first, in a tar, and have at most 1 MiB")
	}
	encoded, err := io.ReadAll(in)
	if err != nil {
		return content{}, err
	}
	c, err := decode(encoded, machine)
	if len(c.Files) > maxFiles {
		return content{}, fmt.Errorf("it lists more than %d files", maxFiles)
	}
	return c, err
}

// importer reads the files of one export.
type importer struct {
	// sums are what the description says of the files.
	sums  map[string]checksum
	files map[string]*os.File
	room  func(total int64) error
	// written counts each run as at least a page.
	written int64
}

func (i *importer) read(in *tar.Reader, dir string) error {
	if err := i.createFiles(dir); err != nil {
		return err
	}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return i.verifyFiles()
		}
		if err != nil {
			return notAnExport("%v", err)
		}
		if err := i.addRun(header, in); err != nil {
			return err
		}
	}
}

func (i *importer) createFiles(dir string) error {
	for member, sum := range i.sums {
		if sum.Size < 0 || sum.Size >= layerSpace {
			return notAnExport("%.100q has an impossible size", member)
		}
		file, err := hostfile.Nameless(dir)
		if err != nil {
			return err
		}
		i.files[member] = file
		if err := file.Truncate(sum.Size); err != nil {
			return err
		}
	}
	return nil
}

func (i *importer) addRun(header *tar.Header, data io.Reader) error {
	member, position, _ := strings.Cut(header.Name, "/")
	file := i.files[member]
	offset, err := strconv.ParseInt(position, 10, 64)
	fits := offset >= 0 && header.Size <= scanBuffer && offset <= i.sums[member].Size-header.Size
	if err != nil || header.Typeflag != tar.TypeReg || file == nil || !fits {
		return notAnExport("%.100q belongs to none of its files", header.Name)
	}
	i.written += max(header.Size, pageSize)
	if err := i.room(i.written); err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(file, offset), data)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return notAnExport("it is cut off")
	}
	return err
}

func (i *importer) verifyFiles() error {
	for member, want := range i.sums {
		sum, err := scan(i.files[member], want.Size, nil)
		if err != nil {
			return err
		}
		if sum != want {
			return notAnExport("%.100q: %v", member, errChecksum)
		}
	}
	return nil
}
