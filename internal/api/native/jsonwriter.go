package native

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/guest"
	"ramet/internal/sandbox/session"
)

// streamedJSON responds with one JSON value that is never whole in memory, where
// escapes could make it six times as large as its content.
func streamedJSON(write func(jsonWriter)) *huma.StreamResponse {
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

func (w jsonWriter) text(from io.Reader) {
	piece := make([]byte, 0, 4<<10)
	w.raw(`"`)
	for {
		n, err := from.Read(piece[len(piece):cap(piece)])
		piece = piece[:len(piece)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			panic(http.ErrAbortHandler) // The only way left to say that the text is not whole.
		}
		whole := guest.WholeCharacters(piece)
		w.inner(string(piece[:whole]))
		piece = append(piece[:0], piece[whole:]...)
	}
	w.inner(string(piece))
	w.raw(`"`)
}

// outputs adds two members to an object.
func (w jsonWriter) outputs(result *session.Result) {
	w.raw(`,"stdout":`)
	w.text(result.Stdout.Reader())
	w.raw(`,"stderr":`)
	w.text(result.Stderr.Reader())
}

// writeArray writes values as a JSON array, one at a time.
func writeArray[Value any](w jsonWriter, values []Value) {
	w.raw("[")
	for i, value := range values {
		if i > 0 {
			w.raw(",")
		}
		w.value(value)
	}
	w.raw("]")
}
