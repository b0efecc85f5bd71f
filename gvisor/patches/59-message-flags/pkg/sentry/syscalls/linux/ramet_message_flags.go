package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/socket"
)

// checkSendFlags refuses the flags without which the peer would receive something else.
func checkSendFlags(s socket.Socket, flags int32) error {
	if flags&linux.MSG_OOB != 0 {
		return linuxerr.EOPNOTSUPP
	}
	if flags&linux.MSG_MORE != 0 && socket.IsUDP(s) {
		return linuxerr.EOPNOTSUPP // Linux joins the parts into one datagram.
	}
	return nil
}

// checkReceiveFlags answers as Linux does when a stream has no urgent data.
func checkReceiveFlags(s socket.Socket, flags int32) error {
	if flags&linux.MSG_OOB == 0 {
		return nil
	}
	if _, kind, _ := s.Type(); kind == linux.SOCK_STREAM {
		return linuxerr.EINVAL
	}
	return nil
}

// flagsOfMessage returns the flags with which recvmmsg receives the message at an index.
func flagsOfMessage(flags int32, index uint64) int32 {
	if flags&linux.MSG_WAITFORONE != 0 && index > 0 {
		flags |= linux.MSG_DONTWAIT
	}
	return flags &^ linux.MSG_WAITFORONE
}
