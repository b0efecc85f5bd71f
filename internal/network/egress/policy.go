package egress

import (
	"fmt"
	"net/netip"
	"slices"

	"ramet/internal/sys/errdefs"
)

// Lists narrow what can be reached.
type Lists struct {
	// Allow, unless it is nil, is all that may be reached.
	Allow []string `json:"allow,omitzero"`
	// Deny wins over Allow, except for a rule that denies everything.
	Deny []string `json:"deny,omitempty"`
}

// Layer is the compiled rules of one party: the server, a project or a sandbox. A target must pass every layer.
type Layer struct {
	owner             string
	open, allow, deny []Rule
}

// NewLayer compiles lists. Only an operator's layer may open what is closed by
// default. An error names the list, after fieldPrefix, and comes with a layer that allows nothing.
func NewLayer(owner, fieldPrefix string, lists Lists, open []string) (Layer, error) {
	closed := Layer{owner: owner, allow: []Rule{}}
	opened, err := parseReachable(fieldPrefix+"open", open)
	if err != nil {
		return closed, err
	}
	allow, err := parseReachable(fieldPrefix+"allow", lists.Allow)
	if err != nil {
		return closed, err
	}
	deny, err := ParseRules(fieldPrefix+"deny", lists.Deny)
	if err != nil {
		return closed, err
	}
	// To deny everything means to allow only what the allow list has.
	if slices.ContainsFunc(deny, Rule.matchesEverything) {
		deny = slices.DeleteFunc(deny, Rule.matchesEverything)
		if allow == nil {
			allow = []Rule{}
		}
	}
	return Layer{owner: owner, open: opened, allow: allow, deny: deny}, nil
}

func (r Rule) matchesEverything() bool { return r.addresses == anywhere && r.AllPorts() }

// parseReachable reads a list of what may be reached, in which an IPv6 rule would be a mistake.
func parseReachable(field string, texts []string) ([]Rule, error) {
	rules, err := ParseRules(field, texts)
	if err != nil {
		return nil, err
	}
	for i, rule := range rules {
		if rule.addresses.Addr().Is6() {
			return nil, errdefs.Field(field, "the rule %.100q is for IPv6, to which sandboxes have no route", texts[i])
		}
	}
	return rules, nil
}

// Policy is the layers that hold for one sandbox.
type Policy []Layer

// Target is where a connection would go.
type Target struct {
	// Name is the one that Addr is known by, if any.
	Name string
	// Addr is what would be dialled. It is missing only if a proxy is to look the name up.
	Addr netip.Addr
	Port uint16
	// OnHost says that Addr is one of the host's own, and API that Ramet listens on its Port.
	OnHost, API bool
}

// Check says why a connection may not be made, if it may not.
func (p Policy) Check(t Target) (refusal string) {
	t.Addr = t.Addr.Unmap()
	closed, isReserved := reservedClassOf(t)
	if isReserved && !p.opens(t, closed) {
		return closed.reason
	}
	matches := func(r Rule) bool { return r.matches(t) }
	return p.refusal(matches, matches)
}

// refusal returns the first layer's objection. The two functions say whether a rule of each list applies.
func (p Policy) refusal(allows, denies func(Rule) bool) string {
	for _, l := range p {
		if refusal := l.denial(denies); refusal != "" {
			return refusal
		}
		if l.allow != nil && !slices.ContainsFunc(l.allow, allows) {
			return fmt.Sprintf("it is not on the %s's allow list", l.owner)
		}
	}
	return ""
}

func (l Layer) denial(denies func(Rule) bool) string {
	i := slices.IndexFunc(l.deny, denies)
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("the %s's deny list has %s", l.owner, l.deny[i])
}

func (p Policy) anyOpenRule(is func(Rule) bool) bool {
	return slices.ContainsFunc(p, func(l Layer) bool { return slices.ContainsFunc(l.open, is) })
}

// opens reports whether the operator has opened a target that is closed by default.
func (p Policy) opens(t Target, closed class) bool {
	return p.anyOpenRule(func(r Rule) bool {
		if closed.guarded && !r.addresses.IsSingleIP() {
			return false
		}
		if t.API && r.firstPort != r.lastPort { // Ramet's own port is never opened as part of a range.
			return false
		}
		return r.matches(t)
	})
}

// DeniesNames reports whether a connection to a port could be refused for its name.
func (p Policy) DeniesNames(port uint16) bool {
	return slices.ContainsFunc(p, func(l Layer) bool {
		return slices.ContainsFunc(l.deny, func(r Rule) bool { return r.ByName() && r.HasPort(port) })
	})
}

// NeedsNames reports whether some addresses can be reached only by their names.
func (p Policy) NeedsNames() bool {
	return slices.ContainsFunc(p, func(l Layer) bool {
		return slices.ContainsFunc(l.allow, Rule.ByName) || slices.ContainsFunc(l.open, Rule.ByName)
	})
}
