package layer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func tarOf(headers ...tar.Header) []byte {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, h := range headers {
		content := strings.Repeat(h.Name, int(h.Size))[:h.Size]
		_ = out.WriteHeader(&h)
		_, _ = io.WriteString(out, content)
	}
	_ = out.Close()
	return packed.Bytes()
}

type memoryContents struct{ data []byte }

func (m *memoryContents) Add(size int64, content io.Reader) ([sha256.Size]byte, error) {
	blocks := make([]byte, wholeBlocks(size))
	_, err := io.ReadFull(content, blocks[:size])
	m.data = append(m.data, blocks...)
	return sha256.Sum256(blocks[:size]), err
}

type memoryData struct{ *bytes.Reader }

func (memoryData) Close() error { return nil }

// unpackInMemory does the work of the unpacker and of the server.
func unpackInMemory(packed []byte) (data, index []byte, err error) {
	const maxBytes = 1 << 20
	var stream, encoded bytes.Buffer
	if _, err := unpack(bytes.NewReader(packed), &stream, maxBytes); err != nil {
		return nil, nil, err
	}
	var contents memoryContents
	_, err = store(&stream, &contents, &encoded, maxBytes)
	return contents.data, encoded.Bytes(), err
}

// assemble returns the tree of some layers, and its image, whose base table has the first few.
func assemble(lower int, layers ...[]byte) (*Tree, []byte, error) {
	tree := NewTree()
	var base *Table
	var data []byte
	for i, packed := range append(layers, nil) {
		if i == lower {
			base = tree.BaseTable()
		}
		if i == len(layers) {
			break
		}
		content, index, err := unpackInMemory(packed)
		if err != nil {
			return tree, nil, err
		}
		if err := tree.Add(bytes.NewReader(index), memoryData{bytes.NewReader(content)}); err != nil {
			return tree, nil, err
		}
		data = append(data, content...)
	}
	var head, shared, own bytes.Buffer
	err := errors.Join(tree.WriteImage(base, &own, &head), base.Write(&shared))
	return tree, slices.Concat(head.Bytes(), shared.Bytes(), data, own.Bytes()), err
}

// compare has another library read the image.
func compare(tree *Tree, image []byte) error {
	files, err := erofs.Open(bytes.NewReader(image))
	if err != nil {
		return err
	}
	table, inodes := tree.collect(), make(map[*node]int64)
	var visit func(name string, n *node) error
	visit = func(name string, n *node) error {
		info, err := fs.Lstat(files, name)
		if err != nil {
			return err
		}
		stat := info.Sys().(*erofs.Stat)
		inodes[n] = cmp.Or(inodes[n], stat.Ino)
		got, want := []any{UnixMode(stat.Mode), stat.UID, stat.Nlink, stat.Ino}, []any{n.Mode, n.UID, table.byNode[n].links, inodes[n]}
		got = append(got, xattrsByName(stat))
		want = append(want, n.xattrs.decode())
		switch {
		case n.isDir():
			entries, _ := fs.ReadDir(files, name)
			got, want = append(got, len(entries)), append(want, len(n.children))
		case n.is(unix.S_IFLNK):
			target, _ := fs.ReadLink(files, name)
			got, want = append(got, target), append(want, n.Target)
		case n.is(unix.S_IFREG):
			content, _ := fs.ReadFile(files, name)
			own, _ := io.ReadAll(tree.open(n))
			got, want = append(got, string(content)), append(want, string(own))
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("%s: got %.200v, want %.200v", name, fmt.Sprint(got), fmt.Sprint(want))
		}
		for child, n := range n.children {
			err = cmp.Or(err, visit(path.Join(name, child), n))
		}
		return err
	}
	return visit(".", tree.root)
}

func TestAnImageHasItsTreeWhateverItShares(t *testing.T) {
	names := rapid.StringMatching(`([ab]/){0,3}(\.wh\.)?[ab]|[ab]/\.wh\.\.wh\.\.opq|[ab]/[!-,]{100,250}`)
	header := rapid.Custom(func(t *rapid.T) tar.Header {
		h := tar.Header{Name: names.Draw(t, "name"), Mode: rapid.Int64Range(0, 0o7777).Draw(t, "mode"), Uid: rapid.IntRange(0, 1).Draw(t, "uid")}
		switch h.Typeflag = rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}).Draw(t, "type"); h.Typeflag {
		case tar.TypeReg:
			h.Size = rapid.Int64Range(0, 9000).Draw(t, "size")
		case tar.TypeSymlink, tar.TypeLink:
			h.Linkname = names.Draw(t, "target")
		}
		h.PAXRecords = drawnXattrs.Draw(t, "xattrs")
		return h
	})
	rapid.Check(t, func(t *rapid.T) {
		var layers [][]byte
		// Entries that a tree would refuse are left out.
		for _, drawn := range rapid.SliceOfN(rapid.SliceOfN(header, 0, 25), 1, 3).Draw(t, "layers") {
			var kept []tar.Header
			for _, h := range drawn {
				tree, _, err := assemble(0, append(slices.Clone(layers), tarOf(append(kept, h)...))...)
				if tree.Close(); err == nil {
					kept = append(kept, h)
				}
			}
			layers = append(layers, tarOf(kept...))
		}
		tree, image, err := assemble(rapid.IntRange(0, len(layers)).Draw(t, "lower"), layers...)
		err = cmp.Or(err, compare(tree, image))
		if tree.Close(); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzLayers(f *testing.F) {
	f.Add(tarOf(tar.Header{Name: "a/b", Size: 3}, tar.Header{Name: "c", Typeflag: tar.TypeSymlink, Linkname: "a"}),
		tarOf(tar.Header{Name: "c/d", Typeflag: tar.TypeLink, Linkname: "a/b"}, tar.Header{Name: "a/.wh.e"}))
	f.Add(tarOf(withXattrs("d/", map[string]string{defaultACLName: aclOf(7, 5, 0), "user.a": "b"})),
		tarOf(withXattrs("d/f", map[string]string{accessACLName: aclOf(7, 5, 0), capabilityName: netRaw})))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree, image, err := assemble(1, lower, upper)
		if tree.Close(); err == nil && len(image)%BlockSize != 0 {
			t.Fatalf("the image has %d bytes", len(image))
		}
	})
}
