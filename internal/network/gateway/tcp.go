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

// accept answers a guest's SYN only once the other side has, so that a failure is the connect's own.
func (c *cable) accept(request *tcp.ForwarderRequest) {
	id := request.ID()
	asked := netip.AddrPortFrom(fromStack(id.LocalAddress), id.LocalPort)
	if isForResolver(asked) {
		c.acceptLookups(request)
		return
	}
	f := c.openFlow(traffic.TCP, asked)
	if f == nil {
		request.Complete(true)
		return
	}
	defer f.close()
	outer, err := f.dial()
	if err != nil {
		f.note(traffic.Failed, upstream.Explain(err))
		request.Complete(true)
		return
	}
	if member, ok := outer.(*guestConn); ok {
		defer member.release(f.ctx)
	} else {
		f.setHangUp(outer.Reset)
	}
	inner := c.complete(request, f.claim, narrowBuffer)
	if inner == nil {
		outer.Reset()
		return
	}
	defer inner.release(f.ctx)
	defer context.AfterFunc(f.ctx, func() { outer.Reset(); inner.Reset() })()
	go inner.cancelIfBroken(f.ctx, f.cancel)
	if f.needsInspection() {
		f.inspect(inner, outer)
	} else {
		f.join(inner, outer)
	}
}

func (c *cable) complete(request *tcp.ForwarderRequest, claim *budget.Claim, buffer int64) *guestConn {
	queue := new(waiter.Queue)
	endpoint, failure := request.CreateEndpoint(queue)
	if request.Complete(failure != nil); failure != nil {
		return nil
	}
	return c.newGuestConn(queue, endpoint, claim, buffer)
}

func (f *flow) dial() (stream, error) {
	ctx, cancel := context.WithTimeout(f.ctx, dialTimeout)
	defer cancel()
	if f.peer != nil {
		return f.peer.dialGuest(ctx, f.from, f.asked.Port(), f.claim)
	}
	f.mu.Lock()
	target := f.target
	f.mu.Unlock()
	dialled, err := f.cable.outside.Load().Dial(ctx, target, f.opened)
	if err != nil {
		return nil, err
	}
	return f.newOuterConn(dialled), nil
}

func (f *flow) metered(inner traffic.Stream) *traffic.Metered {
	f.count(traffic.Amount{})
	return &traffic.Metered{Stream: inner, Context: f.ctx, Throttle: f.cable.throttle, Count: f.count}
}

func (f *flow) join(inner, outer traffic.Stream) {
	_ = traffic.Join(f.metered(inner), outer) // Each side has been told.
}
