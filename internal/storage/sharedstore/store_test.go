package sharedstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"ramet/internal/image/imagecache"
	"ramet/internal/storage/chunkstore"
)

// memoryRecords has as much of Records as uploads and downloads need.
type memoryRecords struct {
	Records
	mu        sync.Mutex
	names     map[string]string
	sizes     map[string]int64
	manifests map[string]Manifest
}

func (*memoryRecords) ArchiveKeys(context.Context) ([]chunkstore.KeyRecord, error) { return nil, nil }

func (*memoryRecords) PutArchiveKeys(context.Context, ...chunkstore.KeyRecord) error { return nil }

func (*memoryRecords) SomeObjects(context.Context) ([]string, error) { return nil, nil }

func (r *memoryRecords) ReserveObject(_ context.Context, content, proposed string) (string, int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names[content] == "" {
		r.names[content] = proposed
	}
	return r.names[content], r.sizes[r.names[content]], nil
}

func (r *memoryRecords) PutManifest(_ context.Context, manifest Manifest, objects map[string]int64) error {
	r.manifests[manifest.Name] = manifest
	maps.Copy(r.sizes, objects)
	return nil
}

func (r *memoryRecords) Manifest(_ context.Context, name string, _ bool) (Manifest, error) {
	return r.manifests[name], nil
}

func (r *memoryRecords) HoldManifests(_ context.Context, names []string) ([]string, error) {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !r.manifests[name].exists() }), nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memoryDir is on a tmpfs, where a sync costs nothing.
func memoryDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "ramet-store-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func newStore(t *testing.T) *Store {
	store, err := Open(t.Context(), Config{
		Options:   Options{Location: memoryDir(t)},
		Records:   &memoryRecords{names: map[string]string{}, sizes: map[string]int64{}, manifests: map[string]Manifest{}},
		MasterKey: chunkstore.NewMasterKey(),
		Log:       slog.New(slog.DiscardHandler),
	})
	must(t, err)
	return store
}

// putFile stores a file of at least three chunks, and returns its data and the paths of its objects.
func putFile(t *testing.T, store *Store, name string) (data []byte, objects []string) {
	data = make([]byte, 2<<20+20000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	clear(data[8192:16384]) // The first chunk has two runs.
	must(t, store.Images().Put(t.Context(), "p", name, bytes.NewReader(data), int64(len(data))))
	objects, err := filepath.Glob(store.config.Location + "/*/*/*")
	must(t, err)
	return data, objects
}

func checkFile(t *testing.T, store *Store, name string, want []byte) {
	t.Helper()
	found, err := store.Images().Find(t.Context(), name)
	must(t, err)
	got, err := io.ReadAll(io.NewSectionReader(store.Images().Reader(found), 0, found.Size))
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("%s has other data", name)
	}
}

func TestRepairStoresLostAndDamagedObjectsAgain(t *testing.T) {
	store := newStore(t)
	data, objects := putFile(t, store, "a")
	must(t, os.Remove(objects[0]))
	must(t, os.Truncate(objects[1], 100))
	flipped, err := os.ReadFile(objects[2])
	must(t, err)
	flipped[50] ^= 1
	must(t, os.WriteFile(objects[2], flipped, 0o600))

	for _, step := range []struct {
		check imagecache.ObjectCheck
		want  int
	}{{imagecache.CheckSizes, 2}, {imagecache.CheckContent, 1}, {imagecache.CheckContent, 0}} {
		repaired, err := store.Images().Repair(t.Context(), "a", bytes.NewReader(data), step.check)
		must(t, err)
		if repaired != step.want {
			t.Errorf("the check %d has repaired %d objects, want %d", step.check, repaired, step.want)
		}
	}
	checkFile(t, store, "a", data)
}

func TestRepairStoresNoOtherData(t *testing.T) {
	store := newStore(t)
	data, objects := putFile(t, store, "a")
	must(t, os.Remove(objects[0]))
	clear(data)

	repaired, err := store.Images().Repair(t.Context(), "a", bytes.NewReader(data), imagecache.CheckSizes)
	if repaired != 0 || !errors.Is(err, imagecache.ErrOtherData) {
		t.Errorf("got %d and %v", repaired, err)
	}
}

func TestANewFileDoesNotRelyOnLostObjects(t *testing.T) {
	store := newStore(t)
	data, objects := putFile(t, store, "old")
	for _, object := range objects {
		must(t, os.Remove(object))
	}
	putFile(t, store, "new")
	checkFile(t, store, "new", data)
	checkFile(t, store, "old", data)
}
