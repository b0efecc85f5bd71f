package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Two parts of the range that the internet does not use.
var (
	// linkRange has the members of a link.
	linkRange = netip.MustParsePrefix("240.0.0.0/5")
	// standInRange stands for names that only the upstream proxy looks up.
	standInRange = netip.MustParsePrefix("248.0.0.0/6")
)

// hashInto gives a text the same address each time, so that a guest's cached one outlasts a restart.
func hashInto(prefix netip.Prefix, text string) netip.Addr {
	sum, address := sha256.Sum256([]byte(text)), prefix.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])|binary.BigEndian.Uint32(sum[:])>>prefix.Bits())
	return netip.AddrFrom4(address)
}

// links are the named private networks, with their running members.
type links struct {
	mu     sync.RWMutex
	byName map[string]map[netip.Addr]*cable
}

// joinLocked gives a plan, which is not yet in force, its address.
func (l *links) joinLocked(c *cable, p *plan) {
	if p.link == "" {
		return
	}
	if l.byName == nil {
		l.byName = make(map[string]map[netip.Addr]*cable)
	}
	if l.byName[p.link] == nil {
		l.byName[p.link] = make(map[netip.Addr]*cable)
	}
	members := l.byName[p.link]
	for seed := p.sandboxID; !p.address.IsValid() || members[p.address] != nil; seed += "+" {
		p.address = hashInto(linkRange, seed)
	}
	members[p.address] = c
}

// move takes a cable from one plan to the next, of which either may be nil. It
// returns the members that can no longer reach it where it was.
func (l *links) move(c *cable, old, next *plan) (left []*cable) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old != nil && old.link != "" {
		if delete(l.byName[old.link], old.address); len(l.byName[old.link]) == 0 {
			delete(l.byName, old.link)
		}
		left = slices.Collect(maps.Values(l.byName[old.link]))
	}
	if next != nil {
		l.joinLocked(c, next)
		c.plan.Store(next)
	}
	return left
}

func (l *links) at(link string, address netip.Addr) *cable {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byName[link][address]
}

// find returns the address of the member with a name or an id.
func (l *links) find(link, name string) (netip.Addr, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for address, member := range l.byName[link] {
		if p := member.plan.Load(); p.sandboxID == name || strings.EqualFold(p.name, name) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

func (p *plan) label() string { return cmp.Or(p.name, p.sandboxID) }
