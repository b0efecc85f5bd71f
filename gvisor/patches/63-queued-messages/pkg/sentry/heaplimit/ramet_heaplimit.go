// Package heaplimit lets the sentry refuse to queue more messages in its own heap.
package heaplimit

// IsReached is replaced before any task runs. Near the limit it collects garbage, and so is slow.
var IsReached = func() bool { return false }
