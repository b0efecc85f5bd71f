package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
)

// On these two ports, a connection that is allowed only by its name must show that name.
const httpPort, httpsPort = 80, 443

func isWebPort(port uint16) bool { return port == httpPort || port == httpsPort }

// needsInspection reports whether what the guest says first matters. Many
// sites share an address, and a server goes by the name that it is then given.
// For HTTPS that is cheap to learn, and a later rule may need it.
func (f *flow) needsInspection() bool {
	return f.goesByName() || (f.peer == nil && (f.asked.Port() == httpsPort || f.cable.plan.Load().hasSecretsOn(f.asked.Port())))
}

var requestLine = regexp.MustCompile(`^[A-Z-]+ /[^ \r\n]* HTTP/1\.[01]\r?\n`)

func (f *flow) inspect(guest *guestConn, dialled stream) {
	inner, outer, port := &previewed{stream: guest}, &previewed{stream: dialled}, f.asked.Port()
	strict := (port == httpPort && f.goesByName()) || (port == httpsPort && f.needsName())
	if strict {
		_ = inner.preview()
	} else {
		previewEither(inner, outer)
	}
	switch {
	case bytes.HasPrefix(inner.ahead, []byte{recordOfHandshake}) && (port != httpPort || !strict):
		f.inspectTLS(inner, outer)
	case strict && port == httpsPort && len(inner.ahead) > 0:
		f.note(traffic.Refused, "it does not begin with TLS, so its name cannot be checked")
		f.cancel()
	case strict && len(inner.ahead) > 0, f.goesByName() && requestLine.Match(inner.ahead):
		f.serveHTTP(inner, outer, "")
	case strict:
		f.count(traffic.Amount{})
		_, _ = outer.Close(), inner.Close() // It has said nothing, and will say no more.
	default:
		f.join(inner, outer)
	}
}

const recordOfHandshake = 22

func (f *flow) inspectTLS(inner, outer *previewed) {
	name, err := inner.serverName()
	switch {
	case err != nil && f.goesByName():
		f.note(traffic.Refused, "its TLS greeting cannot be read, so its name cannot be checked")
		f.cancel()
	case f.checkName(name) != "":
		f.cancel()
	case f.cable.plan.Load().secretsFor(name, f.asked.Port()) != nil:
		f.serveHTTP(inner, outer, name)
	default:
		f.join(inner, outer)
	}
}

// previewed is a stream whose first bytes have been looked at, and will be read again.
type previewed struct {
	stream
	ahead []byte
	err   error
}

// preview reads some more.
func (p *previewed) preview() error {
	more := make([]byte, 4<<10)
	n, err := p.stream.Read(more)
	if p.ahead = append(p.ahead, more[:n]...); !isTimeout(err) {
		p.err = err
	}
	return err
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return errors.Is(err, os.ErrDeadlineExceeded) || (ok && timeout.Timeout())
}

func (p *previewed) Read(data []byte) (int, error) {
	if len(p.ahead) > 0 {
		n := copy(data, p.ahead)
		p.ahead = p.ahead[n:]
		return n, nil
	} else if p.err != nil {
		return 0, p.err
	}
	return p.stream.Read(data)
}

// previewEither waits for whichever speaks first, since in many protocols that is the server.
func previewEither(a, b *previewed) {
	spoke := make(chan bool, 2)
	go func() { spoke <- a.preview() == nil }()
	go func() { spoke <- b.preview() == nil }()
	for _, deadline := range []time.Time{time.Unix(1, 0), {}} {
		<-spoke
		_, _ = a.SetReadDeadline(deadline), b.SetReadDeadline(deadline)
	}
}

// serverName has the standard library read the guest's TLS greeting, and no more.
func (p *previewed) serverName() (name string, err error) {
	greeted := false
	err = tls.Server(&greetingReader{previewed: p}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = egress.CleanName(hello.ServerName)
		greeted = name != "" || hello.ServerName == ""
		return nil, errors.New("a greeting was all that was wanted")
	}}).Handshake()
	if greeted {
		err = nil
	}
	return name, err
}

type greetingReader struct {
	*previewed
	offset int
}

func (g *greetingReader) Read(data []byte) (int, error) {
	const longest = 64 << 10
	for g.offset == len(g.ahead) {
		if g.err != nil || g.offset > longest || g.preview() != nil {
			return 0, io.ErrUnexpectedEOF
		}
	}
	n := copy(data, g.ahead[g.offset:])
	g.offset += n
	return n, nil
}

func (*greetingReader) Write(data []byte) (int, error) { return len(data), nil }
