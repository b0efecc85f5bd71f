package netstack

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// bind remembers a stream's address for the endpoint that may follow this one.
func (s *sock) bind(address tcpip.FullAddress) tcpip.Error {
	if err := s.Endpoint.Bind(address); err != nil {
		return err
	}
	if s.skType == linux.SOCK_STREAM {
		s.boundTo = &address
	}
	return nil
}

// connect leaves the socket fit for another attempt once it has reported a failure, as Linux does.
func (s *sock) connect(address tcpip.FullAddress) tcpip.Error {
	endpoint := s.Endpoint
	err := endpoint.Connect(address)
	switch err.(type) {
	case nil, *tcpip.ErrConnectStarted, *tcpip.ErrAlreadyConnecting:
		return err
	}
	if failed, isTCP := endpoint.(*tcp.Endpoint); isTCP {
		s.replaceEndpoint(failed)
	}
	return err
}

// replaceEndpoint keeps the failed endpoint if its address or device is gone. Each connect then fails with ECONNABORTED.
func (s *sock) replaceEndpoint(failed *tcp.Endpoint) {
	next := failed.Successor()
	if next == nil {
		return
	}
	err := next.CopyOptionsFrom(failed)
	if address := s.boundTo; err == nil && address != nil {
		err = next.Bind(*address)
	}
	if err != nil || !s.swapEndpoint(failed, next) {
		next.Close()
		return
	}
	failed.Close()
}

// swapEndpoint reports false if another thread was first.
// Other calls read s.Endpoint without a lock. Both values have one type, so only a single word changes, and either endpoint is safe to use.
func (s *sock) swapEndpoint(failed, next *tcp.Endpoint) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Endpoint != tcpip.Endpoint(failed) {
		return false
	}
	s.Endpoint = next
	return true
}
