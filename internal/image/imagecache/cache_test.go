package imagecache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// openCache returns a cache whose disk has as much free space as the test stores in free.
func openCache(t *testing.T) (_ *Cache, free *atomic.Int64) {
	free = new(atomic.Int64)
	free.Store(1 << 40)
	cache, err := Open(Config{
		Options: Options{BudgetMiB: 100, MaxImageMiB: 100},
		Dir:     t.TempDir(),
		Disk:    fairshare.NewDisk(free.Load),
		Remote:  Standalone{},
		Needs:   func(context.Context) (NeedOf, error) { return func(string) Need { return Unneeded }, nil },
		Relieve: func(string) {},
		Log:     slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	return cache, free
}

func TestAnImageStaysWhileItIsPinned(t *testing.T) {
	cache, _ := openCache(t)
	pins := cache.NewPinSet("a")
	image, err := pins.Assemble(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	// Stored records have this name.
	want := fmt.Sprintf("%s%x.erofs", builtin.Scope("a"), sha256.Sum256([]byte("image 1 []")))
	if image != want {
		t.Errorf("the image is named %s, want %s", image, want)
	}
	if err := cache.Share(t.Context(), "a", image); err != nil {
		t.Errorf("a single machine cannot share: %v", err)
	}
	cache.Discard(image)
	if !cache.exists(image) {
		t.Fatal("a pinned image was removed")
	}
	pins.Close()
	cache.Discard(image)
	if names, _, _ := cache.list(); len(names) > 0 {
		t.Errorf("these are left: %v", names)
	}
	isHere, err := cache.NewPinSet("a").Fetch(t.Context(), image)
	if isHere || err != nil {
		t.Errorf("a fetch on a single machine returns %v, %v", isHere, err)
	}
}

func TestNoImageIsAssembledBeyondTheProjectsShare(t *testing.T) {
	cache, free := openCache(t)
	free.Store(64 << 20)
	_, err := cache.NewPinSet("a").Assemble(t.Context(), nil)
	if !errdefs.Is(err, errdefs.NoSpace) {
		t.Errorf("got %v", err)
	}
}

func TestAnUnpackerIsStoppedWhenOthersHaveUsedTheRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, free := openCache(t)
		ctx, stop := cache.NewPinSet("a").untilShareIsUsed(t.Context())
		defer stop()
		time.Sleep(time.Second)
		if ctx.Err() != nil {
			t.Fatal("it was stopped while there was room")
		}
		free.Store(64 << 20)
		time.Sleep(2 * shareCheckInterval)
		if cause := context.Cause(ctx); !errdefs.Is(cause, errdefs.NoSpace) {
			t.Errorf("got %v", cause)
		}
	})
}

func TestAProjectHoldsOnlyAFewMergedTrees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, _ := openCache(t)
		open := func(project string) (*Merger, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return cache.NewPinSet(project).NewMerger(ctx)
		}
		var last *Merger
		for range maxCopiesPerProject {
			last, _ = open("hog")
		}
		if _, err := open("hog"); err == nil {
			t.Error("the project has got one more")
		}
		if _, err := open("other"); err != nil {
			t.Errorf("another project has had to wait: %v", err)
		}
		last.Close()
		if _, err := open("hog"); err != nil {
			t.Errorf("a closed merger has kept its slot: %v", err)
		}
	})
}

func TestAProjectsAssembliesDoNotQueueAheadOfAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := newWorkLimits()
		assemble := func(project string) {
			release, _ := limits.acquireAssembly(t.Context(), project)
			time.Sleep(time.Second)
			release()
		}
		var hog sync.WaitGroup
		for range 100 {
			hog.Go(func() { assemble("hog") })
		}
		synctest.Wait()
		began := time.Now()
		assemble("other")
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the other project took %v", took)
		}
		hog.Wait()
	})
}
