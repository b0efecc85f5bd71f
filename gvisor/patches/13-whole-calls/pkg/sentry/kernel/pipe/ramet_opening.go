package pipe

import (
	gocontext "context"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Opening is the wait of one end of a FIFO for the other.
type Opening struct {
	end *VFSPipeFD
	// peers is how often the other end had been opened when the wait began.
	peers int32
}

// PutOff offers a wait that was interrupted to the task of a context, and reports whether
// that will finish it. The kernel sets it, since this package cannot import the kernel.
var PutOff func(context.Context, *Opening) bool

// openInterrupted gives the result of an open whose wait was interrupted.
func (fd *VFSPipeFD) openInterrupted(ctx context.Context, peers int32) (*vfs.FileDescription, error) {
	if PutOff(ctx, &Opening{end: fd, peers: peers}) {
		return &fd.vfsfd, nil
	}
	fd.vfsfd.DecRef(ctx)
	return nil, linuxerr.EINTR
}

// Wait returns true once the other end has been opened, even if it is closed again, and false at an interrupt.
func (o *Opening) Wait(ctx context.Context) bool {
	pipe := o.end.pipe
	peers := &pipe.totalReaders
	if o.end.vfsfd.IsReadable() {
		peers = &pipe.writerGeneration
	}
	entry, opened := waiter.NewChannelEntry(waiter.EventInternal)
	pipe.queue.EventRegister(&entry)
	defer pipe.queue.EventUnregister(&entry)
	for peers.Load() == o.peers {
		if ctx.Block(opened) != nil {
			return false
		}
	}
	return true
}

func init() { state.RegisterStruct((*Opening)(nil)) }

func (*Opening) StateTypeName() string { return "pkg/sentry/kernel/pipe.Opening" }

func (*Opening) StateFields() []string { return []string{"end", "peers"} }

func (o *Opening) StateSave(sink state.Sink) {
	sink.Save(0, &o.end)
	sink.Save(1, &o.peers)
}

func (o *Opening) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &o.end)
	source.Load(1, &o.peers)
}
