package access

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"ramet/internal/project/apikey"
)

// A request that is cut off may write this much more, for this long, so that its handler can say why.
const (
	graceBytes = 1 << 10
	graceTime  = time.Second
)

// Request is a request in progress that can be cut off, whatever its handler waits for. It is also the writer of its response.
type Request struct {
	http.ResponseWriter
	// HTTP takes the place of the original. The cause of its context says why it was cut off.
	HTTP   *http.Request
	cancel context.CancelCauseFunc

	mu sync.Mutex
	// cause is set once the request is cut off, after which room is how much it may still write.
	cause error
	room  int
	// reading is set during a read of the body.
	reading  bool
	hijacked net.Conn
	finished bool
	stops    []func()
}

// Begin returns a Request, which must be finished before its handler returns.
func Begin(w http.ResponseWriter, original *http.Request) *Request {
	ctx, cancel := context.WithCancelCause(original.Context())
	r := &Request{ResponseWriter: w, HTTP: original.WithContext(ctx), cancel: cancel}
	if original.ContentLength != 0 {
		r.HTTP.Body = requestBody{original.Body, r}
	}
	return r
}

// EndWith has the request cut off when a holder's access ends.
func (r *Request) EndWith(keys *apikey.KeyStore, holder apikey.Holder) {
	r.stops = append(r.stops, keys.Watch(holder, r.Cut))
}

// EndAt has the request cut off at a time.
func (r *Request) EndAt(when time.Time, cause error) {
	timer := time.AfterFunc(time.Until(when), func() { r.Cut(cause) })
	r.stops = append(r.stops, func() { timer.Stop() })
}

// Finish ends the watches, so that nothing can cut off the connection's next request.
func (r *Request) Finish() {
	for _, stop := range r.stops {
		stop()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	r.cancel(nil)
}

// Cut ends the request's context, its body, its response and any connection that it has taken over. It does not block.
func (r *Request) Cut(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished || r.cause != nil {
		return
	}
	r.cause = cause
	r.room = graceBytes
	r.cancel(cause)
	if r.hijacked != nil {
		_ = r.hijacked.SetDeadline(time.Now()) // Closing TLS could block. The handler closes it.
		return
	}
	// Only a request within the process has no deadlines, and that goes by its context.
	control := http.NewResponseController(r.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(graceTime))
	if r.reading { // At another time it would fail the server's own read, and with that the connection's later requests.
		_ = control.SetReadDeadline(time.Now())
	}
}

func (r *Request) Write(data []byte) (int, error) {
	if err := r.takeRoom(len(data)); err != nil {
		return 0, err
	}
	return r.ResponseWriter.Write(data)
}

func (r *Request) takeRoom(bytes int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause == nil {
		return nil
	}
	r.room -= bytes
	if r.room < 0 {
		return r.cause
	}
	return nil
}

// SetWriteDeadline cannot undo a cut.
func (r *Request) SetWriteDeadline(deadline time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause != nil {
		return r.cause
	}
	return http.NewResponseController(r.ResponseWriter).SetWriteDeadline(deadline)
}

// Hijack implements http.Hijacker.
func (r *Request) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause != nil {
		return nil, nil, r.cause
	}
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	r.hijacked = conn
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (r *Request) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// setReading returns why the request is cut off, if it is.
func (r *Request) setReading(reading bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reading = reading
	return r.cause
}

type requestBody struct {
	io.ReadCloser
	request *Request
}

func (b requestBody) Read(p []byte) (int, error) {
	if cause := b.request.setReading(true); cause != nil {
		return 0, cause
	}
	n, err := b.ReadCloser.Read(p)
	if cause := b.request.setReading(false); cause != nil {
		return 0, cause
	}
	return n, err
}
