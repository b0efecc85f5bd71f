package template

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"ramet/internal/image/imagecache"
)

// index is the copy in memory of all stored records. Its zero value is empty.
// Only the method all takes longer with more records.
type index struct {
	mu sync.RWMutex
	indexedRecords
}

type indexedRecords struct {
	byKey map[Key]Record
	// names has each project's NAME:TAGs in order.
	names map[string][]string
	// pooled has the records that have pools.
	pooled map[Key]Record
	// uses counts the records of each image, and pools those of them that have pools.
	uses, pools map[string]int
}

func newIndexedRecords() indexedRecords {
	return indexedRecords{
		byKey:  make(map[Key]Record),
		names:  make(map[string][]string),
		pooled: make(map[Key]Record),
		uses:   make(map[string]int),
		pools:  make(map[string]int),
	}
}

// add leaves the names to its caller, as does drop.
func (x *indexedRecords) add(r Record) {
	key := Key{r.Project, r.Name}
	x.drop(key)
	x.byKey[key] = r
	x.uses[r.Image]++
	if hasPool(r) {
		x.pooled[key] = r
		x.pools[r.Image]++
	}
}

func (x *indexedRecords) drop(key Key) {
	r, found := x.byKey[key]
	if !found {
		return
	}
	delete(x.byKey, key)
	decrement(x.uses, r.Image)
	if hasPool(r) {
		delete(x.pooled, key)
		decrement(x.pools, r.Image)
	}
}

func decrement(counts map[string]int, key string) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func (x *index) replace(records []Record) {
	fresh := newIndexedRecords()
	for _, r := range records {
		fresh.add(r)
		fresh.names[r.Project] = append(fresh.names[r.Project], r.Name)
	}
	for _, names := range fresh.names {
		slices.Sort(names)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.indexedRecords = fresh
}

func (x *index) put(records []Record) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byKey == nil {
		x.indexedRecords = newIndexedRecords()
	}
	for _, r := range records {
		x.add(r)
		if at, found := slices.BinarySearch(x.names[r.Project], r.Name); !found {
			x.names[r.Project] = slices.Insert(x.names[r.Project], at, r.Name)
		}
	}
}

func (x *index) remove(project string, names []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, name := range names {
		x.drop(Key{project, name})
		if at, found := slices.BinarySearch(x.names[project], name); found {
			x.names[project] = slices.Delete(x.names[project], at, at+1)
		}
	}
}

func (x *index) get(project, name string) (_ Record, found bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	r, found := x.byKey[Key{project, name}]
	return r, found
}

func (x *index) count(project string) int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return len(x.names[project])
}

// page returns up to limit of a project's records whose names have a prefix and sort after another name, in the order of their names.
func (x *index) page(project, prefix, after string, limit int) []Record {
	x.mu.RLock()
	defer x.mu.RUnlock()
	names := x.names[project]
	first, _ := slices.BinarySearch(names, max(prefix, after+"\x00"))
	var found []Record
	for _, name := range names[first:] {
		if len(found) == limit || !strings.HasPrefix(name, prefix) {
			break
		}
		found = append(found, x.byKey[Key{project, name}])
	}
	return found
}

// withPools returns the records of all projects that have pools, in no order.
func (x *index) withPools() []Record {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Values(x.pooled))
}

func (x *index) needOf(image string) imagecache.Need {
	x.mu.RLock()
	defer x.mu.RUnlock()
	switch {
	case x.pools[image] > 0: // A pool boots without a pin, and would fetch its image again at once.
		return imagecache.NeededHere
	case x.uses[image] > 0:
		return imagecache.NeededAnywhere
	}
	return imagecache.Unneeded
}

// all yields the records of all projects. The loop must not call the index.
func (x *index) all(yield func(Record) bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, r := range x.byKey {
		if !yield(r) {
			return
		}
	}
}
