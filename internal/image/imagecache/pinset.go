package imagecache

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/image/builtin"
)

// PinSet is the access of one pull, build or create to the cache. Every file that it has used stays on the disk until it is closed.
type PinSet struct {
	cache   *Cache
	project string
	// skipsPrefetch is set if no sandbox is about to start from the images that this set fetches.
	skipsPrefetch bool

	// mu guards the fields below.
	mu sync.Mutex
	// pinned has a name once for each of its pins.
	pinned []string
	// hasAdded is set once a file has been put on the disk through this set.
	hasAdded bool
	// assembled has the images that were made through this set, without their extension.
	assembled []string
}

// NewPinSet returns an empty set for a project. The caller closes it.
func (c *Cache) NewPinSet(project string) *PinSet { return &PinSet{cache: c, project: project} }

// NewPinSetForCopying returns a set that prefetches no data of the images that it fetches. The caller closes it.
func (c *Cache) NewPinSetForCopying() *PinSet { return &PinSet{cache: c, skipsPrefetch: true} }

// scoped returns the name that the project's file with a hash has.
func (p *PinSet) scoped(hash string) string { return builtin.Scope(p.project) + hash }

func (p *PinSet) pin(file string) {
	name := withoutExtension(file)
	p.cache.inventory.pin(name)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pinned = append(p.pinned, name)
}

func (p *PinSet) unpin(matches func(name string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range p.pinned {
		if matches(name) {
			p.cache.inventory.unpin(name)
		}
	}
	p.pinned = slices.DeleteFunc(p.pinned, matches)
}

func (p *PinSet) unpinAll() { p.unpin(func(string) bool { return true }) }

// Use pins an image or an index, marks it as recently used, and reports whether it is on the disk.
func (p *PinSet) Use(file string) bool {
	p.pin(file)
	if !p.cache.exists(file) {
		return false
	}
	if builtin.IsBuiltIn(file) {
		return true // It may be a hard link into the user's cache, whose time must stay.
	}
	if name := withoutExtension(file); !p.cache.inventory.touch(name) {
		p.cache.note(name)
		p.cache.inventory.touch(name)
	}
	// The time of a file keeps the mark for the next server.
	// Snapshots take a new time of the image's own file for a change, so its list of parts gets the mark.
	marked := file
	if name, isImage := strings.CutSuffix(file, builtin.Extension); isImage {
		marked = name + builtin.PartsExtension
	}
	err := os.Chtimes(p.cache.Path(marked), time.Time{}, time.Now())
	return err == nil
}

// Close releases the pins, and brings the cache back within its budget.
func (p *PinSet) Close() {
	p.mu.Lock()
	hasAdded := p.hasAdded
	p.mu.Unlock()
	if hasAdded {
		p.cache.evict() // The pins still hold, so that the new files are not the first to go.
	}
	p.unpinAll()
}

// DiscardAssembled removes the images that were assembled through this set, except for one. Their layers stay pinned.
func (p *PinSet) DiscardAssembled(except string) {
	p.mu.Lock()
	names := slices.DeleteFunc(p.assembled, func(name string) bool { return name+builtin.Extension == except })
	p.assembled = nil
	p.mu.Unlock()

	p.unpin(func(name string) bool { return slices.Contains(names, name) })
	for _, name := range names {
		p.cache.config.Relieve(p.cache.Path(name + builtin.Extension))
	}
	p.cache.remover.awaitClosed(names)
	p.cache.Discard(names...)
}
