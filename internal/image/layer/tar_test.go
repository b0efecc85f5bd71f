package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// listTar returns a line for each entry of a tar.
func listTar(t *testing.T, packed []byte) []string {
	t.Helper()
	var lines []string
	in := tar.NewReader(bytes.NewReader(packed))
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return lines
		}
		if err != nil {
			t.Fatal(err)
		}
		content, err := io.ReadAll(in)
		if err != nil {
			t.Fatal(err)
		}
		line := fmt.Sprintf("%c %s %o %d:%d %d %s%s", h.Typeflag, h.Name, h.Mode, h.Uid, h.Gid, h.ModTime.UnixNano(), h.Linkname, content)
		if h.Devmajor != 0 {
			line += fmt.Sprintf("%d,%d", h.Devmajor, h.Devminor)
		}
		lines = append(lines, strings.TrimSpace(line))
	}
}

// mergedTree returns the tree of some layers, which is closed at the end of the test.
func mergedTree(t *testing.T, layers ...[]byte) *Tree {
	t.Helper()
	tree, _, err := assemble(0, layers...)
	t.Cleanup(tree.Close)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestATreeIsWrittenAsATar(t *testing.T) {
	lower := tarOf(
		tar.Header{Name: "d/", Mode: 0o2750, Uid: 3000000, Gid: 7, ModTime: time.Unix(1, 5), Format: tar.FormatPAX},
		tar.Header{Name: "d/file", Mode: 0o4755, Size: 6},
		tar.Header{Name: "d/gone"},
		tar.Header{Name: "d/null", Typeflag: tar.TypeChar, Mode: 0o666, Devmajor: 1, Devminor: 300},
		tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/d"},
	)
	upper := tarOf(tar.Header{Name: "d/.wh.gone"}, tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "d/file"})
	tree := mergedTree(t, lower, upper)
	for _, c := range []struct {
		source, destination string
		want                []string
	}{
		{"/", "/", []string{
			"5 ./ 755 0:0 0",
			"0 a 4755 0:0 0 d/file",
			"5 d/ 2750 3000000:7 1000000005",
			"1 d/file 4755 0:0 0 a",
			"3 d/null 666 0:0 0 1,300",
			"2 link 777 0:0 0 /d",
		}},
		{"link", "/x/y", []string{"5 x/y/ 2750 3000000:7 1000000005", "0 x/y/file 4755 0:0 0 d/file", "3 x/y/null 666 0:0 0 1,300"}},
		{"link/file", "x", []string{"0 x 4755 0:0 0 d/file"}},
	} {
		var packed bytes.Buffer
		if err := tree.WriteTar(t.Context(), &packed, c.source, c.destination); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(c.want, listTar(t, packed.Bytes())); diff != "" {
			t.Errorf("%s as %s (-want +got):\n%s", c.source, c.destination, diff)
		}
	}
}

func TestALayerIsWrittenWithItsWhiteouts(t *testing.T) {
	var index bytes.Buffer
	entries := newIndexWriter(&index)
	for _, e := range []Entry{
		{Kind: Empty, Path: "/d"},
		{Kind: Delete, Path: "/gone"},
		{Path: "/d/file", Inode: Inode{Mode: 0o100600, Offset: 2, Size: 3}},
	} {
		if err := entries.add(e); err != nil {
			t.Fatal(err)
		}
	}
	if err := entries.flush(); err != nil {
		t.Fatal(err)
	}
	var packed bytes.Buffer
	if err := WriteLayerTarWithoutXattrs(t.Context(), &packed, &index, strings.NewReader("abcdefg")); err != nil {
		t.Fatal(err)
	}
	want := []string{"0 d/.wh..wh..opq 0 0:0 0", "0 .wh.gone 0 0:0 0", "0 d/file 600 0:0 0 cde"}
	if diff := cmp.Diff(want, listTar(t, packed.Bytes())); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
