package ramet

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

// PortTokenHeader carries a Port's Token.
const PortTokenHeader = "X-Ramet-Token"

// Port says how to reach a port over HTTP.
type Port struct {
	URL    string `json:"url"`
	Public bool   `json:"public"`
	// Token opens all of the sandbox's port URLs, and nothing else.
	Token string `json:"token"`
}

// Link opens a port or an artifact without a key.
type Link struct {
	// A port's URL has a query that works with any path.
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

func (s *Sandbox) portPath(port int) string { return s.path() + "/ports/" + strconv.Itoa(port) }

// Port returns a port's URL, whether or not anything listens there yet.
func (s *Sandbox) Port(ctx context.Context, port int) (described Port, err error) {
	err = s.client.call(ctx, request{method: http.MethodGet, path: s.portPath(port)}, &described)
	return described, err
}

// Link signs a link that lasts for a time, or with zero for an hour.
func (s *Sandbox) Link(ctx context.Context, port int, validFor time.Duration) (link Link, err error) {
	err = s.client.call(ctx, request{method: http.MethodPost, path: s.portPath(port) + "/links", repeatable: true, json: ttl{MS: milliseconds(validFor)}}, &link)
	return link, err
}

// TunnelProtocol is what an HTTP connection is upgraded to for Dial.
const TunnelProtocol = "ramet-tcp"

// Dial opens a TCP connection to a port inside the sandbox. ctx bounds only that.
func (s *Sandbox) Dial(ctx context.Context, port int) (*Tunnel, error) {
	body, err := s.client.open(ctx, request{method: http.MethodGet, path: s.portPath(port) + "/tunnel", upgrade: TunnelProtocol})
	if err != nil {
		return nil, err
	}
	conn, ok := body.(io.ReadWriteCloser)
	if !ok {
		return nil, errors.Join(errors.New("the HTTP client cannot upgrade a connection"), body.Close())
	}
	return NewTunnel(conn), nil
}

// Tunnel is a TCP connection inside an HTTP one. Unlike that, it keeps an end and a
// failure apart through any proxy. One goroutine may read while another writes.
type Tunnel struct {
	conn     io.ReadWriteCloser
	unread   int
	received bool
}

// NewTunnel speaks TunnelProtocol on a connection, at either end.
func NewTunnel(conn io.ReadWriteCloser) *Tunnel { return &Tunnel{conn: conn} }

// Read returns io.EOF only if the other side has sent all that it meant to.
func (t *Tunnel) Read(p []byte) (n int, err error) {
	if t.unread == 0 && !t.received {
		var length [4]byte
		if _, err = io.ReadFull(t.conn, length[:]); err == nil {
			t.unread = int(binary.BigEndian.Uint32(length[:]) & (1<<31 - 1))
			t.received = t.unread == 0
		}
	}
	if t.received {
		return 0, io.EOF
	} else if err == nil {
		n, err = t.conn.Read(p[:min(len(p), t.unread)])
		t.unread -= n
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (t *Tunnel) Write(p []byte) (written int, err error) {
	for written < len(p) {
		part := p[written:min(len(p), written+256<<10)]
		if err := t.send(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

func (t *Tunnel) send(data []byte) error {
	_, err := t.conn.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(data)), uint32(len(data))), data...))
	return err
}

// CloseWrite says that all has been sent.
func (t *Tunnel) CloseWrite() error { return t.send(nil) }

// Close hangs up. Unless CloseWrite came first, the other side sees a reset.
func (t *Tunnel) Close() error { return t.conn.Close() }

// Reset is Close, for those who do not ask how it went.
func (t *Tunnel) Reset() { _ = t.conn.Close() }
