package inet

import "gvisor.dev/gvisor/pkg/tcpip/stack"

// HasRoomForNamespace reports whether another network namespace may be made.
func HasRoomForNamespace() bool {
	return stack.HasRoomForStack()
}
