// Package egress decides where a sandbox may connect to. It only decides: the
// gateway asks it about each name that it would look up and each address that it would dial.
package egress

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"ramet/internal/sys/errdefs"
)

// HostName is a sandbox's name for the loopback address of its host.
const HostName = "host.internal"

// MaxRules bounds one list.
const MaxRules = 1000

// HostLoopback is the address that HostName stands for.
var HostLoopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Rule matches a range of ports on some hosts. Its text is HOST or HOST:PORTS.
type Rule struct {
	// Either addresses or name is set. A name that begins with a dot matches those that end in it.
	addresses           netip.Prefix
	name                string
	firstPort, lastPort uint16
}

var anywhere = netip.MustParsePrefix("0.0.0.0/0")

// ParseRule reads a rule.
func ParseRule(text string) (rule Rule, err error) {
	host, ports := splitPorts(strings.TrimSpace(text))
	if strings.Contains(text, "://") {
		return rule, errors.New("is a URL; give only its host")
	}
	if rule.firstPort, rule.lastPort, err = parsePorts(ports); err != nil {
		return rule, err
	}
	if host == "*" {
		rule.addresses = anywhere
		return rule, nil
	}
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		host += "/" + strconv.Itoa(address.BitLen())
	}
	if strings.ContainsAny(host, "/:") {
		rule.addresses, err = parseRange(host)
		return rule, err
	}
	base, wild := strings.CutPrefix(host, "*.")
	if rule.name, err = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(base); err == nil {
		rule.name = CleanName(rule.name)
	}
	switch {
	case err != nil || rule.name == "":
		return rule, errors.New("is not an address, a CIDR range, a domain, *.domain or *, with an optional :port")
	case wild:
		rule.name = "." + rule.name
	case rule.name == HostName:
		rule.name, rule.addresses = "", netip.PrefixFrom(HostLoopback, 32)
	}
	return rule, nil
}

func splitPorts(text string) (host, ports string) {
	host, ports = text, "1-65535"
	if inner, ok := strings.CutPrefix(text, "["); ok {
		if before, after, found := strings.Cut(inner, "]:"); found {
			return before, after
		}
		return strings.TrimSuffix(inner, "]"), ports
	}
	if strings.Count(text, ":") == 1 {
		host, ports, _ = strings.Cut(text, ":")
	}
	return host, ports
}

func parsePorts(text string) (first, last uint16, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return 0, 0, errors.New("needs a port from 1 to 65535 after its colon, or a range such as 8000-8999")
	}
	return uint16(low), uint16(high), nil
}

func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("is not an address or a CIDR range")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}

// The last label is no number, or a proxy might read the name as an address.
var (
	validName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	numeric   = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// CleanName returns a host's name in the form that rules match, or nothing if it is none.
func CleanName(name string) string {
	name = strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' { // Not ToLower, which turns the Kelvin sign into a k.
			return r - 'A' + 'a'
		}
		return r
	}, strings.TrimSuffix(name, "."))
	if len(name) > 253 || !validName.MatchString(name) || numeric.MatchString(name) {
		return ""
	}
	return name
}

func (r Rule) String() string {
	host := r.name
	switch {
	case strings.HasPrefix(host, "."):
		host = "*" + host
	case r.addresses == anywhere:
		host = "*"
	case r.addresses.Addr().Is6():
		host = "[" + r.addresses.String() + "]"
	case r.addresses.IsSingleIP():
		host = r.addresses.Addr().String()
	case host == "":
		host = r.addresses.String()
	}
	switch {
	case r.AllPorts():
		return host
	case r.firstPort == r.lastPort:
		return fmt.Sprintf("%s:%d", host, r.firstPort)
	}
	return fmt.Sprintf("%s:%d-%d", host, r.firstPort, r.lastPort)
}

// ByName reports whether the rule is about domains.
func (r Rule) ByName() bool { return r.name != "" }

// AllPorts reports whether the rule names no port.
func (r Rule) AllPorts() bool { return r.firstPort == 1 && r.lastPort == math.MaxUint16 }

// HasPort reports whether a port is among the rule's.
func (r Rule) HasPort(port uint16) bool { return r.firstPort <= port && port <= r.lastPort }

// HasName reports whether the rule matches a clean name, wherever that leads.
func (r Rule) HasName(name string) bool {
	return r.addresses == anywhere || (r.ByName() && (name == r.name || (r.name[0] == '.' && strings.HasSuffix(name, r.name))))
}

func (r Rule) matches(t Target) bool {
	return r.HasPort(t.Port) && (r.HasName(t.Name) || r.addresses.Contains(t.Addr))
}

// ParseRules reads a list, and names the field and the rule that is at fault. A nil list stays nil.
func ParseRules(field string, texts []string) ([]Rule, error) {
	if texts == nil {
		return nil, nil
	} else if len(texts) > MaxRules {
		return nil, errdefs.Field(field, "has %d rules, and the limit is %d", len(texts), MaxRules)
	}
	rules := make([]Rule, len(texts))
	for i, text := range texts {
		var err error
		if len(text) > 300 {
			err = errors.New("is too long")
		} else {
			rules[i], err = ParseRule(text)
		}
		if err != nil {
			return nil, errdefs.Field(field, "the rule %.100q %v", text, err)
		}
	}
	return rules, nil
}
