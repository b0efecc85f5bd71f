package pages

import (
	"bufio"
	"bytes"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestFrozenStackHoldsWhatWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const total = 96
		var stack Stack
		defer func() {
			for _, layer := range stack.Layers {
				_ = layer.Close()
			}
		}()
		want, mostRuns := make([]byte, total*Size), rapid.SampledFrom([]int{0, 1, 5, 40}).Draw(t, "most runs")
		for round := range rapid.IntRange(1, 3*maxLayers).Draw(t, "rounds") {
			var changes Map
			for page := rapid.Uint64Range(0, total).Draw(t, "first"); page < total; page += rapid.Uint64Range(0, 2*total).Draw(t, "gap") {
				run, value := Run{page, min(total, page+rapid.Uint64Range(1, 9).Draw(t, "length")), len(stack.Layers)}, byte(round+1)
				if rapid.IntRange(0, 4).Draw(t, "kind") == 4 {
					run.Layer, value = None, 0
				}
				copy(want[run.Start*Size:], bytes.Repeat([]byte{value}, int(run.End-run.Start)*Size))
				changes.Add(run)
				page = run.End
			}
			fd, err := unix.MemfdCreate("layer", unix.MFD_CLOEXEC)
			if err != nil {
				t.Fatal(err)
			}
			layer := os.NewFile(uintptr(fd), "layer")
			err = stack.Freeze(layer, changes, mostRuns, func(run Run) error {
				_, err := layer.WriteAt(want[run.Start*Size:run.End*Size], int64(run.Start)*Size)
				return err
			})
			if err != nil || len(stack.Layers) > maxLayers || (mostRuns > 0 && len(stack.Map) > mostRuns) {
				t.Fatalf("%d layers and %d runs: %v", len(stack.Layers), len(stack.Map), err)
			}
			if stack.Map, err = Read(bufio.NewReader(bytes.NewReader(stack.Map.Append(nil))), len(stack.Layers)); err != nil {
				t.Fatal(err)
			}
			from := rapid.IntRange(0, Size).Draw(t, "offset")
			got := bytes.Repeat([]byte{0xff}, len(want)-from)
			if _, err := stack.ReadAt(got, int64(from)); err != nil || !bytes.Equal(got, want[from:]) {
				t.Fatalf("it reads wrong with %v: %v", stack.Map, err)
			}
		}
	})
}

func FuzzPageMap(f *testing.F) {
	f.Add(Map{{0, 3, 0}, {3, 4, 1}, {MaxPages - 1, MaxPages, 2}}.Append(nil))
	f.Fuzz(func(t *testing.T, stored []byte) {
		const layers = 3
		m, err := Read(bufio.NewReader(bytes.NewReader(stored)), layers)
		if err != nil {
			return
		}
		for i, run := range m {
			if run.Start >= run.End || run.End > MaxPages || run.Layer < 0 || run.Layer >= layers || (i > 0 && run.Start < m[i-1].End) {
				t.Fatalf("it took %v", m)
			}
		}
		if again, err := Read(bufio.NewReader(bytes.NewReader(m.Append(nil))), layers); err != nil || !slices.Equal(again, m) {
			t.Fatalf("%v came back as %v: %v", m, again, err)
		}
	})
}
