package unix

import "gvisor.dev/gvisor/pkg/sentry/inet"

// IsIn reports whether the socket belongs to the namespace of a stack.
func (s *Socket) IsIn(stack inet.Stack) bool {
	return s.namespace == nil || s.namespace.Stack() == stack
}
