package gateway

import (
	"bytes"
	"regexp"

	"ramet/internal/network/traffic"
)

// On these two ports, a connection that is allowed only by its name must show that name.
const (
	httpPort  = 80
	httpsPort = 443
)

// tlsHandshakeRecord is the first byte of a TLS connection.
const tlsHandshakeRecord = 22

var requestLine = regexp.MustCompile(`^[A-Z-]+ /[^ \r\n]* HTTP/1\.[01]\r?\n`)

func isWebPort(port uint16) bool { return port == httpPort || port == httpsPort }

// needsInspection reports whether the guest's first bytes matter. Many sites share an address,
// and a server picks the site by the name in those bytes. For HTTPS the name is cheap
// to learn, and a later change of the rules may need it.
func (f *flow) needsInspection() bool {
	if f.peer != nil {
		return false
	}
	port := f.requested.Port()
	return f.dependsOnName() || port == httpsPort || f.link.config.Load().hasSecretsOn(port)
}

// inspect looks at the first bytes of a connection, and then carries it in the way that its protocol needs.
func (f *flow) inspect(guestSide, remoteSide stream) {
	guest := &peekedStream{stream: guestSide}
	remote := &peekedStream{stream: remoteSide}
	port := f.requested.Port()
	mustBeHTTP := port == httpPort && f.dependsOnName()
	mustBeTLS := port == httpsPort && f.needsName()
	if mustBeHTTP || mustBeTLS {
		_ = guest.peek() // After an error there are no bytes, which is handled below.
	} else {
		peekEither(guest, remote)
	}

	switch {
	case (mustBeHTTP || mustBeTLS) && len(guest.peeked) == 0:
		// The guest has closed without a word.
		f.count(traffic.Amount{})
		_ = remote.Close()
		_ = guest.Close()
	case mustBeHTTP:
		f.relayHTTP(guest, remote, "")
	case bytes.HasPrefix(guest.peeked, []byte{tlsHandshakeRecord}):
		f.inspectTLS(guest, remote)
	case mustBeTLS:
		f.logAttempt(traffic.Refused, "it does not begin with TLS, so its name cannot be checked")
		f.cancel()
	case f.dependsOnName() && requestLine.Match(guest.peeked):
		f.relayHTTP(guest, remote, "")
	default:
		f.join(guest, remote)
	}
}

func (f *flow) inspectTLS(guest, remote *peekedStream) {
	name, err := guest.serverName()
	if err != nil && f.dependsOnName() {
		f.logAttempt(traffic.Refused, "its TLS greeting cannot be read, so its name cannot be checked")
		f.cancel()
		return
	}
	if refusal := f.checkName(name); refusal != "" {
		f.cancel()
		return
	}
	if f.link.config.Load().secretsFor(name, f.requested.Port()) != nil {
		f.relayHTTP(guest, remote, name)
		return
	}
	f.join(guest, remote)
}
