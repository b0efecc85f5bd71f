package fsdiff

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"pgregory.net/rapid"
)

func drawText(t *rapid.T, letters string) string {
	return strings.Join(rapid.SliceOfN(rapid.StringMatching("["+letters+"]{1,2}\n"), 0, 300).Draw(t, "lines"), "")
}

func TestLineEditsGiveTheOtherText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := drawText(t, "a-m"), strings.TrimSuffix(drawText(t, "a-m"), rapid.SampledFrom([]string{"", "\n"}).Draw(t, "end"))
		if got, err := udiff.Apply(before, lineEdits(before, after)); err != nil || got != after {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestEditsOnEitherSideOfAKeptLineMerge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		top, bottom, newTop, newBottom := drawText(t, "a-f"), drawText(t, "g-l"), drawText(t, "a-f"), drawText(t, "g-l")
		if got, ok := mergeLines(top+"-\n"+bottom, newTop+"-\n"+bottom, top+"-\n"+newBottom); !ok || got != newTop+"-\n"+newBottom {
			t.Fatalf("got %q, %t", got, ok)
		}
	})
}

// testImage has /d/f, and a link to /d at /l.
func testImage(t testing.TB) *Source {
	dir := t.TempDir()
	if log, err := exec.Command("sh", "-c", `cd "$0"; mkdir -p root/d; echo x >root/d/f; ln -s d root/l; mkfs.erofs --quiet image root`, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, log)
	}
	file, err := os.Open(dir + "/image")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	image, _ := NewSource(file)
	return image
}

func sampleManifest() []byte {
	var manifest bytes.Buffer
	out := tar.NewWriter(&manifest)
	for _, header := range []tar.Header{{Name: "./", Typeflag: tar.TypeDir}, {Name: "./d/", Typeflag: tar.TypeDir}, {Name: "./d/f", Typeflag: tar.TypeChar}} {
		_ = out.WriteHeader(&header)
	}
	addFile(out, "./g", 5, 0, 4096, 4096)
	_ = out.WriteHeader(&tar.Header{Name: "./l", Typeflag: tar.TypeLink, Linkname: "./g"})
	_ = out.Close()
	return manifest.Bytes()
}

func FuzzOverlay(f *testing.F) {
	image := testImage(f)
	f.Add(sampleManifest())
	f.Fuzz(func(t *testing.T, manifest []byte) {
		base, _ := Open(image)
		changed, _ := Open(image)
		if changed.Overlay(bytes.NewReader(manifest), func(uint64) (*Source, uint64) { return image, 1 << 63 }) != nil {
			return
		}
		changes, err := Diff(context.Background(), base, changed, Filter{})
		plan, conflicts, mergeErr := Merge(context.Background(), base, changed, base, Filter{})
		if err != nil || mergeErr != nil || (len(conflicts) == 0 && len(plan.Changes()) != len(changes)) {
			t.Fatalf("%v, %v: %v", err, mergeErr, changes)
		}
		for _, change := range changes {
			if _, _, err := change.Patch(MaxText); err != nil {
				t.Fatal(err)
			}
		}
	})
}
