package api

import (
	"io"
	"net/http"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// HoldBody counts a body against a project's buffers, up to a limit. A body of a known length reserves all its
// memory at once, so that many requests cannot each get a part and all wait for the rest.
func HoldBody(r *http.Request, hold *fairshare.Hold, limit int64) error {
	if r.ContentLength >= 0 {
		return hold.Await(r.Context(), min(r.ContentLength, limit))
	}
	r.Body = &heldBody{ReadCloser: r.Body, hold: hold, left: limit}
	return nil
}

// heldBody reserves memory as it is read.
type heldBody struct {
	io.ReadCloser
	hold *fairshare.Hold
	// left is how much more is counted.
	left int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	more := min(int64(n), b.left)
	if !b.hold.Take(more) {
		return 0, fairshare.Full(errdefs.RateLimited)
	}
	b.left -= more
	return n, err
}
