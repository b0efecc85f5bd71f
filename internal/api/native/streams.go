package native

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

const (
	ndjson      = "application/x-ndjson"
	octetStream = "application/octet-stream"
	tarArchive  = "application/x-tar"

	// keepaliveInterval is well within the idle limit of common proxies.
	keepaliveInterval = 15 * time.Second
	// flushDelay lets the events of a short command leave in one write.
	flushDelay = 2 * time.Millisecond
)

// withEvents documents an answer of one JSON value per line.
func withEvents[Event any](s *server, op huma.Operation) huma.Operation {
	schema := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Event](), true, "")
	op.Responses = map[string]*huma.Response{"200": {Description: "One event per line", Content: map[string]*huma.MediaType{ndjson: {Schema: schema}}}}
	return withErrors(s, op)
}

func binary(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

func withDownload(s *server, op huma.Operation, mediaType string) huma.Operation {
	op.Responses = map[string]*huma.Response{"200": {Description: "The bytes. A failure on the way breaks the connection.", Content: binary(mediaType)}}
	return withErrors(s, op)
}

func withUpload(op huma.Operation, mediaType string) huma.Operation {
	op.RequestBody = &huma.RequestBody{Content: binary(mediaType)}
	return op
}

func withErrors(s *server, op huma.Operation) huma.Operation {
	schema := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Error](), true, "")
	op.Responses["default"] = &huma.Response{Description: "Error", Content: map[string]*huma.MediaType{"application/json": {Schema: schema}}}
	return op
}

// Upload gives a handler the request's body unread.
type Upload struct{ data io.Reader }

// Resolve implements huma.Resolver.
func (u *Upload) Resolve(ctx huma.Context) []error {
	u.data = ctx.BodyReader()
	return nil
}

// patientWriter gives up on a client that stops reading.
type patientWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func startStream(ctx huma.Context, mediaType string) patientWriter {
	_, w := humago.Unwrap(ctx)
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back.
	return patientWriter{w, http.NewResponseController(w)}
}

func (p patientWriter) Write(data []byte) (int, error) {
	_ = p.control.SetWriteDeadline(time.Now().Add(stallLimit)) // net/http clears it after the request.
	return p.ResponseWriter.Write(data)
}

func download(data io.ReadCloser, mediaType string) *huma.StreamResponse {
	return written(func(w io.Writer) error {
		defer data.Close()
		_, err := io.CopyBuffer(w, data, make([]byte, 64<<10))
		return err
	}, mediaType)
}

func written(write func(io.Writer) error, mediaType string) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		if write(startStream(ctx, mediaType)) != nil {
			panic(http.ErrAbortHandler) // The only way left to say that the bytes are not whole.
		}
	}}
}

// eventWriter writes lines of JSON, and keeps a quiet stream alive.
type eventWriter struct {
	mu        sync.Mutex
	out       patientWriter
	timer     *time.Timer
	unflushed bool
	err       error
}

// eventStream answers with what produce sends. It should return when send fails.
func eventStream(produce func(send func(event any) error)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		e := &eventWriter{out: startStream(ctx, ndjson)}
		e.mu.Lock()
		e.timer = time.AfterFunc(keepaliveInterval, e.tick)
		e.mu.Unlock()
		defer e.close()
		produce(e.send)
	}}
}

func (e *eventWriter) send(event any) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.err = json.NewEncoder(e.out).Encode(event)
	}
	if !e.unflushed {
		e.unflushed = true
		e.timer.Reset(flushDelay)
	}
	return e.err
}

func (e *eventWriter) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil && !e.unflushed {
		_, e.err = io.WriteString(e.out, `{"type":"keepalive"}`+"\n")
	}
	if e.err == nil {
		e.unflushed, e.err = false, e.out.control.Flush()
		e.timer.Reset(keepaliveInterval)
	}
}

func (e *eventWriter) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer.Stop()
	e.err = io.ErrClosedPipe
}
