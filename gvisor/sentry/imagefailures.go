package main

import (
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/eventfd"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"ramet/internal/guest"
)

// imageFailures is the agent's guest.ImageFailuresFD. The count is the guest's own state, so a save keeps it.
// The pointer holds no reference: the agent never closes the file, and a signal to a closed one does no harm.
var imageFailures atomic.Pointer[eventfd.EventFileDescription]

func addImageFailuresFD(ctx context.Context, k *kernel.Kernel, table *kernel.FDTable) error {
	const isSemaphore = false
	file, err := eventfd.New(ctx, k.VFS(), 0, isSemaphore, linux.O_RDWR|linux.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer file.DecRef(ctx)
	_, err = table.NewFDAt(ctx, guest.ImageFailuresFD, file, kernel.FDFlags{})
	return err
}

// findImageFailuresFD comes before the guest runs, since a page fault holds locks that forbid this search.
func findImageFailuresFD(k *kernel.Kernel) {
	k.GlobalInit().Leader().WithMuLocked(func(agent *kernel.Task) {
		file, _ := agent.FDTable().Get(guest.ImageFailuresFD)
		if file == nil {
			return
		}
		defer file.DecRef(k.SupervisorContext())
		counter, _ := file.Impl().(*eventfd.EventFileDescription)
		imageFailures.Store(counter)
	})
}

// countImageFailure must return before the reader gets its error.
func countImageFailure() {
	if counter := imageFailures.Load(); counter != nil {
		_ = counter.Signal(1) // It fails only if the count is at its highest.
	}
}
