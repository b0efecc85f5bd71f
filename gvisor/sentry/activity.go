package main

import "gvisor.dev/gvisor/pkg/sentry/kernel"

// timesActive counts the measurements before which a program had run. Requests come one at a time.
var timesActive uint64

// activity is never zero, which stands for a runtime that cannot tell.
func activity() uint64 {
	if kernel.TakeActivity() {
		timesActive++
	}
	return timesActive + 1
}
