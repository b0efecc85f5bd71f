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
	zstdArchive = "application/zstd"
)

// These extensions of OpenAPI give the schema of each line of a stream, and of the JSON with which an upload begins.
const (
	lineSchema  = "x-line-schema"
	firstSchema = "x-first-schema"
)

func schemaOf[Value any](schemas huma.Registry) *huma.Schema {
	return schemas.Schema(reflect.TypeFor[Value](), true, "")
}

func binaryContent(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

func jsonContent[Value any](schemas huma.Registry) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{"application/json": {Schema: schemaOf[Value](schemas)}}
}

// eventsResponse describes a response of one JSON value per line. The whole is described as bytes, since a generated
// client would otherwise take it for one value.
func eventsResponse[Event any](schemas huma.Registry) *huma.Response {
	content := binaryContent(api.NDJSON)
	content[api.NDJSON].Extensions = map[string]any{lineSchema: schemaOf[Event](schemas)}
	return &huma.Response{Description: "One " + reflect.TypeFor[Event]().Name() + " per line", Content: content}
}

// jsonResponse describes a response that streamedJSON writes.
func jsonResponse[Value any](schemas huma.Registry) *huma.Response {
	return &huma.Response{Description: "OK", Content: jsonContent[Value](schemas)}
}

// bytesResponse describes a download.
func bytesResponse(mediaType string) func(huma.Registry) *huma.Response {
	return func(huma.Registry) *huma.Response {
		return &huma.Response{Description: "The bytes. A failure on the way breaks the connection.", Content: binaryContent(mediaType)}
	}
}

func errorResponse(schemas huma.Registry) *huma.Response {
	return &huma.Response{Description: "Error", Content: jsonContent[Error](schemas)}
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
	return streamedBytes(func(w io.Writer) error {
		defer data.Close()
		_, err := io.CopyBuffer(w, data, make([]byte, 64<<10))
		return err
	}, mediaType)
}

func streamedBytes(write func(io.Writer) error, mediaType string) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		w := startStream(ctx, mediaType)
		if write(w) != nil {
			_ = http.NewResponseController(w).Flush() // The last bytes of a tar give the cause.
			panic(http.ErrAbortHandler)               // The only way left to say that the bytes are not whole.
		}
	}}
}

// eventStream responds with the events that produce sends. The function produce should return when send fails.
func eventStream(produce func(send func(event any) error)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		lines := api.NewLineWriter(startStream(ctx, api.NDJSON), api.KeepaliveInterval, `{"type":"keepalive"}`)
		defer lines.Close()
		produce(lines.Send)
	}}
}
