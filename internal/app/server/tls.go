package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// TLSOptions choose between given certificates, ACME and plain HTTP.
type TLSOptions struct {
	CertFile, KeyFile string
	ACME              ACMEOptions
}

func (o TLSOptions) enabled() bool {
	return o.CertFile != "" || o.KeyFile != "" || o.ACME.DNSHook != ""
}

// config returns nil for plain HTTP. Its certificates are kept fresh until stopRenewing is called.
func (o TLSOptions) config(ctx context.Context, domain, dataDir string, log *slog.Logger) (config *tls.Config, stopRenewing func(), err error) {
	if !o.enabled() {
		return nil, func() {}, nil
	}
	source, err := o.openCertificates(ctx, domain, dataDir, log)
	if err != nil {
		return nil, nil, err
	}
	config = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: source.get}
	return config, source.stopRenewing, nil
}

// certificateSource has the server's current certificates.
type certificateSource interface {
	get(*tls.ClientHelloInfo) (*tls.Certificate, error)
	stopRenewing()
}

func (o TLSOptions) openCertificates(ctx context.Context, domain, dataDir string, log *slog.Logger) (certificateSource, error) {
	if o.CertFile == "" && o.KeyFile == "" {
		return openACME(ctx, o.ACME, domain, dataDir, log)
	}
	if o.CertFile == "" || o.KeyFile == "" || o.ACME.DNSHook != "" {
		return nil, errors.New("give both --tls-cert and --tls-key, or else --acme-dns-hook")
	}
	files := &certificateFiles{options: o, log: log}
	if err := files.load(); err != nil {
		return nil, err
	}
	return files, nil
}

// certificateFiles reads a certificate again when its files have been renewed.
type certificateFiles struct {
	options TLSOptions
	log     *slog.Logger

	mu          sync.Mutex
	certificate *tls.Certificate
	changedAt   [2]time.Time
}

// load does nothing if the files are unchanged.
func (f *certificateFiles) load() error {
	var changedAt [2]time.Time
	for i, name := range []string{f.options.CertFile, f.options.KeyFile} {
		if info, err := os.Stat(name); err == nil {
			changedAt[i] = info.ModTime()
		}
	}
	if f.certificate != nil && changedAt == f.changedAt {
		return nil
	}
	f.changedAt = changedAt
	certificate, err := tls.LoadX509KeyPair(f.options.CertFile, f.options.KeyFile)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	f.certificate = &certificate
	return nil
}

func (f *certificateFiles) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.load(); err != nil {
		f.log.Warn("the last certificate stays in use", "error", err)
	}
	return f.certificate, nil
}

// stopRenewing has nothing to stop, since the files are checked at each handshake.
func (*certificateFiles) stopRenewing() {}
