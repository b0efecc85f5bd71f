// Package diag is NETLINK_SOCK_DIAG as in a Linux that was built without its modules.
// Programs such as ss then read /proc/net, and do not complain.
package diag

import (
	gocontext "context"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/syserr"
)

// protocol implements netlink.Protocol.
type protocol struct{}

func init() {
	state.RegisterStruct((*protocol)(nil))
	netlink.RegisterProvider(linux.NETLINK_SOCK_DIAG, func(*kernel.Task) (netlink.Protocol, *syserr.Error) {
		return &protocol{}, nil
	})
}

func (*protocol) Protocol() int { return linux.NETLINK_SOCK_DIAG }

func (*protocol) CanSend() bool { return true }

func (*protocol) Receive(ctx context.Context, s *netlink.Socket, buf []byte) *syserr.Error {
	return s.ProcessMessages(ctx, buf)
}

func (*protocol) ProcessMessage(context.Context, *netlink.Socket, *nlmsg.Message, *nlmsg.MessageSet) *syserr.Error {
	return syserr.ErrNoFileOrDir
}

func (*protocol) StateTypeName() string { return "pkg/sentry/socket/netlink/diag.protocol" }

func (*protocol) StateFields() []string { return []string{} }

func (*protocol) StateSave(state.Sink) {}

func (*protocol) StateLoad(gocontext.Context, state.Source) {}
