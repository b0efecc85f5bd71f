package imagecache

import (
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"ramet/internal/image/layer"
)

// These bound the merged trees that stay in memory after an assembly.
const (
	maxKeptBases     = 4
	maxKeptBaseBytes = 256 << 20
	baseKeptFor      = 10 * time.Second
)

// keptBases are the merged lower layers of the latest images, since the next images often have the same.
type keptBases struct {
	mu sync.Mutex
	// all has the least recently used first.
	all []*keptBase
}

type keptBase struct {
	*layer.Base
	// name is that of the base table.
	name   string
	layers []string
	expiry *time.Timer
}

// find returns nil if no base of that name is kept.
func (k *keptBases) find(name string) *layer.Base {
	k.mu.Lock()
	defer k.mu.Unlock()
	at := slices.IndexFunc(k.all, func(kept *keptBase) bool { return kept.name == name })
	if at < 0 {
		return nil
	}
	kept := k.all[at]
	kept.expiry.Reset(baseKeptFor)
	k.all = append(slices.Delete(k.all, at, at+1), kept)
	return kept.Base
}

// keep needs the layers to be pinned.
func (k *keptBases) keep(name string, layers []string, base *layer.Base) {
	weight := base.Weight()
	if weight > maxKeptBaseBytes {
		return
	}
	k.forget(name)
	k.mu.Lock()
	defer k.mu.Unlock()
	expiry := time.AfterFunc(baseKeptFor, func() {
		k.forget(name)
		// Go would keep the tree's memory for minutes, and a server that has just stored many images is often idle.
		if weight > 4<<20 {
			debug.FreeOSMemory()
		}
	})
	k.all = append(k.all, &keptBase{Base: base, name: name, layers: slices.Clone(layers), expiry: expiry})
	for len(k.all) > maxKeptBases || k.weightLocked() > maxKeptBaseBytes {
		k.all[0].expiry.Stop()
		k.all = slices.Delete(k.all, 0, 1)
	}
}

func (k *keptBases) weightLocked() (total int) {
	for _, kept := range k.all {
		total += kept.Weight()
	}
	return total
}

// forget drops the base of a name, and the bases that have a layer of that name.
func (k *keptBases) forget(name string) {
	k.drop(func(kept *keptBase) bool { return kept.name == name || slices.Contains(kept.layers, name) })
}

func (k *keptBases) close() { k.drop(func(*keptBase) bool { return true }) }

func (k *keptBases) drop(matches func(*keptBase) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, kept := range k.all {
		if matches(kept) {
			kept.expiry.Stop()
		}
	}
	k.all = slices.DeleteFunc(k.all, matches)
}
