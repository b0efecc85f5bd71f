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

// link is the way between nodes: HTTP in TLS 1.3, where both ends prove that they have the fleet's key.
type link struct {
	address   string
	listener  net.Listener
	server    *http.Server
	transport *http.Transport
	// lives has a *life for each node that has been called.
	lives sync.Map
}

// life ends the calls to a node once that is lost, since nothing else would.
type life struct {
	ctx context.Context
	end context.CancelFunc
}

func linkTLS(key []byte) (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(key)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "Ramet node"}, NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		// There is no authority and no name to check: the peer must hold this very key.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !private.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer is not of this fleet")
			}
			return nil
		},
	}, err
}

// unreached is a failure before anything was sent.
type unreached struct{ error }

func listen(config Config) (*link, error) {
	secured, err := linkTLS(config.LinkKey)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("--node-listen: %w", err)
	}
	l := &link{address: cmp.Or(config.Address, listener.Addr().String()), listener: tls.NewListener(listener, secured)}
	if host, port, err := net.SplitHostPort(l.address); err == nil { // A chart brackets an address of either family.
		l.address = net.JoinHostPort(host, port)
	}
	if config.Address == "" && listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return nil, errors.Join(errors.New("--node-listen has no host, so --node-address must say where the other nodes reach this one"), listener.Close())
	}
	l.server = &http.Server{ErrorLog: httpproxy.Quiet, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 128 << 10}
	dialer := &tls.Dialer{Config: secured, NetDialer: &net.Dialer{Timeout: 3 * time.Second}}
	l.transport = &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, unreached{err}
			}
			return conn, nil
		},
	}
	return l, nil
}

func (l *link) serve(handler http.Handler) {
	l.server.Handler = handler
	_ = l.server.Serve(l.listener) // It ends with close.
}

func (l *link) close() {
	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _, _ = l.server.Shutdown(grace), l.server.Close(), l.listener.Close() // Whoever is left is cut off.
	l.transport.CloseIdleConnections()
}

// whileAlive returns a context that also ends when a node is lost.
func (l *link) whileAlive(ctx context.Context, node string) (context.Context, context.CancelFunc) {
	found, known := l.lives.Load(node)
	if !known {
		fresh := new(life)
		fresh.ctx, fresh.end = context.WithCancel(context.Background())
		found, _ = l.lives.LoadOrStore(node, fresh)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(found.(*life).ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

func (l *link) hangUp(node string) {
	if found, known := l.lives.LoadAndDelete(node); known {
		found.(*life).end()
		l.transport.CloseIdleConnections()
	}
}
