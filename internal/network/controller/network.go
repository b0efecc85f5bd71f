// Package controller is the server's side of the gateway. It keeps that process
// running, tells it what each sandbox may do, and stores what it has counted.
package controller

import (
	"context"
	"encoding/pem"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/jail"
)

// Store keeps ceilings and traffic.
type Store interface {
	// PutCeiling survives a power cut.
	PutCeiling(ctx context.Context, project string, ceiling Ceiling) error
	Ceilings(ctx context.Context) (map[string]Ceiling, error)
	// AddTraffic adds to a sandbox's entries, and keeps them within traffic.MaxEntries.
	AddTraffic(ctx context.Context, sandboxID string, entries []traffic.Entry) error
	// Traffic returns the latest first.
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
	// Both are in PEM.
	authority, extraRoots string
	// ports counts what comes in, which does not pass the gateway.
	ports traffic.Ledger
	// collecting keeps a reader from passing entries that are on their way to the store.
	collecting sync.Mutex
	reloading  sync.Mutex

	// mu also orders what the gateway is told.
	mu       sync.Mutex
	settings control.Settings
	process  *process
	ceilings map[string]Ceiling
	plugged  map[string]*plugged // by machine
}

type plugged struct {
	record  sandbox.Record
	machine sandbox.Machine
	// ports has the same limit as the way out, apart from it.
	ports traffic.Throttle
	// lacking is set while its plan is without a secret that the store could not give.
	lacking bool
}

// Open starts the gateway.
func Open(ctx context.Context, config Config) (_ *Service, err error) {
	s := &Service{config: config, plugged: make(map[string]*plugged)}
	if s.settings, err = config.settings(); err != nil {
		return nil, err
	}
	s.settings.Uplink.APIPort = config.APIPort
	if s.settings.Authority, s.settings.AuthorityKey, err = config.Vault.Authority(); err != nil {
		return nil, err
	}
	s.authority, s.extraRoots = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.settings.Authority})), string(s.settings.Uplink.ExtraRoots)
	if s.ceilings, err = config.Store.Ceilings(ctx); err != nil {
		return nil, err
	}
	if s.process, err = startProcess(config, s.settings); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.tasks.Go(s.supervise)
	s.tasks.Go(s.keepUp)
	return s, nil
}

// Close ends the gateway, and with it every outside connection. The cables wait for the next.
func (s *Service) Close() error {
	err := s.collect("")
	s.mu.Lock()
	s.cancel()
	s.process.kill()
	s.mu.Unlock()
	s.tasks.Wait()
	return err
}

// Check implements sandbox.Gateway. What was allowed before may stay, or nothing else could be changed.
func (s *Service) Check(ctx context.Context, project string, old, wanted sandbox.Network) error {
	opensPort := wanted.Public && !old.Public || slices.ContainsFunc(wanted.PublicPorts, func(port int) bool { return !old.IsPublic(uint16(port)) })
	if opensPort && s.Ceiling(project).PrivatePorts {
		return errdefs.New(errdefs.PermissionDenied, "the operator allows this project no public ports")
	}
	if most := s.mostUnder(s.Ceiling(project)); wanted.Connections > max(most.Connections, old.Connections) {
		return errdefs.Field("network.max_connections", "the operator allows at most %d", most.Connections)
	}
	for _, name := range wanted.Secrets {
		if slices.Contains(old.Secrets, name) {
			continue
		}
		if secret, _, err := s.config.Vault.Reveal(ctx, project, name); errdefs.Is(err, errdefs.NotFound) {
			return errdefs.Field("network.secrets", "%v", err)
		} else if err != nil {
			return err
		} else if secret.Unbound {
			return errdefs.Field("network.secrets", "the secret %s has no hosts; set it again with some", name)
		}
	}
	room := maxHeaderBytes
	for _, h := range wanted.Headers {
		if h.Sealed != nil {
			continue
		} else if _, err := s.fill(ctx, project, h, &room); errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.Invalid) {
			return errdefs.Field("network.rules", "%v", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Certificates implements sandbox.Gateway.
func (s *Service) Certificates(network sandbox.Network) string {
	if network.HasSecrets() {
		return s.extraRoots + s.authority
	}
	return s.extraRoots
}

// Attach implements sandbox.Gateway.
func (s *Service) Attach(record sandbox.Record, machine sandbox.Machine, again bool) {
	p := &plugged{record: record, machine: machine, ports: traffic.NewThrottle()}
	var remembered map[string]string
	if again || record.ParentID != "" || record.MachineID != record.ID {
		remembered = s.remembered(record)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plugged[machine.ID()] = p
	s.plugLocked(p, again, remembered)
}

func (s *Service) plugLocked(p *plugged, again bool, remembered map[string]string) {
	cable, err := p.machine.NIC()
	if err != nil {
		return // It has died, and the manager is about to notice.
	}
	defer unix.Close(cable)
	plug := s.planLocked(p)
	plug.Again, plug.Remembered = again, remembered
	s.process.send(control.Request{Plug: plug}, cable)
}

func (s *Service) planLocked(p *plugged) *control.Plug {
	own, ceiling := p.record.Network, s.ceilings[p.record.Project]
	p.lacking = false
	plug := &control.Plug{
		MachineID: p.machine.ID(), SandboxID: p.record.ID, Project: p.record.Project, Name: p.record.Name, Disabled: own.Disabled, Ceiling: ceiling.Rules, Lists: own.Lists,
		Limits: own.Under(s.mostUnder(ceiling)), Secrets: s.headersOf(p),
	}
	p.ports.Set(plug.Limits.KiBPerSecond)
	if own.Link != "" {
		plug.Link = p.record.Project + "/" + own.Link
	}
	for _, name := range own.Secrets {
		secret, value, err := s.config.Vault.Reveal(context.Background(), p.record.Project, name)
		if err == nil {
			header, telling := secret.HeaderValue(value)
			plug.Secrets = append(plug.Secrets, control.Secret{Hosts: secret.Hosts, Header: secret.Header, Value: header, Hidden: telling})
		} else if !errdefs.Is(err, errdefs.NotFound) {
			p.lacking = p.lacking || isPassing(err)
			s.config.Log.Error("a sandbox goes without a secret", "id", p.record.ID, "error", err)
		}
	}
	return plug
}

func isPassing(err error) bool {
	return slices.Contains([]errdefs.Code{errdefs.Unavailable, errdefs.Stopping, errdefs.Internal}, errdefs.From(err).Code)
}

// mendPlans tries one that lacks a secret at a time, and stops if the store is still away.
func (s *Service) mendPlans() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.plugged {
		if p.lacking {
			if s.process.send(control.Request{Plug: s.planLocked(p)}); p.lacking {
				return
			}
		}
	}
}

// Update implements sandbox.Gateway.
func (s *Service) Update(record sandbox.Record) {
	s.refresh(func(p *plugged) bool {
		if p.machine.ID() == record.MachineID {
			p.record = record
		}
		return p.machine.ID() == record.MachineID
	})
}

// refresh returns once the gateway follows the present plans of some sandboxes.
// If it does not say so it is ended, and the next one starts with them.
func (s *Service) refresh(affected func(*plugged) bool) {
	s.mu.Lock()
	for _, p := range s.plugged {
		if affected(p) {
			s.process.send(control.Request{Plug: s.planLocked(p)})
		}
	}
	process := s.process
	s.mu.Unlock()
	process.call(control.Request{})
}

// Detach implements sandbox.Gateway.
func (s *Service) Detach(machineID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.plugged, machineID)
	s.process.send(control.Request{Unplug: machineID})
}

// PutSecret stores a secret. Running sandboxes use it from their next request.
func (s *Service) PutSecret(ctx context.Context, secret secrets.Secret, value string) (secrets.Secret, error) {
	defer s.refreshSecret(secret.Project, secret.Name)
	return s.config.Vault.Put(ctx, secret, value)
}

// CreateSecret is PutSecret for a name that is free.
func (s *Service) CreateSecret(ctx context.Context, secret secrets.Secret, value string) (secrets.Secret, error) {
	defer s.refreshSecret(secret.Project, secret.Name)
	return s.config.Vault.Create(ctx, secret, value)
}

// UpdateSecret is PutSecret for only the value of one that exists, and for its labels unless these are nil.
func (s *Service) UpdateSecret(ctx context.Context, project, name, value string, labels map[string]string) (secrets.Secret, error) {
	defer s.refreshSecret(project, name)
	return s.config.Vault.Update(ctx, project, name, value, labels)
}

// DeleteSecret also takes it from the running sandboxes.
func (s *Service) DeleteSecret(ctx context.Context, project, name string) error {
	defer s.refreshSecret(project, name)
	return s.config.Vault.Delete(ctx, project, name)
}

// Secrets describes a project's.
func (s *Service) Secrets(ctx context.Context, project string) ([]secrets.Secret, error) {
	return s.config.Vault.List(ctx, project)
}

// ReloadSecrets takes up what other nodes have changed.
func (s *Service) ReloadSecrets(context.Context) error {
	s.refresh(func(p *plugged) bool { return p.record.Network.HasSecrets() })
	return nil
}

func (s *Service) refreshSecret(project, name string) {
	s.refresh(func(p *plugged) bool {
		return p.record.Project == project && (slices.Contains(p.record.Network.Secrets, name) || len(p.record.Network.Headers) > 0)
	})
}
