package gateway

import (
	"net/netip"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

const noSuchMember = "no running sandbox of its link has this address"

// findTarget works out what the requested address stands for, and a name under which the rules allow it.
func (f *flow) findTarget() (refusal string) {
	config := f.link.config.Load()
	if config.blocked != "" {
		return config.blocked
	}
	address := f.requested.Addr()
	if memberRange.Contains(address) {
		return f.findPeer(config)
	}

	host := f.link.host()
	target := f.target
	switch {
	case placeholderRange.Contains(address) && host.ProxyResolves:
		target.Addr = netip.Addr{}
	case address == gatewayAddress:
		target.Addr = egress.HostLoopback
		target.Name = egress.HostName
	}
	f.setTarget(host.Target(target.Name, target.Addr, target.Port))

	refusal = f.chooseName()
	if f.protocol == traffic.TCP {
		// Unlike a datagram, a connection can wait while expired names are looked up again.
		if refusal != "" && f.link.refreshNames(f.ctx, address) {
			return f.chooseName()
		}
		return refusal
	}
	switch {
	case refusal != "":
		return refusal
	case host.Proxy != nil && f.route == upstream.ViaProxy:
		return "UDP cannot pass the upstream proxy"
	case f.target.Port == httpsPort && f.dependsOnName():
		return "QUIC hides the name that the rules go by"
	}
	return ""
}

func (f *flow) findPeer(config *sandboxConfig) (refusal string) {
	f.peer = f.link.gateway.networks.memberAt(config.network, f.requested.Addr())
	if f.peer == nil {
		return noSuchMember
	}
	f.ownAddress = config.address
	target := f.target
	target.Name = f.peer.config.Load().label()
	f.setTarget(target)
	return ""
}

// chooseName gives the target the latest of its names that the rules allow. If they allow none, it returns the last refusal.
func (f *flow) chooseName() (refusal string) {
	names, _ := f.link.names.namesOf(f.requested.Addr())
	if len(names) == 0 {
		names = []string{f.target.Name}
	}
	target := f.target
	for _, name := range names {
		target.Name = name
		f.setTarget(target)
		refusal = f.refusalAs(name)
		if refusal == "" {
			f.route = upstream.RouteTo(target)
			return ""
		}
	}
	return refusal
}

// refusalAs says why the current config does not allow the flow's target under a name, if it does not.
func (f *flow) refusalAs(name string) string {
	config := f.link.config.Load()
	if config.blocked != "" {
		return config.blocked
	}
	if f.peer != nil {
		if f.link.gateway.networks.memberAt(config.network, f.requested.Addr()) != f.peer {
			return noSuchMember
		}
		return ""
	}
	target := f.currentTarget()
	target.Name = name
	if name == "" && !target.Addr.IsValid() {
		return "the name that this address stood for is not known; look it up again"
	}
	return config.policy.Check(target)
}

// needsName reports whether the rules allow the flow only because of its name.
func (f *flow) needsName() bool { return f.peer == nil && f.refusalAs("") != "" }

// dependsOnName reports whether another name could change the verdict.
func (f *flow) dependsOnName() bool {
	if f.peer != nil {
		return false
	}
	return f.needsName() || f.link.config.Load().policy.DeniesNames(f.requested.Port())
}

// checkName applies the rules to a name that the guest gives within the flow. It logs and returns any refusal.
func (f *flow) checkName(name string) (refusal string) {
	if refusal := f.refusalAs(name); refusal != "" {
		to := f.destination(traffic.Refused, refusal)
		to.Name = name
		f.link.log(to, traffic.Amount{Count: 1})
		return refusal
	}
	if name != "" {
		f.mu.Lock()
		f.target.Name = name
		f.named = true
		f.mu.Unlock()
	}
	return ""
}

// recheck aborts a flow that the config no longer allows.
func (f *flow) recheck() {
	f.mu.Lock()
	name := f.target.Name
	unchecked := f.counted && !f.named && !f.relayed
	f.mu.Unlock()
	if refusal := f.refusalAs(name); refusal != "" {
		f.abort(refusal)
		return
	}
	if unchecked && isWebPort(f.requested.Port()) && f.needsName() {
		f.abort("it began before its name had to be checked")
	}
}
