package ipv4

import (
	"reflect"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// restoreCounters makes the device's own counters anew. No guest can read them, so they are not saved.
func (e *endpoint) restoreCounters() {
	local := &e.stats.localStats
	tcpip.InitStatCounters(reflect.ValueOf(local).Elem())
	all := e.protocol.stack.Stats()
	e.stats.ip.Init(&local.IP, &all.IP)
	e.stats.icmp.init(&local.ICMP, &all.ICMP.V4)
	e.stats.igmp.init(&local.IGMP, &all.IGMP)
}
