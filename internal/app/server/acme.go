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

// ACMEOptions get certificates for the domain and its wildcard, which takes a DNS challenge.
type ACMEOptions struct {
	// DNSHook is run as `HOOK present|cleanup NAME VALUE`, and returns once the TXT record is served.
	DNSHook   string
	Directory string
	Email     string
}

// DefaultACMEDirectory is Let's Encrypt's.
const DefaultACMEDirectory = certmagic.LetsEncryptProductionCA

// manage returns once there are certificates.
func (o ACMEOptions) manage(ctx context.Context, domain, dataDir string, log *slog.Logger) (get func(*tls.ClientHelloInfo) (*tls.Certificate, error), stop func(), err error) {
	if domain == "localhost" {
		return nil, nil, errors.New("--acme-dns-hook needs --domain")
	} else if _, err := exec.LookPath(o.DNSHook); err != nil {
		return nil, nil, fmt.Errorf("--acme-dns-hook: %w", err)
	}
	problems := slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()
	logger := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}), zapcore.AddSync(problems), zap.ErrorLevel))
	var config *certmagic.Config
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return config, nil }, Logger: logger,
	})
	config = certmagic.New(cache, certmagic.Config{Storage: &certmagic.FileStorage{Path: filepath.Join(dataDir, "acme")}, DefaultServerName: domain, Logger: logger})
	config.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(config, certmagic.ACMEIssuer{
		CA: o.Directory, TestCA: o.Directory, Email: o.Email, Agreed: true, DNS01Solver: dnsHook(o.DNSHook), Logger: logger,
	})}
	log.Info("getting certificates for " + domain + " and *." + domain)
	names := []string{domain, "*." + domain}
	// One that is there is renewed in the background, so that the authority's outage stops no server.
	for _, name := range names {
		if err := config.ObtainCertSync(ctx, name); err != nil {
			cache.Stop()
			return nil, nil, fmt.Errorf("get a certificate for %s: %w", name, err)
		}
	}
	if err := config.ManageAsync(ctx, names); err != nil {
		cache.Stop()
		return nil, nil, err
	}
	return config.GetCertificate, cache.Stop, nil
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
