package sandboxtest

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/erofs/go-erofs"

	"ramet/internal/sandbox"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/storage/snapshot"
)

// A fake snapshot is compared by the real code, through a manifest of format 1. In that manifest the data of
// each version of a file lies at an address of its own, so two trees that share a version need not read it.
const (
	pageSize = 4096
	// slotSize is the room that one version has for its data.
	slotSize = 1 << 20
)

// image is an EROFS image of imageDirs.
var image = sync.OnceValues(func() ([]byte, error) {
	out, err := os.CreateTemp("", "sandboxtest-image")
	if err != nil {
		return nil, err
	}
	defer os.Remove(out.Name()) //nolint:errcheck // It is a small, temporary file.
	defer out.Close()

	writer := erofs.Create(out)
	for _, dir := range imageDirs {
		if err := writer.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(out.Name())
})

// Tree implements sandbox.SnapshotStore.
func (b *Backend) Tree(ctx context.Context, from sandbox.Snapshot) (*fsdiff.Tree, error) {
	if err := b.enter(ctx, "Snapshots.Tree"); err != nil {
		return nil, err
	}
	disk := contentOf(from).State.diskOnly()
	manifest, err := disk.manifest()
	if err != nil {
		return nil, err
	}
	base, err := image()
	if err != nil {
		return nil, err
	}
	tree, err := fsdiff.Open(&fsdiff.Source{ReaderAt: bytes.NewReader(base)})
	if err != nil {
		return nil, err
	}
	data := &fsdiff.Source{ReaderAt: newSlots(disk)}
	err = tree.Overlay(bytes.NewReader(manifest), func(address uint64) (*fsdiff.Source, uint64) {
		return data, address + slotSize
	})
	return tree, err
}

// slots has the data of a state's files by their versions, and reads it by address.
type slots map[uint64][]byte

func newSlots(s *state) slots {
	all := make(slots)
	for _, f := range s.Files {
		all[f.Version] = f.Data
	}
	return all
}

func (s slots) ReadAt(buffer []byte, address int64) (int, error) {
	return bytes.NewReader(s[uint64(address/slotSize)]).ReadAt(buffer, address%slotSize)
}

func (s *state) manifest() ([]byte, error) {
	var manifest bytes.Buffer
	err := s.writeTar(&manifest, func(f file) []byte {
		numbers := []uint64{uint64(f.Size)}
		if len(f.Data) > 0 {
			pages := (len(f.Data) + pageSize - 1) / pageSize
			numbers = append(numbers, 0, uint64(pages*pageSize), f.Version*slotSize)
		}
		encoded, _ := binary.Append(nil, binary.LittleEndian, numbers) // Numbers always encode.
		return encoded
	})
	return manifest.Bytes(), err
}

// writeTar writes all files, each with the content that contentOf gives it.
func (s *state) writeTar(w io.Writer, contentOf func(file) []byte) error {
	out := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		f := s.Files[name]
		header := &tar.Header{Name: name[1:], Typeflag: tar.TypeDir, Mode: int64(f.Mode.Perm())}
		var content []byte
		if !f.Mode.IsDir() {
			content = contentOf(f)
			header.Typeflag = tar.TypeReg
			header.Size = int64(len(content))
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := out.Write(content); err != nil {
			return err
		}
	}
	return out.Close()
}

// ImageOf implements sandbox.SnapshotStore. A fake's image is in no directory.
func (*Backend) ImageOf(sandbox.Snapshot) string { return "" }

// WriteLayer implements sandbox.SnapshotStore.
func (b *Backend) WriteLayer(ctx context.Context, from sandbox.Snapshot, w io.Writer) error {
	if err := b.enter(ctx, "Snapshots.WriteLayer"); err != nil {
		return err
	}
	return contentOf(from).State.diskOnly().writeTar(w, file.content)
}

// Changes implements sandbox.SnapshotStore.
func (b *Backend) Changes(_ context.Context, name string) (snapshot.Listing, io.Closer, error) {
	saved, err := b.find("Snapshots.Changes", name)
	if err != nil {
		return nil, nil, err
	}
	saved = saved.filesOnly()
	manifest, err := saved.State.manifest()
	if err != nil {
		return nil, nil, err
	}
	listing := func(visit func(snapshot.Entry)) error {
		return snapshot.ReadManifest(bytes.NewReader(manifest), visit)
	}
	return listing, b.openHandle(saved), nil
}
