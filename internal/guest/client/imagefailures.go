package client

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// ImageErrorFunc returns an errdefs.ImageUnavailable error that says why a fetch of the guest's image has failed since some moment.
type ImageErrorFunc func(since time.Time) error

// ExplainImageWith must come before any request. The guest knows only that a read has failed, and the host knows why.
func (c *Client) ExplainImageWith(explain ImageErrorFunc) { c.explainImage = explain }

func (c *Client) imageError(since time.Time) error {
	if c.explainImage == nil {
		return errdefs.New(errdefs.ImageUnavailable, "a part of the image could not be fetched")
	}
	return c.explainImage(since)
}

// CheckImage returns an errdefs.ImageUnavailable error if any read of the image has failed since the guest's boot.
func (c *Client) CheckImage(ctx context.Context) error {
	return c.do(ctx, guest.MethodCheckImage, struct{}{})
}

// codeForSwallowedFailure is EX_IOERR. It keeps a caller that looks only at the code from seeing a success.
const codeForSwallowedFailure = 74

// blameImage gives the outcome ImageUnavailable to a process during which a read of the image has failed.
func (c *Client) blameImage(p *guest.Process) {
	exit := p.Exit
	if exit == nil || !exit.MetImageFailure {
		return
	}
	cause := c.imageError(p.StartedAt).Error()
	if exit.Code == 0 && exit.Outcome == guest.Exited {
		cause += "; the program ended without an error, but what it has done cannot be trusted"
	}
	if exit.Detail != "" {
		cause = fmt.Sprintf("%s; %s", cause, exit.Detail)
	}
	if exit.Code == 0 {
		exit.Code = codeForSwallowedFailure
	}
	exit.Outcome = guest.ImageUnavailable
	exit.Detail = cause
}
