package server

import (
	"errors"
	"slices"
)

// closers is a stack of what has to be closed. Each step pushes its own as soon as it has opened something.
type closers []func() error

func (c *closers) push(closer func() error) { *c = append(*c, closer) }

// pushFunc is push for a closer that cannot fail.
func (c *closers) pushFunc(closer func()) {
	c.push(func() error {
		closer()
		return nil
	})
}

// closeAll runs every closer, the newest first, and returns all their errors.
func (c *closers) closeAll() error {
	var failures error
	for _, closer := range slices.Backward(*c) {
		failures = errors.Join(failures, closer())
	}
	*c = nil
	return failures
}
