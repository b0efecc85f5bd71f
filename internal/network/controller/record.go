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

// collect stores what has been counted of one sandbox, or with no id of all.
func (s *Service) collect(sandboxID string) (err error) {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	s.mu.Lock()
	process := s.process
	s.mu.Unlock()
	reply := cmp.Or(process.call(control.Request{Collect: &sandboxID}), new(control.Reply))
	for _, batch := range []map[string][]traffic.Entry{reply.Traffic, s.ports.Take(sandboxID)} {
		for id, entries := range batch {
			for _, e := range entries {
				s.config.Count(id, e.Sent, e.Received)
			}
			if failure := s.config.Store.AddTraffic(context.Background(), id, entries); failure != nil {
				err = fmt.Errorf("store the record of connections: %w", failure)
			}
		}
	}
	return err
}

// Collect stores what has been counted of all sandboxes.
func (s *Service) Collect() error { return s.collect("") }

// Traffic implements sandbox.Gateway.
func (s *Service) Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error) {
	if err := s.collect(sandboxID); err != nil {
		return nil, err
	}
	return s.config.Store.Traffic(ctx, sandboxID)
}

// remembered returns the names of the addresses that a guest, or its parent, has
// used. Its programs may go on using them without asking again.
func (s *Service) remembered(record sandbox.Record) map[string]string {
	own, _ := egress.NewLayer("", "", record.Network.Lists, nil) // They were checked.
	if !append(s.policyOf(record.Project), own).NeedsNames() && !s.config.ProxyResolves {
		return nil
	}
	names := make(map[string]string)
	for _, id := range slices.DeleteFunc([]string{record.ParentID, record.ID}, func(id string) bool { return id == "" }) {
		entries, _ := s.Traffic(s.ctx, id) // Without them the guest must only look its names up again.
		for _, e := range slices.Backward(entries) {
			if e.Outcome == traffic.Allowed && e.Name != "" && e.Protocol != traffic.DNS {
				names[cmp.Or(e.Address, e.Name)] = e.Name
			}
		}
	}
	return names
}

// MeterPort implements sandbox.Gateway.
func (s *Service) MeterPort(machineID string, port uint16, connection traffic.Stream, failure error) traffic.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.plugged[machineID]
	if p == nil {
		return connection // It has just ended.
	}
	id, to := p.record.ID, traffic.Destination{Protocol: traffic.Port, Port: port, Outcome: traffic.Allowed}
	if errdefs.Is(failure, errdefs.LimitReached) {
		to.Outcome, to.Reason = traffic.Refused, "its ports are at their limit of connections"
	} else if failure != nil {
		to.Outcome, to.Reason = traffic.Failed, "the port is not open"
	}
	count := func(amount traffic.Amount) { s.ports.Add(id, to, amount) }
	count(traffic.Amount{Count: 1})
	return &traffic.Metered{Stream: connection, Context: s.ctx, Throttle: p.ports, Count: count}
}
