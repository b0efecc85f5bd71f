package veth

import "gvisor.dev/gvisor/pkg/tcpip/stack"

// deliver passes packets on until the pair is closed, except while the stacks are paused.
func (v *veth) deliver() {
	for packet := range v.backlogQueue {
		stack.Delivering.RLock()
		packet.e.InjectInbound(packet.protocol, packet.pkt)
		packet.pkt.DecRef()
		stack.Delivering.RUnlock()
	}
}

// restart follows a load. What was on its way is lost to the copy, as on a wire.
func (v *veth) restart() {
	if v.closed {
		return
	}
	v.backlogQueue = make(chan vethPacket, DefaultBacklogSize)
	go v.deliver()
}
