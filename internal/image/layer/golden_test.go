package layer

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"
)

// goldenLayers have every kind of entry, and directories and links with and without a tail.
func goldenLayers() (lower, upper []byte) {
	headers := []tar.Header{
		{Name: "./", Mode: 0o755},
		{Name: "etc/", Mode: 0o750, Gid: 4, ModTime: time.Unix(1700000000, 5), Format: tar.FormatPAX},
		{Name: "etc/a", Mode: 0o4755, Uid: 70000, Size: 5000},
		{Name: "etc/b", Typeflag: tar.TypeLink, Linkname: "etc/a"},
		{Name: "dev/tty", Typeflag: tar.TypeChar, Devmajor: 5},
		{Name: "dev/pipe", Typeflag: tar.TypeFifo},
		{Name: "near", Typeflag: tar.TypeSymlink, Linkname: "etc"},
		{Name: "far", Typeflag: tar.TypeSymlink, Linkname: strings.Repeat("x/", 2040)},
		{Name: "opaque/old"},
		// An image keeps none of these attributes.
		{Name: "labelled", PAXRecords: map[string]string{"SCHILY.xattr.security.selinux": "bin_t", "SCHILY.xattr.user.overlay.origin": "x"}},
	}
	for i := range 120 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("many/%0*d", 1+i, i), Size: int64(i % 3)})
	}
	return tarOf(headers...), tarOf(tar.Header{Name: "near/c", Size: 1}, tar.Header{Name: "etc/.wh.b"}, tar.Header{Name: "opaque/.wh..wh..opq"})
}

// Saved kernels hold offsets into an image, so the same layers must give the same bytes in every release.
// The size of an index counts too, since it decides which layers are in the base table.
func TestAnImageWithoutAttributesKeepsItsBytes(t *testing.T) {
	lower, upper := goldenLayers()
	tree, image, err := assemble(1, lower, upper)
	tree.Close()
	if err != nil {
		t.Fatal(err)
	}
	const wantImage = "331429649ddb9e698f6f24cf7c9d8f89ff91f33e6d00c70089372fa0113a067b"
	if got := fmt.Sprintf("%x", sha256.Sum256(image)); got != wantImage {
		t.Errorf("the image has the sum %s", got)
	}
	const wantIndex = "b6af4ad4e1d2a7b2931d1a883ae8bbe0fb988539402e8a49f248f0b6bce5e5c8"
	if got := fmt.Sprintf("%x", sha256.Sum256(indexOf(t, lower))); got != wantIndex {
		t.Errorf("the index has the sum %s", got)
	}
}

func indexOf(t *testing.T, packed []byte) []byte {
	t.Helper()
	_, index, err := unpackInMemory(packed)
	if err != nil {
		t.Fatal(err)
	}
	return index
}
