package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"testing"
)

// storedLayer is a layer that can be added to many trees.
type storedLayer struct{ data, index []byte }

func storeLayer(t testing.TB, headers []tar.Header) storedLayer {
	data, index, err := unpackInMemory(tarOf(headers...))
	if err != nil {
		t.Fatal(err)
	}
	return storedLayer{data: data, index: index}
}

func (l storedLayer) addTo(tree *Tree) error {
	return tree.Add(bytes.NewReader(l.index), memoryData{bytes.NewReader(l.data)})
}

// randomDirectory returns one of the directories that lowerHeaders makes, sometimes through a symbolic link.
func randomDirectory(random *rand.Rand) string {
	dir := "."
	for range random.IntN(4) {
		dir = path.Join(dir, []string{"a", "b", "c", "a", "b", "c", "link"}[random.IntN(7)])
	}
	return dir
}

// lowerHeaders returns three levels of directories, each with a file and a symbolic link, and a few hard links.
func lowerHeaders(random *rand.Rand) []tar.Header {
	var headers []tar.Header
	var fill func(dir string, depth int)
	fill = func(dir string, depth int) {
		headers = append(headers, tar.Header{Name: path.Join(dir, "file"), Size: 1})
		headers = append(headers, tar.Header{Name: path.Join(dir, "link"), Typeflag: tar.TypeSymlink, Linkname: "/b"})
		for _, name := range []string{"a", "b", "c"}[:min(3, 3*depth)] {
			fill(path.Join(dir, name), depth-1)
		}
	}
	fill(".", 3)
	for i := range random.IntN(3) {
		name := path.Join("c", fmt.Sprint("hard", i))
		headers = append(headers, tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: []string{"a/a/file", "b/c/a/file"}[i]})
	}
	return headers
}

func upperHeaders(random *rand.Rand) []tar.Header {
	var headers []tar.Header
	for range random.IntN(4) {
		dir := randomDirectory(random)
		choices := []tar.Header{
			{Name: path.Join(dir, "new/file"), Size: 2},
			{Name: path.Join(dir, "file"), Size: 3},
			{Name: path.Join(dir, "a"), Typeflag: tar.TypeDir, Mode: 0o700},
			{Name: path.Join(dir, "b"), Typeflag: tar.TypeDir, Mode: 0o755},
			{Name: path.Join(dir, "c"), Size: 1},
			{Name: path.Join(dir, "hard"), Typeflag: tar.TypeLink, Linkname: path.Join(randomDirectory(random), "file")},
			{Name: path.Join(dir, ".wh.file")},
			{Name: path.Join(dir, ".wh.a")},
			{Name: path.Join(dir, ".wh.hard0")},
			{Name: path.Join(dir, ".wh..wh..opq")},
		}
		headers = append(headers, choices[random.IntN(len(choices))])
	}
	return headers
}

// mergeInFull returns the head, the base table and the own table that a new tree gives.
func mergeInFull(lower, upper storedLayer) ([]byte, error) {
	tree := NewTree()
	defer tree.Close()
	if err := lower.addTo(tree); err != nil {
		return nil, err
	}
	table := tree.BaseTable()
	if err := upper.addTo(tree); err != nil {
		return nil, err
	}
	var image bytes.Buffer
	err := errors.Join(table.Write(&image), tree.WriteImage(table, &image, &image))
	return image.Bytes(), err
}

func TestAKeptBaseGivesTheSameBytesAsAFullMerge(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		lower := storeLayer(t, lowerHeaders(random))
		tree := NewTree()
		if err := lower.addTo(tree); err != nil {
			t.Fatal(err)
		}
		base := NewBase(tree)
		tree.Close()
		for range 60 {
			headers := upperHeaders(random)
			upper := storeLayer(t, headers)
			want, wantErr := mergeInFull(lower, upper)
			var got bytes.Buffer
			err := errors.Join(base.WriteTable(&got), base.WriteImage(upper.addTo, &got, &got))
			if fmt.Sprint(err) != fmt.Sprint(wantErr) {
				t.Fatalf("seed %d: got the error %v, want %v", seed, err, wantErr)
			}
			if err == nil && !bytes.Equal(got.Bytes(), want) {
				t.Fatalf("seed %d: the image differs for the layer %+v", seed, headers)
			}
		}
	}
}

// BenchmarkAnImageOnALargeBase adds one file to a base of 30,000.
func BenchmarkAnImageOnALargeBase(b *testing.B) {
	var headers []tar.Header
	for i := range 30000 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("usr/lib/%d/%d/file-%d", i/1000, i/10, i)})
	}
	lower := storeLayer(b, headers)
	upper := storeLayer(b, []tar.Header{{Name: "usr/lib/0/0/new"}})
	b.Run("merged in full", func(b *testing.B) {
		for b.Loop() {
			if _, err := mergeInFull(lower, upper); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("on a kept base", func(b *testing.B) {
		tree := NewTree()
		if err := lower.addTo(tree); err != nil {
			b.Fatal(err)
		}
		base := NewBase(tree)
		for b.Loop() {
			if err := base.WriteImage(upper.addTo, io.Discard, io.Discard); err != nil {
				b.Fatal(err)
			}
		}
	})
}
