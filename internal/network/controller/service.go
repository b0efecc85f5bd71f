// Package controller owns the server's side of the gateway. It keeps the gateway's process running,
// sends it each sandbox's network config with the project's ceiling and secrets, and stores its flow log.
package controller

import (
	"context"
	"encoding/pem"
	"log/slog"
	"slices"
	"sync"
	"time"

	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sys/jail"
)

// maintenanceInterval is also how much of the flow log a crash can lose.
const maintenanceInterval = 2 * time.Second

// Store keeps the projects' ceilings and the sandboxes' flow logs.
type Store interface {
	// PutCeiling survives a power cut.
	PutCeiling(ctx context.Context, project string, ceiling Ceiling) error
	Ceilings(ctx context.Context) (map[string]Ceiling, error)
	// AddTraffic adds to a sandbox's entries, and keeps them within traffic.MaxEntries.
	AddTraffic(ctx context.Context, sandboxID string, entries []traffic.Entry) error
	// Traffic returns a sandbox's entries, the latest first.
	Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error)
}

// Config is what a Service is made from.
type Config struct {
	Options
	Store   Store
	Vault   *secrets.Vault
	Log     *slog.Logger
	Jail    jail.Place
	APIPort uint16
	// Count is told of all traffic once.
	Count func(sandboxID string, sent, received int64)
}

// Service implements sandbox.Gateway.
type Service struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// These are certificates in PEM: the gateway's own authority, and those that the operator has added.
	authority  string
	extraRoots string
	// inbound logs the connections to the sandboxes' ports, which do not pass through the gateway.
	inbound traffic.FlowLog

	// collecting keeps a reader of the flow log from missing entries that are on their way to the store.
	collecting sync.Mutex
	// reloading keeps an older read of the ceilings from replacing a newer one.
	reloading sync.Mutex

	// mu also orders the messages to the gateway. It is taken after the two locks above.
	mu       sync.Mutex
	settings control.Settings
	process  *process
	ceilings map[string]Ceiling
	// attachments is keyed by machine id.
	attachments map[string]*attachment
}

// Open starts the gateway.
func Open(ctx context.Context, config Config) (*Service, error) {
	settings, err := config.settings()
	if err != nil {
		return nil, err
	}
	settings.Upstream.APIPort = config.APIPort
	settings.Authority, settings.AuthorityKey, err = config.Vault.Authority()
	if err != nil {
		return nil, err
	}
	ceilings, err := config.Store.Ceilings(ctx)
	if err != nil {
		return nil, err
	}
	process, err := startProcess(config.Jail, settings)
	if err != nil {
		return nil, err
	}
	s := &Service{
		config:      config,
		authority:   string(encodeCertificate(settings.Authority)),
		extraRoots:  string(settings.Upstream.ExtraRoots),
		settings:    settings,
		process:     process,
		ceilings:    ceilings,
		attachments: make(map[string]*attachment),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.tasks.Go(func() { s.supervise(process) })
	s.tasks.Go(s.maintain)
	return s, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Close ends the gateway, and with it every outside connection. The virtual links wait for the next gateway.
func (s *Service) Close() error {
	err := s.Collect()
	s.mu.Lock()
	s.cancel()
	s.process.kill()
	s.mu.Unlock()
	s.tasks.Wait()
	return err
}

// Certificates implements sandbox.Gateway.
func (s *Service) Certificates(network sandbox.Network) string {
	if network.HasSecrets() {
		return s.extraRoots + s.authority
	}
	return s.extraRoots
}

// maintain does the periodic work until the service is closed.
func (s *Service) maintain() {
	ticks := time.Tick(maintenanceInterval)
	for {
		select {
		case <-ticks:
		case <-s.ctx.Done():
			return
		}
		if err := s.Collect(); err != nil {
			s.config.Log.Error("some traffic goes unrecorded", "error", err)
		}
		s.retryMissingSecrets()
		if len(s.config.Resolvers) == 0 {
			s.followHostResolvers()
		}
	}
}

func (s *Service) followHostResolvers() {
	resolvers := hostResolvers()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(resolvers, s.settings.Upstream.Resolvers) {
		return
	}
	s.settings.Upstream.Resolvers = resolvers
	s.process.send(control.Request{Configure: &s.settings})
}
