package mm

import "gvisor.dev/gvisor/pkg/sentry/pgalloc"

// PrepareFreezeOf is prepareFreeze for one file.
func (mm *MemoryManager) PrepareFreezeOf(only *pgalloc.MemoryFile) { mm.prepareFreezeOf(only) }
