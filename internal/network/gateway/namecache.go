package gateway

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"ramet/internal/network/gateway/budget"
)

const (
	maxAddresses       = 4096
	maxNames           = 2 * maxAddresses
	maxNamesPerAddress = 8
	// bytesPerName is what an entry takes besides the text of its name.
	bytesPerName = 128
)

// nameCache maps the addresses that a guest has been given to the names that it asked for.
// That is how a rule about a name applies to a connection, which has only an address.
type nameCache struct {
	account *budget.Account

	mu sync.Mutex
	// When recent is full it replaces older, whose entries are forgotten.
	recent, older generation
	claim         steppedClaim
	closed        bool
}

type generation struct {
	entries map[netip.Addr][]cachedName
	names   int
	bytes   int64
}

type cachedName struct {
	name      string
	expiresAt time.Time
}

func (n cachedName) isExpired() bool { return !time.Now().Before(n.expiresAt) }

func (g *generation) isFull() bool { return len(g.entries) >= maxAddresses/2 || g.names >= maxNames/2 }

func (g *generation) set(address netip.Addr, entries []cachedName) {
	if g.entries == nil {
		g.entries = make(map[netip.Addr][]cachedName)
	}
	g.names += len(entries) - len(g.entries[address])
	g.bytes += sizeOfNames(entries) - sizeOfNames(g.entries[address])
	g.entries[address] = entries
}

func sizeOfNames(entries []cachedName) (bytes int64) {
	for _, entry := range entries {
		bytes += bytesPerName + int64(len(entry.name))
	}
	return bytes
}

// add makes a name the first of an address.
func (c *nameCache) add(address netip.Addr, name string, expiresAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := []cachedName{{name: name, expiresAt: expiresAt}}
	for _, entry := range c.entriesLocked(address) {
		if entry.name != name && len(entries) < maxNamesPerAddress {
			entries = append(entries, entry)
		}
	}
	c.setLocked(address, entries)
}

// addExpired adds names that must be looked up again before they count. A key that is no address stands for a placeholder.
func (c *nameCache) addExpired(byAddress map[string]string) {
	for text, name := range byAddress {
		address, err := netip.ParseAddr(text)
		if err != nil {
			address = hashInto(placeholderRange, name)
		}
		c.add(address, name, time.Time{})
	}
}

// dropIfExpired forgets one name of an address, unless a look-up has renewed it.
func (c *nameCache) dropIfExpired(address netip.Addr, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := slices.Clone(c.entriesLocked(address))
	entries = slices.DeleteFunc(entries, func(entry cachedName) bool { return entry.name == name && entry.isExpired() })
	c.setLocked(address, entries)
}

// namesOf returns an address's names, the latest first.
func (c *nameCache) namesOf(address netip.Addr) (valid, expired []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.entriesLocked(address) {
		if entry.isExpired() {
			expired = append(expired, entry.name)
		} else {
			valid = append(valid, entry.name)
		}
	}
	return valid, expired
}

func (c *nameCache) entriesLocked(address netip.Addr) []cachedName {
	if entries, ok := c.recent.entries[address]; ok {
		return entries
	}
	return c.older.entries[address]
}

func (c *nameCache) setLocked(address netip.Addr, entries []cachedName) {
	if c.closed {
		return
	}
	if c.recent.isFull() {
		c.older = c.recent
		c.recent = generation{}
	}
	c.recent.set(address, entries)
	if err := c.claim.resize(c.account, c.recent.bytes+c.older.bytes, c.evict); err != nil {
		// The project has used up its share, so the cache starts again within its free step.
		c.clearLocked()
		c.recent.set(address, entries)
	}
}

func (c *nameCache) evict(error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearLocked()
}

func (c *nameCache) clearLocked() {
	c.recent = generation{}
	c.older = generation{}
	c.claim.release()
}

// close releases the cache's claim. A look-up that is still in progress can add nothing afterwards.
func (c *nameCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.clearLocked()
}
