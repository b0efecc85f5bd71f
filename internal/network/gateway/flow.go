package gateway

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/traffic"
)

// flow is one TCP connection of a guest's, or its datagrams between two ports.
type flow struct {
	cable    *cable
	protocol traffic.Protocol
	// asked is the address in the guest's packets.
	asked  netip.AddrPort
	ctx    context.Context
	cancel context.CancelFunc
	claim  *budget.Claim
	// peer is set if it leads to a member of the sandbox's link.
	peer *cable
	// from is the sandbox's own address in that link.
	from     netip.Addr
	openedAt time.Time
	// opened means that it goes to an address which is closed by default.
	opened bool

	mu     sync.Mutex
	target egress.Target
	// named is set once the guest has given the target's name within the flow.
	// relayed is set if it must do so with each request.
	named, relayed, counted bool
	// hangUp closes the outside end at once.
	hangUp func()
}

const tooManyConnections = "the sandbox is at its limit of connections"

// openFlow returns a flow that the policy allows, or records why not and returns nil. The caller closes it.
func (c *cable) openFlow(protocol traffic.Protocol, asked netip.AddrPort) *flow {
	f := &flow{cable: c, protocol: protocol, asked: asked, openedAt: time.Now(), target: egress.Target{Addr: asked.Addr(), Port: asked.Port()}}
	if !c.takeSlot() {
		f.note(traffic.Refused, tooManyConnections)
		return nil
	}
	f.ctx, f.cancel = context.WithCancel(c.ctx)
	cost := connectionCost
	if protocol == traffic.UDP {
		cost = datagramsCost
	}
	var err error
	if f.claim, err = c.account.Take(cost, func(reason error) { f.cut(reason.Error()) }); err != nil {
		f.note(traffic.Refused, err.Error())
		f.cancel()
		c.freeSlot()
		return nil
	}
	refusal := f.aim()
	if refusal == "" {
		// Listed and then checked again, so that it cannot slip between two plans.
		c.mu.Lock()
		c.flows[f] = true
		c.mu.Unlock()
		refusal = f.refusal(f.target.Name)
	}
	if refusal != "" {
		f.note(traffic.Refused, refusal)
		f.close()
		return nil
	}
	return f
}

// aim finds what the guest's address stands for, and a name by which it may be reached.
func (f *flow) aim() (refusal string) {
	c, address := f.cable, f.asked.Addr()
	p, outside := c.plan.Load(), c.outside.Load()
	target := f.target
	switch {
	case p.closed != "":
		return p.closed
	case linkRange.Contains(address):
		if f.peer = c.links.at(p.link, address); f.peer == nil {
			return noSuchMember
		}
		target.Name, f.from = f.peer.plan.Load().label(), p.address
		f.setTarget(target)
		return ""
	case standInRange.Contains(address) && outside.ProxyResolves:
		target.Addr = netip.Addr{}
	case address == gatewayAddress:
		target.Addr, target.Name = egress.HostLoopback, egress.HostName
	}
	f.setTarget(outside.Target(target.Name, target.Addr, target.Port))
	refusal = f.chooseName()
	if refusal != "" && f.protocol == traffic.TCP && c.refreshNames(f.ctx, address) { // A datagram cannot wait.
		refusal = f.chooseName()
	}
	switch {
	case refusal != "":
		return refusal
	case f.protocol == traffic.TCP:
	case outside.Proxy != nil && !f.opened:
		return "UDP cannot pass the upstream proxy"
	case f.target.Port == httpsPort && f.goesByName():
		return "QUIC hides the name that the rules go by"
	}
	return ""
}

func (f *flow) chooseName() (refusal string) {
	names := f.cable.names.of(f.asked.Addr())
	if len(names) == 0 {
		names = []string{f.target.Name}
	}
	target := f.target
	for _, target.Name = range names {
		f.setTarget(target)
		if refusal = f.refusal(target.Name); refusal == "" {
			f.opened = f.cable.plan.Load().policy.Check(f.target).Opened
			break
		}
	}
	return refusal
}

const noSuchMember = "no running sandbox of its link has this address"

// refusal says why the flow's target may not be reached under a name, now.
func (f *flow) refusal(name string) string {
	p := f.cable.plan.Load()
	f.mu.Lock()
	target := f.target
	f.mu.Unlock()
	switch target.Name = name; {
	case p.closed != "":
		return p.closed
	case f.peer != nil && f.cable.links.at(p.link, f.asked.Addr()) != f.peer:
		return noSuchMember
	case f.peer != nil:
		return ""
	case name == "" && !target.Addr.IsValid():
		return "the name that this address stood for is not known; look it up again"
	}
	return p.policy.Check(target).Refusal
}

// needsName reports whether only its name lets the flow through.
func (f *flow) needsName() bool { return f.peer == nil && f.refusal("") != "" }

// goesByName reports whether another name could change the verdict.
func (f *flow) goesByName() bool {
	return f.needsName() || (f.peer == nil && f.cable.plan.Load().policy.DeniesNames(f.asked.Port()))
}

// checkName is for a name that the guest gives within the flow. It says why not, if that is refused.
func (f *flow) checkName(name string) (refusal string) {
	if refusal = f.refusal(name); refusal != "" {
		to := f.destination(traffic.Refused, refusal)
		to.Name = name
		f.cable.record(to, traffic.Amount{Count: 1})
	} else if name != "" {
		f.mu.Lock()
		f.target.Name, f.named = name, true
		f.mu.Unlock()
	}
	return refusal
}

// review cuts a flow that the plan no longer allows.
func (f *flow) review() {
	f.mu.Lock()
	name, unchecked := f.target.Name, f.counted && !f.named && !f.relayed
	f.mu.Unlock()
	refusal := f.refusal(name)
	if refusal == "" && unchecked && isWebPort(f.asked.Port()) && f.needsName() {
		refusal = "it began before its name had to be checked"
	}
	if refusal != "" {
		f.cut(refusal)
	}
}

// cut resets both ends, and records why.
func (f *flow) cut(reason string) {
	if f.ctx.Err() != nil {
		return
	}
	f.note(traffic.Refused, reason)
	f.cancel()
	f.mu.Lock()
	hangUp := f.hangUp
	f.mu.Unlock()
	if hangUp != nil {
		hangUp()
	}
}

// setTarget takes the lock for the sake of an eviction, which can come at any time.
func (f *flow) setTarget(target egress.Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.target = target
}

func (f *flow) setHangUp(hangUp func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hangUp = hangUp
}

func (f *flow) destination(outcome traffic.Outcome, reason string) traffic.Destination {
	f.mu.Lock()
	defer f.mu.Unlock()
	to := traffic.Destination{Protocol: f.protocol, Name: f.target.Name, Port: f.target.Port, Outcome: outcome, Reason: reason}
	if f.target.Addr.IsValid() {
		to.Address = f.target.Addr.String()
	}
	return to
}

func (f *flow) note(outcome traffic.Outcome, reason string) {
	f.cable.record(f.destination(outcome, reason), traffic.Amount{Count: 1})
}

// count adds bytes, and with the first call the flow itself.
func (f *flow) count(amount traffic.Amount) {
	f.mu.Lock()
	if !f.counted {
		f.counted, amount.Count = true, 1
	}
	f.mu.Unlock()
	f.cable.record(f.destination(traffic.Allowed, ""), amount)
	f.cable.account.Passed(amount.Sent + amount.Received)
}

func (f *flow) close() {
	f.cancel()
	f.cable.mu.Lock()
	delete(f.cable.flows, f)
	f.cable.mu.Unlock()
	f.claim.Release()
	f.cable.freeSlot()
}
