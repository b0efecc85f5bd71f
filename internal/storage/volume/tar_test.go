package volume

import (
	"archive/tar"
	"bytes"
	"slices"
	"testing"

	"ramet/internal/sys/errdefs"
)

func TestUnpackStaysInside(t *testing.T) {
	b := newBench(t)
	before := b.outside()
	for _, entries := range [][]tar.Header{
		{{Name: "../a"}},
		{{Name: b.beside + "/b"}},
		{{Name: "link", Typeflag: tar.TypeSymlink, Linkname: b.beside}, {Name: "link/b"}},
		{{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../../beside/a"}},
		{{Name: "hard", Typeflag: tar.TypeLink, Linkname: "link/a"}},
		{{Name: "device", Typeflag: tar.TypeChar}},
	} {
		var packed bytes.Buffer
		out := tar.NewWriter(&packed)
		for _, header := range entries {
			_ = out.WriteHeader(&header)
		}
		_ = out.Close()
		if _, err := (Files{folder: b.folder}).Unpack("into", &packed); !errdefs.Is(err, errdefs.Invalid) || !slices.Equal(before, b.outside()) {
			t.Errorf("%s: %v", entries[len(entries)-1].Name, err)
		}
	}
}

func TestAFileGivenTwiceStays(t *testing.T) {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	_, _ = out.WriteHeader(&tar.Header{Name: "f"}), out.WriteHeader(&tar.Header{Name: "./f", Typeflag: tar.TypeLink, Linkname: "f"})
	_ = out.Close()
	files := Files{folder: newBench(t).folder}
	_, err := files.Unpack("into", &packed)
	if _, missing := files.Stat("into/f"); err != nil || missing != nil {
		t.Fatal(err, missing)
	}
}
