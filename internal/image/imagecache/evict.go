package imagecache

import (
	"context"
	"errors"

	"ramet/internal/image/contentstore"
	"ramet/internal/project/fairshare"
)

// firstBatch is how many of the coldest names an eviction looks at first. It doubles that number for as long as it finds too few.
const firstBatch = 32

// KeepWithinBudget evicts if the images have grown since the last eviction. The fetcher makes them grow without any PinSet.
func (c *Cache) KeepWithinBudget(ctx context.Context) error {
	if sum(c.bytesByScope()) <= c.bytesAfterEviction.Load() {
		return nil
	}
	return c.shrinkToBudget(ctx)
}

func (c *Cache) evict() {
	if err := c.shrinkToBudget(context.Background()); err != nil {
		c.config.Log.Error("no image can be evicted", "error", err)
	}
}

// shrinkToBudget goes as far as it can. Idle pools give up their images only if nothing else is enough.
func (c *Cache) shrinkToBudget(ctx context.Context) error {
	e := &eviction{cache: c, budget: int64(c.config.BudgetMiB) << 20, held: c.bytesByScope(), isStuck: make(map[string]bool)}
	defer func() { c.bytesAfterEviction.Store(sum(e.held)) }()
	if !e.isOverBudget() {
		return nil
	}
	c.evicting.Lock()
	defer c.evicting.Unlock()
	e.held = c.bytesByScope() // Another eviction may have made room meanwhile.
	if err := e.run(ctx); err != nil {
		return err
	}
	if !e.isOverBudget() {
		return nil
	}
	c.config.Relieve("")
	return e.run(ctx)
}

// bytesByScope leaves out the scopes that hold nothing.
func (c *Cache) bytesByScope() fairshare.Holders {
	<-c.loaded
	held := make(fairshare.Holders)
	for _, scope := range c.scopes() {
		if bytes := c.Bytes(scope); bytes > 0 {
			held[scope] = bytes
		}
	}
	return held
}

func sum(held fairshare.Holders) (total int64) {
	for _, bytes := range held {
		total += bytes
	}
	return total
}

// eviction is one attempt to bring the cache within its budget.
type eviction struct {
	cache  *Cache
	budget int64
	// held has the disk space of each scope.
	held fairshare.Holders
	// isStuck has the scopes in which a removal would free no content.
	isStuck map[string]bool
}

func (e *eviction) isOverBudget() bool { return sum(e.held) > e.budget }

// run begins with the projects that have more than an equal part of the budget.
func (e *eviction) run(ctx context.Context) error {
	hasTooMuch := func(scope string) bool { return e.held[scope] > e.budget/int64(len(e.held)) }
	if err := e.removeColdest(ctx, hasTooMuch); err != nil {
		return err
	}
	return e.removeColdest(ctx, func(string) bool { return true })
}

// removeColdest removes the least recently used names of some scopes, until the rest is within the budget.
func (e *eviction) removeColdest(ctx context.Context, mustYield func(scope string) bool) error {
	tried := make(map[string]bool)
	isWanted := func(name string) bool { return !tried[name] && !e.isStuck[scopeOf(name)] && mustYield(scopeOf(name)) }
	for limit := firstBatch; e.isOverBudget(); limit *= 2 {
		coldest := e.cache.inventory.coldest(limit, isWanted)
		if len(coldest) == 0 {
			return nil
		}
		for _, name := range coldest {
			tried[name] = true
		}
		// Each removal checks the needs again. This check only spares the removals that would fail.
		unneeded, err := e.cache.remover.withoutNeeded(ctx, coldest, NeededAnywhere)
		if err != nil {
			return err
		}
		for _, name := range unneeded {
			scope := scopeOf(name)
			if e.isOverBudget() && !e.isStuck[scope] {
				e.checkFreeing(ctx, scope)
			}
			if e.isOverBudget() && !e.isStuck[scope] && mustYield(scope) {
				e.cache.remover.removeWithParts(ctx, name, NeededAnywhere)
				e.held[scope] = e.cache.Bytes(scope)
			}
		}
	}
	return nil
}

// checkFreeing finds out whether a scope is stuck. It first tries to evict the layers whose damaged maps are the cause.
func (e *eviction) checkFreeing(ctx context.Context, scope string) {
	content := e.cache.contents.of(scope)
	err := content.CheckFreeing()
	if damage, isDamage := errors.AsType[*contentstore.DamageError](err); isDamage {
		e.cache.removeWithImages(ctx, damage.Layers, NeededAnywhere)
		e.held[scope] = e.cache.Bytes(scope)
		err = content.CheckFreeing()
	}
	if err != nil {
		e.isStuck[scope] = true
		e.cache.config.Log.Error("no image of a project is evicted, since that would free no space", "scope", scope, "error", err)
	}
}
