package backup

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func tarOf(headers ...tar.Header) []byte {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, header := range append(append([]tar.Header{{Name: firstMark}}, headers...), tar.Header{Name: lastMark}) {
		_ = out.WriteHeader(&header)
		_, _ = out.Write(make([]byte, header.Size))
	}
	_ = out.Close()
	return packed.Bytes()
}

func compressed(data []byte) []byte {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<16))
	return encoder.EncodeAll(data, nil)
}

// restore checks that nothing is written beside the directory, or after an error in it.
func restore(t *testing.T, data []byte) error {
	dir := t.TempDir()
	_ = os.WriteFile(dir+"/beside", nil, 0o600)
	err := Restore(bytes.NewReader(data), dir+"/data")
	around, _ := filepath.Glob(dir + "/*")
	inside, _ := filepath.Glob(dir + "/data/*")
	if info, _ := os.Stat(dir + "/beside"); len(around) != 2 || info.Size() != 0 || (err != nil && inside != nil) {
		t.Fatalf("%v left %v %v", err, around, inside)
	}
	return err
}

func file(name string) tar.Header {
	return tar.Header{Name: name, PAXRecords: map[string]string{sizeRecord: "10"}}
}

var aVolume = []tar.Header{{Name: "volumes", Typeflag: tar.TypeDir}, {Name: "volumes/v", Typeflag: tar.TypeDir}, {Name: "volumes/v/up", Typeflag: tar.TypeSymlink, Linkname: "../../../.."}}

func TestWhatEscapesIsRefused(t *testing.T) {
	if err := restore(t, compressed(tarOf(append(aVolume, file("a"), tar.Header{Name: "@6", Size: 4})...))); err != nil {
		t.Fatal(err)
	}
	for _, last := range []tar.Header{
		file("../b"), file("/b"), file("volumes/v/up/b"), file("volumes/v/up"), file("missing/b"), file(Unfinished), {Name: "no size"}, {Name: "@7", Size: 4}, {Name: "@-1"},
		{Name: "snapshots", Typeflag: tar.TypeSymlink, Linkname: "/"}, {Name: "volumes/w", Typeflag: tar.TypeSymlink, Linkname: "/"},
		{Name: "b", Typeflag: tar.TypeLink, Linkname: "volumes/v/up/beside"}, {Name: "b", Typeflag: tar.TypeLink, Linkname: "volumes/v/up"}, {Name: "b", Typeflag: tar.TypeBlock},
		{Name: "api-key", Typeflag: tar.TypeFifo}, {Name: "volumes/w", Typeflag: tar.TypeFifo},
	} {
		if restore(t, compressed(tarOf(append(aVolume, file("a"), last)...))) == nil {
			t.Errorf("%+v was taken", last)
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	dir := t.TempDir()
	_ = os.WriteFile(dir+"/a", []byte("some text that is worth keeping"), 0o600)
	var whole bytes.Buffer
	w, _ := NewWriter(&whole)
	if w.AddTree(dir, "") != nil || w.Close() != nil || restore(t, whole.Bytes()) != nil {
		t.Fatal("a whole one does not work")
	}
	decompress := func(data []byte) []byte {
		in, _ := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
		defer in.Close()
		all, _ := io.ReadAll(in)
		return all
	}
	for i := 0; i < whole.Len(); i += 3 {
		flipped := bytes.Clone(whole.Bytes())
		if flipped[i] ^= 4; restore(t, whole.Bytes()[:i]) == nil || (!bytes.Equal(decompress(flipped), decompress(whole.Bytes())) && restore(t, flipped) == nil) {
			t.Fatalf("damage at byte %d of %d is not noticed", i, whole.Len())
		}
	}
}

// A server would take a part of a backup for a whole data directory, since nothing would say that it is unfinished.
func TestAFailureAfterUnpackingLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(dir+"/lost+found/recovered", 0o700); err != nil {
		t.Fatal(err)
	}
	// The first entry is moved into place, and the second cannot be.
	err := Restore(bytes.NewReader(compressed(tarOf(file("a"), file("lost+found")))), dir)
	left, _ := filepath.Glob(dir + "/*")
	if err == nil || len(left) != 1 {
		t.Fatalf("%v left %v", err, left)
	}
	if _, err := os.Stat(dir + "/lost+found/recovered"); err != nil {
		t.Fatal(err)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(tarOf(append(aVolume, file("a"), tar.Header{Name: "@6", Size: 4}, tar.Header{Name: "b", Typeflag: tar.TypeLink, Linkname: "a"})...))
	f.Fuzz(func(t *testing.T, data []byte) { _ = restore(t, compressed(data)) })
}
