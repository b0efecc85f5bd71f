package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"ramet/internal/sys/errdefs"
)

// Lists narrow what can be reached.
type Lists struct {
	// Allow, unless it is nil, is all that may be reached.
	Allow []string `json:"allow,omitzero"`
	// Deny wins over Allow, but for a rule that denies everything.
	Deny []string `json:"deny,omitempty"`
}

// Layer is one party's say. A target must pass every layer.
type Layer struct {
	owner             string
	open, allow, deny []Rule
}

// NewLayer compiles lists. Only an operator's layer may open what is closed by
// default. An error names the list, after fieldPrefix.
func NewLayer(owner, fieldPrefix string, lists Lists, open []string) (Layer, error) {
	l := Layer{owner: owner}
	var openErr, allowErr, denyErr error
	l.open, openErr = parseReachable(fieldPrefix+"open", open)
	l.allow, allowErr = parseReachable(fieldPrefix+"allow", lists.Allow)
	l.deny, denyErr = ParseRules(fieldPrefix+"deny", lists.Deny)
	everything := func(r Rule) bool { return r.addresses == anywhere && r.AllPorts() }
	if slices.ContainsFunc(l.deny, everything) {
		l.deny, l.allow = slices.DeleteFunc(l.deny, everything), append([]Rule{}, l.allow...)
	}
	return l, cmp.Or(openErr, allowErr, denyErr)
}

func parseReachable(field string, texts []string) ([]Rule, error) {
	rules, err := ParseRules(field, texts)
	if i := slices.IndexFunc(rules, func(r Rule) bool { return r.addresses.Addr().Is6() }); i >= 0 {
		return nil, errdefs.Field(field, "the rule %.100q is for IPv6, to which sandboxes have no route", texts[i])
	}
	return rules, err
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

// Verdict is a policy's answer.
type Verdict struct {
	// Refusal says why not, and is empty if the target may be reached.
	Refusal string
	// Opened means that it is closed by default, and so is not behind a proxy.
	Opened bool
}

// Check decides on a connection.
func (p Policy) Check(t Target) (verdict Verdict) {
	t.Addr = t.Addr.Unmap()
	if closed, is := classOf(t); is {
		if verdict.Opened = p.opens(t, closed); !verdict.Opened {
			return Verdict{Refusal: closed.reason}
		}
	}
	matches := func(r Rule) bool { return r.matches(t) }
	verdict.Refusal = p.refusal(matches, matches)
	return verdict
}

func (p Policy) refusal(allows, denies func(Rule) bool) string {
	for _, l := range p {
		if i := slices.IndexFunc(l.deny, denies); i >= 0 {
			return fmt.Sprintf("the %s's deny list has %s", l.owner, l.deny[i])
		}
		if l.allow != nil && !slices.ContainsFunc(l.allow, allows) {
			return fmt.Sprintf("it is not on the %s's allow list", l.owner)
		}
	}
	return ""
}

func (p Policy) anyOpenRule(is func(Rule) bool) bool {
	return slices.ContainsFunc(p, func(l Layer) bool { return slices.ContainsFunc(l.open, is) })
}

func (p Policy) opens(t Target, closed class) bool {
	return p.anyOpenRule(func(r Rule) bool {
		return r.matches(t) && (!closed.guarded || r.addresses.IsSingleIP()) && (!t.API || r.firstPort == r.lastPort)
	})
}

// OpensName reports whether the operator has opened a name as one of the private network.
func (p Policy) OpensName(name string) bool {
	return p.anyOpenRule(func(r Rule) bool { return r.ByName() && r.HasName(name) })
}

// CheckName says why a name may not be looked up, if it may not. A question
// could carry data out, so a list of only addresses allows none.
func (p Policy) CheckName(name string) (refusal string) {
	return p.refusal(func(r Rule) bool { return r.HasName(name) }, denying(name))
}

// CheckAlias is CheckName for what an allowed name points to, which only a deny list can refuse.
func (p Policy) CheckAlias(name string) (refusal string) {
	for _, l := range p {
		l.allow = nil
		if refusal = (Policy{l}).refusal(nil, denying(name)); refusal != "" {
			break
		}
	}
	return refusal
}

func denying(name string) func(Rule) bool {
	return func(r Rule) bool { return r.AllPorts() && r.HasName(name) }
}

// CheckAnswer says why a sandbox may not learn an address, if it is closed on every port.
func (p Policy) CheckAnswer(name string, address netip.Addr) (refusal string) {
	closed, is := classOf(Target{Addr: address})
	if !is || p.anyOpenRule(func(r Rule) bool { return r.HasName(name) || r.addresses.Contains(address) }) {
		return ""
	}
	return closed.reason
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
