package native

import (
	"slices"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// HeaderRule has the gateway set a header in a sandbox's HTTPS requests for a host.
type HeaderRule struct {
	Host  string `json:"host" maxLength:"300" doc:"A domain or *.domain"`
	Name  string `json:"name" maxLength:"100"`
	Value string `json:"value,omitempty" doc:"It is never shown. A rule without one keeps the value that it has. ${e2b.secrets.NAME} stands for a secret"`
}

// describeHeaders returns nil for none.
func describeHeaders(headers []sandbox.Header) (rules []HeaderRule) {
	for _, h := range headers {
		rules = append(rules, HeaderRule{Host: h.Host, Name: h.Name})
	}
	return rules
}

// settingsOver returns the settings of a sandbox that has some headers so far.
func (n Network) settingsOver(present []sandbox.Header) (sandbox.Network, error) {
	settings := n.settings()
	if n.Headers == nil {
		settings.Headers = present
	}
	for i, rule := range n.Headers {
		if rule.Value != "" {
			continue
		}
		found := slices.IndexFunc(present, func(h sandbox.Header) bool { return h.IsFor(rule.Host, rule.Name) })
		if found < 0 {
			return sandbox.Network{}, errdefs.Field("network.headers", "the sandbox has no header %s for %s to keep; give its value, or leave it out", rule.Name, rule.Host)
		}
		settings.Headers[i] = present[found]
	}
	return settings, nil
}

func headersOf(rules []HeaderRule) (headers []sandbox.Header) {
	for _, rule := range rules {
		headers = append(headers, sandbox.Header{Host: strings.ToLower(rule.Host), Name: rule.Name, Value: rule.Value})
	}
	return headers
}
