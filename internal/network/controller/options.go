package controller

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"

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
	// MemoryMiB is the gateway's.
	MemoryMiB int
}

const minMemoryMiB, maxMemoryMiB = 128, 1 << 24

func (o Options) settings() (settings control.Settings, err error) {
	settings = control.Settings{Ceiling: o.Ceiling, Uplink: upstream.Settings{ProxyResolves: o.ProxyResolves}}
	settings.MemoryBytes = int64(o.MemoryMiB) << 20
	if o.MemoryMiB < minMemoryMiB || o.MemoryMiB > maxMemoryMiB {
		return settings, fmt.Errorf("--gateway-memory-mib must be from %d to %d", minMemoryMiB, maxMemoryMiB)
	}
	_, rulesErr := o.Ceiling.Layer("", "--egress-")
	var resolversErr, proxyErr, rootsErr error
	settings.Uplink.Resolvers, resolversErr = parseResolvers(o.Resolvers)
	settings.Uplink.ProxyURL, proxyErr = o.checkProxy()
	settings.Uplink.ExtraRoots, rootsErr = readCertificates(o.CAFiles)
	return settings, cmp.Or(rulesErr, o.Limits.Check(""), resolversErr, proxyErr, rootsErr)
}

func parseResolvers(texts []string) (resolvers []string, err error) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			text = netip.AddrPortFrom(address, 53).String()
		} else if _, err := netip.ParseAddrPort(text); err != nil {
			return nil, fmt.Errorf("--dns: %q is not an address", text)
		}
		resolvers = append(resolvers, text)
	}
	if resolvers == nil {
		return hostResolvers(), nil
	}
	return resolvers, nil
}

func hostResolvers() (resolvers []string) {
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, server := range config.Servers {
			resolvers = append(resolvers, net.JoinHostPort(server, config.Port))
		}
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
		certificates, _ := x509.ParseCertificates(content) // It may be in DER.
		for block, rest := pem.Decode(bytes.TrimPrefix(content, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				certificates = append(certificates, certificate)
			}
		}
		if len(certificates) == 0 {
			return nil, fmt.Errorf("--egress-ca: %s holds no certificate", name)
		}
		for _, certificate := range certificates {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
		}
	}
	if len(all) > guest.MaxCertificateBytes {
		return nil, fmt.Errorf("--egress-ca: the certificates take %d bytes, and the limit is %d", len(all), guest.MaxCertificateBytes)
	}
	return all, nil
}
