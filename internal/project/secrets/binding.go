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
	// Format is the header's value, with Slot in place of the secret.
	Format string `json:"format,omitempty"`
	// Username, if it is set, makes the secret the password of Basic authentication. There is then no Format.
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
	// framingHeaders steer the request itself.
	framingHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer", "Expect", "Accept-Encoding"}
)

func canSetHeader(name string) bool {
	return validHeader.MatchString(name) && !slices.Contains(framingHeaders, textproto.CanonicalMIMEHeaderKey(name))
}

func hasControlCharacter(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }

// normalize checks a secret and its value, and fills in the defaults. Its errors never quote the value.
func (s *Secret) normalize(value string) error {
	if !validName.MatchString(s.Name) {
		return errdefs.Field("name", "must be up to 63 letters, digits, dashes and underscores, and begin with a letter or an underscore")
	}
	if err := checkValue(value); err != nil {
		return err
	}
	if err := checkLabels(s.Labels); err != nil {
		return err
	}
	if s.Unbound {
		s.Binding = Binding{Hosts: []string{}}
		return nil
	}
	s.setDefaults()
	if err := s.check(); err != nil {
		return err
	}
	var err error
	s.Hosts, err = normalizeHosts(s.Hosts)
	return err
}

func checkValue(value string) error {
	if value == "" || len(value) > MaxValueBytes {
		return errdefs.Field("value", "must have from 1 to %d bytes", MaxValueBytes)
	}
	if hasControlCharacter(value) || value != strings.TrimSpace(value) {
		return errdefs.Field("value", "has a line break, a control character or a space at an end, which no header can carry")
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for name, text := range labels {
		size += len(name) + len(text)
	}
	if len(labels) > MaxLabels || size > MaxValueBytes {
		return errdefs.Field("metadata", "has at most %d entries, and %d bytes", MaxLabels, MaxValueBytes)
	}
	return nil
}

func (b *Binding) setDefaults() {
	b.Header = textproto.CanonicalMIMEHeaderKey(cmp.Or(b.Header, "Authorization"))
	if b.Format != "" || b.Username != "" {
		return
	}
	b.Format = Slot
	if b.Header == "Authorization" {
		b.Format = "Bearer " + Slot
	}
}

func (b *Binding) check() error {
	switch {
	case !canSetHeader(b.Header):
		return errdefs.Field("header", "%.100q is not a header that can carry a secret", b.Header)
	case b.Username != "" && b.Format != "":
		return errdefs.Field("username", "does not go with format")
	case len(b.Username) > 200 || strings.Contains(b.Username, ":") || hasControlCharacter(b.Username):
		return errdefs.Field("username", "must be up to 200 bytes, without a colon")
	case b.Username == "" && (len(b.Format) > 200 || strings.Count(b.Format, Slot) != 1 || hasControlCharacter(b.Format)):
		return errdefs.Field("format", "must be one line of up to 200 bytes, with %s once in it", Slot)
	case len(b.Hosts) == 0 || len(b.Hosts) > MaxHosts:
		return errdefs.Field("hosts", "must name from 1 to %d hosts", MaxHosts)
	}
	return nil
}

// normalizeHosts gives each host its port, which is 443 by default.
func normalizeHosts(texts []string) ([]string, error) {
	rules, err := egress.ParseRules("hosts", texts)
	if err != nil {
		return nil, err
	}
	hosts := make([]string, len(rules))
	for i, rule := range rules {
		if !rule.ByName() {
			return nil, errdefs.Field("hosts", "%.100q is not a domain or *.domain, for which a certificate could be checked", texts[i])
		}
		hosts[i] = rule.String()
		if rule.AllPorts() {
			hosts[i] += ":443"
		}
	}
	return hosts, nil
}

// CheckHeader refuses a header that the gateway cannot set. It returns the host with its port.
func CheckHeader(host, name, value string) (string, error) {
	if !canSetHeader(name) {
		return "", errdefs.Field("header", "%.100q is not one that the gateway can set", name)
	}
	if len(value) > MaxValueBytes || hasControlCharacter(value) {
		return "", errdefs.Field("header", "the value of %s must be one line of up to %d bytes", name, MaxValueBytes)
	}
	hosts, err := normalizeHosts([]string{host})
	if err != nil {
		return "", err
	}
	return hosts[0], nil
}

// HeaderValue returns the header that is sent for a value, and the texts in that header which would give the value away.
func (b Binding) HeaderValue(value string) (header string, toRedact []string) {
	if b.Username == "" {
		return strings.Replace(b.Format, Slot, value, 1), []string{value}
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(b.Username + ":" + value))
	return "Basic " + encoded, []string{value, strings.TrimRight(encoded, "=")}
}
