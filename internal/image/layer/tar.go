package layer

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// WriteTar writes the file or directory at source, with all that is in it, under the name destination.
// With "/" for both, it writes the whole tree. Links in source are followed within the tree, and the
// directories above destination get no entries. The same tree always gives the same bytes.
func (t *Tree) WriteTar(ctx context.Context, w io.Writer, source, destination string) error {
	n := t.find(source, followLastLink)
	if n == nil {
		return errdefs.New(errdefs.NotFound, "%.200q does not exist", source)
	}
	name, err := cleanPath(destination)
	if err != nil {
		return err
	}
	if name == "/" && !n.isDir() {
		return errdefs.New(errdefs.Invalid, "%.200q is not a directory", source)
	}
	out := newTreeWriter(t, w)
	if err := out.writeAll(ctx, n, name); err != nil {
		return err
	}
	return out.archive.Close()
}

// treeWriter writes the nodes of one tree to a tar.
type treeWriter struct {
	tarWriter
	tree *Tree
	// firstPaths has the path under which each file was written. Its other names become hard links.
	firstPaths map[*node]string
}

func newTreeWriter(tree *Tree, w io.Writer) *treeWriter {
	return &treeWriter{tarWriter: newTarWriter(w), tree: tree, firstPaths: make(map[*node]string)}
}

func (w *treeWriter) writeAll(ctx context.Context, n *node, name string) error {
	if err := w.writeNode(ctx, n, name); err != nil {
		return err
	}
	for _, child := range n.names() {
		if err := w.writeAll(ctx, n.children[child], path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (w *treeWriter) writeNode(ctx context.Context, n *node, name string) error {
	e := Entry{Path: name, Inode: n.Inode}
	if n.isDir() {
		if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
			return nil // Its entry would read as a deletion. The paths below it imply it, as they did in its layer.
		}
		return w.write(ctx, e, nil)
	}
	if first, isWritten := w.firstPaths[n]; isWritten {
		e.Kind = HardLink
		e.Target = first
		return w.write(ctx, e, nil)
	}
	w.firstPaths[n] = name
	return w.write(ctx, e, w.tree.open(n))
}

// WriteLayerTarWithoutXattrs writes one layer as an OCI tar, with its whiteouts but without extended attributes. Unpacking
// that tar gives the same entries in the same order, but its digest is not that of the tar from which the layer was unpacked.
func WriteLayerTarWithoutXattrs(ctx context.Context, w io.Writer, index io.Reader, data io.ReaderAt) error {
	entries, _, err := readIndex(index, maxAllNameBytes)
	if err != nil {
		return err
	}
	out := newTarWriter(w)
	for _, e := range entries {
		e.xattrs = ""
		clean, err := cleanPath(e.Path)
		if clean != e.Path || e.Size < 0 || e.Offset < 0 {
			return errors.Join(errors.New("a layer's index is damaged"), err)
		}
		if err := out.write(ctx, e, io.NewSectionReader(data, e.Offset, e.Size)); err != nil {
			return err
		}
	}
	return out.archive.Close()
}

// tarWriter is the reverse of an unpacker: it turns entries into a tar.
type tarWriter struct {
	archive *tar.Writer
	buffer  []byte
}

func newTarWriter(w io.Writer) tarWriter {
	return tarWriter{archive: tar.NewWriter(w), buffer: make([]byte, chunkBytes)}
}

// write reads the content only for a regular file.
func (w tarWriter) write(ctx context.Context, e Entry, content io.Reader) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	header := headerOf(e)
	if err := w.archive.WriteHeader(header); err != nil {
		return err
	}
	for left := header.Size; left > 0; left -= chunkBytes {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		chunk := w.buffer[:min(left, chunkBytes)]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		if _, err := w.archive.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

var typeflags = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg,
	unix.S_IFDIR: tar.TypeDir,
	unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo,
	unix.S_IFCHR: tar.TypeChar,
	unix.S_IFBLK: tar.TypeBlock,
}

// headerOf is the reverse of entryOf.
func headerOf(e Entry) *tar.Header {
	switch e.Kind {
	case Delete:
		return whiteoutHeader(path.Join(path.Dir(e.Path), whiteoutPrefix+path.Base(e.Path)))
	case Empty:
		return whiteoutHeader(path.Join(e.Path, opaqueWhiteout))
	default:
	}
	header := &tar.Header{
		Format:   tar.FormatPAX, // The other formats round times to seconds.
		Name:     nameInTar(e.Path),
		Typeflag: typeflags[e.fileType()],
		Mode:     int64(e.Mode & 0o7777),
		Uid:      int(e.UID),
		Gid:      int(e.GID),
		ModTime:  time.Unix(0, e.ModifiedNS),
	}
	if e.Kind == Create {
		header.PAXRecords = e.xattrs.tarRecords()
	}
	switch {
	case e.Kind == HardLink:
		header.Typeflag = tar.TypeLink
		header.Linkname = nameInTar(e.Target)
	case e.is(unix.S_IFREG):
		header.Size = e.Size
	case e.is(unix.S_IFDIR):
		header.Name += "/"
	case e.is(unix.S_IFLNK):
		header.Linkname = e.Target
	case e.is(unix.S_IFCHR) || e.is(unix.S_IFBLK):
		header.Devmajor = int64(unix.Major(uint64(e.Device)))
		header.Devminor = int64(unix.Minor(uint64(e.Device)))
	}
	return header
}

func whiteoutHeader(name string) *tar.Header {
	return &tar.Header{Format: tar.FormatPAX, Name: nameInTar(name), Typeflag: tar.TypeReg, ModTime: time.Unix(0, 0)}
}

func nameInTar(name string) string {
	if name == "/" {
		return "."
	}
	return strings.TrimPrefix(name, "/")
}
