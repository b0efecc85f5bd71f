package snapshot

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"strings"

	"ramet/internal/sys/errdefs"
)

// WriteLayer writes what a sandbox has changed as an image's layer. dataAt returns the layer that has an offset, or nil.
func WriteLayer(w io.Writer, files Listing, dataAt func(offset uint64) io.ReaderAt) error {
	out := tar.NewWriter(w)
	var failure error
	err := files(func(e Entry) {
		if failure == nil {
			failure = e.writeToLayer(out, dataAt)
		}
	})
	if err != nil {
		return err
	}
	if failure != nil {
		return failure
	}
	return out.Close()
}

func (e Entry) writeToLayer(out *tar.Writer, dataAt func(uint64) io.ReaderAt) error {
	if e.Deleted() {
		return writeWhiteout(out, path.Join(path.Dir(e.Path), ".wh."+path.Base(e.Path)))
	}
	header := &tar.Header{
		Name:     "." + e.Path,
		Typeflag: e.Typeflag,
		Linkname: e.Linkname,
		Mode:     e.Mode,
		Uid:      e.Uid,
		Gid:      e.Gid,
		ModTime:  e.ModTime,
		Devmajor: e.Devmajor,
		Devminor: e.Devminor,
		Format:   tar.FormatPAX,
	}
	if e.Typeflag == tar.TypeReg {
		header.Size = e.Size
	}
	var err error
	header.PAXRecords, err = e.xattrRecords()
	if err != nil {
		return err
	}
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if e.Opaque() {
		return writeWhiteout(out, path.Join(e.Path, ".wh..wh..opq"))
	}
	return writeExtents(out, e.Extents, header.Size, dataAt)
}

// xattrRecords returns the file's own extended attributes, as a tar's records. Whiteouts say what the overlay's attributes did.
func (e Entry) xattrRecords() (map[string]string, error) {
	// An image allows far less. This only keeps the header within what a tar can hold, so that the unpacker can name the limit.
	const maxRecordBytes = 900 << 10
	const bytesPerRecord = 32
	records := make(map[string]string)
	size := 0
	for name, value := range e.ExtendedAttributes() {
		if strings.HasPrefix(name, "trusted.overlay.") {
			continue
		}
		if strings.Contains(name, "=") {
			return nil, errdefs.New(errdefs.Invalid, "%.200q has the extended attribute %.100q, and an image cannot have one with = in its name", e.Path, name)
		}
		size += bytesPerRecord + len(name) + len(value)
		records[xattrPrefix+name] = value
	}
	if size > maxRecordBytes {
		return nil, errdefs.New(errdefs.TooLarge, "%.200q has too many extended attributes for an image", e.Path)
	}
	return records, nil
}

// writeWhiteout writes the empty file by which an OCI layer hides something of the layers below.
func writeWhiteout(out *tar.Writer, name string) error {
	return out.WriteHeader(&tar.Header{Name: "." + name, Typeflag: tar.TypeReg, Format: tar.FormatGNU})
}

// writeExtents writes exactly size bytes: the extents' data, and zeros for the holes around them.
func writeExtents(out io.Writer, extents []Extent, size int64, dataAt func(uint64) io.ReaderAt) error {
	var done int64
	for _, x := range extents {
		start := min(max(int64(x.Offset), done), size)
		length := min(int64(x.Length), size-start)
		if length == 0 {
			continue
		}
		layer := dataAt(x.Source)
		if layer == nil {
			return damaged("manifest", errors.New("it has data in no layer"))
		}
		hole := io.LimitReader(zeroes{}, start-done)
		data := io.NewSectionReader(layer, int64(x.Source), length)
		// A layer may end before the extent does, and the rest is then zeros too.
		if _, err := io.CopyN(out, io.MultiReader(hole, data, zeroes{}), start+length-done); err != nil {
			return err
		}
		done = start + length
	}
	_, err := io.CopyN(out, zeroes{}, size-done)
	return err
}

type zeroes struct{}

func (zeroes) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
