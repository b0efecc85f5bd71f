package chunkstore

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func TestAReaderIsCutAsAFileIs(t *testing.T) {
	content := slices.Concat(random(3<<20), make([]byte, 2<<20), random(5000))
	want, _ := cutAll(t, content)
	chunks, err := Upload(t.Context(), bytes.NewReader(content), int64(len(content)), func(context.Context, *Chunk, []byte) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	sameRuns := func(a, b *Chunk) bool { return slices.Equal(a.Runs, b.Runs) }
	if !slices.EqualFunc(chunks, want.Chunks, sameRuns) {
		t.Errorf("got %d chunks that differ from the file's %d", len(chunks), len(want.Chunks))
	}
	_, err = Upload(t.Context(), bytes.NewReader(content), int64(len(content))+1, func(context.Context, *Chunk, []byte) error { return nil })
	if err == nil {
		t.Error("a reader that ends early was uploaded")
	}
}

func TestASealedFileOpensOnlyWithItsKeyAndName(t *testing.T) {
	key := newKey(KeyRecord{ID: "key", Project: "project"}, []byte("secret"))
	chunk := &Chunk{ID: ID{1}, Bytes: 9, Runs: []Run{{page, 4}}}
	sealingKey := SealingKey("master")
	sealed := StoredFile{Key: key, Size: 2 * page, Chunks: []*Chunk{chunk}}.Seal(sealingKey, "name")
	if bytes.Contains(sealed, key.chunkKey[:]) {
		t.Error("the key is in plain")
	}
	if _, err := OpenStoredFile(sealingKey, "other", sealed); err == nil {
		t.Error("it opens under another name")
	}
	if _, err := OpenStoredFile(SealingKey("other"), "name", sealed); err == nil {
		t.Error("it opens with another key")
	}
	file, err := OpenStoredFile(sealingKey, "name", sealed)
	if err != nil {
		t.Fatal(err)
	}
	if file.Size != 2*page || file.Key.Project != "project" || !reflect.DeepEqual(file.Chunks, []*Chunk{chunk}) {
		t.Errorf("got %+v", file)
	}
	name := ObjectName(key.ID, chunk.ID)
	data, err := file.Key.OpenChunk(chunk, key.Seal(name, []byte("data")))
	if string(data) != "data" {
		t.Errorf("the chunk opens as %q, %v", data, err)
	}
	_, err = file.Key.OpenChunk(chunk, key.Seal(name, []byte("longer")))
	if !errors.Is(err, ErrDamaged) {
		t.Errorf("a chunk of the wrong length gives %v", err)
	}
}

func FuzzStoredFile(f *testing.F) {
	key := newKey(KeyRecord{ID: "key"}, nil)
	sealed := StoredFile{Key: key, Size: 3 * page, Chunks: []*Chunk{{Runs: []Run{{0, page}, {2 * page, 1}}}}}.Seal([32]byte{}, "")
	encoded, _ := unseal(cipherOf([32]byte{}), sealed, "")
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		file, err := decodeStoredFile(encoded)
		if err != nil {
			return
		}
		for i, chunk := range file.Chunks {
			if file.FirstChunkAfter(chunk.Start()) != i || chunk.End() > file.Size {
				t.Fatalf("chunk %d is out of place", i)
			}
		}
	})
}
