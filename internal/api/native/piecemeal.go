package native

import (
	"bufio"
	"encoding/json"
	"reflect"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
)

// withJSON documents an answer that piecemeal writes.
func withJSON[Value any](s *server, op huma.Operation) huma.Operation {
	schema := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Value](), true, "")
	op.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: map[string]*huma.MediaType{"application/json": {Schema: schema}}}}
	return withErrors(s, op)
}

// piecemeal answers with one JSON value that is never whole in memory, where
// escapes could make it six times as large as its content.
func piecemeal(write func(jsonWriter)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		w := jsonWriter{bufio.NewWriter(startStream(ctx, "application/json"))}
		write(w)
		w.raw("\n")
		_ = w.out.Flush() // Nobody is left to tell.
	}}
}

// jsonWriter drops errors: after the first, its buffer takes nothing more.
type jsonWriter struct{ out *bufio.Writer }

func (w jsonWriter) raw(text string) { _, _ = w.out.WriteString(text) }

func (w jsonWriter) value(value any) {
	encoded, _ := json.Marshal(value)
	_, _ = w.out.Write(encoded)
}

// inner writes a value without its outer quotes or braces.
func (w jsonWriter) inner(value any) {
	encoded, _ := json.Marshal(value)
	_, _ = w.out.Write(encoded[1 : len(encoded)-1])
}

func (w jsonWriter) text(text string) {
	const piece = 32 << 10
	w.raw(`"`)
	for text != "" {
		end := min(piece, len(text))
		for end < min(piece+utf8.UTFMax, len(text)) && !utf8.RuneStart(text[end]) {
			end++
		}
		w.inner(text[:end])
		text = text[end:]
	}
	w.raw(`"`)
}

// outputs adds two members to an object.
func (w jsonWriter) outputs(stdout, stderr string) {
	w.raw(`,"stdout":`)
	w.text(stdout)
	w.raw(`,"stderr":`)
	w.text(stderr)
}

func list[Value any](w jsonWriter, values []Value) {
	w.raw("[")
	for i, value := range values {
		if i > 0 {
			w.raw(",")
		}
		w.value(value)
	}
	w.raw("]")
}
