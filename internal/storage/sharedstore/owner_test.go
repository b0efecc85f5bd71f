package sharedstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"ramet/internal/storage/chunkstore"
)

func TestCopiesOfADataDirectoryBothStopCollecting(t *testing.T) {
	for _, survivor := range []string{"original", "copy"} {
		store := newStore(t)
		dir := memoryDir(t)
		check := func(name string) error { return store.CheckSoleOwner(t.Context(), filepath.Join(dir, name)) }
		must(t, check("original"))
		state, err := os.ReadFile(filepath.Join(dir, "original"))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, "copy"), state, 0o600))

		must(t, check("copy")) // So far, the directory may only have been moved.
		for _, name := range []string{"original", "copy", "original", "copy"} {
			if err := check(name); !errors.Is(err, ErrCopied) {
				t.Errorf("the %s gets %v", name, err)
			}
		}
		must(t, check("unrelated"))

		marks, err := filepath.Glob(store.config.Location + "/owners/*/copied")
		must(t, err)
		must(t, os.Remove(marks[0]))
		must(t, check(survivor))
		must(t, check(survivor))
	}
}

// fullStore takes no object.
type fullStore struct{ chunkstore.ObjectStore }

func (fullStore) Put(context.Context, string, []byte) error { return syscall.ENOSPC }

func TestATokenThatWasNeverStoredIsNoSignOfACopy(t *testing.T) {
	store := newStore(t)
	path := filepath.Join(memoryDir(t), "owner")
	working := store.objects.ObjectStore
	for _, objects := range []chunkstore.ObjectStore{working, fullStore{working}, fullStore{working}, working, working} {
		store.objects.ObjectStore = objects
		must(t, store.CheckSoleOwner(t.Context(), path))
	}
}
