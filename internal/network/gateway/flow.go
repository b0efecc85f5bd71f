package gateway

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// flow is one TCP connection of a guest, or its datagrams between two ports.
type flow struct {
	link     *virtualLink
	protocol traffic.Protocol
	// requested is the destination in the guest's packets.
	requested netip.AddrPort
	ctx       context.Context
	cancel    context.CancelFunc
	claim     *budget.Claim
	openedAt  time.Time
	// peer is set if the flow leads to a member of the sandbox's private network, in which the sandbox has ownAddress.
	peer       *virtualLink
	ownAddress netip.Addr
	// route says whether the flow goes through the upstream proxy.
	route upstream.Route

	mu     sync.Mutex
	target egress.Target
	// named is set once the guest has given the target's name within the flow.
	named bool
	// relayed is set if the guest must give the name with each HTTP request.
	relayed bool
	// counted is set once the flow log has the flow as allowed.
	counted bool
	// resetRemote closes the outside end at once.
	resetRemote func()
}

const tooManyConnections = "the sandbox is at its limit of connections"

// openFlow returns a flow that the rules and limits allow, which the caller closes. Otherwise it logs the refusal and returns nil.
func (l *virtualLink) openFlow(protocol traffic.Protocol, requested netip.AddrPort) *flow {
	f := &flow{
		link:      l,
		protocol:  protocol,
		requested: requested,
		openedAt:  time.Now(),
		target:    egress.Target{Addr: requested.Addr(), Port: requested.Port()},
	}
	if refusal := f.reserve(); refusal != "" {
		f.logAttempt(traffic.Refused, refusal)
		return nil
	}
	if refusal := f.admit(); refusal != "" {
		f.logAttempt(traffic.Refused, refusal)
		f.close()
		return nil
	}
	return f
}

// reserve takes one of the sandbox's connections, and a claim on the gateway's budget.
func (f *flow) reserve() (refusal string) {
	if !f.link.takeSlot() {
		return tooManyConnections
	}
	f.ctx, f.cancel = context.WithCancel(f.link.ctx)
	cost := connectionCost
	if f.protocol == traffic.UDP {
		cost = udpFlowCost
	}
	claim, err := f.link.account.Take(cost, func(reason error) { f.abort(reason.Error()) })
	if err != nil {
		f.cancel()
		f.link.freeSlot()
		return err.Error()
	}
	f.claim = claim
	return ""
}

// admit applies the egress rules, and registers the flow with its link.
func (f *flow) admit() (refusal string) {
	if refusal := f.findTarget(); refusal != "" {
		return refusal
	}
	f.link.mu.Lock()
	f.link.flows[f] = true
	f.link.mu.Unlock()
	// A new config rechecks only the registered flows, so one may have missed this flow since findTarget.
	return f.refusalAs(f.target.Name)
}

func (f *flow) close() {
	f.cancel()
	f.link.mu.Lock()
	delete(f.link.flows, f)
	f.link.mu.Unlock()
	f.claim.Release()
	f.link.freeSlot()
}

// abort resets both ends, and logs the reason.
func (f *flow) abort(reason string) {
	if f.ctx.Err() != nil {
		return
	}
	f.logAttempt(traffic.Refused, reason)
	f.cancel()
	f.mu.Lock()
	resetRemote := f.resetRemote
	f.mu.Unlock()
	if resetRemote != nil {
		resetRemote()
	}
}

func (f *flow) currentTarget() egress.Target {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.target
}

// setTarget takes the lock because an eviction, which reads the target, can come at any time.
func (f *flow) setTarget(target egress.Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.target = target
}

func (f *flow) setResetRemote(reset func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resetRemote = reset
}

func (f *flow) markRelayed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.relayed = true
}

func (f *flow) destination(outcome traffic.Outcome, reason string) traffic.Destination {
	target := f.currentTarget()
	to := traffic.Destination{Protocol: f.protocol, Name: target.Name, Port: target.Port, Outcome: outcome, Reason: reason}
	if target.Addr.IsValid() {
		to.Address = target.Addr.String()
	}
	return to
}

// logAttempt adds a refusal or a failure to the flow log.
func (f *flow) logAttempt(outcome traffic.Outcome, reason string) {
	f.link.log(f.destination(outcome, reason), traffic.Amount{Count: 1})
}

// count adds bytes to the flow log. The first call also adds the flow itself.
func (f *flow) count(amount traffic.Amount) {
	f.mu.Lock()
	if !f.counted {
		f.counted = true
		amount.Count = 1
	}
	f.mu.Unlock()
	f.link.log(f.destination(traffic.Allowed, ""), amount)
	f.link.account.NoteTraffic(amount.Sent + amount.Received)
}
