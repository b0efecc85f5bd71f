package archive

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

// checkConfined unpacks beside a file, which must stay as it is and alone.
func checkConfined(t interface{ Fatal(...any) }, archive []byte) {
	outside, err := os.MkdirTemp("", "ramet-archive-")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(outside) }()
	victim := filepath.Join(outside, "victim")
	if err := os.WriteFile(victim, []byte("safe"), 0o640); err != nil {
		t.Fatal(err)
	}
	before, _ := os.Stat(victim)
	_ = Unpack(bytes.NewReader(archive), filepath.Join(outside, "in"))
	entries, _ := os.ReadDir(outside)
	content, _ := os.ReadFile(victim)
	after, err := os.Stat(victim)
	if err != nil || len(entries) != 2 || string(content) != "safe" || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		t.Fatal("the archive reached outside:", entries, string(content), err)
	}
}

func build(headers []tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		_ = w.WriteHeader(&header)
	}
	_ = w.Close()
	return archive.Bytes()
}

func TestNothingIsWrittenOutside(t *testing.T) {
	name := rapid.SampledFrom([]string{".", "..", "a", "b", "a/b", "a/..", "a/victim", "a/new", "../victim", "../new", "a/../../victim", "/tmp"})
	entry := rapid.Custom(func(t *rapid.T) tar.Header {
		kind := rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}).Draw(t, "type")
		return tar.Header{Typeflag: kind, Name: name.Draw(t, "name"), Linkname: name.Draw(t, "link"), Mode: 0o777}
	})
	rapid.Check(t, func(t *rapid.T) { checkConfined(t, build(rapid.SliceOfN(entry, 1, 5).Draw(t, "entries"))) })
}

func FuzzUnpack(f *testing.F) {
	f.Add(build([]tar.Header{{Typeflag: tar.TypeSymlink, Name: "a", Linkname: ".."}, {Name: "a/victim"}}))
	f.Add(build([]tar.Header{{Typeflag: tar.TypeDir, Name: "a", Mode: 0o777}, {Typeflag: tar.TypeSymlink, Name: "a", Linkname: "../victim"}}))
	f.Fuzz(func(t *testing.T, archive []byte) { checkConfined(t, archive) })
}
