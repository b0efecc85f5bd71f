package fleet

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"sync"
	"time"

	"ramet/internal/network/httpproxy"
)

// transport carries everything between nodes. It is HTTP in TLS 1.3, where both ends prove that they have the fleet's key.
type transport struct {
	// address is where the other nodes reach this one.
	address  string
	listener net.Listener
	server   *http.Server
	client   *http.Transport

	mu sync.Mutex
	// peers has each node that has been called since it was last lost.
	peers map[string]peerLifetime
}

// peerLifetime ends the calls to a node once the node is lost, since nothing else would.
type peerLifetime struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// dialError is a failure before anything was sent, after which a call is safe to repeat.
type dialError struct{ error }

func isDialError(err error) bool {
	_, is := errors.AsType[dialError](err)
	return is
}

func listen(config Config) (*transport, error) {
	secured, err := peerTLS(config.PeerKey)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("--node-listen: %w", err)
	}
	address, err := advertisedAddress(config.Address, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &transport{
		address:  address,
		listener: tls.NewListener(listener, secured),
		server: &http.Server{
			ErrorLog:          httpproxy.Quiet,
			ReadHeaderTimeout: 10 * time.Second,
			IdleTimeout:       2 * time.Minute,
			MaxHeaderBytes:    128 << 10,
		},
		client: newPeerClient(secured),
		peers:  make(map[string]peerLifetime),
	}, nil
}

// advertisedAddress returns the address that the operator has given, or else the one that the node listens on.
func advertisedAddress(given string, listening *net.TCPAddr) (string, error) {
	if given == "" && listening.IP.IsUnspecified() {
		return "", errors.New("--node-listen has no host, so --node-address must say where the other nodes reach this one")
	}
	address := cmp.Or(given, listening.String())
	// The Helm chart puts brackets around an address of either family, and this takes them off an IPv4 address.
	if host, port, err := net.SplitHostPort(address); err == nil {
		address = net.JoinHostPort(host, port)
	}
	return address, nil
}

// peerTLS returns the configuration of both ends. All nodes derive the same key pair from the fleet's key.
func peerTLS(key []byte) (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(key)
	public := private.Public().(ed25519.PublicKey)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "Ramet node"},
		NotAfter:     time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// There is no authority and no name to check: the peer must hold this very key.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer is not of this fleet")
			}
			return nil
		},
	}, nil
}

func newPeerClient(secured *tls.Config) *http.Transport {
	dialer := &tls.Dialer{Config: secured, NetDialer: &net.Dialer{Timeout: 3 * time.Second}}
	return &http.Transport{
		DisableCompression:  true,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
	}
}

// serve returns once the transport is closed.
func (t *transport) serve(handler http.Handler) {
	t.server.Handler = handler
	_ = t.server.Serve(t.listener)
}

// close gives the calls in flight a second, and then cuts off those that are left.
func (t *transport) close() {
	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = t.server.Shutdown(grace)
	_ = t.server.Close()
	_ = t.listener.Close() // The server has not closed the listener if it never served.
	t.client.CloseIdleConnections()
}

// whileAlive returns a context that also ends when abortCalls is called for a node.
func (t *transport) whileAlive(ctx context.Context, node string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.lifetimeOf(node), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (t *transport) lifetimeOf(node string) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	peer, known := t.peers[node]
	if !known {
		peer.ctx, peer.cancel = context.WithCancel(context.Background())
		t.peers[node] = peer
	}
	return peer.ctx
}

// abortCalls ends all calls in flight to a node that is lost.
func (t *transport) abortCalls(node string) {
	t.mu.Lock()
	peer, known := t.peers[node]
	delete(t.peers, node)
	t.mu.Unlock()
	if known {
		peer.cancel()
		t.client.CloseIdleConnections()
	}
}
