package steps

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"sync"

	"ramet/internal/sys/errdefs"
)

const opaqueWhiteout = ".wh..wh..opq"

// readChanges makes a layer for each kept file system that has changed.
func (w *workspace) readChanges(ctx context.Context, id string) error {
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { writer.CloseWithError(w.job.Sandboxes.WriteLayer(ctx, w.job.Project, id, writer)) })
	defer writing.Wait()
	defer reader.Close() //nolint:errcheck // Closing a pipe never fails.
	return splitChanges(reader, w.fileSystems, func(write func(io.Writer) error) (string, error) {
		return w.job.UnpackOutputOf(ctx, write)
	})
}

// splitter reads the tar of a sandbox's changes, in which all that is below a directory follows that directory.
type splitter struct {
	in *tar.Reader
	// current is nil at the end.
	current *tar.Header
	buffer  []byte
}

// splitChanges calls store once for each kept file system that the tar has changes of, and drops all other changes.
func splitChanges(changes io.Reader, fileSystems []*fileSystem, store func(write func(io.Writer) error) (string, error)) error {
	s := &splitter{in: tar.NewReader(changes), buffer: make([]byte, 256<<10)}
	err := s.advance()
	for err == nil && s.current != nil {
		f := keptFileSystemOf(s.current.Name, fileSystems)
		switch {
		case f == nil:
			err = s.advance()
		case f.changes != "":
			err = errors.New("a sandbox's changes are out of order")
		default:
			f.changes, err = store(func(w io.Writer) error { return s.copyDir(w, f) })
		}
	}
	return err
}

func keptFileSystemOf(name string, fileSystems []*fileSystem) *fileSystem {
	for _, f := range fileSystems {
		if _, isInside := relativeTo(f.dir, name); isInside && f.isKept {
			return f
		}
	}
	return nil
}

// relativeTo returns the name that an entry has in the layer of a directory.
func relativeTo(dir, name string) (_ string, isInside bool) {
	rest, hasPrefix := strings.CutPrefix(path.Join("/", name), dir)
	return "." + rest, hasPrefix && (rest == "" || rest[0] == '/')
}

func (s *splitter) advance() (err error) {
	s.current, err = s.in.Next()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// copyDir writes a tar of the entries that come next, for as long as they lie in a file system's directory.
func (s *splitter) copyDir(w io.Writer, f *fileSystem) error {
	out := tar.NewWriter(w)
	for s.current != nil {
		name, isInside := relativeTo(f.dir, s.current.Name)
		if !isInside {
			break
		}
		if err := s.copyEntry(out, f, name); err != nil {
			return err
		}
		if err := s.advance(); err != nil {
			return err
		}
	}
	return out.Close()
}

func (s *splitter) copyEntry(out *tar.Writer, f *fileSystem, name string) error {
	// An overlay marks a new directory as hiding all below it. COPY --link lays a layer from scratch over other files, which must stay.
	if len(f.state) == 0 && path.Base(name) == opaqueWhiteout {
		return nil
	}
	header := *s.current
	header.Name = name
	header.Format = tar.FormatPAX // The other formats round times to seconds.
	if header.Typeflag == tar.TypeLink {
		target, isInside := relativeTo(f.dir, header.Linkname)
		if !isInside {
			return errdefs.New(errdefs.Invalid, "%.200q is a hard link to a file of another mount", name[1:])
		}
		header.Linkname = target
	}
	if err := out.WriteHeader(&header); err != nil {
		return err
	}
	_, err := io.CopyBuffer(out, s.in, s.buffer)
	return err
}
