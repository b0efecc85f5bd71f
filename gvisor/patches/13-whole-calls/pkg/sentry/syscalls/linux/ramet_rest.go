package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/usermem"
)

// restToReceive leaves out what a receive with MSG_WAITALL had filled before a save.
func restToReceive(t *kernel.Task, buffer usermem.IOSequence, flags int32) usermem.IOSequence {
	if flags&(linux.MSG_WAITALL|linux.MSG_PEEK) != linux.MSG_WAITALL {
		return buffer
	}
	return buffer.DropFirst64(t.CountAlreadyDone())
}

// firstToSend is the number of messages that sendmmsg had sent before a save. On a stream
// the last of them may have gone in part, so the call ends, and the program sees its length.
func firstToSend(t *kernel.Task, s socket.Socket) uint64 {
	if _, kind, _ := s.Type(); kind == linux.SOCK_STREAM {
		t.AllowShortCount()
	}
	return uint64(t.CountAlreadyDone())
}
