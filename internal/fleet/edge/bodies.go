package edge

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

const maxBody = 4 << 20

var errNoRoom = errdefs.New(errdefs.Unavailable, "the edge holds too many large requests from this address; try again when some have ended")

// buffersOf returns the account of a caller's address.
func (e *Edge) buffersOf(r *http.Request) fairshare.Account {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	return e.buffers.Of(address)
}

// unlimited returns a hold that counts against nothing, for a response that is known to be small.
func unlimited() *fairshare.Hold { return fairshare.Account{}.Hold() }

// pageCopies is how often a page of a list is in memory: as it has come, as items, and in the merged page.
const pageCopies = 3

// heldReader counts a region's response as it is read.
type heldReader struct {
	from io.Reader
	hold *fairshare.Hold
}

func (h heldReader) Read(p []byte) (int, error) {
	n, err := h.from.Read(p)
	if !h.hold.Take(pageCopies * int64(n)) {
		return 0, errNoRoom
	}
	return n, err
}

// readBody reads a request's body whole. The body counts against the buffers of the caller's address until the request ends.
func (e *Edge) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *errdefs.Error) {
	size := min(r.ContentLength, maxBody)
	if size < 0 {
		size = maxBody
	}
	hold := e.buffersOf(r).Hold()
	if err := hold.Await(r.Context(), size); err != nil {
		return nil, errNoRoom
	}
	context.AfterFunc(r.Context(), hold.Release)

	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(time.Minute)) // Every connection of an HTTP server takes a deadline.
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	_ = control.SetReadDeadline(time.Time{})
	if err != nil {
		return nil, errdefs.New(errdefs.Invalid, "the body is cut off")
	}
	if len(body) > maxBody {
		return nil, errdefs.New(errdefs.TooLarge, "the body is past the limit of %d bytes", maxBody)
	}
	return body, nil
}

func statusOf(err *errdefs.Error) int {
	switch err.Code {
	case errdefs.Invalid:
		return http.StatusBadRequest
	case errdefs.TooLarge:
		return http.StatusRequestEntityTooLarge
	case errdefs.Conflict:
		return http.StatusConflict
	default:
		return http.StatusServiceUnavailable
	}
}

// refuse responds in a form that the clients of all three protocols read.
func refuse(w http.ResponseWriter, err *errdefs.Error) {
	status := statusOf(err)
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	reply(w, status, struct {
		*errdefs.Error
		Podflare string `json:"error"`
	}{Error: err, Podflare: err.Message})
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The client may have gone.
}
