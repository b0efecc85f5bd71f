package netstack

import (
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// closeInBatch closes the endpoint. TCP's Close cannot open the batch itself, since the stack also calls it with locks held.
func (s *sock) closeInBatch() {
	if endpoint, isTCP := s.Endpoint.(*tcp.Endpoint); isTCP {
		batch := endpoint.BeginBatch()
		defer batch.End()
	}
	s.Endpoint.Close()
}
