package steps

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/image/build"
	"ramet/internal/image/imagecache"
	"ramet/internal/sys/flight"
)

const (
	// cacheKeyPrefix tells the image cache that a layer is that of a cache mount.
	cacheKeyPrefix = imagecache.CacheMountPrefix
	// cachePath is where such a layer has the cache's files.
	cachePath = "/cache"
)

// caches keeps what cache mounts hold, each as one layer under a key of the project's.
//
// A step works on the cache as it was when the step began. Its changes are then laid over the cache as it is at its end,
// so steps that share a cache lose none of each other's files, and of two versions of one file the later stays.
type caches struct {
	job   *build.Job
	locks *flight.Locks
	// emptied has the keys of the caches that this build has begun anew.
	emptied sync.Map
}

// cacheMount is one step's use of a cache.
type cacheMount struct {
	key string
	// A cache that holds nothing yet has what is at source in the state initial.
	initial build.State
	source  string
	// isExclusive keeps the other steps that ask for that from running at the same time.
	isExclusive bool

	// These are set once the cache is open. The cache is at dir in files.
	files *fileSystem
	dir   string
}

func newCacheMount(mount *pb.Mount, initial build.State) *cacheMount {
	source := path.Join("/", mount.Selector)
	return &cacheMount{
		key:         cacheKeyPrefix + build.KeyOf(mount.GetCacheOpt().GetID(), initial, source),
		initial:     initial,
		source:      source,
		isExclusive: mount.GetCacheOpt().GetSharing() != pb.CacheSharingOpt_SHARED,
	}
}

// lockExclusive takes its locks in the order of their keys, so that two steps never wait for each other.
func (c *caches) lockExclusive(ctx context.Context, mounts map[string]*cacheMount) (unlockAll func(), _ error) {
	var unlocks []func()
	unlockAll = func() {
		for _, unlock := range unlocks {
			unlock()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(mounts)) {
		if !mounts[key].isExclusive {
			continue
		}
		unlock, err := c.locks.Await(ctx, path.Join("use", c.job.Project, key))
		if err != nil {
			unlockAll()
			return nil, err
		}
		unlocks = append(unlocks, unlock)
	}
	return unlockAll, nil
}

// lockContent is held while a cache's key is read or changed. No other lock of a cache is taken under it.
func (c *caches) lockContent(ctx context.Context, m *cacheMount) (unlock func(), _ error) {
	return c.locks.Await(ctx, path.Join("content", c.job.Project, m.key))
}

// open adds a cache's present files to a workspace. A build that ignores the cache of steps begins each cache anew, once.
func (c *caches) open(ctx context.Context, m *cacheMount, w *workspace) error {
	unlock, err := c.lockContent(ctx, m)
	if err != nil {
		return err
	}
	defer unlock()
	current, found := c.job.Pins.CachedStep(m.key)
	if w.step.IgnoreCache {
		if _, wasEmptied := c.emptied.LoadOrStore(m.key, true); !wasEmptied && found {
			c.job.Pins.ForgetStep(m.key)
			c.job.Pins.MarkTemporary(current)
			found = false
		}
	}
	if found {
		m.files = w.addWritable(build.State{current})
		m.dir = cachePath
	} else {
		m.files = w.addWritable(m.initial)
		m.dir = m.source
	}
	m.files.isKept = true
	return nil
}

// save stores a step's changes to a cache.
func (c *caches) save(ctx context.Context, m *cacheMount) error {
	if m.files.changes == "" {
		return nil
	}
	c.job.Pins.MarkTemporary(m.files.changes)
	unlock, err := c.lockContent(ctx, m)
	if err != nil {
		return err
	}
	defer unlock()
	previous, found := c.job.Pins.CachedStep(m.key)
	var saved string
	if found && !slices.Equal(m.files.state, build.State{previous}) {
		saved, err = c.layOver(ctx, m, previous)
	} else {
		saved, err = flatten(ctx, c.job, m.files.result(), m.dir, cachePath)
	}
	if err != nil {
		return fmt.Errorf("save a cache mount: %w", err)
	}
	c.job.Pins.CacheStep(m.key, saved)
	if found && previous != saved {
		c.job.Pins.MarkTemporary(previous)
	}
	return nil
}

// layOver returns the layer of a cache to which another step has written since this one began.
// It adds this step's files and leaves out its deletions, which might hit the other's files.
func (c *caches) layOver(ctx context.Context, m *cacheMount, cache string) (string, error) {
	own := build.State{m.files.changes}
	if m.dir != cachePath {
		own = m.files.result() // The path may lead through links of the initial state.
	}
	additions, err := flatten(ctx, c.job, own, m.dir, cachePath)
	if err != nil {
		return "", err
	}
	merged, err := flatten(ctx, c.job, build.State{cache, additions}, cachePath, cachePath)
	if merged != additions {
		c.job.Pins.MarkTemporary(additions)
	}
	return merged, err
}
