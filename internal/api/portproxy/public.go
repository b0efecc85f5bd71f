package portproxy

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"ramet/internal/network/controller"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// PublicPolicy decides which ports anyone may use.
//
// E2B's clients expect all to be public unless they say otherwise. That holds only for
// visitors on the server's own machine, until the operator allows it for all.
type PublicPolicy struct {
	Network *controller.Service
	// Exposed says that other machines can reach the server.
	Exposed bool
	// ByDefault is the operator's consent.
	ByDefault bool
}

// IsExposed reports whether other machines can reach a server, by its own address or through a proxy.
func IsExposed(listening net.Addr, domain Domain) bool {
	isLocalName := strings.HasSuffix("."+domain.Name, ".localhost")
	return !isLocalName || !listening.(*net.TCPAddr).IP.IsLoopback()
}

// Settings returns a sandbox's, without a default that does not hold on this server.
func (p PublicPolicy) Settings(record sandbox.Record) sandbox.Network {
	settings := record.Network
	if settings.PublicUnasked && p.Exposed && !p.ByDefault {
		settings.Public = false
	}
	return settings
}

// IsPublic reports whether anyone may use a port URL.
func (p PublicPolicy) IsPublic(record sandbox.Record, port uint16) bool {
	record.Network = p.Settings(record)
	return p.Network.IsPublic(record, port)
}

var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// seenBy counts the server as exposed to a request that has come through a proxy, of which it may not have been told.
func (p PublicPolicy) seenBy(r *http.Request) PublicPolicy {
	p.Exposed = p.Exposed || slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" })
	return p
}

// refusal is for a visitor who has brought nothing to a port that is not public.
func (p PublicPolicy) refusal(record sandbox.Record, port uint16) error {
	if p.Network.IsPublic(record, port) {
		return errdefs.New(errdefs.Unauthenticated, "this port is private, since other machines can reach this server and nobody has asked to make it public. "+
			"Send the sandbox's traffic token in the header %s, or open a link from `ramet url`. To open it to anyone, create the sandbox with network.allowPublicTraffic set to true, "+
			"or run `ramet network %s --public-port %d`. The operator can make that E2B's default with `ramet serve --e2b-public-ports`", TrafficHeader, record.ID, port)
	}
	return errdefs.New(errdefs.Unauthenticated, "this port is private: open it with a signed link, or send its token in the header %s", TokenHeader)
}
