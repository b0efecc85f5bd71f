package snapshot

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

func anyRoom(int64) error { return nil }

func exported(t interface{ Fatal(...any) }, snapshots *Directory, dir string, data []byte) []byte {
	name := filepath.Join(dir, "source")
	_ = os.Remove(name)
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var out bytes.Buffer
	if err := snapshots.Export(&out, "machine", map[string]*os.File{"data": file}, nil); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestImportGivesTheSameBytesOrAnError(t *testing.T) {
	dir := t.TempDir()
	snapshots, _ := Open(filepath.Join(dir, "snapshots"))
	rapid.Check(t, func(t *rapid.T) {
		data := make([]byte, rapid.IntRange(1, 600_000).Draw(t, "size"))
		for _, at := range rapid.SliceOfN(rapid.IntRange(0, len(data)-1), 0, 5).Draw(t, "marks") {
			data[at] = 1
		}
		stream := exported(t, snapshots, dir, data)
		harm := rapid.IntRange(0, 2).Draw(t, "harm")
		if at := rapid.IntRange(0, len(stream)-1).Draw(t, "at"); harm == 1 {
			stream[at] ^= 4
		} else if harm == 2 {
			stream = stream[:at]
		}
		var machine string
		files, err := snapshots.Import(bytes.NewReader(stream), &machine, anyRoom)
		if harm > 0 && errdefs.Is(err, errdefs.Invalid) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		defer files["data"].Close()
		if got, _ := os.ReadFile(hostfile.PathOf(files["data"])); !bytes.Equal(got, data) || machine != "machine" {
			t.Fatal("it differs")
		}
	})
}

// Otherwise a step after a fork's end would copy, or read, all that the sandbox has ever written.
func TestAFileIsSharedWhileAnySnapshotHasIt(t *testing.T) {
	snapshots, _ := Open(t.TempDir())
	fd, err := unix.MemfdCreate("layer", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]*os.File{"layer": os.NewFile(uintptr(fd), "layer")}
	defer files["layer"].Close()
	_, _ = files["layer"].WriteString("data")
	if err := errors.Join(snapshots.Put("first", nil, files), snapshots.Put("second", nil, files), snapshots.Remove("second"), snapshots.Put("third", nil, files)); err != nil {
		t.Fatal(err)
	}
	first, _ := os.Stat(filepath.Join(snapshots.dir, "first", "layer"))
	third, _ := os.Stat(filepath.Join(snapshots.dir, "third", "layer"))
	if !os.SameFile(first, third) {
		t.Error("it was copied again")
	}
	if err := errors.Join(snapshots.Remove("first"), snapshots.Remove("third")); err != nil || len(snapshots.known.byIdentity)+len(snapshots.known.byDir) > 0 {
		t.Errorf("%v: it is still known", err)
	}
}

func FuzzImport(f *testing.F) {
	snapshots, _ := Open(f.TempDir())
	f.Add(exported(f, snapshots, f.TempDir(), []byte("data")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		files, err := snapshots.Import(bytes.NewReader(stream), new(any), anyRoom)
		if err != nil && !errdefs.Is(err, errdefs.Invalid) {
			t.Fatal(err)
		}
		for _, file := range files {
			_ = file.Close()
		}
	})
}

func FuzzManifest(f *testing.F) {
	var seed bytes.Buffer
	out := tar.NewWriter(&seed)
	_ = out.WriteHeader(&tar.Header{Name: "./file", Size: 32})
	_ = binary.Write(out, binary.LittleEndian, []uint64{5, 0, pageSize, pageSize})
	_ = out.Close()
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, manifest []byte) {
		_ = ReadManifest(bytes.NewReader(manifest), func(entry Entry) {
			for _, x := range entry.Extents {
				if entry.Size < 0 || x.Source+x.Length <= x.Source || x.Source+x.Length > layerSpace {
					t.Fatalf("%+v", entry)
				}
			}
		})
	})
}
