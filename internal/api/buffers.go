package api

import (
	"io"
	"net/http"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// HoldBody counts a body of which up to some bytes are read into memory. One of a known length
// takes its room at once, so that many cannot each get a part and all wait for the rest.
func HoldBody(r *http.Request, hold *fairshare.Hold, most int64) error {
	if r.ContentLength >= 0 {
		return hold.Await(r.Context(), min(r.ContentLength, most))
	}
	r.Body = &heldBody{ReadCloser: r.Body, hold: hold, left: most}
	return nil
}

// heldBody takes room as it is read.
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
