package session

import (
	"context"

	"ramet/internal/network/traffic"
)

// Dial connects to a port inside a sandbox, which it resumes if need be.
func (s *Service) Dial(ctx context.Context, project, id string, port uint16) (traffic.Stream, error) {
	opened, err := s.Open(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return opened.dialMetered(ctx, port)
}

// DialRunning is Dial for a caller that may not resume the sandbox.
func (s *Service) DialRunning(ctx context.Context, project, id string, port uint16) (traffic.Stream, error) {
	opened, err := s.OpenRunning(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return opened.dialMetered(ctx, port)
}

// dialMetered also puts a failure into the sandbox's flow log.
func (s *Session) dialMetered(ctx context.Context, port uint16) (traffic.Stream, error) {
	connection, err := s.agent.Dial(ctx, port)
	err = s.Explain(err)
	metered := s.service.Gateway.MeterPort(s.instance.Machine().ID(), port, connection, err)
	if err != nil {
		return nil, err
	}
	return metered, nil
}
