package controller

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// attachment is a machine whose virtual link the gateway has been given.
type attachment struct {
	record  sandbox.Record
	machine sandbox.Machine
	// inboundThrottle has the same limit as the outbound traffic, and counts apart from it.
	inboundThrottle traffic.Throttle
	// missesSecret is set while the gateway's config lacks a secret because the store was unavailable.
	missesSecret bool
}

// Attach implements sandbox.Gateway.
func (s *Service) Attach(record sandbox.Record, machine sandbox.Machine) {
	var history linkHistory
	hasRunBefore := record.ParentID != "" || record.MachineID != record.ID
	if hasRunBefore {
		history.knownNames = s.knownNames(record)
	}
	s.attach(record, machine, history)
}

// Reattach implements sandbox.Gateway.
func (s *Service) Reattach(record sandbox.Record, machine sandbox.Machine) {
	s.attach(record, machine, linkHistory{reattached: true, knownNames: s.knownNames(record)})
}

func (s *Service) attach(record sandbox.Record, machine sandbox.Machine, history linkHistory) {
	a := &attachment{record: record, machine: machine, inboundThrottle: traffic.NewThrottle()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attachments[machine.ID()] = a
	s.attachLocked(a, history)
}

// linkHistory is what the gateway must know of a guest's past.
type linkHistory struct {
	reattached bool
	knownNames map[string]string
}

func (s *Service) attachLocked(a *attachment, history linkHistory) {
	link, err := a.machine.NIC()
	if err != nil {
		return // The machine has died, and the life cycle is about to notice.
	}
	defer unix.Close(link)
	config := s.networkConfigLocked(a)
	config.Reattached = history.reattached
	config.KnownNames = history.knownNames
	s.process.send(control.Request{Attach: config}, link)
}

// Update implements sandbox.Gateway.
func (s *Service) Update(record sandbox.Record) {
	s.mu.Lock()
	if a := s.attachments[record.MachineID]; a != nil {
		a.record = record
		s.sendConfigLocked(a)
	}
	process := s.process
	s.mu.Unlock()
	process.sync()
}

// Detach implements sandbox.Gateway.
func (s *Service) Detach(machineID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.attachments, machineID)
	s.process.send(control.Request{Detach: machineID})
}

// reconfigure returns once the gateway follows the current configs of the affected sandboxes.
func (s *Service) reconfigure(isAffected func(sandbox.Record) bool) {
	var machineIDs []string
	s.mu.Lock()
	for id, a := range s.attachments {
		if isAffected(a.record) {
			machineIDs = append(machineIDs, id)
		}
	}
	s.mu.Unlock()
	s.resendConfigs(machineIDs)
	s.currentProcess().sync()
}

// retryMissingSecrets sends again the configs that lack a secret. It stops at the first sign that the store is still unavailable.
func (s *Service) retryMissingSecrets() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.attachments {
		if !a.missesSecret {
			continue
		}
		s.sendConfigLocked(a)
		if a.missesSecret {
			return
		}
	}
}

// resendConfigs takes the lock for one machine at a time. Every create needs that
// lock, so a project with many sandboxes could otherwise hold up all others by changing a secret.
func (s *Service) resendConfigs(machineIDs []string) {
	for _, id := range machineIDs {
		s.mu.Lock()
		if a := s.attachments[id]; a != nil {
			s.sendConfigLocked(a)
		}
		s.mu.Unlock()
	}
}

func (s *Service) sendConfigLocked(a *attachment) {
	s.process.send(control.Request{Attach: s.networkConfigLocked(a)})
}

// networkConfigLocked returns what the gateway is to enforce for a machine. It also updates the attachment to match.
func (s *Service) networkConfigLocked(a *attachment) *control.NetworkConfig {
	network := a.record.Network
	ceiling := s.ceilings[a.record.Project]
	config := &control.NetworkConfig{
		MachineID: a.machine.ID(),
		SandboxID: a.record.ID,
		Project:   a.record.Project,
		Name:      a.record.Name,
		Disabled:  network.Disabled,
		Ceiling:   ceiling.Rules,
		Lists:     network.Lists,
		Limits:    network.Under(s.limitsUnder(ceiling)),
	}
	if network.Link != "" {
		config.Link = a.record.Project + "/" + network.Link
	}
	a.inboundThrottle.Set(config.Limits.KiBPerSecond)
	a.missesSecret = false
	config.Secrets = slices.Concat(s.headersOf(a), s.secretsOf(a))
	return config
}

// secretsOf returns the secrets that a sandbox names, without those that have been deleted.
func (s *Service) secretsOf(a *attachment) []control.Secret {
	var all []control.Secret
	for _, name := range a.record.Network.Secrets {
		secret, value, err := s.config.Vault.Reveal(context.Background(), a.record.Project, name)
		if errdefs.Is(err, errdefs.NotFound) {
			continue
		}
		if err != nil {
			a.noteSecretFailure(err)
			s.config.Log.Error("a sandbox goes without a secret", "id", a.record.ID, "error", err)
			continue
		}
		header, hidden := secret.HeaderValue(value)
		all = append(all, control.Secret{Hosts: secret.Hosts, Header: secret.Header, Value: header, Hidden: hidden})
	}
	return all
}

// noteSecretFailure has the config sent again later if the failure is temporary.
func (a *attachment) noteSecretFailure(err error) {
	switch errdefs.From(err).Code {
	case errdefs.Unavailable, errdefs.Stopping, errdefs.Internal:
		a.missesSecret = true
	}
}
