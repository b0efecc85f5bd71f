// Package cache keeps a volume's listings, attributes and small files in a guest's kernel, and fetches them ahead of a walk.
//
// It never answers with anything that a call would not. Each answer is first checked against the volume's
// calls.ChangeTable, in which the server marks a change before it makes it. A mount that has no such table, as
// that of a host folder, caches nothing.
//
// Nothing here is saved with a guest.
package cache

import (
	"sync"

	"ramet/internal/storage/volume/calls"
)

// Task is the guest's thread that needs an answer. It is told while it waits for the server.
type Task interface {
	UninterruptibleSleepStart()
	UninterruptibleSleepFinish()
}

// Cache is one guest's, for all of its mounts.
type Cache struct {
	link *calls.Caller

	// connecting is held while a mount's tables are fetched or their lease is renewed. It comes before mu.
	connecting sync.Mutex

	// mu guards the fields of each Mount too, and all use of their tables. It is never held during a call.
	mu     sync.Mutex
	mounts map[string]*Mount
	// epochs counts those that have been given out.
	epochs      uint64
	directories store[directoryKey, *directory]
	contents    store[contentKey, *content]
}

// New returns a cache that has no room until Resize.
func New(link *calls.Caller) *Cache {
	return &Cache{link: link, mounts: make(map[string]*Mount)}
}

// Resize gives the cache its share of a guest's memory.
func (c *Cache) Resize(memoryBytes uint64) {
	const mostBytes = 64 << 20
	c.mu.Lock()
	defer c.mu.Unlock()
	c.directories.reset(int(min(memoryBytes/64, mostBytes)))
	c.contents.reset(int(min(memoryBytes/32, mostBytes)))
}

// Empty frees all that is cached. It returns about how much memory that took.
func (c *Cache) Empty() (bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	bytes = c.directories.bytes() + c.contents.bytes()
	c.directories.reset(c.directories.limit)
	c.contents.reset(c.contents.limit)
	return bytes
}

// Mount returns the part of the cache for a mount's key.
func (c *Cache) Mount(key string) *Mount {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mounts[key] == nil {
		c.mounts[key] = &Mount{cache: c, key: key}
	}
	return c.mounts[key]
}

// Revalidate follows a change of the guest's mounts. Each mount asks the server before it is used again.
func (c *Cache) Revalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.mounts {
		m.expireLocked()
	}
}

func (c *Cache) call(task Task, request *calls.Request, into []byte) calls.Reply {
	task.UninterruptibleSleepStart()
	defer task.UninterruptibleSleepFinish()
	return c.link.Call(request, into)
}
