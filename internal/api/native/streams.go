package native

import (
	"io"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
)

const (
	octetStream = "application/octet-stream"
	tarArchive  = "application/x-tar"
)

// These give the schema of each line of a stream, and of the JSON with which an upload begins.
const lineSchema, firstSchema = "x-line-schema", "x-first-schema"

// withEvents documents an answer of one JSON value per line. The whole is bytes, or a generated client would take it for one value.
func withEvents[Event any](s *server, op huma.Operation) huma.Operation {
	schema := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Event](), true, "")
	content := binary(api.NDJSON)
	content[api.NDJSON].Extensions = map[string]any{lineSchema: schema}
	op.Responses = map[string]*huma.Response{"200": {Description: "One " + reflect.TypeFor[Event]().Name() + " per line", Content: content}}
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

func startStream(ctx huma.Context, mediaType string) http.ResponseWriter {
	_, w := humago.Unwrap(ctx)
	api.StartStream(w, mediaType)
	return api.WithWriteTimeout(w)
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
		w := startStream(ctx, mediaType)
		if write(w) != nil {
			_ = http.NewResponseController(w).Flush() // The last bytes of a tar give the cause.
			panic(http.ErrAbortHandler)               // The only way left to say that the bytes are not whole.
		}
	}}
}

// eventStream answers with what produce sends. It should return when send fails.
func eventStream(produce func(send func(event any) error)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		lines := api.NewLineWriter(startStream(ctx, api.NDJSON), api.KeepaliveInterval, `{"type":"keepalive"}`)
		defer lines.Close()
		produce(lines.Send)
	}}
}
