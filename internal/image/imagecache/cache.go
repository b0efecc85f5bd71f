// Package imagecache owns the directory of images. It pulls the projects' images, stores
// each layer once for each project, and evicts the images that have not been used for longest.
//
// A layer is complete once its index exists, and an image once its EROFS file exists. A file is safe
// from eviction while a PinSet holds it, a sentry has locked it, or a template or a snapshot names it.
package imagecache

import (
	"errors"
	"log/slog"
	"net/http"
	"os"
	"sync"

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
	// Needed returns the images that must stay. If the list is not complete, all images stay.
	Needed func() (images []string, isComplete bool)
	// Relieve releases the image at a path if only an idle pool holds it. An empty path means all images.
	Relieve func(path string)
	Log     *slog.Logger
}

// Cache is the directory of images. Work that needs some of its files to stay goes through a PinSet.
type Cache struct {
	config  Config
	mirrors map[string]string
	pulls   flight.Group[Progress, Record]
	// downloads lets several pulls share the download of one layer or file.
	downloads flight.Group[int64, struct{}]
	limits    *workLimits

	// mu is held to pin, and throughout an eviction.
	mu sync.Mutex
	// pins counts the pins of each name, without its extension.
	pins map[string]int
}

// Open removes the files that an earlier server left incomplete.
func Open(config Config) (*Cache, error) {
	mirrors, err := parseMirrors(config.Mirrors)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	c := &Cache{config: config, mirrors: mirrors, limits: newWorkLimits(), pins: make(map[string]int)}
	if err := c.removeIncomplete(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cache) removeIncomplete() error {
	var failures []error
	for name, files := range c.scan() {
		for _, file := range files {
			if isPartial(file.Name()) || !c.isComplete(name) {
				failures = append(failures, os.Remove(c.Path(file.Name())))
			}
		}
	}
	return errors.Join(failures...)
}

// Close ends the pulls in progress.
func (c *Cache) Close() error {
	c.pulls.Close()
	c.downloads.Close()
	return nil
}
