package server

import (
	"context"
	"sync/atomic"

	"ramet/internal/sandbox"
)

// farewell is what a server does between being asked to stop and stopping, once it has sandboxes.
type farewell struct{ run atomic.Pointer[func()] }

// after returns a context that ends once another has, and the farewell is over.
func (f *farewell) after(asked context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(asked))
	unwatch := context.AfterFunc(asked, func() {
		if run := f.run.Load(); run != nil {
			(*run)()
		}
		cancel()
	})
	return ctx, func() { unwatch(); cancel() }
}

func (f *farewell) saveSandboxes(ctx context.Context, options Options, manager *sandbox.Manager, node *membership) {
	f.run.Store(new(func() {
		if !options.SaveOnStop && !isShuttingDown(ctx) {
			return
		}
		options.Log.Info("saving the sandboxes")
		if node != nil {
			drained, err := node.Leave(ctx)
			options.Log.Info("drained", "moved", len(drained.Moved), "stayed", len(drained.Stayed), "error", err)
		}
		if err := manager.PauseAll(ctx, func(r sandbox.Record) bool { return options.SaveOnStop || r.Persistent }, "its server was stopping"); err != nil {
			options.Log.Error("some sandboxes could not be paused", "error", err)
		}
	}))
}
