package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Collect moves the pending entries of all sandboxes' flow logs to the store.
func (s *Service) Collect() error { return s.collect(traffic.AllSandboxes) }

func (s *Service) collect(sandboxID string) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	outbound, _ := s.currentProcess().call(control.Request{Collect: &sandboxID}) // A gateway that has ended has no entries.
	s.resendConfigs(outbound.Resend)
	inbound := s.inbound.Take(sandboxID)
	outboundErr := s.storeEntries(outbound.Traffic)
	inboundErr := s.storeEntries(inbound)
	return cmp.Or(inboundErr, outboundErr)
}

// storeEntries goes on after a failure, and returns the last one.
func (s *Service) storeEntries(bySandbox map[string][]traffic.Entry) (failure error) {
	for id, entries := range bySandbox {
		for _, entry := range entries {
			s.config.Count(id, entry.Sent, entry.Received)
		}
		if err := s.config.Store.AddTraffic(context.Background(), id, entries); err != nil {
			failure = fmt.Errorf("store the record of connections: %w", err)
		}
	}
	return failure
}

// Traffic implements sandbox.Gateway.
func (s *Service) Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error) {
	if err := s.collect(sandboxID); err != nil {
		return nil, err
	}
	return s.config.Store.Traffic(ctx, sandboxID)
}

// knownNames returns the names of the addresses that a guest or its parent has connected to,
// since the guest's programs may go on using those addresses without another look-up.
func (s *Service) knownNames(record sandbox.Record) map[string]string {
	own, _ := egress.NewLayer("", "", record.Network.Lists, nil) // The lists were checked when they were set.
	policy := append(s.operatorPolicy(record.Project), own)
	if !policy.NeedsNames() && !s.config.ProxyResolves {
		return nil
	}
	names := make(map[string]string)
	if record.ParentID != "" {
		s.addKnownNames(names, record.ParentID)
	}
	s.addKnownNames(names, record.ID)
	return names
}

func (s *Service) addKnownNames(names map[string]string, sandboxID string) {
	entries, _ := s.Traffic(s.ctx, sandboxID) // Without the entries, the guest only has to look its names up again.
	for _, entry := range slices.Backward(entries) {
		if entry.Outcome == traffic.Allowed && entry.Name != "" && entry.Protocol != traffic.DNS {
			names[cmp.Or(entry.Address, entry.Name)] = entry.Name
		}
	}
}

// MeterPort implements sandbox.Gateway.
func (s *Service) MeterPort(machineID string, port uint16, connection traffic.Stream, failure error) traffic.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.attachments[machineID]
	if a == nil {
		return connection // The machine has just ended.
	}
	sandboxID := a.record.ID
	to := inboundDestination(port, failure)
	count := func(amount traffic.Amount) { s.inbound.Add(sandboxID, to, amount) }
	count(traffic.Amount{Count: 1})
	return &traffic.Metered{Stream: connection, Context: s.ctx, Throttle: a.inboundThrottle, Count: count}
}

func inboundDestination(port uint16, failure error) traffic.Destination {
	to := traffic.Destination{Protocol: traffic.Port, Port: port}
	switch {
	case failure == nil:
		to.Outcome = traffic.Allowed
	case errdefs.Is(failure, errdefs.LimitReached):
		to.Outcome = traffic.Refused
		to.Reason = "its ports are at their limit of connections"
	default:
		to.Outcome = traffic.Failed
		to.Reason = "the port is not open"
	}
	return to
}
