package tcp

import (
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// maxBatchTurns bounds how many endpoints a batch processes at its end, so that other connections cannot hold its caller for long.
// A handshake over the loopback device takes three turns.
const maxBatchTurns = 8

// A Batch lets the goroutine that causes segments to arrive process them too, which spares the wake-up of a processor.
// While one is open, arriving segments are only queued. The zero value does nothing.
type Batch struct {
	dispatcher *dispatcher
}

type batchCount = atomicbitops.Int32

// batchState is a processor's part in batches.
type batchState struct {
	// open is the dispatcher's count of open batches.
	open *batchCount
	// deferred is set if the processor has work for which it was not woken.
	deferred atomicbitops.Bool
	// draining is held by whoever processes the processor's endpoints, and by a paused processor.
	draining sync.Mutex
}

// BeginBatch opens a batch on a stack that has TCP. The caller must end it soon, and wait for no guest meanwhile.
func BeginBatch(s *stack.Stack) Batch {
	return s.TransportProtocolInstance(ProtocolNumber).(*protocol).dispatcher.beginBatch()
}

// BeginBatch opens a batch on the endpoint's stack.
func (e *Endpoint) BeginBatch() Batch {
	return e.protocol.dispatcher.beginBatch()
}

func (d *dispatcher) beginBatch() Batch {
	d.openBatches.Add(1)
	return Batch{dispatcher: d}
}

// End processes what has been queued, and wakes the processors for whatever is left. The caller must hold no lock of the stack.
func (b *Batch) End() {
	d := b.dispatcher
	if d == nil {
		return
	}
	for turns := maxBatchTurns; turns > 0; {
		taken := d.processDeferred(turns)
		if taken == 0 {
			break
		}
		turns -= taken
	}
	// wake sets deferred before it reads this count, so either it wakes the processor or the loop below does.
	d.openBatches.Add(-1)
	for i := range d.processors {
		if p := &d.processors[i]; p.takeDeferred() {
			p.newEndpointWaker.Assert()
		}
	}
}

// processDeferred returns how many turns it has taken.
func (d *dispatcher) processDeferred(turns int) (taken int) {
	for i := range d.processors {
		if p := &d.processors[i]; taken < turns && p.takeDeferred() {
			p.takeTurn()
			taken++
		}
	}
	return taken
}

func (p *processor) takeDeferred() bool {
	return p.batch.deferred.Load() && p.batch.deferred.Swap(false)
}

// takeTurn processes the first endpoint in the queue, in place of the processor's goroutine.
func (p *processor) takeTurn() {
	if !p.batch.draining.TryLock() {
		p.newEndpointWaker.Assert()
		return
	}
	defer p.batch.draining.Unlock()
	ep := p.epQ.dequeue()
	if ep == nil {
		return
	}
	if !ep.segmentQueue.empty() {
		processEndpoint(ep)
	}
	// UnlockUser queues the endpoint itself when a system call holds it.
	if !ep.segmentQueue.empty() && !ep.isOwnedByUser() {
		p.epQ.enqueue(ep)
	}
	if !p.epQ.empty() {
		p.batch.deferred.Store(true)
	}
}

// wake follows the queueing of an endpoint.
func (p *processor) wake() {
	open := p.batch.open
	if open != nil && open.Load() > 0 {
		p.batch.deferred.Store(true)
		if open.Load() > 0 {
			return
		}
	}
	p.newEndpointWaker.Assert()
}

// drainAlone is drainQueue for the processor's goroutine.
func (p *processor) drainAlone() bool {
	p.batch.draining.Lock()
	defer p.batch.draining.Unlock()
	return p.drainQueue()
}

// stayPaused keeps batches from processing segments too, until the processor is resumed.
func (p *processor) stayPaused() {
	p.batch.draining.Lock()
	defer p.batch.draining.Unlock()
	p.pauseChan <- struct{}{}
	<-p.resumeChan
}
