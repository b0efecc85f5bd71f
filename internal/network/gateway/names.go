package gateway

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	maxAddresses       = 4096
	maxNames           = 2 * maxAddresses
	maxNamesPerAddress = 8
	// leastMemory is for programs that keep an answer past its time to live.
	leastMemory = 2 * time.Minute
)

// nameBook has the answers that a guest was given, which tie rules about names to addresses.
type nameBook struct {
	mu sync.Mutex
	// When recent is full it becomes older, and what that had is forgotten.
	recent, older map[netip.Addr][]knownName
	recentNames   int
}

type knownName struct {
	name  string
	until time.Time
}

func (b *nameBook) entriesLocked(address netip.Addr) []knownName {
	if entries, ok := b.recent[address]; ok {
		return entries
	}
	return b.older[address]
}

func (b *nameBook) edit(address netip.Addr, change func([]knownName) []knownName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	entries := change(b.entriesLocked(address))
	entries = slices.Clone(entries[:min(len(entries), maxNamesPerAddress)])
	if b.recent == nil || len(b.recent) >= maxAddresses/2 || b.recentNames >= maxNames/2 {
		b.recent, b.older = make(map[netip.Addr][]knownName), b.recent
		b.recentNames = 0
	}
	b.recentNames += len(entries) - len(b.recent[address])
	b.recent[address] = entries
}

func (b *nameBook) learn(address netip.Addr, name string, until time.Time) {
	b.edit(address, func(entries []knownName) []knownName {
		return slices.Insert(slices.DeleteFunc(entries, func(k knownName) bool { return k.name == name }), 0, knownName{name, until})
	})
}

// remember takes names that must be looked up again before they count.
func (b *nameBook) remember(names map[string]string) {
	for text, name := range names {
		if address, err := netip.ParseAddr(text); err == nil {
			b.learn(address, name, time.Time{})
		} else {
			b.learn(hashInto(standInRange, name), name, time.Time{})
		}
	}
}

// of returns an address's names, the latest first.
func (b *nameBook) of(address netip.Addr) (names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, k := range b.entriesLocked(address) {
		if time.Now().Before(k.until) {
			names = append(names, k.name)
		}
	}
	return names
}

// refreshNames looks an address's outdated names up again, once, and reports whether it had any.
func (c *cable) refreshNames(ctx context.Context, address netip.Addr) bool {
	var outdated []string
	c.names.mu.Lock()
	for _, k := range c.names.entriesLocked(address) {
		if !time.Now().Before(k.until) {
			outdated = append(outdated, k.name)
		}
	}
	c.names.mu.Unlock()
	for _, name := range outdated {
		if _, rcode := c.lookUp(ctx, name, dns.TypeA); rcode != dns.RcodeServerFailure {
			c.names.edit(address, func(entries []knownName) []knownName {
				return slices.DeleteFunc(entries, func(k knownName) bool { return k.name == name && !time.Now().Before(k.until) })
			})
		}
	}
	return outdated != nil
}
