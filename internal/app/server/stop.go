package server

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"ramet/internal/sandbox"
)

// lastSaveLimit is how long a restart is held up by saves that have not begun.
const lastSaveLimit = 20 * time.Second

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
		// Whoever reads the log may have been stopped first, and a write to that pipe would end the server.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		if !options.SaveOnStop && !hostIsGoingDown(ctx) {
			briefly, cancel := context.WithTimeout(ctx, lastSaveLimit)
			defer cancel()
			manager.SavePersistent(briefly)
			return
		}
		options.Log.Info("saving the sandboxes")
		if node != nil {
			drained, err := node.Leave(ctx)
			options.Log.Info("drained", "moved", len(drained.Moved), "stayed", len(drained.Stayed), "error", err)
		}
		// The host may not wait for all, so the persistent ones go first.
		const why = "its server was stopping"
		persistentErr := manager.PauseAll(ctx, func(r sandbox.Record) bool { return r.IsPersistent() }, why)
		othersErr := manager.PauseAll(ctx, func(r sandbox.Record) bool { return !r.IsPersistent() }, why)
		if err := errors.Join(persistentErr, othersErr); err != nil {
			options.Log.Error("some sandboxes could not be paused", "error", err)
		}
	}))
}
