package transport

import "gvisor.dev/gvisor/pkg/sentry/heaplimit"

// hasRoomForDatagram leaves all but empty ones to the queue, which counts bytes.
func hasRoomForDatagram(data [][]byte) bool {
	for _, part := range data {
		if len(part) > 0 {
			return true
		}
	}
	return !heaplimit.IsReached()
}
