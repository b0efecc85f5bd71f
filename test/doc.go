// Package test runs Ramet as its users do: a real server, real sandboxes, and
// the real client. It needs root, and `make build` first.
package test
