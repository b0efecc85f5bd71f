package egress

import "net/netip"

// A class is a kind of address that only the operator can open.
type class struct {
	reason string
	// A guarded class is opened only by a rule for that single address, never as part of a range or by a name.
	guarded bool
}

var (
	private  = class{reason: "it is a private or reserved address"}
	metadata = class{reason: "it is a link-local or metadata address", guarded: true}
	host     = class{reason: "it is the server's own host", guarded: true}
)

// reserved has the ranges that are closed by default, the narrower ones first. The documentation ranges count as public.
var reserved = []struct {
	netip.Prefix
	class
}{
	{netip.MustParsePrefix("0.0.0.0/8"), host},
	{netip.MustParsePrefix("127.0.0.0/8"), host},
	{netip.MustParsePrefix("169.254.0.0/16"), metadata},
	{netip.MustParsePrefix("168.63.129.16/32"), metadata},   // Azure
	{netip.MustParsePrefix("100.100.100.200/32"), metadata}, // Alibaba
	{netip.MustParsePrefix("192.0.0.0/24"), metadata},       // Oracle
	{netip.MustParsePrefix("10.0.0.0/8"), private},
	{netip.MustParsePrefix("100.64.0.0/10"), private},
	{netip.MustParsePrefix("172.16.0.0/12"), private},
	{netip.MustParsePrefix("192.168.0.0/16"), private},
	{netip.MustParsePrefix("198.18.0.0/15"), private},
	{netip.MustParsePrefix("224.0.0.0/3"), class{reason: "it is a multicast or reserved address", guarded: true}},
}

func reservedClassOf(t Target) (class, bool) {
	switch {
	case t.OnHost:
		return host, true
	case t.Addr.Is6():
		return class{reason: "sandboxes have no IPv6 route", guarded: true}, true
	}
	for _, r := range reserved {
		if r.Contains(t.Addr) {
			return r.class, true
		}
	}
	return class{}, false
}

// IsClosedByDefault reports whether the target is the host's, or in a private or reserved range.
func (t Target) IsClosedByDefault() bool {
	_, isReserved := reservedClassOf(t)
	return isReserved
}

// AnyUnguardedHost stands, among the hosts that a request of the server trusts, for every target that is not guarded.
const AnyUnguardedHost = "*"

// IsGuarded reports whether the target is the host's, a metadata service or the like, which no range or name opens.
func (t Target) IsGuarded() bool {
	t.Addr = t.Addr.Unmap()
	closed, _ := reservedClassOf(t)
	return closed.guarded
}
