package arp

import (
	"reflect"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// restoreCounters makes the device's own counters anew. No guest can read them, so they are not saved.
func (e *endpoint) restoreCounters() {
	local := &e.stats.localStats
	tcpip.InitStatCounters(reflect.ValueOf(local).Elem())
	all := e.protocol.stack.Stats()
	e.stats.arp.init(&local.ARP, &all.ARP)
}
