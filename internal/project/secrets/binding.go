package secrets

import (
	"cmp"
	"encoding/base64"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"ramet/internal/network/egress"
	"ramet/internal/sys/errdefs"
)

// Binding says where a secret goes.
type Binding struct {
	// Hosts are domains or wildcards, each with its port.
	Hosts  []string `json:"hosts"`
	Header string   `json:"header"`
	// Format is the header's value, with Slot for the secret. With Username there is none, and the secret is its Basic password.
	Format   string `json:"format,omitempty"`
	Username string `json:"username,omitempty"`
}

// Slot is where a format takes the value.
const Slot = "{secret}"

// Limits on one secret.
const (
	MaxValueBytes = 8 << 10
	MaxHosts      = 32
	MaxLabels     = 32
)

var (
	validName   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,62}$`)
	validHeader = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)
	// framing headers steer the request itself.
	framing = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer", "Expect", "Accept-Encoding"}
)

// normalize never quotes the value.
func (s *Secret) normalize(value string) error {
	s.Header = textproto.CanonicalMIMEHeaderKey(cmp.Or(s.Header, "Authorization"))
	if s.Format == "" && s.Username == "" {
		if s.Format = Slot; s.Header == "Authorization" {
			s.Format = "Bearer " + Slot
		}
	}
	labelBytes := 0
	for name, text := range s.Labels {
		labelBytes += len(name) + len(text)
	}
	switch {
	case !validName.MatchString(s.Name):
		return errdefs.Field("name", "must be up to 63 letters, digits, dashes and underscores, and begin with a letter or an underscore")
	case value == "" || len(value) > MaxValueBytes:
		return errdefs.Field("value", "must have from 1 to %d bytes", MaxValueBytes)
	case strings.ContainsFunc(value, unicode.IsControl) || value != strings.TrimSpace(value):
		return errdefs.Field("value", "has a line break, a control character or a space at an end, which no header can carry")
	case len(s.Labels) > MaxLabels || labelBytes > MaxValueBytes:
		return errdefs.Field("metadata", "has at most %d entries, and %d bytes", MaxLabels, MaxValueBytes)
	case s.Unbound:
		s.Binding = Binding{Hosts: []string{}}
		return nil
	case !validHeader.MatchString(s.Header) || slices.Contains(framing, s.Header):
		return errdefs.Field("header", "%.100q is not a header that can carry a secret", s.Header)
	case s.Username != "" && s.Format != "":
		return errdefs.Field("username", "does not go with format")
	case len(s.Username) > 200 || strings.Contains(s.Username, ":") || strings.ContainsFunc(s.Username, unicode.IsControl):
		return errdefs.Field("username", "must be up to 200 bytes, without a colon")
	case s.Username == "" && (len(s.Format) > 200 || strings.Count(s.Format, Slot) != 1 || strings.ContainsFunc(s.Format, unicode.IsControl)):
		return errdefs.Field("format", "must be one line of up to 200 bytes, with %s once in it", Slot)
	case len(s.Hosts) == 0 || len(s.Hosts) > MaxHosts:
		return errdefs.Field("hosts", "must name from 1 to %d hosts", MaxHosts)
	}
	return s.normalizeHosts()
}

// CheckHeader refuses one that the gateway cannot set, and returns its host with the port.
func CheckHeader(host, name, value string) (string, error) {
	if !validHeader.MatchString(name) || slices.Contains(framing, textproto.CanonicalMIMEHeaderKey(name)) {
		return "", errdefs.Field("header", "%.100q is not one that the gateway can set", name)
	} else if len(value) > MaxValueBytes || strings.ContainsFunc(value, unicode.IsControl) {
		return "", errdefs.Field("header", "the value of %s must be one line of up to %d bytes", name, MaxValueBytes)
	}
	b := Binding{Hosts: []string{host}}
	if err := b.normalizeHosts(); err != nil {
		return "", err
	}
	return b.Hosts[0], nil
}

func (b *Binding) normalizeHosts() error {
	rules, err := egress.ParseRules("hosts", b.Hosts)
	hosts := make([]string, len(rules))
	for i, rule := range rules {
		if !rule.ByName() {
			return errdefs.Field("hosts", "%.100q is not a domain or *.domain, for which a certificate could be checked", b.Hosts[i])
		}
		if hosts[i] = rule.String(); rule.AllPorts() {
			hosts[i] += ":443"
		}
	}
	b.Hosts = hosts
	return err
}

// HeaderValue returns what is sent for a value, and the texts in it that give the value away.
func (b Binding) HeaderValue(value string) (header string, telling []string) {
	if b.Username == "" {
		return strings.Replace(b.Format, Slot, value, 1), []string{value}
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(b.Username + ":" + value))
	return "Basic " + encoded, []string{value, strings.TrimRight(encoded, "=")}
}
