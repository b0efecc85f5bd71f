package spool

import (
	"bytes"
	"io"
	"testing"

	"pgregory.net/rapid"

	"ramet/internal/project/fairshare"
)

// However the room on the disk comes and goes, a text is what it has accepted, and leaves nothing behind.
func TestTextKeepsWhatItAccepts(t *testing.T) {
	path := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		var free int64
		dir := NewDir(path, fairshare.NewDisk(func() int64 { return free }))
		size := rapid.Int64Range(0, 2<<20).Draw(t, "buffers")
		buffers := fairshare.NewBuffers(size)
		text := dir.NewText("a", buffers.Of("a"))
		var want []byte
		everFull := false
		for i := range 8 {
			free = rapid.SampledFrom([]int64{1 << 40, 1 << 40, 0}).Draw(t, "disk")
			everFull = everFull || free == 0
			data := bytes.Repeat([]byte{byte(i)}, rapid.SampledFrom([]int{0, 1, 40 << 10, 400 << 10}).Draw(t, "bytes"))
			if text.Append(data) {
				want = append(want, data...)
			} else if !everFull {
				t.Fatal("it is cut, though the disk has room")
			}
		}
		got, err := io.ReadAll(text.Reader())
		if err != nil || !bytes.Equal(got, want) || text.Len() != len(want) {
			t.Fatal(err, len(got), text.Len(), len(want))
		}
		text.Close()
		if buffers.Free() != size || len(dir.held) != 0 {
			t.Fatal(buffers.Free(), dir.held)
		}
	})
}
