package veth

import (
	"context"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// maxBacklogBytes bounds what is on its way through one pair, and maxBytesInAll through all of them.
	maxBacklogBytes = 8 << 20
	maxBytesInAll   = 32 << 20
	// packetOverhead is about what a packet takes besides its bytes.
	packetOverhead = 1 << 10
)

var bytesInAll atomicbitops.Int64

// backlog has the packets on their way through a pair. It is saved, so that a copy loses none.
type backlog struct {
	mu      sync.Mutex
	packets []vethPacket
	bytes   int64
}

// add takes over a packet, unless there is no room for it.
func (b *backlog) add(packet vethPacket) bool {
	cost := int64(packet.pkt.Size() + packetOverhead)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes+cost > maxBacklogBytes || bytesInAll.Load()+cost > maxBytesInAll {
		return false
	}
	b.bytes += cost
	bytesInAll.Add(cost)
	b.packets = append(b.packets, packet)
	if len(b.packets) == 1 {
		worker.schedule(b)
	}
	return true
}

// deliver passes on the packets that are waiting. Between taking and passing them, no save may begin.
func (b *backlog) deliver() {
	stack.Delivering.RLock()
	defer stack.Delivering.RUnlock()
	for _, packet := range b.take() {
		packet.e.InjectInbound(packet.protocol, packet.pkt)
		packet.pkt.DecRef()
	}
}

func (b *backlog) take() []vethPacket {
	b.mu.Lock()
	defer b.mu.Unlock()
	packets := b.packets
	b.packets = nil
	bytesInAll.Add(-b.bytes)
	b.bytes = 0
	return packets
}

// worker delivers for all pairs, so a packet that crosses a bridge wakes one goroutine and not two.
var worker backlogWorker

type backlogWorker struct {
	start sync.Once
	wake  chan struct{}

	mu      sync.Mutex
	waiting []*backlog
}

func (w *backlogWorker) schedule(b *backlog) {
	w.start.Do(func() {
		w.wake = make(chan struct{}, 1)
		go w.run()
	})
	w.mu.Lock()
	w.waiting = append(w.waiting, b)
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *backlogWorker) run() {
	for range w.wake {
		w.mu.Lock()
		waiting := w.waiting
		w.waiting = nil
		w.mu.Unlock()
		for _, b := range waiting {
			b.deliver()
		}
	}
}

func init() { state.RegisterStruct((*backlog)(nil)) }

func (*backlog) StateTypeName() string { return "pkg/tcpip/link/veth.backlog" }

func (*backlog) StateFields() []string { return []string{"packets", "bytes"} }

func (b *backlog) StateSave(sink state.Sink) {
	sink.Save(0, &b.packets)
	sink.Save(1, &b.bytes)
}

func (b *backlog) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &b.packets)
	source.Load(1, &b.bytes)
	if b.bytes > 0 {
		bytesInAll.Add(b.bytes)
		stack.AfterRestore(func() { worker.schedule(b) })
	}
}
