package gateway

import (
	"context"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

const dialTimeout = 30 * time.Second

type stream = upstream.Stream

// serveTCP carries one connection from its SYN to its end. It answers the SYN
// only once the remote side has, so that the guest sees a failure in its connect.
func (l *virtualLink) serveTCP(request *tcp.ForwarderRequest) {
	id := request.ID()
	requested := netip.AddrPortFrom(fromStack(id.LocalAddress), id.LocalPort)
	if isForResolver(requested) {
		l.serveDNSOverTCP(request)
		return
	}
	f := l.openFlow(traffic.TCP, requested)
	if f == nil {
		refuse(request)
		return
	}
	defer f.close()

	remote, err := f.dial()
	if err != nil {
		f.logAttempt(traffic.Failed, upstream.Explain(err))
		refuse(request)
		return
	}
	if member, ok := remote.(*guestConn); ok {
		defer member.release(f.ctx)
	} else {
		f.setResetRemote(remote.Reset)
	}

	guest := l.completeHandshake(request, f.claim, narrowBuffer)
	if guest == nil {
		remote.Reset()
		return
	}
	defer guest.release(f.ctx)
	stop := context.AfterFunc(f.ctx, func() {
		remote.Reset()
		guest.Reset()
	})
	defer stop()
	go guest.cancelIfBroken(f.ctx, f.cancel)

	if f.needsInspection() {
		f.inspect(guest, remote)
		return
	}
	f.join(guest, remote)
}

// refuse answers a SYN with a reset.
func refuse(request *tcp.ForwarderRequest) {
	const sendReset = true
	request.Complete(sendReset)
}

// completeHandshake returns nil if the guest has given up.
func (l *virtualLink) completeHandshake(request *tcp.ForwarderRequest, claim *budget.Claim, bufferSize int64) *guestConn {
	queue := new(waiter.Queue)
	endpoint, failure := request.CreateEndpoint(queue)
	if failure != nil {
		refuse(request)
		return nil
	}
	const sendReset = false
	request.Complete(sendReset)
	return l.newGuestConn(queue, endpoint, claim, bufferSize)
}

// dial connects to the flow's target.
func (f *flow) dial() (stream, error) {
	ctx, cancel := context.WithTimeout(f.ctx, dialTimeout)
	defer cancel()
	if f.peer != nil {
		return f.peer.dialGuest(ctx, f.ownAddress, f.requested.Port(), f.claim)
	}
	conn, err := f.link.host().Dial(ctx, f.currentTarget(), f.route)
	if err != nil {
		return nil, err
	}
	return f.newUpstreamConn(conn), nil
}

// metered logs the flow as allowed, and wraps the guest's end so that its bytes are throttled and counted.
func (f *flow) metered(guest traffic.Stream) *traffic.Metered {
	f.count(traffic.Amount{})
	return &traffic.Metered{Stream: guest, Context: f.ctx, Throttle: f.link.throttle, Count: f.count}
}

func (f *flow) join(guest, remote traffic.Stream) {
	_ = traffic.Join(f.metered(guest), remote) // Join has told both sides of any failure.
}
