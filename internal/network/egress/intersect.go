package egress

import (
	"slices"
	"strings"
)

// Intersect returns lists that allow only what both a and b allow. Where that
// cannot be written as a rule, as for a name and an address, it allows less.
// Lists that are malformed, or too long together, allow nothing.
func Intersect(a, b Lists) Lists {
	if b.isOpen() || a.equal(b) {
		return a
	}
	if a.isOpen() {
		return b
	}
	nothing := Lists{Allow: []string{}}
	first, err := NewLayer("", "", a, nil)
	if err != nil {
		return nothing
	}
	second, err := NewLayer("", "", b, nil)
	if err != nil {
		return nothing
	}
	both := Lists{Allow: textsOf(allowedByBoth(first.allow, second.allow)), Deny: textsOf(slices.Concat(first.deny, second.deny))}
	if len(both.Allow) > MaxRules || len(both.Deny) > MaxRules {
		return nothing
	}
	return both
}

// isOpen reports whether the lists narrow nothing.
func (l Lists) isOpen() bool { return l.Allow == nil && len(l.Deny) == 0 }

func (l Lists) equal(other Lists) bool {
	return (l.Allow == nil) == (other.Allow == nil) && slices.Equal(l.Allow, other.Allow) && slices.Equal(l.Deny, other.Deny)
}

// allowedByBoth stops early once the result is past MaxRules. A nil list allows everything.
func allowedByBoth(a, b []Rule) []Rule {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	both := []Rule{}
	seen := make(map[Rule]bool)
	for _, first := range a {
		for _, second := range b {
			common, found := overlap(first, second)
			if found && !seen[common] {
				seen[common] = true
				both = append(both, common)
			}
		}
		if len(both) > MaxRules {
			break
		}
	}
	return both
}

// overlap returns a rule for what two rules both match.
func overlap(a, b Rule) (common Rule, found bool) {
	switch {
	case a.hasHostsOf(b):
		common = b
	case b.hasHostsOf(a):
		common = a
	default:
		return Rule{}, false
	}
	common.firstPort = max(a.firstPort, b.firstPort)
	common.lastPort = min(a.lastPort, b.lastPort)
	return common, common.firstPort <= common.lastPort
}

func (r Rule) hasHostsOf(other Rule) bool {
	switch {
	case r.addresses == anywhere:
		return true
	case r.ByName() != other.ByName():
		return false
	case r.ByName():
		return r.name == other.name || (r.name[0] == '.' && strings.HasSuffix(other.name, r.name))
	}
	return r.addresses.Bits() <= other.addresses.Bits() && r.addresses.Contains(other.addresses.Addr())
}

// textsOf leaves out repetitions. A nil list stays nil.
func textsOf(rules []Rule) []string {
	if rules == nil {
		return nil
	}
	texts := make([]string, len(rules))
	for i, rule := range rules {
		texts[i] = rule.String()
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}
