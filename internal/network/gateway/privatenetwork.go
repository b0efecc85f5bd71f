package gateway

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// The gateway makes up addresses in two parts of a range that the internet does not use.
var (
	// memberRange has the members of private networks.
	memberRange = netip.MustParsePrefix("240.0.0.0/5")
	// placeholderRange has placeholders for the names that only the upstream proxy looks up.
	placeholderRange = netip.MustParsePrefix("248.0.0.0/6")
)

// hashInto gives a text the same address each time, so that an address which a guest has cached outlasts a restart.
func hashInto(prefix netip.Prefix, text string) netip.Addr {
	sum := sha256.Sum256([]byte(text))
	hostBits := binary.BigEndian.Uint32(sum[:]) >> prefix.Bits()
	address := prefix.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])|hostBits)
	return netip.AddrFrom4(address)
}

// privateNetworks has the running members of each named private network. The API calls such a network a link.
type privateNetworks struct {
	mu     sync.RWMutex
	byName map[string]map[netip.Addr]*virtualLink
}

// switchConfig gives a sandbox its address under the next config, and puts that config in force in the same step.
// It returns the other members of the sandbox's previous network, whose flows to the sandbox may no longer be allowed.
func (n *privateNetworks) switchConfig(l *virtualLink, next *sandboxConfig) (formerPeers []*virtualLink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	formerPeers = n.leaveLocked(l)
	n.joinLocked(l, next)
	l.config.Store(next)
	return formerPeers
}

// leave takes a sandbox out of its network, and returns the remaining members.
func (n *privateNetworks) leave(l *virtualLink) (formerPeers []*virtualLink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.leaveLocked(l)
}

func (n *privateNetworks) leaveLocked(l *virtualLink) []*virtualLink {
	config := l.config.Load()
	if config == nil || config.network == "" {
		return nil
	}
	members := n.byName[config.network]
	delete(members, config.address)
	if len(members) == 0 {
		delete(n.byName, config.network)
	}
	return slices.Collect(maps.Values(members))
}

// joinLocked sets the address in a config that is not yet in force.
func (n *privateNetworks) joinLocked(l *virtualLink, config *sandboxConfig) {
	if config.network == "" {
		return
	}
	if n.byName == nil {
		n.byName = make(map[string]map[netip.Addr]*virtualLink)
	}
	members := n.byName[config.network]
	if members == nil {
		members = make(map[netip.Addr]*virtualLink)
		n.byName[config.network] = members
	}
	seed := config.sandboxID
	for members[hashInto(memberRange, seed)] != nil {
		seed += "+"
	}
	config.address = hashInto(memberRange, seed)
	members[config.address] = l
}

// memberAt returns nil if no member has the address.
func (n *privateNetworks) memberAt(network string, address netip.Addr) *virtualLink {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byName[network][address]
}

// addressOf finds a member by its name or its id.
func (n *privateNetworks) addressOf(network, name string) (netip.Addr, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	for address, member := range n.byName[network] {
		config := member.config.Load()
		if config.sandboxID == name || strings.EqualFold(config.name, name) {
			return address, true
		}
	}
	return netip.Addr{}, false
}
