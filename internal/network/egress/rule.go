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

const maxRuleBytes = 300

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

// ParseRule reads a rule. An error completes a sentence that begins with the rule.
func ParseRule(text string) (Rule, error) {
	if strings.Contains(text, "://") {
		return Rule{}, errors.New("is a URL; give only its host")
	}
	host, ports := splitPorts(strings.TrimSpace(text))
	first, last, err := parsePorts(ports)
	if err != nil {
		return Rule{}, err
	}
	rule, err := parseHost(host)
	if err != nil {
		return Rule{}, err
	}
	rule.firstPort = first
	rule.lastPort = last
	return rule, nil
}

// parseHost returns a rule without its ports.
func parseHost(host string) (Rule, error) {
	if host == "*" {
		return Rule{addresses: anywhere}, nil
	}
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		host += "/" + strconv.Itoa(address.BitLen())
	}
	if strings.ContainsAny(host, "/:") {
		addresses, err := parseRange(host)
		return Rule{addresses: addresses}, err
	}
	domain, isWildcard := strings.CutPrefix(host, "*.")
	ascii, err := domainProfile.ToASCII(domain)
	name := CleanName(ascii)
	switch {
	case err != nil || name == "":
		return Rule{}, errors.New("is not an address, a CIDR range, a domain, *.domain or *, with an optional :port")
	case isWildcard:
		return Rule{name: "." + name}, nil
	case name == HostName:
		return Rule{addresses: netip.PrefixFrom(HostLoopback, 32)}, nil
	}
	return Rule{name: name}, nil
}

// domainProfile turns an international domain into ASCII. It allows the underscores and hyphens that real hosts have.
var domainProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

func splitPorts(text string) (host, ports string) {
	const allPorts = "1-65535"
	if bracketed, ok := strings.CutPrefix(text, "["); ok {
		if host, ports, found := strings.Cut(bracketed, "]:"); found {
			return host, ports
		}
		return strings.TrimSuffix(bracketed, "]"), allPorts
	}
	if strings.Count(text, ":") != 1 { // An IPv6 address has several colons.
		return text, allPorts
	}
	host, ports, _ = strings.Cut(text, ":")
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

// The last label must not be a number, or a proxy might read the name as an address.
var (
	validName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	numeric   = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// CleanName returns a host's name in the form that rules match, or an empty string if it is no valid name.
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

// HasName reports whether the rule matches a clean name, wherever that name leads.
func (r Rule) HasName(name string) bool {
	if r.addresses == anywhere {
		return true
	}
	if strings.HasPrefix(r.name, ".") {
		return strings.HasSuffix(name, r.name)
	}
	return r.ByName() && name == r.name
}

func (r Rule) matches(t Target) bool {
	return r.HasPort(t.Port) && (r.HasName(t.Name) || r.addresses.Contains(t.Addr))
}

// ParseRules reads a list. An error names the field and the rule that is at fault. A nil list stays nil.
func ParseRules(field string, texts []string) ([]Rule, error) {
	if texts == nil {
		return nil, nil
	}
	if len(texts) > MaxRules {
		return nil, errdefs.Field(field, "has %d rules, and the limit is %d", len(texts), MaxRules)
	}
	rules := make([]Rule, len(texts))
	for i, text := range texts {
		if len(text) > maxRuleBytes {
			return nil, errdefs.Field(field, "the rule %.100q is too long", text)
		}
		rule, err := ParseRule(text)
		if err != nil {
			return nil, errdefs.Field(field, "the rule %.100q %v", text, err)
		}
		rules[i] = rule
	}
	return rules, nil
}
