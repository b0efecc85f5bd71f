package imagecache

import (
	"strings"

	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
)

// Discard removes images and layers at once, except for those that are in use.
func (c *Cache) Discard(names ...string) {
	if len(names) == 0 {
		return
	}
	c.withInventory(func(inv *inventory) {
		for _, name := range names {
			inv.remove(strings.TrimSuffix(name, builtin.Extension))
		}
	})
}

// evict brings the cache within its budget, as far as it can. Idle pools give up their images only if nothing else is enough.
func (c *Cache) evict() {
	budget := int64(c.config.BudgetMiB) << 20
	shrink := func(inv *inventory) { inv.shrinkTo(budget) }
	if c.Bytes("") <= budget {
		return
	}
	c.withInventory(shrink)
	if c.Bytes("") <= budget {
		return
	}
	c.config.Relieve("")
	c.withInventory(shrink)
}

// shrinkTo removes the least recently used files. It begins with the projects that have more than an equal part of the budget.
func (inv *inventory) shrinkTo(budget int64) {
	var names, steps []string
	for _, name := range inv.files.byLastUse() {
		if inv.isStep(name) {
			steps = append(steps, name)
		} else {
			names = append(names, name)
		}
	}

	held := inv.bytesByScope()
	for _, name := range names {
		scope := scopeOf(name)
		if inv.bytes > budget && held[scope] > budget/int64(len(held)) {
			before := inv.bytes
			inv.remove(name)
			held[scope] -= before - inv.bytes
		}
	}
	for _, name := range names {
		if inv.bytes > budget {
			inv.remove(name)
		}
	}
	// A cached step takes no space, and goes once its layer has gone.
	for _, name := range steps {
		if !inv.cache.isComplete(name) {
			inv.remove(name)
		}
	}
}

func (inv *inventory) bytesByScope() fairshare.Holders {
	held := make(fairshare.Holders)
	for name, files := range inv.files {
		held[scopeOf(name)] += diskBytes(files)
	}
	return held
}

func scopeOf(name string) string {
	scope, _, _ := strings.Cut(name, "-")
	return scope
}
