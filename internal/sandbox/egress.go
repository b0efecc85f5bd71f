package sandbox

import (
	"cmp"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
)

// Egress is the part of a Network that confines. It is kept with saved state,
// and holds for what is made from that state. The rest of a Network grants something,
// such as a secret or a public port, and so is never taken from saved state.
type Egress struct {
	Disabled bool `json:"disabled,omitempty"`
	egress.Lists
	traffic.Limits
}

// Egress returns the part that is kept with saved state.
func (n Network) Egress() Egress {
	return Egress{Disabled: n.Disabled, Lists: n.Lists, Limits: n.Limits}
}

// Network returns settings that grant nothing besides.
func (e Egress) Network() Network {
	return Network{Disabled: e.Disabled, Lists: e.Lists, Limits: e.Limits}
}

// Inheriting returns a request's settings together with the rules that are kept with what it starts from.
// A request that says what may be reached has its own rules. A deny list alone adds to the kept rules, since nobody gives one to open more.
func (n Network) Inheriting(kept Egress) Network {
	n.KiBPerSecond = cmp.Or(n.KiBPerSecond, kept.KiBPerSecond)
	n.Connections = cmp.Or(n.Connections, kept.Connections)
	if n.Disabled || n.Allow != nil {
		return n
	}
	n.Lists = egress.Intersect(n.Lists, kept.Lists)
	if kept.Disabled && n.Link != "" { // The request has asked for the link, and gets no more than that.
		n.Allow = []string{}
		return n
	}
	n.Disabled = kept.Disabled
	return n
}

// NarrowedBy is for a sandbox that takes on state which has run under other rules. Both sets of rules then hold.
func (n Network) NarrowedBy(kept Egress) Network {
	n.Disabled = n.Disabled || kept.Disabled
	n.Lists = egress.Intersect(n.Lists, kept.Lists)
	n.Limits = n.Under(kept.Limits)
	return n
}
