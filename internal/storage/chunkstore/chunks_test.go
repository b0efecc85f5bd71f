package chunkstore

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

// cutAll returns a file's chunks, and what they make up again.
func cutAll(t *testing.T, content []byte) (m File, joined []byte) {
	file, err := os.Create(t.TempDir() + "/file")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, _ = file.Write(content)
	joined = make([]byte, len(content))
	err = cut(file, int64(len(content)), func(data []byte, runs []Run) error {
		if m.Chunks = append(m.Chunks, &Chunk{ID: sha256.Sum256(data), Bytes: int64(len(data)), Runs: runs}); len(data) > maxChunkBytes {
			t.Errorf("a chunk has %d bytes", len(data))
		}
		for _, r := range runs {
			data = data[copy(joined[r.Offset:r.Offset+r.Length], data):]
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return m, joined
}

func random(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestChunksMakeUpTheFile(outer *testing.T) {
	noise := random(600_000)
	rapid.Check(outer, func(t *rapid.T) {
		var content []byte
		for _, length := range rapid.SliceOfN(rapid.IntRange(-len(noise), len(noise)), 0, 5).Draw(t, "data, or zeros") {
			content = append(append(content, noise[:max(length, 0)]...), make([]byte, max(-length, 0))...)
		}
		m, joined := cutAll(outer, content)
		decoded, err := Decode(Contents{m}.Encode())
		if !bytes.Equal(joined, content) || err != nil || !reflect.DeepEqual(decoded, Contents{m}) {
			t.Fatal(err)
		}
	})
}

func TestShiftedDataIsStoredOnce(t *testing.T) {
	data := random(8 << 20)
	first, _ := cutAll(t, data)
	shifted, _ := cutAll(t, append(bytes.Repeat([]byte{1}, 3*page), data...))
	if both := (Contents{first, shifted}).StoredBytes(); both > 9<<20 {
		t.Fatalf("both take %d bytes", both)
	}
}

func FuzzContents(f *testing.F) {
	f.Add(Contents{{"layer-0", []*Chunk{{Bytes: 9, Runs: []Run{{4096, 1}}}}}, {"state", nil}}.Encode())
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		if first, err := Decode(data); err == nil {
			if second, err := Decode(first.Encode()); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatal(err)
			}
		}
	})
}
