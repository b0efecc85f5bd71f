package api

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

const (
	// NDJSON is one JSON value per line.
	NDJSON = "application/x-ndjson"
	// KeepaliveInterval is well within the idle limit of common proxies.
	KeepaliveInterval = 15 * time.Second
	// flushDelay lets the events of a short command leave in one write.
	flushDelay = 2 * time.Millisecond
	// stallLimit is how long a client may leave a body unsent or unread.
	stallLimit = time.Minute
)

// BodyOptions say how WatchBody treats a body.
type BodyOptions struct {
	// MayStall is for a terminal's input, where silence is usual.
	MayStall bool
}

// WatchBody makes a body that is cut off the client's error, and gives up on a body that stalls.
func WatchBody(w http.ResponseWriter, r *http.Request, options BodyOptions) {
	if r.ContentLength != 0 {
		r.Body = &watchedBody{ReadCloser: r.Body, control: http.NewResponseController(w), limited: !options.MayStall}
	}
}

type watchedBody struct {
	io.ReadCloser
	control *http.ResponseController
	// limited says that each read has a deadline. It is false once the body has ended.
	limited bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.limited {
		_ = b.control.SetReadDeadline(time.Now().Add(stallLimit)) // net/http clears it at the body's end.
	}
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.limited = false
	}
	if err != nil && err != io.EOF {
		err = errdefs.New(errdefs.Invalid, "the request's body was cut off: %v", err)
	}
	return n, err
}

// StartStream sets the headers of a response that comes in parts.
func StartStream(w http.ResponseWriter, mediaType string) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back.
}

// WithWriteTimeout returns a writer that gives up on a client that stops reading.
func WithWriteTimeout(w http.ResponseWriter) http.ResponseWriter {
	return timeoutWriter{w, http.NewResponseController(w)}
}

type timeoutWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (p timeoutWriter) Write(data []byte) (int, error) {
	_ = p.control.SetWriteDeadline(time.Now().Add(stallLimit)) // net/http clears it after the request.
	return p.ResponseWriter.Write(data)
}

func (p timeoutWriter) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// LineWriter writes lines of JSON, and keeps a quiet stream alive.
type LineWriter struct {
	out       http.ResponseWriter
	interval  time.Duration
	keepalive string

	mu        sync.Mutex
	timer     *time.Timer
	unflushed bool
	err       error
}

// NewLineWriter returns a LineWriter, which must be closed.
func NewLineWriter(out http.ResponseWriter, interval time.Duration, keepalive string) *LineWriter {
	l := &LineWriter{out: out, interval: interval, keepalive: keepalive, unflushed: true}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(flushDelay, l.tick)
	return l
}

// Send writes one line. It fails once the client has gone.
func (l *LineWriter) Send(event any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = json.NewEncoder(l.out).Encode(event)
	}
	if !l.unflushed {
		l.unflushed = true
		l.timer.Reset(flushDelay)
	}
	return l.err
}

func (l *LineWriter) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && !l.unflushed {
		_, l.err = io.WriteString(l.out, l.keepalive+"\n")
	}
	if l.err != nil {
		return
	}
	l.unflushed = false
	l.err = http.NewResponseController(l.out).Flush()
	l.timer.Reset(l.interval)
}

// Close stops the keepalives.
func (l *LineWriter) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	l.err = io.ErrClosedPipe
}
