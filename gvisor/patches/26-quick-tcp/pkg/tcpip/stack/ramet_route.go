package stack

// CapabilityLateAcks marks a device whose TCP peers send nothing again before their retransmission timeout.
const CapabilityLateAcks LinkEndpointCapabilities = 1 << 30

// IsLocal reports whether the route's packets stay in this stack.
func (r *Route) IsLocal() bool {
	return r.local()
}

// AllowsLateAcks reports whether the route's packets leave through a device with CapabilityLateAcks.
func (r *Route) AllowsLateAcks() bool {
	return !r.local() && r.outgoingNIC.NetworkLinkEndpoint.Capabilities()&CapabilityLateAcks != 0
}
