package layer

import (
	"archive/tar"
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

// addTar reports whether the tree has taken the layer.
func addTar(tree *Tree, packed []byte) bool {
	data, index, err := unpackInMemory(packed)
	return err == nil && tree.Add(bytes.NewReader(index), memoryData{bytes.NewReader(data)}) == nil
}

func treeOfTars(layers ...[]byte) (_ *Tree, isValid bool) {
	tree := NewTree()
	for _, packed := range layers {
		if !addTar(tree, packed) {
			return nil, false
		}
	}
	return tree, true
}

func TestSquashedLayersGiveTheSameFiles(t *testing.T) {
	names := rapid.StringMatching(`([ab]/){0,2}((\.wh\.)?[ab]|[ab]|\.wh\.\.wh\.\.opq)`)
	header := rapid.Custom(func(t *rapid.T) tar.Header {
		h := tar.Header{Name: names.Draw(t, "name"), Mode: rapid.Int64Range(0, 2).Draw(t, "mode")}
		h.Typeflag = rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}).Draw(t, "type")
		if h.Typeflag == tar.TypeReg {
			h.Size = rapid.Int64Range(0, 3).Draw(t, "size")
		}
		if h.Typeflag == tar.TypeSymlink || h.Typeflag == tar.TypeLink {
			h.Linkname = names.Draw(t, "target")
		}
		if rapid.Bool().Draw(t, "has an attribute") {
			h.PAXRecords = withXattrs("", map[string]string{"user.a": "1"}).PAXRecords
		}
		return h
	})
	ctx := t.Context()
	flatten := func(t *rapid.T, tree *Tree) []byte {
		var packed bytes.Buffer
		if err := tree.WriteTar(ctx, &packed, "/", "/"); err != nil {
			t.Fatal(err)
		}
		return packed.Bytes()
	}
	rapid.Check(t, func(t *rapid.T) {
		// Each entry is a layer. Those that a tree would refuse are left out.
		var layers [][]byte
		for _, h := range rapid.SliceOfN(header, 4, 10).Draw(t, "entries") {
			if _, isValid := treeOfTars(append(layers, tarOf(h))...); isValid {
				layers = append(layers, tarOf(h))
			}
		}
		lower := rapid.IntRange(0, len(layers)).Draw(t, "lower")
		lowerTree, _ := treeOfTars(layers[:lower]...)
		tree, _ := treeOfTars(layers...)
		var changes bytes.Buffer
		if err := tree.WriteChanges(ctx, &changes, lowerTree); err != nil {
			t.Fatal(err)
		}
		squashed, isValid := treeOfTars(append(layers[:lower], changes.Bytes())...)
		if !isValid || !bytes.Equal(flatten(t, squashed), flatten(t, tree)) {
			t.Fatalf("the files differ; valid: %v", isValid)
		}
	})
}
