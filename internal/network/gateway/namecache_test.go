package gateway

import (
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/network/gateway/budget"
)

func newCache(b *budget.Budget, project string) *nameCache {
	account := b.Open(project)
	account.SetMaxBytes(1 << 30)
	return &nameCache{account: account}
}

// fillCache adds the longest names for many addresses, and checks that the latest is always known.
func fillCache(t *testing.T, cache *nameCache) {
	address := netip.MustParseAddr("198.18.0.0")
	for range 3 * maxAddresses {
		address = address.Next()
		cache.add(address, strings.Repeat("a", 253), time.Now().Add(time.Hour))
		if names, _ := cache.namesOf(address); len(names) != 1 {
			t.Fatalf("the latest address has the names %v", names)
		}
	}
}

func (c *nameCache) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.bytes + c.older.bytes
}

func TestTheNameCacheIsBounded(t *testing.T) {
	cache := newCache(budget.New(budget.Amount{budget.Memory: 1 << 30}), "a")
	fillCache(t, cache)
	if count := len(cache.recent.entries) + len(cache.older.entries); count > maxAddresses || count < maxAddresses/2 {
		t.Fatalf("it has %d addresses", count)
	}
}

func TestNameCachesStayWithinTheirProjectsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 4 << 20
		b := budget.New(budget.Amount{budget.Memory: capacity})
		var caches []*nameCache
		for range 10 {
			cache := newCache(b, "hog")
			fillCache(t, cache)
			caches = append(caches, cache)
		}
		other := newCache(b, "other").account
		claim, err := other.Take(budget.Amount{budget.Memory: capacity / 4}, func(error) { t.Error("the other project was evicted") })
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		var total int64
		for _, cache := range caches {
			total += max(0, cache.size()-claimStep)
		}
		if total > capacity*3/4 {
			t.Errorf("the caches hold %d bytes beyond their free steps", total)
		}

		for _, cache := range caches {
			cache.close()
		}
		if err := claim.Grow(budget.Amount{budget.Memory: capacity / 8 * 5}); err != nil {
			t.Errorf("closed caches still hold claims: %v", err)
		}
	})
}
