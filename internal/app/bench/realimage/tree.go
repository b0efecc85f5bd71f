// Package realimage makes OCI images of a built-in template's files, and serves them as a registry.
package realimage

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"ramet/internal/image/layer"
	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// Tree is the files of a built-in template, as a tar in a file without a name.
type Tree struct {
	archive *os.File
	entries []entry
}

type entry struct {
	*tar.Header
	// offset is that of the content in the archive.
	offset int64
	// isOwn marks a file that is different in each build.
	isOwn bool
}

// OpenTree takes the path of a built-in image. The caller closes the tree.
func OpenTree(ctx context.Context, image string) (*Tree, error) {
	archive, err := hostfile.Nameless("/var/tmp")
	if err != nil {
		return nil, err
	}
	t := &Tree{archive: archive}
	if err := t.load(ctx, image); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close frees the tar.
func (t *Tree) Close() { _ = t.archive.Close() }

func (t *Tree) load(ctx context.Context, image string) error {
	if err := writeTar(ctx, t.archive, image); err != nil {
		return err
	}
	whole := io.NewSectionReader(t.archive, 0, 1<<62)
	in := tar.NewReader(whole)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		offset, _ := whole.Seek(0, io.SeekCurrent) // It only computes.
		t.entries = append(t.entries, entry{Header: header, offset: offset})
	}
}

func writeTar(ctx context.Context, w io.Writer, image string) error {
	data, err := layerdata.Open(image)
	if err != nil {
		return err
	}
	var index bytes.Buffer
	if err := layer.IndexBuiltIn(data, &index); err != nil {
		return errors.Join(err, data.Close())
	}
	merged := layer.NewTree()
	defer merged.Close()
	if err := merged.Add(&index, data); err != nil {
		return err
	}
	return merged.WriteTar(ctx, w, "/", "/")
}

// Size returns the number of regular files, and the disk space that their contents take when they are unpacked.
func (t *Tree) Size() (files int, bytes int64) {
	for _, e := range t.entries {
		if e.Typeflag == tar.TypeReg {
			files++
			bytes += layerdata.BlocksFor(e.Size) * layerdata.BlockSize
		}
	}
	return files, bytes
}

// markBytes at the end of a file say which build has made it.
const markBytes = 8

// Vary makes one in some files different in each build. They are of all sizes, and have about that part of the bytes too.
func (t *Tree) Vary(oneIn int64) {
	var files []*entry
	for i := range t.entries {
		if t.entries[i].Typeflag == tar.TypeReg && t.entries[i].Size >= markBytes {
			files = append(files, &t.entries[i])
		}
	}
	slices.SortStableFunc(files, func(a, b *entry) int { return cmp.Compare(b.Size, a.Size) })
	var all, own int64
	for _, file := range files {
		all += file.Size
		if (own+file.Size)*oneIn <= all {
			file.isOwn = true
			own += file.Size
		}
	}
}

// Layers is the number of an image's layers: the system's libraries, the rest of the system, and what pip has installed.
const Layers = 3

func layerOf(e entry) int {
	name := e.Name
	if e.Typeflag == tar.TypeLink {
		name = e.Linkname
	}
	name = strings.TrimPrefix(name, "./")
	switch {
	case strings.HasPrefix(name, "usr/lib/"):
		return 0
	case strings.HasPrefix(name, "usr/local/"):
		return 2
	}
	return 1
}

// writeLayer writes one layer of a build. Each build gives its directories another time, so no two share a layer.
func (t *Tree) writeLayer(w io.Writer, build, index int) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	out := tar.NewWriter(buffered)
	buffer := make([]byte, 256<<10)
	for _, e := range t.entries {
		if layerOf(e) != index {
			continue
		}
		header := *e.Header
		if header.Typeflag == tar.TypeDir {
			header.ModTime = header.ModTime.Add(time.Duration(build) * time.Hour)
		}
		if err := out.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, t.contentOf(e, build), buffer); err != nil {
			return err
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (t *Tree) contentOf(e entry, build int) io.Reader {
	if !e.isOwn {
		return io.NewSectionReader(t.archive, e.offset, e.Size)
	}
	mark := strings.NewReader(fmt.Sprintf("%0*d", markBytes, build))
	return struct{ io.Reader }{io.MultiReader(io.NewSectionReader(t.archive, e.offset, e.Size-markBytes), mark)}
}
