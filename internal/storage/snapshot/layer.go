package snapshot

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"path"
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
	if err := cmp.Or(err, failure); err != nil {
		return err
	}
	return out.Close()
}

func (e Entry) writeToLayer(out *tar.Writer, dataAt func(uint64) io.ReaderAt) error {
	mark := func(name string) error {
		return out.WriteHeader(&tar.Header{Name: "." + name, Typeflag: tar.TypeReg, Format: tar.FormatGNU})
	}
	if e.Deleted() {
		return mark(path.Join(path.Dir(e.Path), ".wh."+path.Base(e.Path)))
	}
	header := &tar.Header{
		Name: "." + e.Path, Typeflag: e.Typeflag, Linkname: e.Linkname, Mode: e.Mode, Uid: e.Uid, Gid: e.Gid, ModTime: e.ModTime,
		Devmajor: e.Devmajor, Devminor: e.Devminor, Format: tar.FormatPAX,
	}
	if e.Typeflag == tar.TypeReg {
		header.Size = e.Size
	}
	if err := out.WriteHeader(header); err != nil {
		return err
	} else if e.Opaque() {
		return mark(path.Join(e.Path, ".wh..wh..opq"))
	}
	done := int64(0)
	for _, x := range append(e.Extents, Extent{Offset: uint64(header.Size)}) {
		start := min(max(int64(x.Offset), done), header.Size)
		length := min(int64(x.Length), header.Size-start)
		var data io.Reader = zeroes{}
		if layer := dataAt(x.Source); layer != nil {
			data = io.MultiReader(io.NewSectionReader(layer, int64(x.Source), length), data)
		} else if length > 0 {
			return damaged("manifest", errors.New("it has data in no layer"))
		}
		if _, err := io.CopyN(out, io.MultiReader(io.LimitReader(zeroes{}, start-done), data), start+length-done); err != nil {
			return err
		}
		done = start + length
	}
	return nil
}

type zeroes struct{}

func (zeroes) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
