package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// ACMEOptions get certificates for the domain and its wildcard. A wildcard needs a DNS challenge.
type ACMEOptions struct {
	// DNSHook is run as `HOOK present|cleanup NAME VALUE`, and returns once the TXT record is served.
	DNSHook   string
	Directory string
	Email     string
}

// DefaultACMEDirectory is that of Let's Encrypt.
const DefaultACMEDirectory = certmagic.LetsEncryptProductionCA

// acmeCertificates are certificates that are renewed in the background.
type acmeCertificates struct {
	config *certmagic.Config
	cache  *certmagic.Cache
}

// openACME returns once there are certificates.
func openACME(ctx context.Context, options ACMEOptions, domain, dataDir string, log *slog.Logger) (*acmeCertificates, error) {
	if domain == "localhost" {
		return nil, errors.New("--acme-dns-hook needs --domain")
	}
	if _, err := exec.LookPath(options.DNSHook); err != nil {
		return nil, fmt.Errorf("--acme-dns-hook: %w", err)
	}
	logger := errorLogger(log)
	certificates := new(acmeCertificates)
	certificates.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return certificates.config, nil },
		Logger:           logger,
	})
	certificates.config = certmagic.New(certificates.cache, certmagic.Config{
		Storage:           &certmagic.FileStorage{Path: filepath.Join(dataDir, "acme")},
		DefaultServerName: domain,
		Logger:            logger,
	})
	issuer := certmagic.NewACMEIssuer(certificates.config, certmagic.ACMEIssuer{
		CA:          options.Directory,
		TestCA:      options.Directory,
		Email:       options.Email,
		Agreed:      true,
		DNS01Solver: dnsHook(options.DNSHook),
		Logger:      logger,
	})
	certificates.config.Issuers = []certmagic.Issuer{issuer}

	log.Info("getting certificates for " + domain + " and *." + domain)
	if err := certificates.obtain(ctx, domain, "*."+domain); err != nil {
		certificates.stopRenewing()
		return nil, err
	}
	return certificates, nil
}

// obtain waits only for missing certificates. A stored one is renewed in the background, so that the authority's outage stops no server.
func (c *acmeCertificates) obtain(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := c.config.ObtainCertSync(ctx, name); err != nil {
			return fmt.Errorf("get a certificate for %s: %w", name, err)
		}
	}
	return c.config.ManageAsync(ctx, names)
}

func (c *acmeCertificates) get(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.config.GetCertificate(hello)
}

func (c *acmeCertificates) stopRenewing() { c.cache.Stop() }

// errorLogger returns the kind of logger that certmagic takes. It passes only errors on to log.
func errorLogger(log *slog.Logger) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"})
	output := slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(output), zap.ErrorLevel))
}

// dnsHook implements acmez.Solver.
type dnsHook string

func (h dnsHook) Present(ctx context.Context, challenge acme.Challenge) error {
	return h.run(ctx, "present", challenge)
}

func (h dnsHook) CleanUp(ctx context.Context, challenge acme.Challenge) error {
	return h.run(context.WithoutCancel(ctx), "cleanup", challenge)
}

func (h dnsHook) run(ctx context.Context, action string, challenge acme.Challenge) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	hook := exec.CommandContext(ctx, string(h), action, challenge.DNS01TXTRecordName()+".", challenge.DNS01KeyAuthorization())
	hook.WaitDelay = time.Second
	if output, err := hook.CombinedOutput(); err != nil {
		return fmt.Errorf("--acme-dns-hook %s: %w: %.1000s", action, err, bytes.TrimSpace(output))
	}
	return nil
}
