// Package imagecache owns the directory of images. It pulls the projects' images, stores
// each layer once for each project, and evicts the images that have not been used for longest.
//
// A layer is complete once its index exists, and an image once its EROFS file exists. A file is safe
// from eviction while a PinSet holds it, a sentry has locked it, or a template or a snapshot names it.
package imagecache

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"ramet/internal/image/registry"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/flight"
	"ramet/internal/sys/jail"
)

// Options are the operator's settings.
type Options struct {
	// BudgetMiB is the disk space for all images together.
	BudgetMiB int
	// MaxImageMiB is the most that one image may unpack to.
	MaxImageMiB int
	// Mirrors are each REGISTRY=MIRROR, or a mirror of Docker Hub.
	Mirrors []string
	// MirrorLogins, if it is set, is a file like Docker's config.json, with whose logins all projects use the mirrors.
	MirrorLogins string
}

// Config is what a Cache is made from.
type Config struct {
	Options
	Dir       string
	Store     Store
	Disk      *fairshare.Disk
	Remote    Remote
	Unpackers jail.Place
	Transport func(project string, trustedHosts ...string) *http.Transport
	// Needs reads what the templates and the snapshots need now. While it fails, all images stay.
	Needs func(context.Context) (NeedOf, error)
	// Relieve releases the image at a path if only an idle pool holds it. An empty path means all images.
	Relieve func(path string)
	// IsRemoteOptional says that no other node waits for an image, so that its upload can be left for later.
	IsRemoteOptional bool
	Log              *slog.Logger
}

// Cache is the directory of images. Work that needs some of its files to stay goes through a PinSet.
type Cache struct {
	config     Config
	mirrors    map[string]string
	pulls      flight.Group[Progress, Record]
	registries registry.Limiter
	// downloads lets several pulls share the download of one layer or file.
	downloads flight.Group[int64, struct{}]
	limits    *workLimits
	bases     keptBases
	contents  *contentStores
	fetcher   fetcherClient

	inventory *inventory
	// loaded is closed once the inventory has all that was on the disk at the start. Until then nothing is measured or removed.
	loaded  chan struct{}
	loading sync.WaitGroup
	// noting keeps an older look at the disk from replacing a newer one in the inventory.
	noting sync.Mutex

	remover remover
	// evicting is held throughout an eviction.
	evicting           sync.Mutex
	bytesAfterEviction atomic.Int64
}

// Open removes the files that an earlier server left incomplete.
func Open(config Config) (*Cache, error) {
	mirrors, err := parseMirrors(config.Mirrors)
	if err != nil {
		return nil, err
	}
	if _, err := readMirrorLogins(config.MirrorLogins); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	c := &Cache{config: config, mirrors: mirrors, limits: newWorkLimits(), inventory: newInventory(), loaded: make(chan struct{})}
	c.remover.cache = c
	c.contents, err = openContentStores(config.Dir)
	if err != nil {
		return nil, err
	}
	names, err := c.removePartial()
	if err != nil {
		return nil, err
	}
	c.loading.Go(func() { c.load(names) })
	return c, nil
}

// Close ends the pulls in progress.
func (c *Cache) Close() error {
	c.pulls.Close()
	c.downloads.Close()
	c.bases.close()
	c.loading.Wait()
	return c.contents.close()
}
