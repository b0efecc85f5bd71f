package controller

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"

	"github.com/miekg/dns"

	"ramet/internal/guest"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// Options are the operator's settings for all sandboxes.
type Options struct {
	Ceiling control.Rules
	Limits  traffic.Limits
	// Resolvers are addresses, with or without a port. The default is the host's own.
	Resolvers []string
	// Proxy is the URL of an HTTP or SOCKS5 proxy. With ProxyResolves it is given names, not addresses.
	Proxy         string
	ProxyResolves bool
	// CAFiles have certificates for the gateway and the sandboxes to trust.
	CAFiles []string
	// MemoryMiB is all the memory that the gateway may use.
	MemoryMiB int
}

const (
	minMemoryMiB = 128
	maxMemoryMiB = 1 << 24
)

// settings checks the options, and returns them in the gateway's form.
func (o Options) settings() (control.Settings, error) {
	if o.MemoryMiB < minMemoryMiB || o.MemoryMiB > maxMemoryMiB {
		return control.Settings{}, fmt.Errorf("--gateway-memory-mib must be from %d to %d", minMemoryMiB, maxMemoryMiB)
	}
	if _, err := o.Ceiling.Layer("", "--egress-"); err != nil {
		return control.Settings{}, err
	}
	if err := o.Limits.Check(""); err != nil {
		return control.Settings{}, err
	}
	resolvers, err := parseResolvers(o.Resolvers)
	if err != nil {
		return control.Settings{}, err
	}
	proxyURL, err := o.checkProxy()
	if err != nil {
		return control.Settings{}, err
	}
	extraRoots, err := readCertificates(o.CAFiles)
	if err != nil {
		return control.Settings{}, err
	}
	return control.Settings{
		Ceiling:     o.Ceiling,
		MemoryBytes: int64(o.MemoryMiB) << 20,
		Upstream:    upstream.Settings{Resolvers: resolvers, ProxyURL: proxyURL, ProxyResolves: o.ProxyResolves, ExtraRoots: extraRoots},
	}, nil
}

func parseResolvers(texts []string) ([]string, error) {
	if len(texts) == 0 {
		return hostResolvers(), nil
	}
	var resolvers []string
	for _, text := range texts {
		resolver, err := parseResolver(text)
		if err != nil {
			return nil, fmt.Errorf("--dns: %q is not an address", text)
		}
		resolvers = append(resolvers, withNumericZone(resolver).String())
	}
	return resolvers, nil
}

func parseResolver(text string) (netip.AddrPort, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(address, 53), nil
	}
	return netip.ParseAddrPort(text)
}

// withNumericZone replaces the interface's name in a link-local address, as in
// fe80::1%eth0, with its number. The gateway's seccomp filter keeps it from listing the interfaces.
func withNumericZone(resolver netip.AddrPort) netip.AddrPort {
	address := resolver.Addr()
	if address.Zone() == "" {
		return resolver
	}
	device, err := net.InterfaceByName(address.Zone())
	if err != nil {
		return resolver // The zone may be a number already.
	}
	return netip.AddrPortFrom(address.WithZone(strconv.Itoa(device.Index)), resolver.Port())
}

func hostResolvers() []string {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil
	}
	var resolvers []string
	for _, server := range config.Servers {
		resolver := net.JoinHostPort(server, config.Port)
		if parsed, err := netip.ParseAddrPort(resolver); err == nil {
			resolver = withNumericZone(parsed).String()
		}
		resolvers = append(resolvers, resolver)
	}
	return resolvers
}

// checkProxy never quotes the URL, which may hold a password.
func (o Options) checkProxy() (string, error) {
	if o.Proxy == "" {
		if o.ProxyResolves {
			return "", errors.New("--egress-proxy-resolves needs --egress-proxy")
		}
		return "", nil
	}
	proxy, err := url.Parse(o.Proxy)
	if err != nil || proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
		return "", errors.New("--egress-proxy must be a URL that begins with http://, https:// or socks5://")
	}
	return proxy.String(), nil
}

// readCertificates keeps nothing else of the files, which may hold a key as well.
func readCertificates(files []string) (all []byte, err error) {
	for _, name := range files {
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, fmt.Errorf("--egress-ca: %w", err)
		}
		certificates := parseCertificates(content)
		if len(certificates) == 0 {
			return nil, fmt.Errorf("--egress-ca: %s holds no certificate", name)
		}
		for _, certificate := range certificates {
			all = append(all, encodeCertificate(certificate.Raw)...)
		}
	}
	if len(all) > guest.MaxCertificateBytes {
		return nil, fmt.Errorf("--egress-ca: the certificates take %d bytes, and the limit is %d", len(all), guest.MaxCertificateBytes)
	}
	return all, nil
}

// parseCertificates reads DER or PEM, and passes over all that is no certificate.
func parseCertificates(content []byte) []*x509.Certificate {
	certificates, _ := x509.ParseCertificates(content)
	rest := bytes.TrimPrefix(content, []byte("\ufeff"))
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			return certificates
		}
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
}
