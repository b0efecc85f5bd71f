package layer

import (
	"archive/tar"
	"bytes"
	"testing"
)

func TestChangesStandForTheUpperLayers(t *testing.T) {
	lower := tarOf(
		tar.Header{Name: "kept/large", Size: 100_000},
		tar.Header{Name: "gone/file", Size: 1},
		tar.Header{Name: "emptied/old", Size: 1},
		tar.Header{Name: "becomes-a-file/file", Size: 1},
		tar.Header{Name: "becomes-a-directory", Typeflag: tar.TypeSymlink, Linkname: "kept"},
		tar.Header{Name: "moved", Size: 3},
		tar.Header{Name: "deep/down/changed", Size: 1},
	)
	middle := tarOf(
		tar.Header{Name: ".wh.gone"},
		tar.Header{Name: "emptied/.wh..wh..opq"},
		tar.Header{Name: "emptied/new", Size: 2},
		tar.Header{Name: "becomes-a-file", Size: 4},
		tar.Header{Name: "becomes-a-directory/", Typeflag: tar.TypeDir, Mode: 0o700},
		tar.Header{Name: "becomes-a-directory/file", Size: 5},
		tar.Header{Name: "a-link", Typeflag: tar.TypeLink, Linkname: "kept/large"},
		tar.Header{Name: "renamed", Typeflag: tar.TypeLink, Linkname: "moved"},
		tar.Header{Name: "brief", Size: 1},
	)
	top := tarOf(tar.Header{Name: ".wh.brief"}, tar.Header{Name: ".wh.moved"}, tar.Header{Name: "deep/down/changed", Size: 2})
	treeOf := func(layers ...[]byte) *Tree {
		tree, _, err := assemble(0, layers...)
		t.Cleanup(tree.Close)
		if err != nil {
			t.Fatal(err)
		}
		return tree
	}
	filesOf := func(tree *Tree) string {
		var packed bytes.Buffer
		if err := tree.WriteTar(t.Context(), &packed, "/", "/"); err != nil {
			t.Fatal(err)
		}
		return packed.String()
	}

	whole := treeOf(lower, middle, top)
	var changes bytes.Buffer
	if err := whole.WriteChanges(t.Context(), &changes, treeOf(lower)); err != nil {
		t.Fatal(err)
	}
	if filesOf(treeOf(lower, changes.Bytes())) != filesOf(whole) {
		t.Error("the changes give other files than the layers do")
	}
	if changes.Len() >= 100_000 {
		t.Errorf("the changes take %d bytes, so they have the file that has stayed", changes.Len())
	}
}
