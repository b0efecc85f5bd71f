package egress

import (
	"net/netip"
	"slices"
	"strings"
)

// OpensName reports whether the operator has opened a name as one of the private network.
func (p Policy) OpensName(name string) bool {
	return p.anyOpenRule(func(r Rule) bool { return r.ByName() && r.HasName(name) })
}

// CheckName says why a name may not be looked up, if it may not. A question
// could carry data out, so a list of only addresses allows none.
func (p Policy) CheckName(name string) (refusal string) {
	return p.refusal(func(r Rule) bool { return r.HasName(name) }, denying(name))
}

// CheckAlias is CheckName for the name that an allowed name points to. Only a deny list can refuse that.
func (p Policy) CheckAlias(name string) (refusal string) {
	for _, l := range p {
		if refusal := l.denial(denying(name)); refusal != "" {
			return refusal
		}
	}
	return ""
}

// CheckReverseName keeps a sandbox from learning the name of a closed address.
func (p Policy) CheckReverseName(name string) (refusal string) {
	reversed, isReverse := strings.CutSuffix(name, ".in-addr.arpa")
	if !isReverse {
		return ""
	}
	address, err := netip.ParseAddr(reversed)
	if err != nil || !address.Is4() {
		return ""
	}
	octets := address.As4()
	slices.Reverse(octets[:])
	return p.CheckAnswer("", netip.AddrFrom4(octets))
}

func denying(name string) func(Rule) bool {
	return func(r Rule) bool { return r.AllPorts() && r.HasName(name) }
}

// CheckAnswer says why a sandbox may not learn an address, if it is closed on every port.
func (p Policy) CheckAnswer(name string, address netip.Addr) (refusal string) {
	closed, isReserved := reservedClassOf(Target{Addr: address})
	if !isReserved || p.anyOpenRule(func(r Rule) bool { return r.HasName(name) || r.addresses.Contains(address) }) {
		return ""
	}
	return closed.reason
}
