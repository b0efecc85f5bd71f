package portproxy

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"ramet/internal/network/egress"
	"ramet/internal/sandbox"
)

// Domain is where port URLs are, as visitors see it.
type Domain struct {
	Secure bool
	Name   string
	// port is empty for the scheme's own.
	port string
}

// ParseDomain takes a name, which is then reached as the server itself is, or a URL for one behind a proxy.
func ParseDomain(text string, secure bool, listenPort uint16) (Domain, error) {
	invalid := fmt.Errorf("--domain: %q is not a domain, or a URL such as https://example.com", text)
	isURL := strings.Contains(text, "://")
	reference := text
	if !isURL {
		reference = "//" + cmp.Or(text, "localhost")
	}
	parsed, err := url.Parse(reference)
	if err != nil {
		return Domain{}, invalid
	}
	if isURL {
		secure = parsed.Scheme == "https"
	} else if parsed.Port() == "" {
		parsed.Host = net.JoinHostPort(parsed.Host, strconv.Itoa(int(listenPort)))
	}
	d := Domain{Secure: secure, Name: egress.CleanName(parsed.Hostname()), port: parsed.Port()}
	if d.Name == "" || len(parsed.Path) > 1 || (parsed.Scheme != "" && parsed.Scheme != d.scheme()) {
		return Domain{}, invalid
	}
	if d.port == d.defaultPort() {
		d.port = ""
	}
	return d, nil
}

func (d Domain) scheme() string {
	if d.Secure {
		return "https"
	}
	return "http"
}

func (d Domain) defaultPort() string {
	if d.Secure {
		return "443"
	}
	return "80"
}

// URL returns the URL of a sandbox's port, without a path.
func (d Domain) URL(sandboxID string, port uint16) string {
	return fmt.Sprintf("%s://%d-%s.%s", d.scheme(), port, sandboxID, d.Host())
}

// AnyURL returns a pattern that matches every port URL.
func (d Domain) AnyURL() string { return d.scheme() + "://*." + d.Host() }

// Host is the name, with its port unless that is the scheme's own.
func (d Domain) Host() string { return strings.TrimSuffix(d.Name+":"+d.port, ":") }

// Site returns what a host names. The port is zero unless that is one of this server's port URLs.
func (d Domain) Site(host string) (sandboxID string, port uint16) {
	found, _ := d.siteOf(host)
	return found.sandboxID, found.port
}

// site is one port of one sandbox.
type site struct {
	sandboxID string
	port      uint16
}

var sitePattern = regexp.MustCompile(`^([0-9]+)-([a-z0-9]{` + strconv.Itoa(sandbox.IDLength) + `})(?:\.|:|$)`)

// siteOf reports whether a host has the form of a port URL's, under whatever
// domain. The site's port is zero unless it is one of this server's.
func (d Domain) siteOf(host string) (site, bool) {
	host = strings.ToLower(host)
	match := sitePattern.FindStringSubmatch(host)
	if match == nil {
		return site{}, false
	}
	port, err := strconv.ParseUint(match[1], 10, 16)
	rest := url.URL{Host: host[len(match[0]):]}
	name := egress.CleanName(rest.Hostname())
	if err != nil || (name != d.Name && name != "localhost") {
		port = 0
	}
	return site{sandboxID: match[2], port: uint16(port)}, true
}
