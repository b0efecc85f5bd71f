package kernel

import "gvisor.dev/gvisor/pkg/sentry/kernel/semaphore"

// undoList saves thread_group.go an import.
type undoList = semaphore.UndoList

// UndoList returns the list of the semaphore sets that the process's exit will adjust.
func (tg *ThreadGroup) UndoList() *semaphore.UndoList { return &tg.undoList }
