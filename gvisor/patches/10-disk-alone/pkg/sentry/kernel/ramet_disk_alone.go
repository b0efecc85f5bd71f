package kernel

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// FreezeAlone freezes a file that has been prepared. The kernel must be paused, as for SaveTo.
func (k *Kernel) FreezeAlone(ctx context.Context, file *pgalloc.MemoryFile) error {
	return k.quiescePausedAnd(ctx, func() error {
		k.tasks.mu.RLock()
		for t := range k.tasks.Root.tids {
			if memory := t.image.MemoryManager; memory != nil {
				memory.PrepareFreezeOf(file)
			}
			if next, is := t.runState.(*runExecveAfterSiblingExitStop); is {
				next.image.MemoryManager.PrepareFreezeOf(file)
			}
		}
		k.tasks.mu.RUnlock()
		return file.Freeze()
	})
}
