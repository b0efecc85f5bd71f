package linux

import (
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/heaplimit"
)

func checkRoomForMessage() error {
	if heaplimit.IsReached() {
		return linuxerr.ENOMEM
	}
	return nil
}
