package client

import (
	"context"

	"ramet/internal/guest"
)

// HasPrograms reports whether any process is running that the agent did not start for itself.
func (c *Client) HasPrograms(ctx context.Context) (bool, error) {
	call, err := c.open(ctx, guest.MethodHasPrograms, struct{}{})
	if err != nil {
		return false, err
	}
	defer call.close()
	var found bool
	err = call.expect(&found)
	return found, err
}
