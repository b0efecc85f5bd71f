package netstack

import (
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket"
)

// stackOf returns the stack of a socket's namespace, in which the caller's capabilities were checked. The caller may be in another.
func stackOf(s socket.Socket) inet.Stack {
	own, ok := s.(*sock)
	if !ok {
		return nil
	}
	return own.namespace.Stack()
}
