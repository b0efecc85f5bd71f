package client

import (
	"context"
	"time"

	"ramet/internal/guest"
)

// ActiveSince reports whether a program other than an idle interpreter runs, or the guest has changed since a moment without a command.
func (c *Client) ActiveSince(ctx context.Context, moment time.Time) (active bool, err error) {
	call, err := c.open(ctx, guest.MethodActive, moment)
	if err != nil {
		return false, err
	}
	defer call.close()
	err = call.expect(&active)
	return active, err
}

// DropSetuid has set-id bits and file capabilities count for nothing from now on.
func (c *Client) DropSetuid(ctx context.Context) error {
	return c.do(ctx, guest.MethodDropSetuid, struct{}{})
}
