package linux

import "gvisor.dev/gvisor/pkg/sentry/kernel"

// keptFlush is the request for which a close was waiting when a save came.
type keptFlush interface {
	FinishClose(*kernel.Task) error
}

// keptFlushOf returns nil in the first part of a close.
func keptFlushOf(t *kernel.Task) keptFlush {
	requests := t.RequestsOfCall()
	if requests == nil {
		return nil
	}
	flush, _ := (*requests).(keptFlush)
	return flush
}
