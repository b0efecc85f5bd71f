package safetar

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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
		kind := rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}).Draw(t, "type")
		return tar.Header{Typeflag: kind, Name: name.Draw(t, "name"), Linkname: name.Draw(t, "link"), Mode: 0o777}
	})
	rapid.Check(t, func(t *rapid.T) { checkConfined(t, build(rapid.SliceOfN(entry, 1, 5).Draw(t, "entries"))) })
}

func FuzzUnpack(f *testing.F) {
	f.Add(build([]tar.Header{{Typeflag: tar.TypeSymlink, Name: "a", Linkname: ".."}, {Name: "a/victim"}}))
	f.Add(build([]tar.Header{{Typeflag: tar.TypeDir, Name: "a", Mode: 0o777}, {Typeflag: tar.TypeSymlink, Name: "a", Linkname: "../victim"}}))
	f.Fuzz(func(t *testing.T, archive []byte) { checkConfined(t, archive) })
}

func packed(t *testing.T, files map[string]string) []byte {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var archive bytes.Buffer
	if err := Pack(&archive, dir); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestACutTarLeavesEachFileOldOrNew(t *testing.T) {
	versions := [2]map[string]string{}
	for i := range versions {
		versions[i] = map[string]string{"a": strings.Repeat(strconv.Itoa(i), 3000), "b": strings.Repeat(strconv.Itoa(i+2), 2000)}
	}
	older, newer := packed(t, versions[0]), packed(t, versions[1])
	dir := t.TempDir()
	for cut := 0; cut < len(newer); cut += 250 {
		if err := Unpack(bytes.NewReader(older), dir); err != nil {
			t.Fatal(err)
		}
		_ = Unpack(bytes.NewReader(newer[:cut]), dir)
		if entries, _ := os.ReadDir(dir); len(entries) != 2 {
			t.Fatalf("after %d bytes there are %v", cut, entries)
		}
		for name, old := range versions[0] {
			if got, _ := os.ReadFile(filepath.Join(dir, name)); string(got) != old && string(got) != versions[1][name] {
				t.Fatalf("after %d bytes, %s has %d", cut, name, len(got))
			}
		}
	}
}

func TestHolesReadAsZeros(t *testing.T) {
	run := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"\x00", "x"}).Draw(t, "byte"), rapid.SampledFrom([]int{1, len(zeros) - 1, len(zeros), 2 * len(zeros)}).Draw(t, "length"))
	})
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		content := strings.Join(rapid.SliceOfN(run, 0, 4).Draw(r, "runs"), "")
		err := Unpack(bytes.NewReader(packed(t, map[string]string{"f": content})), dir)
		if got, _ := os.ReadFile(filepath.Join(dir, "f")); err != nil || string(got) != content {
			r.Fatal(len(got), len(content), err)
		}
	})
}

func TestTheTargetKeepsItsModeUnlessItIsNew(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "top")
	for _, mode := range []fs.FileMode{0o750, 0o777} {
		tree, _ := WithTop(mode, time.Now(), bytes.NewReader(build(nil)))
		err := Unpack(tree, dir)
		if info, _ := os.Stat(dir); err != nil || info.Mode().Perm() != 0o750 {
			t.Fatal(info.Mode(), err)
		}
	}
}
