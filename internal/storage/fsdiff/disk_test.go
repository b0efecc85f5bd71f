package fsdiff

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// sparse is a layer.
type sparse map[int64][]byte

func (s sparse) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	for done := 0; done < len(p); {
		at := offset + int64(done)
		page := append(s[at&^4095], make([]byte, 4096-len(s[at&^4095]))...)
		done += copy(p[done:], page[at&4095:])
	}
	return len(p), nil
}

func (s sparse) WriteAt(p []byte, offset int64) (int, error) {
	for page := range slices.Chunk(p, 4096) {
		s[offset] = slices.Clone(page)
		offset += 4096
	}
	return len(p), nil
}

// upgraded converts a manifest whose data is in the first chunks of one layer.
func upgraded(manifest []byte, data io.ReaderAt, chunks int) (diskmeta.Manifest, sparse, error) {
	old := snapshot.OldDisk{LayerOf: map[uint64]int{}, Layers: []io.ReaderAt{data}, MostBytes: 64 << 20}
	old.Files = func(visit func(snapshot.Entry)) error { return snapshot.ReadManifest(bytes.NewReader(manifest), visit) }
	for chunk := range chunks {
		old.LayerOf[uint64(chunk)] = 0
	}
	added := sparse{}
	m, err := snapshot.Upgrade(context.Background(), old, added)
	return m, added, err
}

func mount(image *Source, m diskmeta.Manifest, layers ...io.ReaderAt) (*Tree, *diskmeta.Disk, error) {
	disk, err := diskmeta.OpenDisk(bytes.NewReader(m.Encode()), layers)
	if err != nil {
		return nil, nil, err
	}
	var sources []*Source
	for i, layer := range layers {
		sources = append(sources, &Source{ReaderAt: layer, id: [2]uint64{1, uint64(i)}})
	}
	files, _ := Open(image)
	return files, disk, files.Mount(disk, sources)
}

func addFile(out *tar.Writer, name string, numbers ...uint64) {
	_ = out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(8 * len(numbers))})
	_ = binary.Write(out, binary.LittleEndian, numbers)
}

// Format 1 ended a sandbox at about 6,900 chunks, each of which had a page in use.
func TestUpgradeKeepsAllFilesAndLeavesTheChunksBehind(t *testing.T) {
	const chunks, large = 7000, 2 << 20
	image, data := testImage(t), sparse{}
	var manifest bytes.Buffer
	out := tar.NewWriter(&manifest)
	for _, header := range []tar.Header{
		{Name: "./", Typeflag: tar.TypeDir, Mode: 0o750},
		{Name: "./d/", Typeflag: tar.TypeDir, PAXRecords: map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.user.note": "kept"}},
		{Name: "./l", Typeflag: tar.TypeChar},
		{Name: "./d/s", Typeflag: tar.TypeSymlink, Linkname: strings.Repeat("far/", 1000)},
	} {
		_ = out.WriteHeader(&header)
	}
	for chunk := range int64(chunks) {
		data[chunk<<30+4096] = fmt.Append(nil, "step ", chunk)
		addFile(out, fmt.Sprint("./d/", chunk), 20, 0, 4096, uint64(chunk<<30+4096))
	}
	data[4<<30], data[4<<30-large] = []byte("in the next chunk"), []byte("in a chunk that stays")
	addFile(out, "./large", 9<<20, 1<<20, large+4096, 4<<30-large)
	_ = out.WriteHeader(&tar.Header{Name: "./hard", Typeflag: tar.TypeLink, Linkname: "./large"})
	_ = out.Close()

	m, added, err := upgraded(manifest.Bytes(), data, chunks)
	if err != nil || len(m.Spans) != 2 || len(added) > chunks*11/10 {
		t.Fatalf("%d spans and %d new pages: %v", len(m.Spans), len(added), err)
	}
	after, disk, err := mount(image, m, data, added)
	if err != nil {
		t.Fatal(err)
	}
	if found, err := disk.Check(m, 64<<20); err != nil || found.DataPages != chunks+large/4096+2 {
		t.Fatalf("%d pages: %v", found.DataPages, err)
	}
	before, _ := Open(image)
	if err := before.Overlay(&manifest, func(uint64) (*Source, uint64) { return &Source{ReaderAt: data}, 1 << 63 }); err != nil {
		t.Fatal(err)
	}
	if changes, err := Diff(context.Background(), before, after, Filter{}); err != nil || len(changes) > 0 {
		t.Errorf("%d changes: %v", len(changes), err)
	}
	base, _ := after.Image()
	if changes, err := Diff(context.Background(), base, after, Filter{}); err != nil || len(changes) != chunks+7 {
		t.Errorf("%d changes to the image: %v", len(changes), err)
	}
}

// FuzzUpgrade holds the two formats to the same files.
func FuzzUpgrade(f *testing.F) {
	image := testImage(f)
	f.Add(sampleManifest())
	f.Fuzz(func(t *testing.T, manifest []byte) {
		data := sparse{4096: []byte("hello")}
		m, added, err := upgraded(manifest, data, 2)
		if err != nil {
			return
		}
		after, disk, err := mount(image, m, data, added)
		if err == nil {
			_, err = disk.Check(m, 64<<20)
		}
		before, _ := Open(image)
		if err != nil || before.Overlay(bytes.NewReader(manifest), func(uint64) (*Source, uint64) { return &Source{ReaderAt: data}, 1 << 63 }) != nil {
			return
		}
		changes, err := Diff(context.Background(), before, after, Filter{})
		// A tar can give a link's target to a file of any type, which no sentry has done.
		changes = slices.DeleteFunc(changes, func(c Change) bool { return c.Old != nil && c.New != nil && c.Old.Target != "" && c.New.Target == "" })
		if err != nil || len(changes) > 0 {
			t.Fatalf("%v: %v", err, changes)
		}
	})
}

// FuzzDisk gives the server's readers one node that a hostile sentry has written.
func FuzzDisk(f *testing.F) {
	image := testImage(f)
	m, seed, err := upgraded(sampleManifest(), sparse{}, 1)
	if err != nil {
		f.Fatal(err)
	}
	root := int64(m.Root.Address)
	node := bytes.TrimRight(seed[root], "\x00")
	f.Add(node[8:])
	f.Fuzz(func(t *testing.T, page []byte) {
		hostile := sparse{root: slices.Concat(node[:8], page[:min(len(page), 4088)])}
		other := m
		other.Root.Stamp++ // Otherwise a comparison would take the two for the same.
		binary.LittleEndian.PutUint64(hostile[root], other.Root.Stamp)
		check := func(err error) {
			if err != nil && !errdefs.Is(err, errdefs.BadSnapshot) {
				t.Fatalf("the error names no damage: %v", err)
			}
		}
		changed, disk, err := mount(image, other, sparse{}, hostile)
		check(err)
		if err != nil {
			return
		}
		honest, _, _ := mount(image, m, sparse{}, seed)
		base, _ := Open(image)
		quick, quickErr := Diff(context.Background(), honest, changed, Filter{})
		check(quickErr)
		_, _, err = Merge(context.Background(), base, changed, honest, Filter{})
		check(err)
		listing, err := snapshot.ListDisk(disk, 64<<20)
		check(err)
		if err != nil {
			return
		}
		// What passes the check can be read whole.
		if err := listing(func(snapshot.Entry) {}); err != nil || quickErr != nil {
			t.Fatal(err, quickErr)
		}
		for _, change := range quick {
			if _, _, err := change.Patch(MaxText); err != nil {
				t.Fatal(err)
			}
		}
	})
}
