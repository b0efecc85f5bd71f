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

// config returns nil for plain HTTP. Until stop is called, its certificates are kept fresh.
func (o TLSOptions) config(ctx context.Context, domain, dataDir string, log *slog.Logger) (config *tls.Config, stop func(), err error) {
	config, stop = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}, func() {}
	switch given := o.CertFile != "" || o.KeyFile != ""; {
	case !o.enabled():
		return nil, stop, nil
	case given && (o.CertFile == "" || o.KeyFile == "" || o.ACME.DNSHook != ""):
		err = errors.New("give both --tls-cert and --tls-key, or else --acme-dns-hook")
	case given:
		files := &certificateFiles{options: o, log: log}
		config.GetCertificate, err = files.get, files.load()
	default:
		config.GetCertificate, stop, err = o.ACME.manage(ctx, domain, dataDir, log)
	}
	return config, stop, err
}

// certificateFiles reads a certificate again when its files have been renewed.
type certificateFiles struct {
	options TLSOptions
	log     *slog.Logger

	mu          sync.Mutex
	certificate *tls.Certificate
	changedAt   [2]time.Time
}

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
