package netlink

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/syserr"
)

// maxDatagram is Linux's NLMSG_GOODSIZE. The C library and Go read a list with a buffer of one page, and fail if a datagram is larger.
const maxDatagram = 3776

// sendInPages sends messages in as few datagrams as they fit in.
func (s *Socket) sendInPages(ctx context.Context, messages [][]byte, control transport.ControlMessages) *syserr.Error {
	for len(messages) > 0 {
		count := 1
		size := len(messages[0])
		for count < len(messages) && size+len(messages[count]) <= maxDatagram {
			size += len(messages[count])
			count++
		}
		if err := s.sendBufs(ctx, messages[:count], control, 0 /* srcPort */); err != nil {
			return err
		}
		messages = messages[count:]
	}
	return nil
}
